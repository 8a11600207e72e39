"""Has a warm session fork a process that takes the place of a new Python process."""

import marshal
import os
import signal
import socket
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from cupola.warm.folders import connect, session_folder

START_AGAIN = 256
"""No process ends with this status. It tells the caller to do the work in a new process."""

_SERVER = "cupola.warm.forkserver"
_SECONDS_TO_ANSWER = 10


class ForkedProcess:
    """Stands for a process that a warm session forked. It is killed if this process dies."""

    def __init__(self, connection: socket.socket, pid: int) -> None:
        self._connection, self.pid = connection, pid
        self._status: int | None = None

    def wait(self) -> int:
        """Wait for the end, and return the exit status. One that told none was killed."""
        if self._status is None:
            self._status = -signal.SIGKILL
            with self._connection, suppress(ConnectionError):
                if told := self._connection.recv(2):
                    self._status = int.from_bytes(told, signed=True)
        return self._status

    @contextmanager
    def forwarding_signals(self) -> Iterator[None]:
        """Pass on the signals that this process gets, since the other has no terminal."""
        with ExitStack() as undo:
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGWINCH, signal.SIGTSTP):
                if signal.getsignal(number) != signal.SIG_IGN:
                    undo.callback(signal.signal, number, signal.signal(number, self._forward))
            yield

    def _forward(self, number: int, _frame: object) -> None:
        with suppress(ProcessLookupError, PermissionError):
            if number == signal.SIGTSTP:
                os.killpg(self.pid, signal.SIGSTOP)
                os.kill(os.getpid(), signal.SIGSTOP)
                number = signal.SIGCONT
            os.killpg(self.pid, number)


def fork_warm(
    function: str,
    environment: Mapping[str, str],
    descriptors: Sequence[int],
    path: list[str] | None = None,
) -> ForkedProcess | None:
    """Call `module:function` in a process that has imported the libraries and none of the user's.

    The first three descriptors become its standard streams, and the rest its arguments. If no
    session is ready, one is started for next time, and the result is None.
    """
    try:
        anywhere = _with_absolute_path(environment)
        folder = session_folder("command", anywhere)
        is_unbuffered = getattr(sys.__stdout__, "write_through", False)
        request = function, dict(environment), str(Path.cwd()), sys.argv, path, is_unbuffered
        try:
            return _fork_in(folder, marshal.dumps(request), descriptors)
        except (ConnectionError, FileNotFoundError, TimeoutError, BlockingIOError):
            _start(folder, anywhere)
    except OSError:  # Such as a temporary folder that is read-only, or too deep for a socket.
        pass
    return None


def _with_absolute_path(environment: Mapping[str, str]) -> Mapping[str, str]:
    """Make `PYTHONPATH` name the same folders for a session, which has another working folder."""
    if not (given := environment.get("PYTHONPATH")):
        return environment
    folders = map(os.path.abspath, given.split(os.pathsep))
    return {**environment, "PYTHONPATH": os.pathsep.join(folders)}


def _fork_in(folder: Path, request: bytes, descriptors: Sequence[int]) -> ForkedProcess:
    connection = connect(folder)
    try:
        connection.settimeout(_SECONDS_TO_ANSWER)
        if not (pid := connection.recv(16)):
            raise ConnectionResetError
        # Only now, so that a session which answers too late can do nothing.
        connection.settimeout(None)
        socket.send_fds(connection, [len(request).to_bytes(4)], descriptors)
        connection.sendall(request)
    except BaseException:
        connection.close()
        raise
    return ForkedProcess(connection, int(pid))


def _start(folder: Path, environment: Mapping[str, str]) -> None:
    from cupola.warm.sessions import Claim

    if claim := Claim.of(folder):
        try:
            claim.start(_SERVER, environment, None)
        finally:
            claim.release()
