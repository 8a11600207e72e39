"""Checks the keywords that `search` and `tune` share."""

from __future__ import annotations

import math
import time
from dataclasses import dataclass, field
from numbers import Integral, Real
from os import PathLike
from typing import Any

from optuna.pruners import BasePruner
from optuna.samplers import BaseSampler

from cupola.core.errors import CupolaError
from cupola.ml import log


@dataclass(frozen=True)
class SearchOptions:
    """Holds the keywords that `search` and `tune` share, and when the call began."""

    trials: int | None
    time_budget: float | None
    concurrency: int | None
    batch_size: int | None
    sampler: Any
    pruner: Any
    seed: int | None
    storage: str | PathLike[str] | None
    experiment: str | None
    log_models: bool
    verbose: bool
    began: float = field(default_factory=time.monotonic)

    def __post_init__(self) -> None:
        for name in ("trials", "concurrency", "batch_size", "time_budget"):
            value, kind = getattr(self, name), Real if name == "time_budget" else Integral
            if value is not None and not (isinstance(value, kind) and float(value) > 0):
                unit = "a number of seconds" if kind is Real else "a whole number"
                raise CupolaError(f"{name} must be {unit} above 0; got {value!r}.")
        for name, base in (("sampler", BaseSampler), ("pruner", BasePruner)):
            if (value := getattr(self, name)) and not isinstance(value, base):
                raise CupolaError(
                    f"{name}= takes an instance of a class from optuna.{name}s; got {value!r}."
                )

    @property
    def end(self) -> float:
        """Return when the time budget runs out, on the monotonic clock."""
        return self.began + (self.time_budget or math.inf)

    def report(self, text: str) -> None:
        """Log a message if the search is verbose."""
        if self.verbose:
            log.info(text)
