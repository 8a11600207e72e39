"""Runs the warm session that imports the libraries once, and forks a process for each command.

It never imports the user's code, opens a workspace or sees a command's arguments.
"""

import atexit
import io
import marshal
import os
import signal
import socket
import sys
import threading
import traceback
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from importlib import import_module, invalidate_caches
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, NoReturn

from typer.main import get_command

from cupola.core.user_modules import is_user_file, preloaded_modules
from cupola.warm.client import START_AGAIN
from cupola.warm.server import Server, fork
from cupola.warm.sessions import FORK_SAFETY

# What every command has imported before it reaches the user's code.
_COMMAND = ("cupola.cli", "cupola.project.building", "cupola.project.fresh_process")
# What a build or a repository is likely to import. None of these changes the environment.
_LIKELY = (
    "cupola.engine.execution.preview.run",
    *("sqlalchemy.dialects.sqlite", "rich.progress", "rich.table", "numpy", "pandas"),
    *("pyarrow.parquet", "pyspark.sql.functions", "pyspark.sql.window", "transforms.expectations"),
    *("palantir_models.transforms", "cupola.spark.cds_archive", "cupola.__main__"),
)
# These take longer than a small fit, and are imported once a command has registered a model.
_FOR_MLFLOW = (
    "cupola.tracking.registry",
    "mlflow.store.tracking.sqlalchemy_store",
    "mlflow.store.model_registry.sqlalchemy_store",
)
_MLFLOW_WAS_USED = "mlflow-was-used"
_MAX_DESCRIPTORS = 8
_PLANNING = "cupola.engine.planning"
# scikit-learn, Polars, XGBoost and Cupola set these for themselves as they are imported.
_LIBRARIES_OWN_VARIABLES = {
    *("KMP_DUPLICATE_LIB_OK", "KMP_INIT_AT_FORK", "_RJEM_MALLOC_CONF", "POLARS_ALLOW_EXTENSION"),
    *("PATH", "MLFLOW_DISABLE_TELEMETRY"),
}


def _preload(server: Server) -> None:
    for name in _COMMAND:
        import_module(name)
    # Parsing imports more of Typer.
    commands: Any = get_command(resolve_name("cupola.cli:app"))
    commands.commands["build"].make_context("build", ["--jobs", "1", "--repo", "/", "target"])
    _import_in_advance(server, _LIKELY)
    # These ask at import whether they print to a terminal.
    for name in [name for name in sys.modules if name.startswith("cupola.cli")]:
        del sys.modules[name]
    delattr(sys.modules["cupola"], "cli")


def _import_in_advance(server: Server, names: Sequence[str]) -> None:
    needed, variables = set(sys.modules), set(os.environ)
    for name in names:
        with suppress(Exception), warnings.catch_warnings(action="ignore"):
            import_module(name)
    for name in os.environ.keys() - variables:  # A new process would not have these yet.
        del os.environ[name]
    preloaded_modules.update(sys.modules.keys() - needed)
    server.loaded.add_modules()


def _import_mlflow_if_used(server: Server) -> None:
    with suppress(FileNotFoundError):
        (server.folder / _MLFLOW_WAS_USED).unlink()
        _import_in_advance(server, _FOR_MLFLOW)


def _serve(server: Server) -> NoReturn:
    _preload(server)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # The system then removes ended children.
    while True:
        with server.accept(partial(_import_mlflow_if_used, server)) as connection:
            if not fork():
                server.listener.close()
                _supervise_command(connection, server.folder)


def _supervise_command(connection: socket.socket, folder: Path) -> NoReturn:
    """Run the command in a child, and tell its exit status in case it crashes before it can."""
    try:
        os.setsid()  # So that ending the session does not end this command.
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        if not (pid := fork()):
            _run_command(connection, folder)
        _tell_status(connection, os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
    finally:
        os._exit(0)


def _tell_status(connection: socket.socket, status: int) -> None:
    with suppress(OSError):
        connection.send(status.to_bytes(2, signed=True))


def _run_command(connection: socket.socket, folder: Path) -> NoReturn:
    status = 1
    try:
        function, arguments = _take_place_of_caller(connection)
        threading.Thread(target=_die_with_caller, args=[connection], daemon=True).start()
        os.putenv = partial(_change_variable, connection, os.putenv)
        os.unsetenv = partial(_change_variable, connection, os.unsetenv)
        status = _exit_status(function, arguments)
        if _FOR_MLFLOW[0] in sys.modules.keys() - preloaded_modules:
            with suppress(OSError):  # The session may have ended.
                (folder / _MLFLOW_WAS_USED).touch()
        # Python's own ending, without the slow freeing of every module.
        threading._shutdown()  # type: ignore[attr-defined]
        atexit._run_exitfuncs()
        for stream in (sys.stdout, sys.stderr):
            stream.flush()
    finally:
        os.closerange(0, 3)  # Whoever reads them need not wait for this memory to be freed.
        _tell_status(connection, status % 256)
        os._exit(status % 256)


def _change_variable(
    connection: socket.socket, change: Callable[..., None], name: str | bytes, *value: str | bytes
) -> None:
    """Set or unset a variable, unless the user's code does: then have the caller start again.

    The libraries that are imported already would miss it, as they would not in a new process.
    """
    variable, new = os.fsdecode(name), os.fsdecode(*value) if value else None
    if new != os.environ.get(variable) and variable not in _LIBRARIES_OWN_VARIABLES:
        frames = [frame for frame, _ in traceback.walk_stack(sys._getframe())]
        # Until the plan is made, nothing has been done that would be done twice.
        is_planning = any(f.f_globals.get("__package__") == _PLANNING for f in frames)
        if is_planning and any(is_user_file(frame.f_code.co_filename) for frame in frames):
            _tell_status(connection, START_AGAIN)
            os.killpg(0, signal.SIGKILL)
    change(name, *value)


def _take_place_of_caller(connection: socket.socket) -> tuple[str, list[int]]:
    """Become as a new child of the caller would be, and return what to call, and with what."""
    os.setsid()
    signal.signal(signal.SIGINT, signal.default_int_handler)
    connection.send(str(os.getpid()).encode())
    size, descriptors, _, _ = socket.recv_fds(connection, 4, _MAX_DESCRIPTORS)
    request = marshal.loads(connection.recv(int.from_bytes(size), socket.MSG_WAITALL))
    function, environment, folder, sys.argv, path, is_unbuffered = request
    for number, descriptor in enumerate(descriptors[:3]):
        os.dup2(descriptor, number)
        os.close(descriptor)
    _reopen_streams(is_unbuffered)
    os.chdir(Path(folder))
    os.environ.pop("PYTHONPATH", None)  # The caller's may be relative.
    # The rest is the caller's already, with what importing the libraries has added.
    os.environ.update({n: v for n, v in environment.items() if n not in os.environ})
    if FORK_SAFETY not in environment:
        del os.environ[FORK_SAFETY]
    sys.path[:] = path or sys.path
    invalidate_caches()
    return function, descriptors[3:]


def _reopen_streams(is_unbuffered: bool) -> None:
    """Open the standard streams as Python does at its start, since they may now be terminals."""
    for number, name in enumerate(("stdin", "stdout", "stderr")):
        old: Any = getattr(sys, name)
        is_raw = is_unbuffered and number > 0
        file = open(number, "wb" if number else "rb", 0 if is_raw else -1, closefd=False)  # noqa: SIM115
        by_line = number == 2 or file.isatty()
        stream = io.TextIOWrapper(file, old.encoding, old.errors, "\n", by_line, is_raw)
        setattr(sys, name, stream)
        setattr(sys, f"__{name}__", stream)


def _die_with_caller(connection: socket.socket) -> None:
    with suppress(OSError):
        connection.recv(1)
    os.killpg(0, signal.SIGKILL)


def _exit_status(function: str, arguments: list[int]) -> int:
    try:
        resolve_name(function)(*arguments)
    except SystemExit as end:
        if end.code is None or isinstance(end.code, int):
            return end.code or 0
        print(end.code, file=sys.stderr)
        return 1
    except BaseException:
        traceback.print_exc()
        return 1
    return 0


if __name__ == "__main__":
    _serve(Server())
