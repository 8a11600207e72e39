"""Defines what passes between the search loop and whatever runs its trials. All of it pickles."""

import os
import platform
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Protocol

from cupola.core.errors import CupolaError
from cupola.core.record import TrialState
from cupola.core.tracebacks import describe_failure
from cupola.ml.training.deadline import Deadline

ShouldPrune = Callable[[int, int, float], bool]
"""Takes a trial's number, a step and its value at that step, and tells whether to stop it."""


@dataclass(frozen=True)
class TrialRequest:
    """Asks for one trial, with its settings and when it must end."""

    number: int
    params: dict[str, Any]
    deadline: Deadline
    best: "TrialResult | None"
    """The best so far, without its model."""


@dataclass
class TrialResult:
    """Reports how a trial ended. Its fields are stored by name in a `storage` file."""

    number: int
    state: TrialState
    score: float | None = None
    metrics: dict[str, float] = field(default_factory=dict)
    found: dict[str, Any] = field(default_factory=dict)
    """Settings that the trial itself arrived at, such as its best round."""
    watched: float | None = None
    """The last value of what a booster measures round by round."""
    truncated: bool = False
    error: str | None = None
    model: Callable[[], Any] | None = None
    started: float = field(default_factory=time.time)
    seconds: float = 0.0
    worker: str = field(default_factory=lambda: f"{platform.node()}:{os.getpid()}")


class Evaluator(Protocol):
    """Runs a batch of trials."""

    def __call__(
        self, requests: list[TrialRequest], should_prune: ShouldPrune | None
    ) -> Iterator[TrialResult]:
        """Yield one result for each request. A failure is a result too, and not an exception."""


def failure(number: int, error: BaseException, started: float) -> TrialResult:
    """Return the result of a trial that raised this error."""
    cause = str(error) if isinstance(error, CupolaError) else describe_failure(error, None)
    return TrialResult(
        number, "failed", error=cause, started=started, seconds=time.time() - started
    )
