"""Running a plan: upstream first, and independent jobs side by side where there is room."""

import heapq
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field, replace
from graphlib import TopologicalSorter
from threading import Event

from cupola.catalog.catalog import Catalog
from cupola.catalog.workspace import Workspace
from cupola.engine.orders import Runner
from cupola.engine.plan import Job
from cupola.engine.results import JobResult
from cupola.engine.step import Step

_SECONDS_BETWEEN_LOOKS = 0.1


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
        queue, running = _Queue(jobs), dict[Future[JobResult], Job]()
        stale: set[Job] = set()
        had_company: set[Job] = set()
        with ThreadPoolExecutor(self.most_at_once) as threads:
            try:
                while queue.is_active():
                    job = queue.first()
                    if job and job not in stale and (result := self._without_running(job)):
                        queue.done(queue.pop())
                        yield self._noted(result)
                        continue
                    stale.update([job] if job else [])
                    may_start = job and len(running) < self.most_at_once
                    if (
                        job
                        and may_start
                        and (not running or runner.has_room_for(job, len(running)))
                    ):
                        had_company.update([job, *running.values()] if running else [])
                        running[threads.submit(self._running, queue.pop())] = job
                        continue
                    patience = _SECONDS_BETWEEN_LOOKS if may_start else None
                    for future in wait(running, patience, FIRST_COMPLETED).done:
                        job, result = running.pop(future), future.result()
                        if result.was_killed and job in had_company:  # Probably for memory.
                            had_company.remove(job)
                            self.most_at_once = 1
                            queue.put_back(job)
                        else:
                            queue.done(job)
                            yield self._noted(result)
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


class _Queue:
    """The jobs whose upstream has ended, in the plan's order."""

    def __init__(self, jobs: Sequence[Job]) -> None:
        self._jobs = jobs
        self._places = {job: place for place, job in enumerate(jobs)}
        writers = {alias: self._places[job] for job in jobs for alias in job.outputs}
        upstream = {
            place: [writers[alias] for alias in job.inputs if alias in writers]
            for job, place in self._places.items()
        }
        self._sorter = TopologicalSorter(upstream)
        self._sorter.prepare()
        self._ready: list[int] = []

    def is_active(self) -> bool:
        return self._sorter.is_active()

    def first(self) -> Job | None:
        for place in self._sorter.get_ready():
            heapq.heappush(self._ready, place)
        return self._jobs[self._ready[0]] if self._ready else None

    def pop(self) -> Job:
        return self._jobs[heapq.heappop(self._ready)]

    def put_back(self, job: Job) -> None:
        heapq.heappush(self._ready, self._places[job])

    def done(self, job: Job) -> None:
        self._sorter.done(self._places[job])
