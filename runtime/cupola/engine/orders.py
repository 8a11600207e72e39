"""What passes between a build and whatever runs its jobs. All of it pickles."""

from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from cupola.catalog.entries import Staged
from cupola.catalog.staging import StagingArea
from cupola.core.view import DatasetView
from cupola.engine.plan import Job


@dataclass(frozen=True)
class Order:
    """One job's fixed inputs and empty outputs, by argument name."""

    inputs: dict[str, DatasetView | Path]
    outputs: dict[str, StagingArea]
    session: dict[str, str]


@dataclass(frozen=True)
class Outcome:
    staged: dict[str, Staged | None]
    metrics: dict[str, float | None]


class Runner(Protocol):
    def run(self, job: Job, order: Order) -> Outcome:
        """Raises a CupolaError that describes the failure, if the job fails."""
