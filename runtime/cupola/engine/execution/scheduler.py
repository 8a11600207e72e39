"""Starts each job once its upstream has ended and the machine has room for it."""

import heapq
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass, field
from graphlib import TopologicalSorter

from cupola.engine.execution.results import JobResult
from cupola.engine.execution.runner import Runner
from cupola.engine.planning.plan import Job

_POLL_SECONDS = 0.1


@dataclass
class Scheduler:
    """Runs jobs concurrently, and falls back to one at a time if the system kills one of them."""

    runner: Runner
    max_concurrent_jobs: int
    without_running: Callable[[Job], JobResult | None]
    start: Callable[[Job], Future[JobResult]]
    _running: dict[Future[JobResult], Job] = field(default_factory=dict)
    _stale: set[Job] = field(default_factory=set)
    _ran_concurrently: set[Job] = field(default_factory=set)

    def run(self, jobs: Sequence[Job]) -> Iterator[JobResult]:
        """Run the jobs, and yield each result as its job ends."""
        queue = _Queue(jobs)
        while queue.is_active():
            job = queue.first()
            if job and (result := self._settled(job)):
                queue.done(queue.pop())
                yield result
            elif not job or len(self._running) >= self.max_concurrent_jobs:
                yield from self._ended(queue, timeout=None)
            elif self._running and not self.runner.has_room_for(job, len(self._running)):
                yield from self._ended(queue, _POLL_SECONDS)
            else:
                self._ran_concurrently.update(
                    [job, *self._running.values()] if self._running else []
                )
                self._running[self.start(queue.pop())] = job

    def _settled(self, job: Job) -> JobResult | None:
        """Return a job's result if it need not run. A job waiting for room is asked only once."""
        if job not in self._stale and (result := self.without_running(job)):
            return result
        self._stale.add(job)
        return None

    def _ended(self, queue: "_Queue", timeout: float | None) -> Iterator[JobResult]:
        for future in wait(self._running, timeout, FIRST_COMPLETED).done:
            job, result = self._running.pop(future), future.result()
            if result.was_killed and job in self._ran_concurrently:  # Probably for memory.
                self._ran_concurrently.remove(job)
                self.max_concurrent_jobs = 1
                queue.put_back(job)
            else:
                queue.done(job)
                yield result


class _Queue:
    """Holds the jobs whose upstream has ended, in the plan's order."""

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
