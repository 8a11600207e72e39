"""Waits for a warm session's next user, and ends the session once it is idle or outdated."""

import gc
import os
import select
import shutil
import signal
import socket
import sys
import time
import warnings
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

import psutil

from cupola.core.conf import free_memory
from cupola.warm.folders import SOCKET
from cupola.warm.sessions import RECORD, Claim, resident_bytes

_IDLE_VARIABLE = "CUPOLA_WARM_MINUTES"
_IDLE_MINUTES = 30
_SECONDS_BETWEEN_CHECKS = 2


class LoadedFiles:
    """Notices that a file which this process has loaded is no longer the one on disk."""

    def __init__(self) -> None:
        self._began = psutil.Process().create_time()
        self._stamps: dict[str, tuple[int, int] | None] = {}
        self._is_mixed = False
        # Installing or removing any library changes one of these folders.
        installed = [Path(entry) for entry in sys.path if entry.endswith("-packages")]
        self.add([sys.executable, *installed, *(f for p in installed for f in p.glob("*.pth"))])

    def add(self, files: Iterable[str | Path]) -> None:
        """Watch these files too."""
        for file in set(map(str, files)) - self._stamps.keys():
            self._stamps[file] = stamp = _stamp(file)
            # It may have been loaded before it changed. The process's start is known to a second.
            self._is_mixed |= bool(stamp and self._began + 1 < stamp[1] / 1e9 <= time.time())

    def add_modules(self) -> None:
        """Watch the files of the modules that are imported by now."""
        files = (getattr(m, "__dict__", {}).get("__file__") for m in list(sys.modules.values()))
        self.add(file for file in files if isinstance(file, str))

    def have_changed(self) -> bool:
        """Tell whether any watched file was edited, replaced or removed."""
        return self._is_mixed or any(_stamp(file) != was for file, was in self._stamps.items())


class Server:
    """Accepts the connections to this process's session, which `Claim.start` started."""

    def __init__(self) -> None:
        self.folder, descriptor = Path(sys.argv[1]), int(sys.argv[2])
        os.set_inheritable(descriptor, False)
        self.listener = socket.socket(fileno=descriptor)
        self.loaded = LoadedFiles()
        self._idle_seconds = _IDLE_MINUTES * 60.0
        with suppress(KeyError, ValueError):
            self._idle_seconds = float(os.environ[_IDLE_VARIABLE]) * 60

    def is_awaited(self, seconds: float = 0) -> bool:
        """Tell whether someone has connected, or does so within this time."""
        return bool(select.select([self.listener], [], [], seconds)[0])

    def accept(self) -> socket.socket:
        """Return the next connection, unless the session ends first."""
        self.loaded.add_modules()
        self._mark_used()
        deadline = time.time() + self._idle_seconds  # This clock runs on while a laptop sleeps.
        while not self.is_awaited(_SECONDS_BETWEEN_CHECKS):
            if time.time() > deadline or self._is_unwanted():
                self.end()
        connection, _ = self.listener.accept()
        if self.loaded.have_changed():
            self.end()
        return connection

    def end(self) -> NoReturn:
        """Kill this session's processes. Its files are left to whoever has claimed it, if any."""
        try:
            if Claim.of(self.folder):
                for child in psutil.Process().children():
                    with suppress(psutil.Error):
                        if os.getpgid(child.pid) == os.getpid():  # It could write more files.
                            child.kill()
                shutil.rmtree(self.folder, ignore_errors=True)
        finally:
            os.killpg(0, signal.SIGKILL)
            os._exit(1)

    def _mark_used(self) -> None:
        with suppress(OSError):
            os.utime(self.folder / RECORD)

    def _is_unwanted(self) -> bool:
        """Tell whether the session was stopped, or holds more memory than others have left."""
        is_reachable = (self.folder / SOCKET).exists()
        return not is_reachable or resident_bytes(psutil.Process()) > free_memory()


def fork() -> int:
    """Fork a process whose other threads only wait, as `os.fork` does."""
    gc.freeze()  # Or the child's collector would copy every page that it shares with this one.
    with warnings.catch_warnings(action="ignore"):
        pid = os.fork()
    if not pid and (random := sys.modules.get("numpy.random")):
        random.seed()  # Or every child would draw the same numbers.
    return pid


def _stamp(file: str) -> tuple[int, int] | None:
    try:
        stat = os.stat(file)  # noqa: PTH116 - this runs thousands of times for each build
    except OSError:
        return None
    return stat.st_ino, stat.st_ctime_ns
