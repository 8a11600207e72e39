"""Tells a recorder what this process opens, lists, imports and reads from its environment."""

import os
import shlex
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial, wraps
from importlib import _bootstrap
from pathlib import Path
from typing import Any

from cupola.core.user_modules import COMPILE_EVENT
from cupola.engine.dependencies.native_readers import watching_native_readers
from cupola.engine.dependencies.recorder import Recorder

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT

_active: Recorder | None = None
_is_hooked = False


@contextmanager
def recording(recorder: Recorder) -> Iterator[None]:
    """Record what this process reads, in any thread, for the length of the block."""
    global _active, _is_hooked
    if not _is_hooked:  # A hook cannot be removed.
        sys.addaudithook(_on_audit_event)
        _is_hooked = True
    outer, _active = _active, recorder
    try:
        with ExitStack() as stack:
            if not outer:
                stack.enter_context(_watching_os())
                stack.enter_context(watching_native_readers(_on_native_call))
            yield
    finally:
        _active = outer


def _record(note: Callable[..., None], *arguments: Any) -> None:
    """Call a method of the active recorder, which must not fail the job or record itself."""
    if recorder := _active:
        with recorder.paused() as was_recording, suppress(OSError, ValueError, ImportError):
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
        for file in (name, f"{name}-wal"):
            recorder.note_path("file", file)
            recorder.note_write(file)


def _on_command(recorder: Recorder, arguments: Any) -> None:
    """Record the files among a command's arguments, since what it opens cannot be seen."""
    recorder.started_programs = True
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
    "pickle.find_class": lambda recorder, module, _: recorder.looked_up.add(module),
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
    """Wrap what raises no audit event: `os.stat`, `import_module` and the environment."""
    environ: Any = type(os.environ)

    def stat(path: object, *_: object, dir_fd: int | None = None, **__: object) -> None:
        if dir_fd is None:
            _record(Recorder.note_path, "file", path, False)

    watchers: list[tuple[Any, str, Callable[..., None]]] = [
        *((os, name, stat) for name in ("stat", "lstat", "access")),
        (_bootstrap, "_gcd_import", partial(_record, Recorder.note_lookup)),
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
