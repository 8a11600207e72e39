"""Records the files, folders, modules and environment variables that a job's code reads."""

import json
import os
import re
import threading
from collections.abc import Iterator, Set
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib.util import resolve_name
from pathlib import Path
from typing import Any

from cupola.core.shell_variables import is_shell_variable
from cupola.core.user_modules import is_user_file
from cupola.engine.dependencies.callers import Origin, find_caller, is_jobs_own_read
from cupola.engine.dependencies.reads import Kind, Read, Surroundings

_NOT_FILES = ("/proc/", "/sys/", "/dev/")
# Compiled code has no frame, so what it reads looks like its caller's read.
_NATIVE_LIBRARY_SETTINGS = ("ARROW_", "PYARROW_", "POLARS_")
_CACHE = re.compile(r"/__pycache__|/spark-[0-9a-f-]{36}/")


@dataclass
class Observation:
    """Holds what was seen of one thing that a job read, and which code read it."""

    digest: str
    """Its digest when it was first opened, or until then, when it was last asked about."""
    origins: set[Origin | None] = field(default_factory=set)
    """The user's lines that read it. None stands for a read outside any import."""
    was_opened: bool = False
    """False for a file of which only the existence or size was asked."""
    has_varied: bool = False
    """Whether it was read again with other contents."""


@dataclass
class Recorder:
    """Notes each read with a digest of what was read, and each path that the job changed."""

    surroundings: Surroundings
    ignored: tuple[str, ...]
    """The folders that hold the workspace and Spark's own files, each with its final slash."""
    shared_record: Path | None = None
    """Where the job's other processes, which cannot answer this one, append what they read."""
    owner: int = field(default_factory=os.getpid)
    started_programs: bool = False
    observed: dict[Read, Observation] = field(default_factory=dict)
    written: set[str] = field(default_factory=set)
    looked_up: set[str] = field(default_factory=set)
    """The modules that were asked for by name, as by `import_module` or in a pickle."""
    _stamps: dict[Read, object] = field(default_factory=dict)
    _busy: threading.local = field(default_factory=threading.local)

    @contextmanager
    def paused(self) -> Iterator[bool]:
        """Ignore this thread's reads, and tell whether they were being recorded."""
        was_recording = not getattr(self._busy, "is_set", False)
        self._busy.is_set = True
        try:
            yield was_recording
        finally:
            self._busy.is_set = not was_recording

    def wrote(self, read: Read) -> bool:
        """Tell whether the job itself changed this path, or something in this folder."""
        path = os.path.normpath(self.surroundings.root / read.name)
        if read.kind == "file":
            return path in self.written
        fixed = re.split(r"[*?\[{]", path)[0]
        return read.kind in ("listing", "files") and any(w.startswith(fixed) for w in self.written)

    def as_read(self, kind: Kind, given: Any) -> Read | None:
        """Name a path as a fingerprint would, unless it is ignored or the job itself made it."""
        if not (path := self._absolute(given)):
            return None
        root = f"{self.surroundings.root}/"
        is_inside = f"{path}/".startswith(root)
        if not is_inside and kind == "file" and root.startswith(f"{path.rstrip('/')}/"):
            return None  # A folder above the repository, met in resolving a path.
        moves_along = is_inside or not os.path.isabs(given)  # noqa: PTH117 - it may be bytes
        read = Read(kind, os.path.relpath(path, root) if moves_along else path)
        return read if read in self.observed or not self._is_own_product(path) else None

    def note_path(self, kind: Kind, given: Any, was_opened: bool = True) -> None:
        """Note that a path was read, if it was for the job and not for a library's own needs."""
        path = self._absolute(given)
        if not path or not (caller := find_caller(is_import=kind == "module")):
            return
        is_inside = f"{path}/".startswith(f"{self.surroundings.root}/")
        counts = is_jobs_own_read(path, is_inside, caller, was_opened and kind != "listing")
        if (counts or kind == "module") and (read := self.as_read(kind, given)):
            self._note(read, caller.origins, was_opened, _stamp(path))

    def note_lookup(self, name: str, package: str | None = None, level: int = 0) -> None:
        """Note a call of `import_module`, whether or not its module is imported already."""
        caller = find_caller(is_import=True)
        if caller and caller.is_user:
            self.looked_up.add(resolve_name("." * level + name, package))

    def note_write(self, given: object) -> None:
        """Note that the job created, changed or removed a path."""
        if (path := self._absolute(given)) and path not in self.written:
            self.written.add(path)
            self.share(written=path)

    def share(self, **entry: object) -> None:
        """Append to the shared record, if this is not the job's own process."""
        if self.shared_record and os.getpid() != self.owner:
            with self.paused(), self.shared_record.open("a") as file:
                file.write(json.dumps(entry) + "\n")

    def merge_shared(self) -> None:
        """Add what the job's other processes have recorded."""
        if not self.shared_record or not self.shared_record.exists():
            return
        for entry in map(json.loads, self.shared_record.read_text().splitlines()):
            if "read" in entry:
                origins = {origin and Origin(*origin) for origin in entry["origins"]}
                seen = Observation(entry["digest"], origins, entry["was_opened"])
                self._merge(Read(*entry["read"]), seen)
            elif "written" in entry:
                self.written.add(entry["written"])

    def note_variable(self, name: str | None) -> None:
        """Note one variable, or with None that all of them were read."""
        read = Read("environment") if name is None else Read("variable", name)
        if read in self.observed and None in self.observed[read].origins:
            return
        if name and name.startswith(_NATIVE_LIBRARY_SETTINGS):
            return
        if name and Read("environment") in self.observed and is_shell_variable(name):
            return
        if (caller := find_caller()) and caller.is_user:
            self._note(read, caller.origins)

    def _merge(self, read: Read, seen: Observation) -> None:
        """Add an observation, made here or in another process of the job."""
        known = self.observed.get(read)
        is_path = read.kind not in ("variable", "environment")
        if (
            not known
            and is_path
            and self._is_own_product(os.path.normpath(self.surroundings.root / read.name))
        ):
            return
        if known:
            seen.origins |= known.origins
            if known.was_opened:
                seen.has_varied = known.has_varied or (
                    seen.was_opened and seen.digest != known.digest
                )
                seen.digest, seen.was_opened = known.digest, True
        self.observed[read] = seen

    def _note(
        self,
        read: Read,
        origins: Set[Origin | None],
        was_opened: bool = False,
        stamp: object = None,
    ) -> None:
        known = self.observed.get(read)
        if (
            known
            and origins <= known.origins
            and was_opened <= known.was_opened
            and stamp == self._stamps.get(read)
        ):
            return
        self._stamps[read] = stamp
        digest = self.surroundings.digest(read)
        self.share(read=read, digest=digest, origins=list(origins), was_opened=was_opened)
        self._merge(read, Observation(digest, set(origins), was_opened))

    def _absolute(self, given: object) -> str | None:
        if not isinstance(given, str | bytes | os.PathLike):
            return None  # A file descriptor.
        path = os.path.abspath(os.fsdecode(given))  # noqa: PTH100 - a link is read through its name
        is_ignored = f"{path}/".startswith((*self.ignored, *_NOT_FILES)) or _CACHE.search(path)
        return None if is_ignored or not is_user_file(path.rpartition("/")[0]) else path

    def _is_own_product(self, path: str) -> bool:
        return any(str(place) in self.written for place in (path, *Path(path).parents))


def _stamp(path: str) -> object:
    """Return what differs after any change to a file, so that it need not be digested again."""
    try:
        stat = Path(path).stat()
    except OSError:
        return None
    return stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns
