"""Runs a batch of trials as a Spark task."""

from __future__ import annotations

import inspect
import pickle
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, nullcontext
from typing import TYPE_CHECKING, Any

import cloudpickle

from cupola.core.errors import CupolaError
from cupola.core.tracebacks import was_cancelled
from cupola.ml.training.channel import Report
from cupola.ml.training.distributed.coordinator import Address, WorkerChannel, run_coordinator
from cupola.ml.tuning.search.messages import (
    Evaluator,
    ShouldPrune,
    TrialRequest,
    TrialResult,
    failure,
)

if TYPE_CHECKING:
    from pyspark.sql import SparkSession


@contextmanager
def in_tasks(spark: SparkSession, pickled: bytes) -> Iterator[Evaluator]:
    """Yield an evaluator that runs the pickled one in a Spark task for each batch.

    The evaluator and its data reach each executor once, and a worker keeps it between tasks.
    """
    from cupola.spark.executors import prepare_executors

    prepare_executors(spark)
    context = spark.sparkContext
    shipped: Any = context.broadcast(_Unpickled(pickled))

    def evaluate(
        requests: list[TrialRequest], should_prune: ShouldPrune | None
    ) -> Iterator[TrialResult]:
        def on_report(steps_done: int, values: dict[str, float]) -> bool:
            [(number, value)] = values.items()
            return bool(should_prune and should_prune(int(number), steps_done - 1, value))

        started = time.time()
        try:
            with run_coordinator(spark, 1, on_report) if should_prune else nullcontext() as address:
                task = context.parallelize([requests], 1)
                [result] = task.map(lambda batch: _in_task(shipped.value, batch, address)).collect()
        except Exception as error:
            if len(requests) == 1 or was_cancelled(error):
                yield from (failure(request.number, error, started) for request in requests)
                return
            for (
                request
            ) in requests:  # A trial that kills its worker must not take the others along.
                yield from evaluate([request], should_prune)
        else:
            yield from pickle.loads(result)

    try:
        yield evaluate
    finally:
        shipped.destroy()


def _in_task(evaluator: Evaluator, requests: list[TrialRequest], address: Address | None) -> bytes:
    with ExitStack() as stack:
        channel = address and stack.enter_context(closing(WorkerChannel(address, 0)))

        def should_prune(number: int, step: int, value: float) -> bool:
            figures: Any = {str(number): (_Score, value)}
            # The coordinator ignores a report of no rounds, and steps may start at 0.
            return bool(channel and channel.report(Report(step + 1, figures))[1])

        return bytes(
            cloudpickle.dumps(list(evaluator(requests, should_prune if channel else None)))
        )


class _Score:
    """Takes a metric's place in a report to the coordinator, for a score already computed."""

    @staticmethod
    def value(score: float) -> float:
        return score


class _Unpickled:
    """Carries a closure through a broadcast, whose plain pickle could not."""

    def __init__(self, pickled: bytes) -> None:
        self._pickled = pickled

    def __reduce__(self) -> tuple[Any, ...]:
        return pickle.loads, (self._pickled,)


def pickled_for_tasks(evaluator: Evaluator, function: Any) -> bytes:
    """Pickle an evaluator, or raise naming what its function uses that only the driver has."""
    used: dict[str, Any] = {}
    if inspect.isfunction(function):
        variables = inspect.getclosurevars(function)
        used = {**variables.globals, **variables.nonlocals}
    try:
        if not (culprits := [name for name, value in used.items() if _needs_spark(value)]):
            return bytes(cloudpickle.dumps(evaluator))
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
    return str(home).startswith(("xgboost.spark", "pyspark.ml", "pyspark.sql.session"))


def _pickles(value: Any) -> bool:
    try:
        cloudpickle.dumps(value)
    except Exception:
        return False
    return True
