"""Runs the search loop under the user's options, and tracks it in MLflow."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from cupola.ml.tuning.search.loop import Loop
from cupola.ml.tuning.search.messages import Evaluator, TrialResult
from cupola.ml.tuning.search.options import SearchOptions
from cupola.ml.tuning.search.results import SearchResult
from cupola.ml.tuning.search.spaces import Proposer
from cupola.ml.tuning.search.trial_log import TrialLog, TrialRecord
from cupola.tracking.run_logger import RunLogger

if TYPE_CHECKING:
    from pyspark.sql import SparkSession


@contextmanager
def tracked_search(options: SearchOptions, name: str) -> Iterator[tuple[RunLogger, list[Any]]]:
    """Open the search's MLflow run, and yield it with an empty list.

    The caller puts its result in the list, to have it logged and announced.
    """
    results: list[SearchResult] = []
    with RunLogger(options.experiment, name) as run:
        yield run, results
        run.log(results[0].record)
    results[0].run_id, results[0].tracking_seconds = run.run_id, run.seconds
    tracking = f" MLflow took {run.seconds:.1f} s of it, on the side." if run.run_id else ""
    options.report(f"{results[0]}. Done in {time.monotonic() - options.began:.1f} s.{tracking}")


def run_trials(
    options: SearchOptions,
    trial_log: TrialLog,
    proposer: Proposer,
    evaluate: Evaluator,
    spark: SparkSession | None,
    concurrency: int,
    run: RunLogger,
    batch_size: int = 1,
    reserve: Callable[[], float] = lambda: 0.0,
    max_trial_seconds: Callable[[], float] = lambda: math.inf,
) -> None:
    """Run the search loop, and log each trial to the run as it ends.

    `reserve` gives the seconds to leave for what follows the search.
    """

    def log_trial(record: TrialRecord, result: TrialResult) -> None:
        run.log_trial(
            record.to_run_record(trial_log.metric), result.model if options.log_models else None
        )

    Loop(
        trial_log,
        proposer,
        evaluate,
        spark,
        concurrency,
        options.batch_size or batch_size,
        deadline=lambda: options.end - reserve() - run.backlog,
        max_trial_seconds=max_trial_seconds,
        in_order=options.seed is not None and not options.time_budget and proposer.is_adaptive,
        prunes=bool(options.pruner),
        on_record=log_trial,
        verbose=options.verbose,
    ).run()
