"""Running a plan: upstream first, and independent jobs side by side where there is room."""

import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from threading import Event

from cupola.catalog.catalog import Catalog
from cupola.engine.execution.job_run import JobRun
from cupola.engine.execution.results import JobResult
from cupola.engine.execution.scheduler import Scheduler
from cupola.engine.messages import Runner
from cupola.engine.planning.plan import Job
from cupola.workspace import Workspace


@dataclass
class Build:
    """With no runner it is a dry run, and stale jobs are reported as skipped."""

    workspace: Workspace
    runner: Runner | None
    force: bool = False
    max_concurrent_jobs: int = 1
    """With 1, jobs run on the caller's thread."""
    on_start: Callable[[Job, str], None] = lambda job, reason: None
    on_wait: Callable[[str], None] = lambda alias: None
    began: float = field(default_factory=time.monotonic)
    _seen: Catalog = field(init=False)
    _unbuilt: set[str] = field(default_factory=set)
    _interrupted: Event = field(default_factory=Event)

    def run(self, jobs: Sequence[Job]) -> Iterator[JobResult]:
        """Results come as jobs end."""
        # Until a job runs, one look at the catalog serves for all.
        self._seen = self.workspace.catalog.snapshot(a for job in jobs for a in job.outputs)
        if self.runner and self.max_concurrent_jobs > 1:
            return self._side_by_side(self.runner, jobs)
        return (self._noted(self._without_running(job) or self._running(job)) for job in jobs)

    def _side_by_side(self, runner: Runner, jobs: Sequence[Job]) -> Iterator[JobResult]:
        with ThreadPoolExecutor(self.max_concurrent_jobs) as threads:

            def start(job: Job) -> Future[JobResult]:
                return threads.submit(self._running, job)

            schedule = Scheduler(runner, self.max_concurrent_jobs, self._without_running, start)
            try:
                yield from map(self._noted, schedule.run(jobs))
            except BaseException:
                self._interrupted.set()
                runner.stop()
                raise

    def _without_running(self, job: Job) -> JobResult | None:
        """None if it must run."""
        step = JobRun(job, self.workspace, self._seen, self.force)
        if blocked := [alias for alias in job.essential_inputs if alias in self._unbuilt]:
            state = "was not built" if self.runner else "is stale"
            result = step.result("skipped", f"its input {blocked[0]} {state}")
        elif (result := step.attempt(None)).status == "skipped" and self.runner:
            return None
        elif result.status == "fresh" and self.runner:
            step.upgrade_fingerprint()
        return replace(result, started=time.monotonic() - self.began)

    def _running(self, job: Job) -> JobResult:
        self._seen = self.workspace.catalog
        step = JobRun(job, self.workspace, self._seen, self.force)
        with step.turn(self.on_wait, self._interrupted):
            started = time.monotonic() - self.began
            return replace(step.attempt(self.runner, self.on_start), started=started)

    def _noted(self, result: JobResult) -> JobResult:
        if result.status in ("failed", "skipped"):
            self._unbuilt.update(result.outputs)
        return result
