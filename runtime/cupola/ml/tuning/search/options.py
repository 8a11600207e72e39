"""The keywords that `search` and `tune` share, and running the loop under them."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from numbers import Integral, Real
from os import PathLike
from typing import TYPE_CHECKING, Any

from optuna.pruners import BasePruner
from optuna.samplers import BaseSampler

from cupola.core.errors import CupolaError
from cupola.ml.training.record import say
from cupola.ml.tuning.search.loop import Loop
from cupola.ml.tuning.search.messages import Evaluator, TrialResult
from cupola.ml.tuning.search.results import SearchResult
from cupola.ml.tuning.search.spaces import Proposer
from cupola.ml.tuning.search.trial_log import TrialLog, TrialRecord
from cupola.tracking.run_logger import LiveRun

if TYPE_CHECKING:
    from pyspark.sql import SparkSession


@dataclass(frozen=True)
class SearchOptions:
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
        return self.began + (self.time_budget or math.inf)

    def say(self, text: str) -> None:
        if self.verbose:
            say([text])

    @contextmanager
    def tracked(self, name: str) -> Iterator[tuple[LiveRun, list[Any]]]:
        """The caller puts its result in the list, to have it logged and announced."""
        results: list[SearchResult] = []
        with LiveRun(self.experiment, name) as run:
            yield run, results
            run.log(results[0].record)
        results[0].run_id, results[0].tracking_seconds = run.run_id, run.seconds
        tracking = f" MLflow took {run.seconds:.1f} s of it, on the side." if run.run_id else ""
        self.say(f"{results[0]}. Done in {time.monotonic() - self.began:.1f} s.{tracking}")

    def run(
        self,
        ledger: TrialLog,
        proposer: Proposer,
        evaluate: Evaluator,
        spark: SparkSession | None,
        concurrency: int,
        run: LiveRun,
        batch_size: int = 1,
        reserve: Callable[[], float] = lambda: 0.0,
        max_trial_seconds: Callable[[], float] = lambda: math.inf,
    ) -> None:
        """`reserve` gives the seconds to leave for what follows the search."""

        def log(entry: TrialRecord, outcome: TrialResult) -> None:
            run.log_trial(entry.record(ledger.metric), outcome.model if self.log_models else None)

        Loop(
            ledger,
            proposer,
            evaluate,
            spark,
            concurrency,
            self.batch_size or batch_size,
            deadline=lambda: self.end - reserve() - run.backlog,
            max_trial_seconds=max_trial_seconds,
            in_order=self.seed is not None and not self.time_budget and proposer.learns,
            prunes=bool(self.pruner),
            on_entry=log,
            verbose=self.verbose,
        ).run()
