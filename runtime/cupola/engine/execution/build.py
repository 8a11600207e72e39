"""Runs a plan upstream first, with independent jobs running concurrently where there is room."""

import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from threading import Event

from cupola.catalog.catalog import Catalog
from cupola.core.redaction import redact
from cupola.engine.execution.job_run import JobRun
from cupola.engine.execution.results import JobResult
from cupola.engine.execution.runner import Runner
from cupola.engine.execution.scheduler import Scheduler
from cupola.engine.planning.plan import Job
from cupola.workspace import Workspace


@dataclass
class Build:
    """Runs planned jobs. With no runner it is a dry run, which reports stale jobs as skipped."""

    workspace: Workspace
    runner: Runner | None
    force: bool = False
    max_concurrent_jobs: int = 1
    """With 1, jobs run on the caller's thread."""
    on_start: Callable[[Job, str], None] = lambda job, reason: None
    on_wait: Callable[[str], None] = lambda alias: None
    began: float = field(default_factory=time.monotonic)
    unbuilt: set[str] = field(default_factory=set)
    """Holds the aliases that failed or were skipped, whose readers are skipped in turn."""
    _catalog: Catalog = field(init=False)
    _interrupted: Event = field(default_factory=Event)

    def run(self, jobs: Sequence[Job]) -> Iterator[JobResult]:
        """Bring the jobs up to date, and yield each result as its job ends."""
        # Until a job runs, one look at the catalog serves for all.
        self._catalog = self.workspace.catalog.snapshot(a for job in jobs for a in job.outputs)
        if self.runner and self.max_concurrent_jobs > 1:
            return self._run_concurrently(self.runner, jobs)
        return (self._ended(self._without_running(job) or self._running(job)) for job in jobs)

    def _run_concurrently(self, runner: Runner, jobs: Sequence[Job]) -> Iterator[JobResult]:
        with ThreadPoolExecutor(self.max_concurrent_jobs) as threads:

            def start(job: Job) -> Future[JobResult]:
                return threads.submit(self._running, job)

            scheduler = Scheduler(runner, self.max_concurrent_jobs, self._without_running, start)
            try:
                yield from map(self._ended, scheduler.run(jobs))
            except BaseException:
                self._interrupted.set()
                runner.stop()
                raise

    def _without_running(self, job: Job) -> JobResult | None:
        """Return the result of a job that need not or cannot run, or None if it must run."""
        job_run = JobRun(job, self.workspace, self._catalog, self.force)
        if obstacles := job.obstacles:
            error = redact(obstacles.causes)
            result = job_run.result("failed", obstacles.reason, error=error, obstacles=obstacles)
        elif blocked := [alias for alias in job.essential_inputs if alias in self.unbuilt]:
            state = "was not built" if self.runner else "is stale"
            result = job_run.result("skipped", f"its input {blocked[0]} {state}")
        elif (result := job_run.without_running()).status == "skipped" and self.runner:
            return None
        elif result.status == "fresh" and self.runner:
            job_run.upgrade_fingerprint()
        return replace(result, started=time.monotonic() - self.began)

    def _running(self, job: Job) -> JobResult:
        self._catalog = self.workspace.catalog
        job_run = JobRun(job, self.workspace, self._catalog, self.force)
        assert self.runner
        return job_run.run(self.runner, self.on_start, self.on_wait, self._interrupted, self.began)

    def _ended(self, result: JobResult) -> JobResult:
        """Note what a job left unbuilt, and add to its result the names to show."""
        if result.status in ("failed", "skipped"):
            self.unbuilt.update(result.outputs)
        aliases, name_of = (*result.inputs, *result.outputs), self.workspace.names.name_of
        return replace(result, names={a: name_of(a) for a in aliases if name_of(a) != a})
