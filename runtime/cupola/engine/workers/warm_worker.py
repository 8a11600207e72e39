"""Runs the worker of a warm session, which serves one build after another.

Only the JVM and the imported libraries last. After each build the Spark application is replaced,
and whatever cannot be undone, or was not seen to end, ends the session.
"""

from __future__ import annotations

import os
import re
import select
import shutil
import socket
import sys
import threading
from contextlib import closing, suppress
from importlib import invalidate_caches
from multiprocessing.connection import Connection
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

import psutil

from cupola.core.errors import CupolaError
from cupola.core.user_modules import top_level_names
from cupola.engine.messages import WorkerRequest
from cupola.engine.workers.build_log import END_OF_LOG
from cupola.engine.workers.main import Answer, Worker
from cupola.engine.workers.warm_process import GIVEN_BACK
from cupola.warm.folders import session_environment
from cupola.warm.server import Server, fork, kill_own_group
from cupola.warm.sessions import SCRATCH

if TYPE_CHECKING:
    from cupola.engine.jvm import Jvm

# Spark's driver and block manager then demand a secret that only this JVM knows, as Py4J does.
_PRIVATE = {"spark.authenticate": "true"}
_AUTHENTICATED_PORTS = 3
_MAX_BUILDS = 200  # Each Spark application leaves about a megabyte and two threads behind.
# Such as OutOfMemoryError, which may have left a class half initialised for good.
_FATAL_JAVA_ERROR = re.compile(r"\bjava\.lang\.\w*Error\b|OutOfMemory|StackOverflow")
# Java compiles a method only once it has run often, which would otherwise take many builds.
_FIRST_REHEARSAL, _LATER_REHEARSALS = 41, 2


class WarmWorker(Worker):
    """Lends this process to whoever connects to its session, one at a time."""

    def __init__(self, server: Server) -> None:
        (scratch := server.folder / SCRATCH).mkdir()
        super().__init__(scratch)
        self._server = server
        self._connection: socket.socket
        self._state_at_launch: dict[str, str] = {}
        self._to_rehearse = _FIRST_REHEARSAL
        self._is_damaged = False
        self._source_roots: list[Path] = []
        self._users_names: set[str] = set()
        self._output, inlet = os.pipe()
        for stream in (sys.stdout, sys.stderr):
            os.dup2(inlet, stream.fileno())
        os.close(inlet)

    def serve_builds(self) -> NoReturn:
        """Serve until the session is idle, outdated or no longer known to be clean."""
        for _ in range(_MAX_BUILDS):
            with self._server.accept() as self._connection:
                self._greet()
                lifeline = threading.Thread(target=self._end_unless_given_back, daemon=True)
                lifeline.start()
                with self._pipe:
                    self._serve_borrower()
                lifeline.join()
                self._end_all_work()
                os.write(sys.stdout.fileno(), END_OF_LOG)
                self._connection.send(GIVEN_BACK)
            self._preload()
            if self._jvm:
                self._record_missing_archive()
                self._renew_application(self._jvm)
        self._server.end()

    def _greet(self) -> None:
        """Take the borrower's pipe, and give it this process's output from now on."""
        if self._jvm:
            from cupola.spark.jvm_state import ping

            ping()
        # A new module of the user's must be found before a library's of the same name.
        if (top_level_names(self._source_roots) - self._users_names) & sys.modules.keys():
            self._server.end()
        _, [pipe], _, _ = socket.recv_fds(self._connection, 1, 1)
        os.set_inheritable(pipe, False)
        self._pipe = Connection(pipe)
        while select.select([self._output], [], [], 0)[0]:
            os.read(self._output, 1 << 16)
        invalidate_caches()
        socket.send_fds(self._connection, [str(os.getpid()).encode()], [self._output])

    def _serve_borrower(self) -> None:
        first = self._pipe.recv()
        if isinstance(first, dict):  # A test run, which uses the JVM from its own process.
            from cupola.spark.gateway import gateway_address

            if not self._jvm:
                self._start_application(self._launch_jvm(first), queries=0)
            self.send(gateway_address())
            self._pipe.recv()
        else:
            if not self._source_roots:
                self._source_roots = first.source_roots
                self._users_names = top_level_names(self._source_roots)
            self.serve_jobs(first)

    def _end_unless_given_back(self) -> None:
        """Kill every job and the JVM as soon as the borrower is interrupted or dies."""
        with suppress(OSError):
            if self._connection.recv(1) == GIVEN_BACK:
                return
        self._server.end()

    def _end_all_work(self) -> None:
        """End the programs that jobs left running, and the tasks of a job that failed."""
        kill_own_group(spared=self._jvm.pid if self._jvm else None)
        if self._jvm:
            from cupola.spark.jvm_state import cancel_all_work

            if self._is_damaged or not cancel_all_work():
                self._server.end()

    def _renew_application(self, jvm: Jvm) -> None:
        from cupola.spark.jvm_state import global_state, stop_application

        if global_state() != self._state_at_launch:
            self._server.end()
        stop_application()
        for pattern in ("tables", "workers-*", "spark-*/pyspark-*", "artifacts-*/*"):
            for path in self._scratch.glob(pattern):
                shutil.rmtree(path) if path.is_dir() else path.unlink()
        self._start_application(jvm, self._to_rehearse)
        if not self._server.is_awaited():
            self._to_rehearse = _LATER_REHEARSALS
        if _listening_ports(jvm.pid) > _AUTHENTICATED_PORTS:
            self._server.end()

    def _start_application(self, jvm: Jvm, queries: int) -> None:
        """Start it in a fork, since jobs would inherit a session of this process's own."""
        if not (pid := fork()):
            self._start_and_rehearse(jvm, queries)
        if os.waitpid(pid, 0)[1]:
            self._server.end()

    def _start_and_rehearse(self, jvm: Jvm, queries: int) -> NoReturn:
        from cupola.engine.workers.job_session import start_application
        from cupola.spark.gateway import reconnect
        from cupola.spark.jvm_state import collect_garbage, reset_log_level
        from cupola.spark.rehearsal import rehearse

        status = 1
        try:
            reconnect()
            spark = start_application(jvm)
            reset_log_level(spark)
            with closing(rehearse(spark, self._scratch)) as rehearsal:
                for _ in range(queries):
                    if self._server.is_awaited():
                        break
                    next(rehearsal)
                    if not self._server.is_awaited():
                        collect_garbage()
            status = 0
        finally:
            os._exit(status)

    def _attempt(self, request: WorkerRequest) -> Answer:
        answer = super()._attempt(request)
        if isinstance(answer, CupolaError) and _FATAL_JAVA_ERROR.search(str(answer)):
            self._is_damaged = True
        return answer

    def _adopt_environment(self, environment: dict[str, str]) -> None:
        super()._adopt_environment(session_environment(environment))

    def _launch_jvm(self, settings: dict[str, str]) -> Jvm:
        jvm = super()._launch_jvm(settings | _PRIVATE)
        from cupola.spark.cds_archive import installation_files
        from cupola.spark.jvm_state import global_state, keep_objects_until_stopped

        keep_objects_until_stopped()
        self._state_at_launch = global_state()
        self._server.loaded.add(installation_files())
        return jvm

    def _run_job(self, request: WorkerRequest, answers: Connection) -> NoReturn:
        self._server.listener.close()
        self._connection.close()
        super()._run_job(request, answers)

    def _exit(self, status: int) -> NoReturn:
        self._connection.send(str(status).encode())
        self._server.end()


def _listening_ports(pid: int) -> int:
    """Count a process's open ports. Java's own options may add one, as for a debugger."""
    process = psutil.Process(pid)
    connections = getattr(process, "net_connections", None) or process.connections  # psutil 5
    return sum(each.status == psutil.CONN_LISTEN for each in connections("tcp"))


if __name__ == "__main__":
    session = Server()
    try:
        WarmWorker(session).serve_builds()
    finally:
        session.end()
