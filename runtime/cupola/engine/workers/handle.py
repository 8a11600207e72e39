"""Controls one worker process from the build's side."""

import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from cupola.core.conf import is_connect_url
from cupola.core.errors import CupolaError
from cupola.core.redaction import redact
from cupola.engine.discovery.repository import Repository
from cupola.engine.messages import JobOutput, JobRequest, WorkerRequest, ended
from cupola.engine.planning.plan import Job
from cupola.engine.workers.child_process import ChildProcess
from cupola.engine.workers.warm_process import WarmProcess


class WorkerHandle:
    """Starts or borrows a worker process, sends it jobs over a pipe, and ends or returns it."""

    def __init__(
        self,
        repository: Repository,
        workspace: Path,
        log: Path,
        environment: dict[str, str],
        warm_for: Job | None = None,
    ) -> None:
        """Start a process, unless the warm session for the job `warm_for` can be borrowed.

        `environment` is a job's, as it was before any of the user's code was imported.
        """
        self._workspace = workspace
        self._is_preparing = self._is_between_jobs = False
        self._environment = environment
        warm = warm_for and WarmProcess.borrow(
            repository.root,
            repository.source_roots,
            warm_for.jvm,
            (environment, _environment_after_import(warm_for)),
            lambda: log.open("ab", buffering=0),
            _may_share_imports(warm_for),
        )
        self.is_warm = bool(warm)
        self.jvm = warm_for.jvm if warm and warm_for else None
        self._keeps_imports = _may_share_imports(warm_for) if warm and warm_for else None
        """Whether jobs inherit earlier jobs' libraries. The first job decides."""
        self._process = warm or ChildProcess(repository.root, environment, log)
        self.pid, self._pipe = self._process.pid, self._process.pipe
        self._pipe.send(repository)

    def suits(self, job: Job) -> bool:
        """Tell whether the job needs no JVM, or one that this worker has or can start.

        It must also share imports as the job would, unless that costs a JVM and gains only time.
        """
        if self._keeps_imports not in (None, _may_share_imports(job)) and (
            self._keeps_imports or not self.jvm
        ):
            return False
        return job.jvm in (None, self.jvm) or not (self.jvm or self.is_warm)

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

    def finish(self) -> None:
        """End or give back the worker, letting it tidy up first if it is between jobs."""
        try:
            if self._is_between_jobs and not self._is_preparing:
                self._process.finish()
        finally:
            self.discard()

    def kill(self) -> None:
        """Kill the worker and its JVM. Any thread may call this.

        A Connect server would go on with a killed job's queries, so the worker first cancels them.
        """
        is_connect = self.jvm and is_connect_url(self.jvm["spark.master"])
        if is_connect and isinstance(self._process, ChildProcess):
            self._process.cancel()
        self._process.kill()

    def discard(self) -> None:
        """Kill the worker, wait for it, and remove its scratch folder."""
        self.kill()
        self._process.close()

    def _ask(self, job: Job, request: JobRequest | None) -> None:
        self.jvm = self.jvm or job.jvm
        if self._keeps_imports is None:
            self._keeps_imports = _may_share_imports(job)
        self._pipe.send(
            WorkerRequest(
                job.outputs[0],
                job.jvm,
                self._workspace,
                _environment_after_import(job),
                self._environment,
                job.logic.planned(),
                request,
                self._keeps_imports,
            )
        )


def _may_share_imports(job: Job) -> bool:
    """Tell that a job sets no variable, which a library that is imported already would miss."""
    return not job.logic.reachable.sets_environment


def _environment_after_import(job: Job) -> dict[str, str]:
    return dict(job.logic.fingerprinter.surroundings.environment)
