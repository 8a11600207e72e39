"""Recording the files, folders, modules and environment variables that a job's code reads."""

import os
import re
import shlex
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import wraps
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple

from cupola.core.sources import COMPILE_EVENT, OWN_PACKAGES, is_user_file
from cupola.engine.dependencies.native_readers import watching_native_readers
from cupola.engine.dependencies.reads import Kind, Read, Surroundings, is_shell_variable

# What these read is Python's own business: finding modules, and showing source lines.
_MACHINERY = (
    "importlib._bootstrap",
    "importlib.metadata",
    "_frozen_importlib",
    "linecache",
    "inspect",
)
# These read only what their caller names, so a read through them is the caller's own.
_INTERMEDIARIES = frozenset(
    [
        "os",
        "posixpath",
        "genericpath",
        "pathlib",
        "glob",
        "io",
        "codecs",
        "shutil",
        "gzip",
        "configparser",
        "runpy",
        "string",
        "collections",
        "_collections_abc",
        "decouple",
        "dynaconf",
        "environs",
        "omegaconf",
        "pydantic",
        "pydantic_settings",
    ]
)
_NOT_FILES = ("/proc/", "/sys/", "/dev/")
_SYSTEM_FOLDERS = (
    "/usr/",
    "/etc/",
    "/var/lib/",
    "/System/",
    "/Library/",
    f"{sys.prefix}/",
    f"{sys.base_prefix}/",
)
# Compiled code has no frame, so what it reads looks like its caller's read.
_NATIVE_LIBRARY_SETTINGS = ("ARROW_", "PYARROW_", "POLARS_")
_CACHE = re.compile(r"/__pycache__|/spark-[0-9a-f-]{36}/")
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT

_active: "Recorder | None" = None
_is_hooked = False


class Origin(NamedTuple):
    """The top-level statement that read something while its module was imported."""

    file: str
    line: int


@dataclass
class Observation:
    digest: str
    """As it was when it was first opened; or until then, when it was last asked about."""
    origins: set[Origin | None] = field(default_factory=set)
    """None stands for a read by a function of the user's."""
    was_opened: bool = False
    """False for a file of which only the existence or size was asked."""
    has_varied: bool = False
    """Whether it was read again with other contents."""


class _Caller(NamedTuple):
    is_user: bool
    """The user's own code is reading, and not a library that it called."""
    is_cupola: bool
    origin: Origin | None


@dataclass
class Recorder:
    """Notes each read with a digest of what was read, and each path that the job changed."""

    surroundings: Surroundings
    ignored: tuple[str, ...]
    """The folders that hold the workspace and Spark's own files, each with its final slash."""
    observed: dict[Read, Observation] = field(default_factory=dict)
    written: set[str] = field(default_factory=set)
    unpickled_from: set[str] = field(default_factory=set)
    """The modules of the classes and functions that were loaded from pickles."""
    _stamps: dict[Read, object] = field(default_factory=dict)
    _busy: threading.local = field(default_factory=threading.local)

    @contextmanager
    def recording(self) -> Iterator[None]:
        """Record what this process reads, in any thread, for the length of the block."""
        global _active, _is_hooked
        if not _is_hooked:  # A hook cannot be removed.
            sys.addaudithook(_on_audit_event)
            _is_hooked = True
        outer, _active = _active, self
        try:
            with ExitStack() as stack:
                if not outer:
                    stack.enter_context(_watching_os())
                    stack.enter_context(watching_native_readers(_on_native_call))
                yield
        finally:
            _active = outer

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
        path = self._absolute(given)
        if not path or not (caller := _find_caller(is_import=kind == "module")):
            return
        is_inside = f"{path}/".startswith(f"{self.surroundings.root}/")
        counts = _counts(path, is_inside, caller, was_opened and kind != "listing")
        if (counts or kind == "module") and (read := self.as_read(kind, given)):
            self._note(read, caller.origin, was_opened, _stamp(path))

    def note_write(self, given: object) -> str | None:
        if path := self._absolute(given):
            self.written.add(path)
        return path

    def note_variable(self, name: str | None) -> None:
        """Note one variable, or with None that all of them were read."""
        read = Read("environment") if name is None else Read("variable", name)
        if read in self.observed and None in self.observed[read].origins:
            return
        if name and name.startswith(_NATIVE_LIBRARY_SETTINGS):
            return
        if name and Read("environment") in self.observed and is_shell_variable(name):
            return
        if (caller := _find_caller()) and caller.is_user:
            self._note(read, caller.origin)

    def merge(self, read: Read, seen: Observation) -> None:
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
        self, read: Read, origin: Origin | None, was_opened: bool = False, stamp: object = None
    ) -> None:
        known = self.observed.get(read)
        if (
            known
            and origin in known.origins
            and was_opened <= known.was_opened
            and stamp == self._stamps.get(read)
        ):
            return
        self._stamps[read] = stamp
        self.merge(read, Observation(self.surroundings.digest(read), {origin}, was_opened))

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
        facts = Path(path).stat()
    except OSError:
        return None
    return facts.st_size, facts.st_mtime_ns, facts.st_ctime_ns


def _counts(path: str, is_inside: bool, caller: _Caller, was_opened: bool) -> bool:
    """Tell what the job reads from what a library, or Cupola, reads for its own needs."""
    if caller.is_user:
        return True
    if caller.is_cupola:
        return is_inside and was_opened and not path.endswith(".py")
    hidden_in_home = os.path.expanduser("~/.")  # noqa: PTH111 - there may be no home
    return is_inside or (was_opened and not path.startswith((*_SYSTEM_FOLDERS, hidden_in_home)))


def _find_caller(is_import: bool = False) -> _Caller | None:
    """Return on whose behalf the present read is made, or None if it is Python's own."""
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_globals.get("__package__") == __package__:
        frame = frame.f_back
    is_direct, is_cupola = True, False
    while frame:
        module, code = frame.f_globals.get("__name__") or "", frame.f_code
        if is_user_file(code.co_filename):
            is_top_level = code.co_name == "<module>"
            origin = Origin(code.co_filename, frame.f_lineno) if is_top_level else None
            return _Caller(is_direct, is_cupola, origin)
        if module.startswith(_MACHINERY) and not is_import:
            return None
        package = module.partition(".")[0]
        is_direct = is_direct and package in _INTERMEDIARIES
        is_cupola = is_cupola or package in (*OWN_PACKAGES, "pyspark")
        frame = frame.f_back
    return _Caller(False, is_cupola, None)  # A library's function, in a thread of its own.


def _record(note: Callable[..., None], *arguments: Any) -> None:
    """Call a method of the active recorder, which must not fail the job or record itself."""
    if recorder := _active:
        with recorder.paused() as was_recording, suppress(OSError, ValueError):
            if was_recording:
                note(recorder, *arguments)


def _on_open(recorder: Recorder, path: object, mode: object, flags: int) -> None:
    if flags & os.O_ACCMODE != os.O_WRONLY and not flags & (os.O_TRUNC | os.O_EXCL):
        recorder.note_path("file", path)
    if flags & _WRITING:
        recorder.note_write(path)


def _on_mkdir(recorder: Recorder, path: object, *_: object) -> None:
    if not os.path.exists(path):  # type: ignore[arg-type]  # noqa: PTH110 - it may be bytes
        recorder.note_write(path)


def _on_rename(recorder: Recorder, source: object, target: object, *_: object) -> None:
    recorder.note_write(source)
    recorder.note_write(target)


def _on_database(recorder: Recorder, path: object) -> None:
    name = os.fsdecode(path).removeprefix("file:").partition("?")[0]  # type: ignore[arg-type]
    if name and name != ":memory:":
        recorder.note_path("file", name)
        recorder.note_write(name)


def _on_command(recorder: Recorder, arguments: Any) -> None:
    """What another program opens cannot be seen, so the files that it is given stand for that."""
    given = [arguments] if isinstance(arguments, str | bytes | os.PathLike) else arguments
    for argument in map(os.fsdecode, given):
        for word in [argument, *shlex.split(argument.replace("=", " "))]:
            if os.path.isfile(word):  # noqa: PTH113 - it may be too long for a path
                recorder.note_path("file", word, was_opened=False)


_HANDLERS: dict[str, Callable[..., None]] = {
    "open": _on_open,
    "os.listdir": lambda recorder, path: recorder.note_path("listing", path or "."),
    "os.scandir": lambda recorder, path: recorder.note_path("listing", path or "."),
    "os.mkdir": _on_mkdir,
    "os.remove": lambda recorder, path, *_: recorder.note_write(path),
    "os.rename": _on_rename,
    "os.system": _on_command,
    "subprocess.Popen": lambda recorder, _, arguments, *__: _on_command(recorder, arguments),
    "sqlite3.connect": _on_database,
    "ctypes.dlopen": lambda recorder, path: recorder.note_path("file", path, was_opened=False),
    "pickle.find_class": lambda recorder, module, _: recorder.unpickled_from.add(module),
    COMPILE_EVENT: lambda recorder, path: recorder.note_path("module", path),
}


def _on_audit_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event in _HANDLERS:
        _record(_HANDLERS[event], *arguments)


def _on_native_call(path: str, is_writing: bool) -> None:
    def note(recorder: Recorder) -> None:
        if is_writing:
            recorder.note_write(path)
        else:
            recorder.note_path("file" if Path(path).is_file() else "files", path)

    _record(note)


@contextmanager
def _watching_os() -> Iterator[None]:
    """Wrap what raises no audit event: asking whether a file exists, and the environment."""
    environ: Any = type(os.environ)

    def stat(path: object, *_: object, dir_fd: int | None = None, **__: object) -> None:
        if dir_fd is None:
            _record(Recorder.note_path, "file", path, False)

    watchers: list[tuple[Any, str, Callable[..., None]]] = [
        *((os, name, stat) for name in ("stat", "lstat", "access")),
        (environ, "__getitem__", lambda _, key: _record(Recorder.note_variable, os.fsdecode(key))),
        (environ, "__iter__", lambda _: _record(Recorder.note_variable, None)),
    ]
    with ExitStack() as stack:
        for owner, name, watch in watchers:
            original = getattr(owner, name)
            setattr(owner, name, wrapper := _preceded_by(watch, original))
            stack.callback(setattr, owner, name, original)
            # shutil looks a function up in these before it passes certain arguments.
            for supported in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks):
                if original in supported:
                    supported.add(wrapper)
        yield


def _preceded_by(watch: Callable[..., None], function: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(function)
    def watched(*arguments: Any, **options: Any) -> Any:
        with suppress(TypeError):  # The function's own error is the one to raise.
            watch(*arguments, **options)
        return function(*arguments, **options)

    return watched
