"""Keeps Optuna's journal as JSON lines, in a local file or in a bucket."""

import json
import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from os import PathLike
from pathlib import Path
from threading import Event, Thread
from typing import Any
from uuid import uuid4

from filelock import FileLock, Timeout

from cupola.core.errors import CupolaError
from cupola.data import storage

_SNAPSHOT_NAME = re.compile(r"journal-[0-9a-f]{32}\.jsonl")
_MIN_SECONDS_BETWEEN_UPLOADS = 1
_SHARE_OF_TIME_UPLOADING = 0.1


class Journal:
    """Serves as Optuna's journal backend, for a process that owns the journal.

    Optuna's own backend takes a lock for each write, which would outlive a killed process.
    """

    def __init__(self, written: bytes, append: Callable[[bytes], None]) -> None:
        self._logs = [json.loads(line) for line in written.splitlines()]
        self._append = append

    def read_logs(self, log_number_from: int) -> list[dict[str, Any]]:
        """Return the operations from this one on."""
        return self._logs[log_number_from:]

    def append_logs(self, logs: list[dict[str, Any]]) -> None:
        """Store these operations."""
        lines = [json.dumps(log, separators=(",", ":")) + "\n" for log in logs]
        self._append("".join(lines).encode())
        self._logs += map(json.loads, lines)


def open_journal(given: str | PathLike[str]) -> AbstractContextManager[Journal]:
    """Open the journal that `storage=` names, for the length of a block."""
    text = os.fspath(given)
    if re.match(r"(s3a?|gc?s|abfss?)://", text):
        return _in_bucket(storage.as_location(text))
    if ":/" in text:
        raise CupolaError(
            "storage= is the path of a file to keep the trials in, or an s3://, gs:// or abfs:// "
            "URI as text, not a URL of a database."
        )
    return _in_file(Path(text))


@contextmanager
def _in_file(file: Path) -> Iterator[Journal]:
    file.parent.mkdir(parents=True, exist_ok=True)
    try:
        owned = FileLock(f"{file}.owner", timeout=0).acquire()
    except Timeout:
        raise _in_use(file) from None
    with owned, file.open("a+b") as stream:
        stream.seek(0)
        if (written := stream.read()) and not written.startswith(b'{"op_code"'):
            raise _not_a_journal(file)
        written = _whole_lines(written)
        stream.truncate(len(written))

        def append(lines: bytes) -> None:
            stream.write(lines)
            stream.flush()
            os.fsync(stream.fileno())

        yield Journal(written, append)


@contextmanager
def _in_bucket(folder: str) -> Iterator[Journal]:
    snapshots = _Snapshots(folder)
    snapshots.upload()  # This refuses a bucket that cannot be written, before any trial runs.
    stop = Event()
    uploader = Thread(target=snapshots.upload_until, args=[stop], daemon=True)
    uploader.start()
    try:
        yield Journal(snapshots.journal, snapshots.append)
    finally:
        stop.set()
        uploader.join()
        snapshots.upload()


class _Snapshots:
    """Stores a journal in a bucket, which can neither append to a file nor lock one.

    The whole journal is uploaded under a new name, and only then is the last copy deleted. The
    longest copy is the journal, so a failed upload loses nothing that was stored.
    """

    def __init__(self, folder: str) -> None:
        if storage.exists(folder):
            raise _not_a_journal(folder)
        self._folder, self._known = folder, self._list(folder)
        self._chunks = [max(map(self._read, sorted(self._known)), key=len, default=b"")]
        self._uploaded = 0
        self._is_taken_over = False

    @property
    def journal(self) -> bytes:
        return b"".join(self._chunks)

    def append(self, lines: bytes) -> None:
        if self._is_taken_over:
            raise _in_use(self._folder)
        self._chunks.append(lines)

    def upload_until(self, stop: Event) -> None:
        pause = 0.0
        while not stop.wait(max(_MIN_SECONDS_BETWEEN_UPLOADS, pause)):
            started = time.monotonic()
            with suppress(CupolaError):  # The next one tries again, and the last one raises.
                self.upload()
            pause = min(60, (time.monotonic() - started) / _SHARE_OF_TIME_UPLOADING)

    def upload(self) -> None:
        if (count := len(self._chunks)) == self._uploaded:
            return
        stored = self._list(self._folder)
        if self._is_taken_over or stored - self._known:
            self._is_taken_over = True
            raise _in_use(self._folder)
        self._known.add(name := f"journal-{uuid4().hex}.jsonl")
        with storage.open_output(storage.join(self._folder, name)) as stream:
            stream.write(b"".join(self._chunks[:count]))
        self._uploaded = count
        for earlier in stored:
            with suppress(FileNotFoundError):
                storage.delete(storage.join(self._folder, earlier))

    def _read(self, name: str) -> bytes:
        try:
            with storage.open_input(storage.join(self._folder, name)) as stream:
                return _whole_lines(stream.read())
        except FileNotFoundError:  # It was replaced just now.
            raise _in_use(self._folder) from None

    @staticmethod
    def _list(folder: str) -> set[str]:
        names = (file.path for file in storage.list_files(folder))
        return set(filter(_SNAPSHOT_NAME.fullmatch, names))


def _whole_lines(written: bytes) -> bytes:
    """Drop the half of a line that a kill can leave."""
    return written[: written.rfind(b"\n") + 1]


def _in_use(location: object) -> CupolaError:
    return CupolaError(f"Another search is using {location}. Wait for it, or pass another.")


def _not_a_journal(location: object) -> CupolaError:
    return CupolaError(f"{location} is not a search's file. Pass a new path as storage=.")
