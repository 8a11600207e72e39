"""Running a plan: upstream first, and independent jobs side by side where there is room."""

import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from threading import Event

from cupola.catalog.catalog import Catalog
from cupola.catalog.workspace import Workspace
from cupola.engine.orders import Runner
from cupola.engine.plan import Job
from cupola.engine.results import JobResult
from cupola.engine.side_by_side import SideBySide
from cupola.engine.step import Step


@dataclass
class Build:
    """With no runner it is a dry run, and stale jobs are reported as skipped."""

    workspace: Workspace
    runner: Runner | None
    force: bool = False
    most_at_once: int = 1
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
        if self.runner and self.most_at_once > 1:
            return self._side_by_side(self.runner, jobs)
        return (self._noted(self._without_running(job) or self._running(job)) for job in jobs)

    def _side_by_side(self, runner: Runner, jobs: Sequence[Job]) -> Iterator[JobResult]:
        with ThreadPoolExecutor(self.most_at_once) as threads:

            def start(job: Job) -> Future[JobResult]:
                return threads.submit(self._running, job)

            schedule = SideBySide(runner, self.most_at_once, self._without_running, start)
            try:
                yield from map(self._noted, schedule.run(jobs))
            except BaseException:
                self._interrupted.set()
                runner.stop()
                raise

    def _without_running(self, job: Job) -> JobResult | None:
        """None if it must run."""
        step = Step(job, self.workspace, self._seen, self.force)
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
        step = Step(job, self.workspace, self._seen, self.force)
        with step.turn(self.on_wait, self._interrupted):
            started = time.monotonic() - self.began
            return replace(step.attempt(self.runner, self.on_start), started=started)

    def _noted(self, result: JobResult) -> JobResult:
        if result.status in ("failed", "skipped"):
            self._unbuilt.update(result.outputs)
        return result
