"""Writes scores to a user's new folder, which is either whole or plainly not."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import Any, Protocol
from uuid import uuid4

from cupola.core.atomic import atomic_write
from cupola.core.errors import CupolaError
from cupola.data import storage
from cupola.data.schema import Schema
from cupola.data.written_files import WrittenFile

Write = Callable[[str], Sequence[WrittenFile]]

# It is no Parquet file, so whatever reads the folder fails, and does not get part of the rows.
_MARKER = "INCOMPLETE.parquet"
_FAILED = b"Scoring into this folder failed. Score into it again, or delete it.\n"
_MANIFEST = "_SUCCESS"


class Destination(Protocol):
    """Receives scored rows. A transform's output is one."""

    def write_parts(self, schema: Schema, write: Write) -> None:
        """Call `write`, which puts Parquet files in the location that it gets, and lists them."""


def as_destination(into: Any) -> Destination:
    """Return what `into=` names, or refuse a folder that holds files."""
    if isinstance(into, str | PathLike):
        location = storage.as_location(into)
        return _BucketFolder(location) if storage.is_remote(location) else _LocalFolder(location)
    if not hasattr(type(into), "write_parts"):
        raise CupolaError(
            f"into= takes a transform's output, a path or a URI; got a {type(into).__name__}."
        )
    destination: Destination = into
    return destination


class _LocalFolder:
    """Writes a draft and renames it, so that the folder appears whole or not at all."""

    def __init__(self, location: str) -> None:
        self._path = Path(location).resolve()
        if self._path.exists() and (self._path.is_file() or any(self._path.iterdir())):
            raise _exists(str(self._path))

    def write_parts(self, schema: Schema, write: Write) -> None:
        with atomic_write(self._path) as draft:
            draft.parent.chmod(self._path.parent.stat().st_mode)  # Executors may be other users.
            draft.mkdir()
            _delete_parts_except(str(draft), write(str(draft)))


class _BucketFolder:
    """Writes in place, since a bucket cannot rename. A marker stays until the folder is whole."""

    def __init__(self, location: str) -> None:
        self._location, self._marker = location, storage.join(location, _MARKER)
        self._running = f"Scores are being written here, by run {uuid4().hex}.\n".encode()

    def write_parts(self, schema: Schema, write: Write) -> None:
        self._check_unused()
        _put(self._marker, self._running)
        try:
            files = write(self._location)
        except BaseException:
            with suppress(storage.StorageError):  # The first error is the one to report.
                self._abandon()
            raise
        if self._read_marker() != self._running:
            storage.in_parallel(storage.delete, [file.location for file in files])
            raise CupolaError(f"Another run has written to {self._location}. Use a folder each.")
        names = [storage.relative_to(file.location, self._location) for file in files]
        if missing := sorted(set(names) - _delete_parts_except(self._location, files)):
            raise storage.StorageError(
                f"{missing[0]} was written, but is not in {self._location}. Check that every "
                "machine sees the same storage, delete that folder, and run this again."
            )
        _put(storage.join(self._location, _MANIFEST), "".join(f"{n}\n" for n in names).encode())
        storage.delete(self._marker)

    def _check_unused(self) -> None:
        location = self._location
        marked = self._read_marker()
        if marked not in (None, _FAILED):
            raise CupolaError(
                f"{location} is being written by another run, or by one that was killed. "
                "Delete it, or give into= a new folder."
            )
        if not marked and (storage.list_files(location) or storage.exists(location)):
            raise _exists(location)

    def _abandon(self) -> None:
        """Delete the parts. The marker stays, since a task that still runs may add another."""
        if self._read_marker() == self._running:
            _put(self._marker, _FAILED)
            _delete_parts_except(self._location, [])

    def _read_marker(self) -> bytes | None:
        try:
            with storage.open_input(self._marker) as file:
                return file.read()
        except FileNotFoundError:
            return None


def _delete_parts_except(folder: str, files: Sequence[WrittenFile]) -> set[str]:
    """Delete what failed attempts of tasks have left, and return the names that were found."""
    found = {file.path for file in storage.list_files(folder)}
    parts = {storage.join(folder, name) for name in found if name.startswith("part-")}
    storage.in_parallel(storage.delete, parts - {file.location for file in files})
    return found


def _put(location: str, contents: bytes) -> None:
    with storage.open_output(location) as file:
        file.write(contents)


def _exists(location: str) -> CupolaError:
    return CupolaError(f"{location} already exists. Give into= a new folder.")
