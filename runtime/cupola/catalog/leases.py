"""Records what running work uses, so that `gc` spares it and knows what dead work left.

A lease is a file that its process keeps locked. One that nobody locks is a dead process's.
"""

import fcntl
import json
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from uuid import uuid4

from filelock import FileLock


@dataclass(frozen=True)
class Lease:
    """Lists the folders that a process writes and the versions that it reads."""

    file: Path
    is_alive: bool
    folders: list[str]
    version_ids: list[int]


class Leases:
    """Creates and lists the leases of one workspace."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.frozen = FileLock(folder / "lock")
        """While this is held, no new lease is made."""

    @contextmanager
    def holding(self, folders: Sequence[str], version_ids: Sequence[int]) -> Iterator[Path]:
        """Hold a lease during the block, and yield its file.

        The holder removes the file once it has tidied up.
        """
        file = self._folder / f"{uuid4().hex}.json"
        with ExitStack() as held:
            with self.frozen:
                stream = held.enter_context(file.open("x"))
                fcntl.flock(stream, fcntl.LOCK_EX)
                print(json.dumps([folders, version_ids]), end="", file=stream, flush=True)
            yield file

    def all(self) -> Iterator[Lease]:
        """Yield every lease, whether its process is alive or dead."""
        for file in self._folder.glob("*.json"):
            try:
                with file.open("rb") as stream:
                    text = stream.read()
                    fcntl.flock(stream, fcntl.LOCK_SH | fcntl.LOCK_NB)
                is_alive = False
            except BlockingIOError:
                is_alive = True
            except FileNotFoundError:
                continue
            # One that was cut short, by a crash or a full disk, had made no folder yet.
            yield Lease(file, is_alive, *json.loads(text if text.endswith(b"]]") else "[[], []]"))
