"""Runs a build's worker process, which holds at most one JVM and forks for each job.

It never imports the user's code. Standard output and error are the build's log, and what a
transform prints is also sent to the build. Libraries are imported late, so that the JVM starts
meanwhile.
"""

from __future__ import annotations

import atexit
import gc
import io
import logging
import os
import shutil
import signal
import sys
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stdout, suppress
from dataclasses import replace
from importlib import import_module
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from cupola.core.conf import is_connect_url
from cupola.core.errors import CupolaError
from cupola.core.redaction import redact, remember_secrets
from cupola.core.user_modules import use_source_roots
from cupola.core.value_digest import user_modules
from cupola.engine.discovery.repository import Repository
from cupola.engine.messages import JobOutput, Signal, WorkerRequest, as_job_failure, ended
from cupola.engine.workers.archive_recorder import record_in_background
from cupola.engine.workers.preloading import preload
from cupola.warm.server import fork

if TYPE_CHECKING:
    from cupola.engine.jvm import Jvm
    from cupola.spark.connect import RemoteSession

_POLL_SECONDS = 0.2

Answer = JobOutput | CupolaError | Signal


class Worker:
    """Answers the requests that the build sends over a pipe."""

    def __init__(self, scratch: Path) -> None:
        self._pipe: Connection
        self._scratch = scratch
        self._repository: Repository
        self._remote: RemoteSession | None = None
        """The Connect session of the job that is running."""
        self._job_pid: int | None = None
        self._jvm: Jvm | None = None
        self._to_preload: list[str] = []
        self._send_lock = threading.Lock()

    def serve(self, pipe: Connection) -> None:
        """Serve one build, then stop the JVM."""
        self._pipe = pipe
        repository = pipe.recv()
        if not pipe.poll():  # The build is still planning.
            import_module("cupola.engine.jvm")
        self.serve_jobs(repository)
        if self._jvm:
            with suppress(ConnectionError):  # From the JVM; it does not mean the build is gone.
                self._jvm.stop()
            self._record_missing_archive()

    def serve_jobs(self, repository: Repository) -> None:
        """Answer requests until the build sends None."""
        self._repository = repository
        while request := self._pipe.recv():
            self.send(self._attempt(request))

    def send(self, message: object) -> None:
        """Send a message to the build, from any thread."""
        with self._send_lock:
            self._pipe.send(message)

    def end_when_closed(self, lifeline: int) -> None:
        """Kill this process group once the build closes its end of standard input, or dies."""
        os.read(lifeline, 1)
        try:
            if self._remote and self._job_pid:
                with suppress(ProcessLookupError):  # First, or it could start another query.
                    os.kill(self._job_pid, signal.SIGSTOP)
                self._remote.close()
        finally:
            shutil.rmtree(self._scratch, ignore_errors=True)
            os.killpg(0, signal.SIGKILL)

    def _attempt(self, request: WorkerRequest) -> Answer:
        with suppress(OSError):
            print(f"===== {request.output}")
        try:
            self._prepare(request)
        except Exception as error:
            return self._failure(error)
        if not request.job:
            return Signal.READY
        answer = self._run_in_fork(request)
        if answer is Signal.NEEDS_ALL_MODULES:
            answer = self._run_in_fork(replace(request, imports_all=True))
        is_failure = isinstance(answer, CupolaError)
        if is_failure and self._jvm and (status := self._jvm.exit_status(patience=0.1)):
            return ended("Spark's JVM", status)  # The error says only that it is unreachable.
        return answer

    def _prepare(self, request: WorkerRequest) -> None:
        self._adopt_environment(request.environment)
        use_source_roots(self._repository.source_roots)
        self._repository.names  # noqa: B018 - it is read once here, for all jobs
        if _connect_url(request):
            from cupola.spark.connect import import_client

            remember_secrets({"master": _connect_url(request)})
            import_client()
            _import_spark_job_modules()
        elif request.jvm and not self._jvm:
            self._launch_jvm(request.jvm)
        self._preload()

    def _adopt_environment(self, environment: dict[str, str]) -> None:
        os.environ.update(environment)

    def _launch_jvm(self, settings: dict[str, str]) -> Jvm:
        from cupola.engine.jvm import Jvm

        self._jvm = Jvm(settings, self._scratch)
        with ThreadPoolExecutor(1) as launcher:
            launch = launcher.submit(self._jvm.launch)
            _import_spark_job_modules()
            launch.result()
        return self._jvm

    def _record_missing_archive(self) -> None:
        if self._jvm and (archive := self._jvm.missing_archive):
            record_in_background(archive.folder, self._jvm.heap)

    def _preload(self) -> None:
        preload(self._to_preload)
        self._to_preload = []
        user_modules()  # Each job asks this of every library, and inherits the answers.

    def _run_in_fork(self, request: WorkerRequest) -> Answer:
        if url := _connect_url(request):
            from cupola.spark.connect import RemoteSession

            self._remote = RemoteSession(url)
        answers, child_end = Pipe(duplex=False)
        if not (pid := fork()):
            self._run_job(request, child_end)
        child_end.close()
        self._job_pid = pid
        with answers, suppress(EOFError):
            # A process that the job started may keep the pipe open after the job is killed.
            while not answers.poll(_POLL_SECONDS):
                if (ended_job := os.waitpid(pid, os.WNOHANG))[0] and not answers.poll():
                    self._exit_like_job(ended_job[1])
            reply: tuple[Answer, list[str]] = answers.recv()
            answer, self._to_preload = reply
            self._remote = self._job_pid = None
            with suppress(ChildProcessError):
                os.waitpid(pid, 0)
            return answer
        return self._exit_like_job(os.waitpid(pid, 0)[1])

    def _run_job(self, request: WorkerRequest, answers: Connection) -> NoReturn:
        status, inherited = 1, set(sys.modules)
        try:
            atexit._clear()
            answer = self._output_or_failure(request)
            atexit._run_exitfuncs()
            logging.shutdown()
            added = [name for name in sys.modules if name not in inherited]
            answers.send((answer, added if request.keeps_imports else []))
            status = 0
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(status)

    def _output_or_failure(self, request: WorkerRequest) -> Answer:
        from cupola.engine.workers.job_process import NeedsAllModules

        try:
            with redirect_stdout(_Relay(self)):
                return self._run_with_session(request)
        except NeedsAllModules:
            return Signal.NEEDS_ALL_MODULES
        except (Exception, SystemExit) as error:
            return self._failure(error)

    def _run_with_session(self, request: WorkerRequest) -> JobOutput:
        """Run a job, with a new session if it uses Spark.

        Spark starts before the user's code loads, since that code may ask for a session.
        """
        from cupola.engine.workers.job_process import run_job

        assert request.job
        if not request.jvm:
            if self._jvm:
                from cupola.spark.gateway import disconnect

                disconnect()
            return run_job(request, self._repository, None, self._scratch)

        from cupola.engine.workers.job_session import open_classic_session, open_connect_session
        from cupola.spark.gateway import clear_shared_state, lasting_state
        from cupola.spark.plan_origins import locating_analysis_errors

        roots = self._repository.source_roots
        if self._remote:
            try:
                spark = open_connect_session(self._remote, request.job, roots)
                with locating_analysis_errors(spark):
                    return run_job(request, self._repository, spark, self._scratch)
            finally:
                self._remote.close()
        assert self._jvm
        spark = open_classic_session(self._jvm, request.job, roots)
        before = lasting_state(spark)
        output = run_job(request, self._repository, spark, self._scratch)
        clear_shared_state(spark)
        return replace(output, has_changed_jvm=lasting_state(spark) not in (before, None))

    def _exit_like_job(self, wait_status: int) -> NoReturn:
        """End as the job's process did. It may have left half a message in the build's pipe."""
        if self._remote:
            self._remote.close()
        status = os.waitstatus_to_exitcode(wait_status)
        if status == -signal.SIGKILL:
            os.killpg(0, signal.SIGKILL)
        self._exit(status if status >= 0 else 128 - status)

    def _exit(self, status: int) -> NoReturn:
        os._exit(status)

    def _failure(self, error: BaseException) -> CupolaError:
        with suppress(OSError):  # The log may be on the disk that is full.
            traceback.print_exception(error)
        return as_job_failure(error, self._repository.root)


class _Relay(io.TextIOBase):
    """Replaces standard output, and sends what a job prints to both the build and the log."""

    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self._log = sys.stdout

    def write(self, text: str) -> int:
        self._worker.send(redact(text))
        return self._log.write(text)

    def fileno(self) -> int:
        return self._log.fileno()


def _connect_url(request: WorkerRequest) -> str | None:
    master = request.jvm["spark.master"] if request.jvm else ""
    return master if is_connect_url(master) else None


def _import_spark_job_modules() -> None:
    import_module("cupola.engine.workers.job_process")
    import_module("cupola.engine.workers.job_session")
    import_module("cupola.ml.learners.sparkxgb_guard")


if __name__ == "__main__":
    descriptor, folder = int(sys.argv[1]), Path(sys.argv[2])
    os.set_inheritable(descriptor, False)
    # The build waits for this copy to close, which it does only once exit handlers have run.
    build, worker = Connection(os.dup(descriptor)), Worker(folder)
    threading.Thread(target=worker.end_when_closed, args=[os.dup(0)], daemon=True).start()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # So that input() fails and does not hang.
    try:
        worker.serve(build)
        gc.freeze()  # Or Python would spend a fifth of a second looking for garbage as it ends.
    except (EOFError, ConnectionError):
        threading.Event().wait()  # The build is gone, and the other thread ends all of this.
