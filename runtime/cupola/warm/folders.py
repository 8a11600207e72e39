"""Names the private folder of each warm session, which holds its socket and its scratch files."""

import os
import socket
import stat
import sys
from collections.abc import Mapping
from hashlib import sha256
from pathlib import Path

from cupola.core.shell_variables import without_shell_variables
from cupola.warm import choice

SOCKET = "socket"


def sessions_folder() -> Path:
    """Return the folder of this user's sessions, which nobody else can enter.

    Raises:
        OSError: It cannot be made, or something else has its name.
    """
    folder = Path(os.environ.get("TMPDIR") or "/tmp").resolve() / f"cupola-sessions-{os.getuid()}"
    folder.mkdir(mode=0o700, exist_ok=True)
    own, parent = folder.lstat(), folder.parent.stat()
    if not stat.S_ISDIR(own.st_mode) or own.st_uid != os.getuid() or own.st_mode & 0o077:
        raise PermissionError(f"{folder} is not a private folder of yours. Remove it.")
    if parent.st_mode & stat.S_IWOTH and not parent.st_mode & stat.S_ISVTX:
        raise PermissionError(f"Others could replace {folder}. Set TMPDIR to a folder of yours.")
    return folder


def session_environment(environment: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that a session starts with. Each user of it brings the others."""
    lasting = without_shell_variables(environment)
    lasting.pop(choice.VARIABLE, None)
    return lasting


def session_folder(kind: str, environment: Mapping[str, str], *settings: object) -> Path:
    """Name the folder of the session that has all that a new child of this process would inherit.

    So a session never needs to undo an environment: another environment has another session.
    """
    identity = [_inherited(), sorted(session_environment(environment).items()), settings]
    return sessions_folder() / f"{kind}-{sha256(ascii(identity).encode()).hexdigest()[:16]}"


def connect(folder: Path) -> socket.socket:
    """Connect to a session's socket, or raise OSError if nothing listens there."""
    connection = socket.socket(socket.AF_UNIX)
    try:
        connection.settimeout(1)
        connection.connect(str(folder / SOCKET))
    except OSError:
        connection.close()
        raise
    return connection


def _inherited() -> list[object]:
    import resource

    os.umask(umask := os.umask(0o077))
    limits = [value for name, value in vars(resource).items() if name.startswith("RLIMIT_")]
    cgroups = Path("/proc/self/cgroup")
    return [
        (sys.executable, __file__, os.uname().nodename, Path("/").stat()[1:3]),
        (umask, os.getgid(), os.getgroups(), os.getpriority(os.PRIO_PROCESS, 0)),
        [resource.getrlimit(limit) for limit in limits],
        sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else None,
        cgroups.read_text() if cgroups.exists() else None,
    ]
