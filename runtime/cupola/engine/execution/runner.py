"""Defines what a build needs of whatever runs its jobs."""

from typing import Protocol

from cupola.engine.messages import JobOutput, JobRequest
from cupola.engine.planning.plan import Job


class Runner(Protocol):
    """Runs jobs for a build, in this process or in others."""

    def run(self, job: Job, request: JobRequest) -> JobOutput:
        """Run a job and return its staged outputs, or raise a `CupolaError` that says why not."""

    def has_room_for(self, job: Job, beside: int) -> bool:
        """Tell whether it is faster to start the job now, beside so many others."""
        return False

    def stop(self) -> None:
        """End every running job, from another thread."""
        return
