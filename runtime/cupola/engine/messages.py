"""Defines the picklable messages between a build and whatever runs its jobs."""

import signal
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path
from typing import Any, Self

from cupola.catalog.records import Staged, Version
from cupola.catalog.staging import StagingArea
from cupola.core.errors import ChecksFailedError, CupolaError
from cupola.core.tracebacks import describe_failure
from cupola.data.dataset_view import DatasetView


@dataclass(frozen=True)
class DatasetState:
    """Describes an input or output as the job begins."""

    version: Version | None
    current: DatasetView
    previous: DatasetView
    """Shows what the last run saw or left. In a full run it has only the schema."""


@dataclass(frozen=True)
class JobRequest:
    """Gives one job its fixed inputs and empty outputs, by argument name."""

    datasets: dict[str, DatasetState]
    models: dict[str, tuple[Version, Path]]
    champions: dict[str, tuple[Version, Path]]
    """Holds the champion of each model output that has one."""
    outputs: dict[str, StagingArea]
    scratch: Path
    """It is in the workspace, so that executors see it. It goes when the job ends."""
    session: dict[str, str]
    parameters: dict[str, Any]
    branches: tuple[str, ...]
    is_incremental: bool
    scratch_location: str = ""
    """It is the scratch folder's place in the storage, which every executor reaches."""
    is_preview: bool = False
    """Nothing of a preview is kept, so a failed check does not stop it."""


@dataclass(frozen=True)
class CheckResult:
    """Holds the result of one check on one dataset."""

    dataset: str
    name: str
    on_error: str
    passed: bool
    evidence: str

    @property
    def stops_a_build(self) -> bool:
        """Tell whether the check failed, and is more than a warning."""
        return not self.passed and self.on_error == "FAIL"

    def __str__(self) -> str:
        return f"Check {self.name!r} {'passed' if self.passed else 'failed'} on {self.dataset}."


@dataclass(frozen=True)
class JobOutput:
    """Holds what a finished job staged and reported, for the build to commit."""

    staged: dict[str, Staged | None]
    metrics: dict[str, float | None] = field(default_factory=dict)
    checks: list[CheckResult] = field(default_factory=list)
    notes: tuple[str, ...] = ()
    stamps_versions: bool = False
    fingerprint: dict[str, Any] = field(default_factory=dict)
    """Covers the code that ran and what it read. The job's own process makes it."""
    has_changed_jvm: bool = False
    """The job left tables, files or Hadoop settings in its JVM, so no other job may use that."""


@dataclass(frozen=True)
class PlannedLogic:
    """Holds what the plan found of a job's code, for the job's process to import and compare."""

    modules: list[str]
    """Lists the modules in the order in which to import them."""
    setup: list[str]
    settings: dict[str, str]
    parts: dict[str, str]
    sources: dict[str, str]


@dataclass(frozen=True)
class WorkerRequest:
    """Asks a child process to run a job, or with no job request only to get ready for it."""

    output: str
    jvm: dict[str, str] | None
    workspace: Path
    environment: dict[str, str]
    """It is as importing the user's code left it, which may be after the process began."""
    environment_before_import: dict[str, str]
    logic: PlannedLogic
    job: JobRequest | None
    keeps_imports: bool
    """Tells whether the worker may import for later jobs the libraries that this one imports."""
    imports_all: bool = False
    """Tells whether to import the whole repository, and not only what the job reaches."""


Signal = Enum("Signal", ["READY", "NEEDS_ALL_MODULES"])


class Killed(CupolaError):
    """Reports that a process was killed, as the system does when memory runs out."""


class ChecksFailed(ChecksFailedError):
    """A job stopped at a check. `checks` has the results of all that had run."""

    checks: Sequence[CheckResult] = ()

    @classmethod
    def of(cls, message: str, checks: Sequence[CheckResult]) -> Self:
        """Create the error with the results of the checks that had run."""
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
    """Return the error for a process that exited with this status before it replied."""
    if status == -signal.SIGKILL:
        return Killed(
            f"{process} was killed. If memory ran out, use a smaller memory profile or less data; "
            "otherwise see the log."
        )
    try:  # A worker or a JVM passes a signal on as a shell does, with 128 added.
        number = signal.Signals(-status if status < 0 else status - 128)
    except ValueError:
        return CupolaError(f"{process} ended with status {status} before the job did. See the log.")
    return CupolaError(
        f"{process} was ended by {number.name} ({signal.strsignal(number)}). See the log."
    )
