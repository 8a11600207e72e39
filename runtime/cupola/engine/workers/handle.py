"""Controls one worker process from the build's side."""

import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing import Pipe
from pathlib import Path
from tempfile import mkdtemp

from cupola.core.conf import is_connect_url
from cupola.core.errors import CupolaError
from cupola.core.redaction import redact
from cupola.engine.discovery.repository import Repository
from cupola.engine.messages import JobOutput, JobRequest, Signal, WorkerRequest, ended
from cupola.engine.planning.plan import Job
from cupola.engine.workers.build_log import LogWriter

_SECONDS_TO_CANCEL = 8
_SECONDS_TO_STOP = 20
_SECONDS_TO_ARCHIVE = 120


class WorkerHandle:
    """Starts a worker process, sends it jobs over a pipe, and ends it."""

    def __init__(
        self, repository: Repository, workspace: Path, log: Path, environment: dict[str, str]
    ) -> None:
        """Start the process.

        `environment` is a job's, as it was before any of the user's code was imported.
        """
        self.jvm: dict[str, str] | None = None
        self._workspace = workspace
        self._is_preparing = self._is_between_jobs = False
        self._environment = environment
        self._scratch = os.path.realpath(mkdtemp(prefix="cupola-"))
        self._log = LogWriter(log)
        self._pipe, child_end = Pipe()
        worker = ["-m", "cupola.engine.workers.main", str(child_end.fileno()), self._scratch]
        with child_end:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-u", *worker],
                pass_fds=[child_end.fileno()],
                stdin=subprocess.PIPE,
                stdout=self._log.descriptor,
                stderr=self._log.descriptor,
                cwd=repository.root,
                # macOS would otherwise end a forked process at its first use of a system library.
                env=environment | {"OBJC_DISABLE_INITIALIZE_FORK_SAFETY": "YES"},
                start_new_session=True,
            )
        self._log.start()
        self.pid = self._process.pid
        self._pipe.send(repository)

    def suits(self, job: Job) -> bool:
        """Tell whether the job needs no JVM, or one that this worker has or can start."""
        return job.jvm is None or self.jvm in (None, job.jvm)

    def is_ready_for(self, job: Job) -> bool:
        """Tell whether the job could start here without waiting for a JVM."""
        return job.jvm in (None, self.jvm) and (not self._is_preparing or self._pipe.poll())

    def prepare_for(self, job: Job) -> None:
        """Ask the worker to start what the job needs, without waiting for it."""
        if not self._is_preparing:
            self._is_preparing = True
            with suppress(ConnectionError):  # The job that comes next will tell of it.
                self._ask(job, None)

    def run(self, job: Job, request: JobRequest, on_print: Callable[[str], None]) -> JobOutput:
        """Run a job and return its output, passing each line that it prints to `on_print`.

        Raises:
            CupolaError: The job failed, its process died, or it ran past its allowed duration.
        """
        allowed, unfinished_line = job.transform.allowed_run_duration, ""
        try:
            if self._is_preparing and isinstance(answer := self._pipe.recv(), CupolaError):
                raise answer
            self._is_preparing = self._is_between_jobs = False
            started = time.monotonic()
            self._ask(job, request)
            while True:
                left = allowed and allowed.total_seconds() - (time.monotonic() - started)
                if isinstance(left, float) and (left < 0 or not self._pipe.poll(left)):
                    raise CupolaError(f"The job ran past its allowed_run_duration of {allowed}.")
                if not isinstance(answer := self._pipe.recv(), str):
                    break
                *lines, unfinished_line = (unfinished_line + answer).split("\n")
                for line in lines:
                    on_print(redact(line))
        except (EOFError, ConnectionError):
            raise ended("The job's process", self._process.wait()) from None
        finally:
            if unfinished_line:
                on_print(redact(unfinished_line))
        self._is_between_jobs = True
        if isinstance(answer, JobOutput):
            return answer
        raise answer

    def finish(self, on_archiving: Callable[[], None]) -> None:
        """End the worker, letting it tidy up first if it is between jobs."""
        try:
            with suppress(EOFError, ConnectionError):  # The pipe closes as the process ends.
                if self._is_between_jobs and not self._is_preparing:
                    self._pipe.send(None)
                    if self._pipe.poll(_SECONDS_TO_STOP) and self._pipe.recv() == Signal.ARCHIVING:
                        on_archiving()
                        self._pipe.poll(_SECONDS_TO_ARCHIVE)
        finally:
            self.discard()

    def kill(self) -> None:
        """Kill the worker's process group, which includes its JVM. Any thread may call this.

        A Connect server would go on with a killed job's queries, so the worker first cancels them.
        """
        if self.jvm and is_connect_url(self.jvm["spark.master"]) and self._process.stdin:
            self._process.stdin.close()
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(_SECONDS_TO_CANCEL)
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, signal.SIGKILL)

    def discard(self) -> None:
        """Kill the worker, wait for it, and remove its scratch folder."""
        self.kill()
        self._pipe.close()
        self._process.communicate()
        self._log.finish()
        shutil.rmtree(self._scratch, ignore_errors=True)

    def _ask(self, job: Job, request: JobRequest | None) -> None:
        self.jvm = self.jvm or job.jvm
        imported = dict(job.logic.fingerprinter.surroundings.environment)
        environments = imported, self._environment
        logic = job.logic.planned()
        self._pipe.send(
            WorkerRequest(job.outputs[0], job.jvm, self._workspace, *environments, logic, request)
        )
