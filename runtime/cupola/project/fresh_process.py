"""Runs an operation in a new Python process that is set up as the `cupola` command is.

A notebook has a random hash seed and modules that were imported before an edit. A plan made there
would disagree with the command about what is fresh, and would leave the user's modules behind.
"""

import os
import signal
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, TypeVar, cast

from cupola.core.errors import CupolaError, public_class
from cupola.core.redaction import redact, remember_secrets
from cupola.core.tracebacks import describe_error
from cupola.warm import choice
from cupola.warm.client import START_AGAIN, ForkedProcess, fork_warm
from cupola.workspace import Workspace

T = TypeVar("T")
_Process = subprocess.Popen[bytes] | ForkedProcess

# A message is a name and its arguments. Any other name is a method of the build's listener.
_RETURN, _RAISE = "return", "raise"


def run_in_fresh_process(
    operation: Callable[..., T], repo: Path, branches: Sequence[str], options: dict[str, Any]
) -> T:
    """Return `operation(repo, workspace, **options)`, or raise its error.

    A `listener` among the options stays in this process, and is called on this thread.
    """
    run = partial(_run, operation, repo, branches, options)
    with suppress(_StartAgain):
        return run(may_fork=True)
    return run(may_fork=False)


class _StartAgain(Exception):
    """Signals that a process forked from a warm session could not load the repository rightly."""


def _run(
    operation: Callable[..., T],
    repo: Path,
    branches: Sequence[str],
    options: dict[str, Any],
    may_fork: bool,
) -> T:
    pipe, child_end = Pipe()
    with child_end:
        process = _start(child_end.fileno(), may_fork)
    try:
        sent = {name: None if name == "listener" else value for name, value in options.items()}
        with suppress(ConnectionError):  # Receiving reports it.
            pipe.send((operation, repo, branches, sent))
        while True:
            name, arguments = _receive(pipe, process)
            if name in (_RETURN, _RAISE):
                break
            getattr(options["listener"], name)(*arguments)
        process.wait()
    finally:
        pipe.close()  # This interrupts a process that is still at work.
        process.wait()
    if name == _RAISE:
        raise arguments[0]
    return cast(T, arguments[0])


def _start(descriptor: int, may_fork: bool) -> _Process:
    is_warm = choice.is_wanted()
    environment = {"PYTHONHASHSEED": "0", **os.environ, choice.VARIABLE: str(int(is_warm))}
    with Path(os.devnull).open() as nothing:
        descriptors = [nothing.fileno(), 1, 2, descriptor]
        if (
            is_warm
            and may_fork
            and (forked := fork_warm(f"{__name__}:main", environment, descriptors))
        ):
            return forked
    return subprocess.Popen(
        [sys.executable, "-P", "-m", __name__, str(descriptor)],
        pass_fds=[descriptor],
        stdin=subprocess.DEVNULL,
        env=environment,
        start_new_session=True,  # Ctrl-C must reach it once, through the pipe.
    )


def _receive(pipe: Connection, process: _Process) -> Any:
    try:
        return pipe.recv()
    except (EOFError, ConnectionError):
        if process.wait() == START_AGAIN:
            raise _StartAgain from None
        raise CupolaError(
            f"The process that loads the repository ended with status {process.wait()}. "
            "Run `cupola check` in the repository to see why."
        ) from None


class _Caller:
    """Sends messages to the calling process, and stands in for its listener."""

    def __init__(self, pipe: Connection) -> None:
        self._pipe = pipe
        self._lock = threading.Lock()  # Jobs report from several threads.

    def send(self, name: str, *arguments: object) -> None:
        """Send one message, unless the caller has gone."""
        with self._lock, suppress(ConnectionError):
            self._pipe.send((name, arguments))

    def __getattr__(self, name: str) -> Callable[..., None]:
        return partial(self.send, name)


def _interrupt_when_closed(pipe: Connection, main_thread: int) -> None:
    """Stop the operation as Ctrl-C would, once the caller is interrupted or dies."""
    pipe.poll(None)
    signal.pthread_kill(main_thread, signal.SIGTERM)


def _portable(error: Exception) -> Exception:
    """Return a copy without secrets, of a class that the caller has without the user's code."""
    details = redact("".join(traceback.format_exception(error)))
    copy: Exception = RuntimeError(redact(f"{type(error).__name__}: {error}"))
    if isinstance(error, CupolaError):
        return public_class(type(error))(describe_error(error))
    if isinstance(error, OSError):
        copy = OSError(describe_error(error))
    copy.add_note(details)
    return copy


def _serve(pipe: Connection) -> None:
    """Run the one operation that the caller sends, and send back its result or its error."""
    operation, repo, branches, options = pipe.recv()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    threading.Thread(
        target=_interrupt_when_closed, args=[pipe, threading.get_ident()], daemon=True
    ).start()
    remember_secrets(os.environ)
    caller = _Caller(pipe)
    if "listener" in options:
        options["listener"] = caller
    try:
        caller.send(_RETURN, operation(repo, Workspace.of_repository(repo, branches), **options))
    except Exception as error:
        caller.send(_RAISE, _portable(error))


def main(descriptor: int) -> None:
    """Serve the caller that holds the other end of this pipe."""
    os.set_inheritable(descriptor, False)
    choice.settle()
    try:
        _serve(Connection(descriptor))
    except (KeyboardInterrupt, EOFError):
        sys.exit(130)


if __name__ == "__main__":
    main(int(sys.argv[1]))
