"""What passes between the search loop and whatever runs its trials. All of it pickles."""

import os
import platform
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from cupola.core.errors import CupolaError
from cupola.core.tracebacks import describe_failure

State = Literal["complete", "pruned", "failed", "cancelled"]
ShouldPrune = Callable[[int, int, float], bool]
"""Of a trial's number, a step, and its value at that step."""


@dataclass(frozen=True)
class TrialRequest:
    number: int
    params: dict[str, Any]
    seconds: float
    best: "TrialResult | None"
    """The best so far, without its model."""


@dataclass
class TrialResult:
    number: int
    state: State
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
    def __call__(
        self, requests: list[TrialRequest], should_prune: ShouldPrune | None
    ) -> Iterator[TrialResult]:
        """One outcome for each order. A failure is an outcome too, and not an exception."""


def failure(number: int, error: BaseException, started: float) -> TrialResult:
    cause = str(error) if isinstance(error, CupolaError) else describe_failure(error, None)
    return TrialResult(
        number, "failed", error=cause, started=started, seconds=time.time() - started
    )
