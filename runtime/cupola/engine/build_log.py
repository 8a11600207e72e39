"""Copying what a child process writes into the build's log, without the secrets in it."""

import os
from contextlib import suppress
from pathlib import Path
from threading import Thread

from cupola.core.redaction import redact

_MAX_UNFINISHED_BYTES = 1 << 20
_SECONDS_TO_DRAIN = 2


class LogWriter:
    """Reads a pipe on a thread of its own. Give `descriptor` to the process, then `start`."""

    def __init__(self, log: Path) -> None:
        self._file = log.open("ab", buffering=0)
        self._source, self.descriptor = os.pipe()
        self._thread = Thread(target=self._copy, daemon=True)

    def start(self) -> None:
        os.close(self.descriptor)
        self._thread.start()

    def finish(self) -> None:
        """Wait for the rest. A program that a job left running may hold the pipe open."""
        self._thread.join(_SECONDS_TO_DRAIN)

    def _copy(self) -> None:
        unfinished = b""
        with self._file:
            while chunk := os.read(self._source, 1 << 16):
                lines, newline, unfinished = (unfinished + chunk).rpartition(b"\n")
                self._write(lines + newline)
                if len(unfinished) > _MAX_UNFINISHED_BYTES:
                    self._write(unfinished)
                    unfinished = b""
            self._write(unfinished)
        os.close(self._source)

    def _write(self, data: bytes) -> None:
        with suppress(OSError):  # On a full disk, the job's own error matters more.
            self._file.write(redact(data.decode(errors="replace")).encode())
