"""Runs a batch of trials as a Spark task."""

from __future__ import annotations

import inspect
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

import cloudpickle

from cupola.core.errors import CupolaError
from cupola.core.tracebacks import was_cancelled
from cupola.ml import log
from cupola.ml.training.channel import UNREACHABLE, Report
from cupola.ml.training.distributed.coordinator import (
    Address,
    WorkerChannel,
    run_coordinator_on_driver,
)
from cupola.ml.tuning.search.messages import (
    Evaluator,
    ShouldPrune,
    TrialRequest,
    TrialResult,
    failure,
)
from cupola.ml.tuning.search.options import SearchOptions
from cupola.spark.capabilities import capabilities
from cupola.spark.session import is_spark_frame

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

    from cupola.spark.broadcast import Broadcast


@contextmanager
def in_tasks(
    spark: SparkSession, evaluator: Evaluator, options: SearchOptions
) -> Iterator[Evaluator]:
    """Yield an evaluator that runs this one in a Spark task for each batch.

    The evaluator and its data reach each executor once, and a worker keeps it between tasks.
    """
    from cupola.spark.broadcast import broadcasting
    from cupola.spark.executors import run_tasks

    can_prune = capabilities(spark).tasks_reach_driver
    if options.pruner and not can_prune:
        log.warning(f"{UNREACHABLE}, so pruner= is not applied. To prune, pass where='driver'.")

    def evaluate(
        requests: list[TrialRequest], should_prune: ShouldPrune | None
    ) -> Iterator[TrialResult]:
        def on_report(steps_done: int, values: dict[str, float]) -> bool:
            [(number, value)] = values.items()
            return bool(should_prune and should_prune(int(number), steps_done - 1, value))

        started = time.time()
        try:
            with ExitStack() as stack:
                address = None
                if should_prune and can_prune:
                    address = stack.enter_context(run_coordinator_on_driver(spark, 1, on_report))
                [results] = run_tasks(spark, partial(_in_task, sent, address), [requests])
        except Exception as error:
            if len(requests) == 1 or was_cancelled(error):
                yield from (failure(request.number, error, started) for request in requests)
                return
            # A trial that kills its worker must not take the others along.
            for request in requests:
                yield from evaluate([request], should_prune)
        else:
            yield from results

    with broadcasting(spark, evaluator) as sent:
        yield evaluate


def _in_task(
    sent: Broadcast[Evaluator], address: Address | None, requests: list[TrialRequest]
) -> list[TrialResult]:
    with ExitStack() as stack:
        channel = address and stack.enter_context(closing(WorkerChannel(address, 0)))

        def should_prune(number: int, step: int, value: float) -> bool:
            figures: Any = {str(number): (_Score, value)}
            # The coordinator ignores a report of no rounds, and steps may start at 0.
            return bool(channel and channel.report(Report(step + 1, figures))[1])

        return list(sent.value(requests, should_prune if channel else None))


class _Score:
    """Takes a metric's place in a report to the coordinator, for a score already computed."""

    @staticmethod
    def value(score: float) -> float:
        return score


def check_runs_in_tasks(evaluator: Evaluator, function: Any) -> None:
    """Raise, naming it, if an evaluator's function uses something that only the driver has."""
    used: dict[str, Any] = {}
    if inspect.isfunction(function):
        variables = inspect.getclosurevars(function)
        used = {**variables.globals, **variables.nonlocals}
    try:
        if not (culprits := [name for name, value in used.items() if _needs_spark(value)]):
            cloudpickle.dumps(evaluator)
            return
    except Exception:
        culprits = [name for name, value in used.items() if not _pickles(value)]
    what = "something"
    if culprits:
        value = used[culprits[0]]
        what = f"{culprits[0]!r}, a {getattr(value, '__name__', type(value).__name__)},"
    raise CupolaError(f"the objective uses {what} which exists only on the driver")


def _needs_spark(value: Any) -> bool:
    """Tell whether a value needs the session. Estimators pickle, yet cannot fit in a task."""
    home = getattr(value, "__module__", None) or getattr(value, "__name__", "")
    homes = ("xgboost.spark", "pyspark.ml", "pyspark.sql.session", "pyspark.sql.connect.session")
    return str(home).startswith(homes) or is_spark_frame(value)


def _pickles(value: Any) -> bool:
    try:
        cloudpickle.dumps(value)
    except Exception:
        return False
    return True
