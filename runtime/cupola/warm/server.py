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
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

import psutil

from cupola.core.conf import free_memory
from cupola.warm.folders import SOCKET
from cupola.warm.sessions import RECORD, SCRATCH, Claim, make_room_for, process_of, resident_bytes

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
        # These may hold the user's own code, so most changes to them mean nothing.
        others = (entry for entry in sys.path if not entry.endswith("-packages"))
        self._listings = {folder: _names_in(folder) for folder in others}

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
        """Tell whether any watched file was edited, replaced, removed or hidden by a new one."""
        return (
            self._is_mixed
            or any(_stamp(file) != was for file, was in self._stamps.items())
            or any(
                name.endswith(".dist-info") or name.removesuffix(".py") in sys.modules
                for folder, names in self._listings.items()
                for name in names ^ _names_in(folder)
            )
        )


class Server:
    """Accepts the connections to this process's session, which `Claim.start` started."""

    def __init__(self) -> None:
        self.folder, descriptor = Path(sys.argv[1]), int(sys.argv[2])
        os.set_inheritable(descriptor, False)
        self.listener = socket.socket(fileno=descriptor)
        self.loaded = LoadedFiles()
        self._working_folder = Path.cwd()
        self._idle_seconds = _IDLE_MINUTES * 60.0
        with suppress(KeyError, ValueError):
            self._idle_seconds = float(os.environ[_IDLE_VARIABLE]) * 60

    def is_awaited(self, seconds: float = 0) -> bool:
        """Tell whether someone has connected, or does so within this time."""
        return bool(select.select([self.listener], [], [], seconds)[0])

    def accept(self, while_idle: Callable[[], None] = lambda: None) -> socket.socket:
        """Return the next connection, unless the session ends first."""
        self.loaded.add_modules()
        with suppress(OSError):
            os.utime(self.folder / RECORD)
            make_room_for(self.folder)  # Others may have been in use when this one started.
        deadline = time.time() + self._idle_seconds  # This clock runs on while a laptop sleeps.
        while not self.is_awaited(_SECONDS_BETWEEN_CHECKS):
            if time.time() > deadline or self._is_unwanted():
                self.end()
            while_idle()
        connection, _ = self.listener.accept()
        if self.loaded.have_changed():
            self.end()
        return connection

    def end(self) -> NoReturn:
        """Kill this session's processes, and remove its files."""
        try:
            kill_own_group()  # First, or they could write more files.
            if self._owns_folder():
                shutil.rmtree(self.folder / SCRATCH, ignore_errors=True)
                if Claim.of(self.folder):  # Otherwise its holder removes or reuses it.
                    shutil.rmtree(self.folder, ignore_errors=True)
        finally:
            os.killpg(0, signal.SIGKILL)
            os._exit(1)

    def _owns_folder(self) -> bool:
        """Tell that the folder was not removed, and perhaps made again for another process."""
        return bool(process_of(self.folder) == psutil.Process())

    def _is_unwanted(self) -> bool:
        """Tell whether the session was stopped, lost its repository, or holds scarce memory."""
        if not self._working_folder.is_dir():
            return True
        is_reachable = self._owns_folder() and (self.folder / SOCKET).exists()
        return not is_reachable or resident_bytes(psutil.Process()) > 2 * free_memory()


def kill_own_group(spared: int | None = None) -> None:
    """Kill the other processes of this one's group, such as the programs that a job started."""
    for pid in set(psutil.pids()) - {0, os.getpid(), spared}:
        with suppress(OSError):
            if os.getpgid(pid) == os.getpid():
                os.kill(pid, signal.SIGKILL)


def fork() -> int:
    """Fork a process whose other threads only wait, as `os.fork` does."""
    gc.freeze()  # Or the child's collector would copy every page that it shares with this one.
    with warnings.catch_warnings(action="ignore"):
        pid = os.fork()
    if not pid and (random := sys.modules.get("numpy.random")):
        random.seed()  # Or every child would draw the same numbers.
    return pid


def _names_in(folder: str) -> set[str]:
    try:
        return {entry.name for entry in Path(folder).iterdir()}
    except OSError:
        return set()


def _stamp(file: str) -> tuple[int, int] | None:
    try:
        stat = os.stat(file)  # noqa: PTH116 - this runs thousands of times for each build
    except OSError:
        return None
    return stat.st_ino, stat.st_ctime_ns
