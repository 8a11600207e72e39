"""Borrows the worker of a warm session for one build or test run, and gives it back."""

import os
import re
import signal
import socket
from collections.abc import Callable, Mapping
from contextlib import suppress
from multiprocessing import Pipe
from pathlib import Path
from threading import Lock
from typing import BinaryIO, Self

from cupola.core.conf import is_one_jvm
from cupola.engine.workers.build_log import LogWriter
from cupola.warm.folders import connect, session_environment, session_folder
from cupola.warm.sessions import Claim

GIVEN_BACK = b"\0"
"""The borrower sends it when no job is running, and the worker answers it once it is quiet."""

_WORKER = "cupola.engine.workers.warm_worker"
_SECONDS_TO_ANSWER = 10
_SECONDS_TO_START = 120
# Any other setting might open a port, keep a metastore, or name a file that the JVM reads once.
_KEEPABLE_SETTING = re.compile(
    r"""spark\.(master|driver\.(memory|maxResultSize)|default\.parallelism|serializer
    | (task|memory|kryo|kryoserializer|cleaner|executorEnv|io\.compression|python\.worker)\..*
    | network\.timeout|executor\.heartbeatInterval|rpc\.message\.maxSize
    | sql\.shuffle\.partitions)""",
    re.VERBOSE,
)
_UNKEEPABLE_VARIABLES = {
    *("PYSPARK_SUBMIT_ARGS", "PYSPARK_GATEWAY_PORT", "SPARK_LOCAL_DIRS"),
    *("HADOOP_CONF_DIR", "YARN_CONF_DIR", "SPARK_DIST_CLASSPATH"),
}


class WarmProcess:
    """Holds a borrowed worker, and its pipe. The worker kills itself unless it is given back."""

    def __init__(self, claim: Claim, patience: float, open_log: Callable[[], BinaryIO]) -> None:
        self._claim, self._lock = claim, Lock()
        self._is_borrowed = True
        self._connection = connect(claim.folder)
        self.pipe, worker_end = Pipe()
        try:
            with worker_end:
                self._connection.settimeout(patience)
                socket.send_fds(self._connection, [b"\0"], [worker_end.fileno()])
            pid, outputs, _, _ = socket.recv_fds(self._connection, 16, 1)
            if not outputs:
                raise ConnectionResetError
            os.set_inheritable(outputs[0], False)
            self.pid, self._log = int(pid), LogWriter(outputs[0], open_log())
        except BaseException:
            self._connection.close()
            self.pipe.close()
            raise

    @classmethod
    def borrow(
        cls,
        folder: Path,
        source_roots: list[Path],
        jvm: Mapping[str, str] | None,
        environments: tuple[Mapping[str, str], Mapping[str, str]],
        open_log: Callable[[], BinaryIO],
        keeps_imports: bool = True,
    ) -> Self | None:
        """Borrow the session for these jobs, after starting or replacing it if need be.

        The environments are those before and after the user's code was imported. Return None if
        the session is in use, or if such a JVM may not be kept.
        """
        before, after = environments
        java = _keepable_java(jvm, after) if jvm else None
        if jvm and not java:
            return None
        settings = sorted(session_environment(after).items()), sorted((jvm or {}).items()), java
        with suppress(OSError):  # Such as a temporary folder that is too deep for a socket.
            # A JVM cannot change its working directory, or leave one that was replaced.
            place = folder, folder.stat().st_ino, source_roots
            kind = "spark" if jvm else "lightweight"
            if not (
                claim := Claim.of(session_folder(kind, before, place, settings, keeps_imports))
            ):
                return None
            try:
                with suppress(ConnectionError, FileNotFoundError, TimeoutError):
                    return cls(claim, _SECONDS_TO_ANSWER, open_log)
                claim.start(_WORKER, before, folder)
                return cls(claim, _SECONDS_TO_START, open_log)
            except BaseException:
                claim.end()
                raise
        return None

    def wait(self) -> int:
        """Wait for the worker's end, and return its exit status. One that told none was killed."""
        with suppress(OSError, ValueError):
            return int(self._connection.recv(16))
        return -signal.SIGKILL

    def finish(self) -> None:
        """Give back a worker that is between jobs, once nothing of the last one is running."""
        with suppress(OSError):
            self._connection.settimeout(_SECONDS_TO_ANSWER)
            self._connection.send(GIVEN_BACK)
            self.pipe.send(None)
            if self._connection.recv(16) == GIVEN_BACK:
                with self._lock:
                    self._is_borrowed = False

    def kill(self) -> None:
        """Kill the worker and its JVM, unless it was given back. Any thread may call this."""
        with self._lock, suppress(ProcessLookupError, PermissionError):
            if self._is_borrowed:
                os.killpg(self.pid, signal.SIGKILL)

    def close(self) -> None:
        """Copy the rest of the log, and let go of a worker that was given back or killed."""
        self.pipe.close()
        self._connection.close()
        self._log.finish()
        if self._is_borrowed:
            self._claim.end()
        else:
            self._claim.release()


def _keepable_java(jvm: Mapping[str, str], environment: Mapping[str, str]) -> Path | None:
    """Return the Java that would run this JVM, if all that the JVM depends on is known."""
    from cupola.spark.cds_archive import java_program, user_conf_files

    is_known = is_one_jvm(jvm["spark.master"]) and all(map(_KEEPABLE_SETTING.fullmatch, jvm))
    if not is_known or _UNKEEPABLE_VARIABLES & environment.keys() or user_conf_files():
        return None
    return java_program()
