"""Keeps a module from ending the process in silence while it is imported."""

import faulthandler
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NoReturn

_STANDARD_ERROR = 2


@contextmanager
def reporting_sudden_exits() -> Iterator[None]:
    """Make `os._exit` raise on this thread, as `sys.exit` does, and a crash print its traceback."""
    # It stays on, since turning it off would remove any handler that a library has added since.
    if not faulthandler.is_enabled():
        with suppress(OSError, RuntimeError):
            faulthandler.enable(_STANDARD_ERROR, all_threads=False)
    real_exit, importer = os._exit, (os.getpid(), threading.get_ident())
    is_importing = True

    def exit_or_raise(status: int) -> NoReturn:
        # A forked child must still end, and a module may keep this function for later.
        if is_importing and importer == (os.getpid(), threading.get_ident()):
            raise SystemExit(f"os._exit({status}) was called")
        real_exit(status)

    os._exit = exit_or_raise
    try:
        yield
    finally:
        os._exit, is_importing = real_exit, False
