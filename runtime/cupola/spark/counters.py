"""A total that threads of the driver and Spark's tasks can all add to."""

from collections import Counter
from threading import Lock
from typing import Any

_lock = Lock()


class _Sums:
    def zero(self, value: Counter[Any]) -> Counter[Any]:
        return Counter()

    def addInPlace(self, total: Counter[Any], added: Counter[Any]) -> Counter[Any]:
        total.update(added)
        return total


class Accumulator:
    def __init__(self, spark: Any = None) -> None:
        self._accumulator = spark and spark.sparkContext.accumulator(Counter(), _Sums())
        self._counts: Counter[Any] = Counter()

    def add(self, counts: Counter[Any]) -> None:
        with _lock:
            self._accumulator.add(counts) if self._accumulator else self._counts.update(counts)

    @property
    def counts(self) -> Counter[Any]:
        """On the driver, of the actions run so far."""
        return Counter(self._accumulator.value if self._accumulator else self._counts)
