"""Copies what a child process writes into the build's log, without the secrets in it."""

import json
import os
import re
import sys
from contextlib import suppress
from threading import Thread
from typing import BinaryIO

from cupola.core.redaction import redact, remember_secrets, secrets_in
from cupola.core.terminal import printable_lines

END_OF_LOG = b"\0end of log\n"
"""A warm session writes it after a build, since its output stays open."""

_MAX_UNFINISHED_BYTES = 1 << 20
_SECONDS_TO_DRAIN = 2
_ANNOUNCEMENT = re.compile(r"\0secret (\{.*\})\n")


def announce_new_secrets() -> None:
    """In a job's process, hide the secrets that it puts in its environment, as from `.env`.

    They are sent through the log's own pipe, so that each arrives before any line that holds it.
    """
    log = os.dup(sys.stderr.fileno())

    def on_event(event: str, arguments: tuple[bytes, ...]) -> None:
        if event == "os.putenv":
            name, value = map(os.fsdecode, arguments)
            if secrets_in(name, value):
                remember_secrets({name: value})
                os.write(log, f"\0secret {json.dumps({name: value})}\n".encode())

    sys.addaudithook(on_event)


class LogWriter:
    """Copies from a pipe to a file on a thread of its own, and then closes both."""

    def __init__(self, source: int, file: BinaryIO) -> None:
        self._source, self._file = source, file
        self._thread = Thread(target=self._copy, daemon=True)
        self._thread.start()

    def finish(self) -> None:
        """Wait for the rest. A program that a job left running may hold the pipe open."""
        self._thread.join(_SECONDS_TO_DRAIN)

    def _copy(self) -> None:
        unfinished = b""
        with self._file:
            while chunk := os.read(self._source, 1 << 16):
                unfinished, end, _ = (unfinished + chunk).partition(END_OF_LOG)
                if end:
                    break
                lines, newline, unfinished = unfinished.rpartition(b"\n")
                self._write(lines + newline)
                if len(unfinished) > _MAX_UNFINISHED_BYTES:
                    self._write(unfinished)
                    unfinished = b""
            self._write(unfinished)
        os.close(self._source)

    def _write(self, data: bytes) -> None:
        text = data.decode(errors="replace")
        for announcement in _ANNOUNCEMENT.findall(text):
            with suppress(ValueError):
                remember_secrets(json.loads(announcement))
        with suppress(OSError):  # On a full disk, the job's own error matters more.
            self._file.write(printable_lines(redact(_ANNOUNCEMENT.sub("", text))).encode())
