"""Keeps counts that threads of the driver and Spark's tasks can all add to."""

from collections import Counter
from threading import Lock
from typing import Any

from cupola.spark.session import is_connect

_lock = Lock()


class _Sums:
    """Tells Spark how to add up counters, as an `AccumulatorParam` does."""

    def zero(self, value: Counter[Any]) -> Counter[Any]:
        return Counter()

    def addInPlace(self, total: Counter[Any], added: Counter[Any]) -> Counter[Any]:
        total.update(added)
        return total


class Accumulator:
    """Adds up counters: in a Spark accumulator if it is given a classic session, or else locally.

    Attributes:
        counts_tasks: Whether what a task adds reaches the driver. Connect has no accumulators.
    """

    def __init__(self, spark: Any = None) -> None:
        self.counts_tasks = spark is not None and not is_connect(spark)
        self._accumulator = self.counts_tasks and spark.sparkContext.accumulator(Counter(), _Sums())
        self._counts: Counter[Any] = Counter()

    def add(self, counts: Counter[Any]) -> None:
        """Add to the counts, from any thread or task."""
        with _lock:
            if self._accumulator:
                self._accumulator.add(counts)
            else:
                self._counts.update(counts)

    @property
    def counts(self) -> Counter[Any]:
        """Return the totals of the actions run so far. Call it on the driver."""
        return Counter(self._accumulator.value if self._accumulator else self._counts)
