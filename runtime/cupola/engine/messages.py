"""What passes between a build and whatever runs its jobs. All of it pickles."""

import signal
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, Self

from cupola.catalog.records import Staged, Version
from cupola.catalog.staging import StagingArea
from cupola.core.errors import CupolaError
from cupola.core.tracebacks import describe_failure
from cupola.data.dataset_view import DatasetView

if TYPE_CHECKING:
    from cupola.engine.planning.plan import Job


@dataclass(frozen=True)
class DatasetState:
    """An input or output as the job begins."""

    version: Version | None
    current: DatasetView
    previous: DatasetView
    """What the last run saw or left. In a full run it is empty, and keeps only the schema."""


@dataclass(frozen=True)
class JobRequest:
    """One job's fixed inputs and empty outputs, by argument name."""

    datasets: dict[str, DatasetState]
    models: dict[str, tuple[Version, Path]]
    champions: dict[str, tuple[Version, Path]]
    """Of the model outputs that have one."""
    outputs: dict[str, StagingArea]
    scratch: Path
    """In the workspace, so that executors see it. It goes when the job ends."""
    session: dict[str, str]
    parameters: dict[str, Any]
    branches: tuple[str, ...]
    is_incremental: bool


@dataclass(frozen=True)
class CheckResult:
    dataset: str
    name: str
    on_error: str
    passed: bool
    evidence: str

    def __str__(self) -> str:
        return f"Check {self.name!r} {'passed' if self.passed else 'failed'} on {self.dataset}."


@dataclass(frozen=True)
class JobOutput:
    staged: dict[str, Staged | None]
    metrics: dict[str, float | None] = field(default_factory=dict)
    checks: list[CheckResult] = field(default_factory=list)
    notes: tuple[str, ...] = ()
    stamps_versions: bool = False
    fingerprint: dict[str, Any] = field(default_factory=dict)
    """Of the code that ran and of what it read, made in the job's own process."""
    has_changed_jvm: bool = False
    """The job left tables, files or Hadoop settings in its JVM, so no other job may use that."""


@dataclass(frozen=True)
class PlannedLogic:
    """What the plan found of a job's code, for the job's process to import and compare."""

    modules: list[str]
    """In the order in which to import them."""
    setup: list[str]
    settings: dict[str, str]
    parts: dict[str, str]
    sources: dict[str, str]


@dataclass(frozen=True)
class WorkerRequest:
    """To a child process. With no order, it only gets ready for that job."""

    output: str
    jvm: dict[str, str] | None
    storage: Path
    environment: dict[str, str]
    """As importing the user's code left it, which may have been after the process began."""
    environment_before_import: dict[str, str]
    logic: PlannedLogic
    order: JobRequest | None
    imports_all: bool = False
    """Whether to import the whole repository, and not only the modules that the job reaches."""


Signal = Enum("Signal", ["READY", "ARCHIVING", "NEEDS_ALL_MODULES"])


class Killed(CupolaError):
    """As the system ends a process when memory runs out."""


class ChecksFailed(CupolaError):
    """A job stopped at a check. `checks` has the results of all that had run."""

    checks: Sequence[CheckResult] = ()

    @classmethod
    def of(cls, message: str, checks: Sequence[CheckResult]) -> Self:
        error = cls(message)
        error.checks = checks
        return error


def as_job_failure(error: BaseException, repository: Path) -> CupolaError:
    """Describe what a job raised, in an error that can be sent to the build."""
    text = describe_failure(error, repository)
    return (
        ChecksFailed.of(text, error.checks)
        if isinstance(error, ChecksFailed)
        else CupolaError(text)
    )


def ended(process: str, status: int) -> CupolaError:
    was_killed = status == -signal.SIGKILL
    return (Killed if was_killed else CupolaError)(
        f"{process} {'was killed' if was_killed else f'ended with status {status}'}. If memory "
        "ran out, use a smaller memory profile or less data; otherwise see the log."
    )


class Runner(Protocol):
    def run(self, job: "Job", order: JobRequest) -> JobOutput:
        """Raises a CupolaError that describes the failure, if the job fails."""

    def has_room_for(self, job: "Job", beside: int) -> bool:
        """Whether it is faster to start the job now, beside so many others."""
        return False

    def stop(self) -> None:
        """End every running job, from another thread."""
        return
