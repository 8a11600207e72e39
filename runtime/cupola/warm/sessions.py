"""Starts, lists and ends the processes of warm sessions."""

import fcntl
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import psutil

from cupola.warm.folders import SOCKET, session_environment, sessions_folder

FORK_SAFETY = "OBJC_DISABLE_INITIALIZE_FORK_SAFETY"
RECORD, SCRATCH = "session.json", "scratch"
_MAX_OF_A_KIND = 3

_started: list[subprocess.Popen[bytes]] = []  # Python warns of a running child that is dropped.


@dataclass(frozen=True)
class Session:
    """Describes a warm session that is running."""

    kind: str
    """`spark` holds a JVM, `lightweight` runs jobs with none, and `command` loads repositories."""
    pid: int
    repository: str | None
    idle_seconds: float | None
    """None while a build or a test run has it."""
    memory_bytes: int


class Claim:
    """Holds the sole right to use, start or end one session. It lapses if this process dies."""

    def __init__(self, folder: Path, descriptor: int) -> None:
        self.folder, self._descriptor = folder, descriptor

    @classmethod
    def of(cls, folder: Path) -> Self | None:
        """Claim a session's folder, creating it if need be. Return None if another has it."""
        with suppress(FileNotFoundError):  # Its last holder has just removed it.
            folder.mkdir(exist_ok=True)
            claim = cls(folder, descriptor := os.open(folder, os.O_RDONLY))
            with suppress(OSError):
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if os.path.samestat(os.fstat(descriptor), folder.stat()):
                    return claim
            claim.release()
        return None

    def release(self) -> None:
        """Let others claim the session."""
        os.close(self._descriptor)

    def start(self, module: str, environment: Mapping[str, str], repository: Path | None) -> int:
        """Replace what the folder held with a new session that runs a module, and return its pid.

        The module's arguments are the folder and the descriptor of its listening socket.
        """
        self.clear()
        make_room_for(self.folder)
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(str(self.folder / SOCKET))
            listener.listen()
            process = subprocess.Popen(
                [sys.executable, "-P", "-u", "-m", module, self.folder, str(listener.fileno())],
                pass_fds=[listener.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                cwd=repository or "/",
                env=forkable(session_environment(environment)),
                start_new_session=True,
            )
        _started[:] = [process, *(earlier for earlier in _started if earlier.poll() is None)]
        record = {"pid": process.pid, "repository": repository and str(repository)}
        (self.folder / RECORD).write_text(json.dumps(record))
        return process.pid

    def clear(self) -> None:
        """Kill the session's processes, and remove its files."""
        if process := process_of(self.folder):
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
        shutil.rmtree(self.folder / SCRATCH, ignore_errors=True)
        for name in (SOCKET, RECORD):
            (self.folder / name).unlink(missing_ok=True)

    def end(self) -> None:
        """Kill the session, remove its folder and release the claim."""
        self.clear()
        shutil.rmtree(self.folder, ignore_errors=True)
        self.release()


def forkable(environment: Mapping[str, str]) -> dict[str, str]:
    """Add what macOS needs, or it would end a forked process at its first use of a library."""
    return {FORK_SAFETY: "YES", **environment}


def list_sessions() -> list[Session]:
    """List this user's running sessions, the last used first."""
    return [session for folder in _folders() if (session := _describe(folder))]


def stop_sessions() -> list[Session]:
    """End this user's sessions and return them. One that is in use ends when it is given back."""
    sessions = list_sessions()
    for folder in _folders():
        if claim := Claim.of(folder):
            claim.end()
        else:
            (folder / SOCKET).unlink(missing_ok=True)
    return sessions


def _describe(folder: Path) -> Session | None:
    with suppress(OSError, psutil.Error):
        if process := process_of(folder):
            if claim := Claim.of(folder):
                claim.release()
            return Session(
                _kind(folder),
                process.pid,
                json.loads((folder / RECORD).read_text())["repository"],
                time.time() - _last_used(folder) if claim else None,
                resident_bytes(process),
            )
    return None


def resident_bytes(process: psutil.Process) -> int:
    """Return the memory that a session's process and its children hold."""
    total = 0
    for each in (process, *process.children()):
        with suppress(psutil.Error):
            total += each.memory_info().rss
    return total


def make_room_for(new: Path) -> None:
    """End the idle sessions of this kind that were used longest ago, and tidy up after the dead."""
    others = [folder for folder in _folders() if folder != new]
    dead = [folder for folder in others if not process_of(folder)]
    alike = [folder for folder in others if _kind(folder) == _kind(new) and folder not in dead]
    for folder in [*dead, *alike[_MAX_OF_A_KIND - 1 :]]:
        if claim := Claim.of(folder):
            if folder in dead and process_of(folder):  # It was only starting.
                claim.release()
            else:
                claim.end()


def _folders() -> list[Path]:
    return sorted(sessions_folder().glob("*-*"), key=_last_used, reverse=True)


def _kind(folder: Path) -> str:
    return folder.name.partition("-")[0]


def _last_used(folder: Path) -> float:
    with suppress(OSError):
        return (folder / RECORD).stat().st_mtime
    return 0


def process_of(folder: Path) -> psutil.Process | None:
    """Return the session's process, unless it has ended. Its pid may since be another's."""
    with suppress(OSError, ValueError, psutil.Error):
        process = psutil.Process(json.loads((folder / RECORD).read_text())["pid"])
        if str(folder) in process.cmdline():
            return process
    return None
