"""Shows what the user's code would otherwise write only to the log, which a preview deletes."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from typing import Any

from cupola.core.user_modules import is_user_file


class _UserStderr:
    """Replaces standard error, and sends what the user's own code prints to standard output."""

    def __init__(self) -> None:
        self._log = sys.stderr

    def write(self, text: str) -> int:
        is_shown = is_user_file(sys._getframe(1).f_code.co_filename)
        return (sys.stdout if is_shown else self._log).write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._log, name)


@contextmanager
def showing_messages() -> Iterator[None]:
    """In a job's own process, show the user's log records and prints to standard error."""
    root = logging.getLogger()
    streams = [getattr(handler, "stream", None) for handler in root.handlers]
    # The job's own handler shows records, but only until the user's code adds another.
    if logging.lastResort and sys.stdout not in streams:
        root.addHandler(logging.lastResort)
    stderr: Any = _UserStderr()
    with redirect_stderr(stderr):
        yield
