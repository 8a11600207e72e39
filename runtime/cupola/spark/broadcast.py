"""Sends a large value to each executor once, as a broadcast or as a Connect session's artifact."""

import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from hashlib import sha256
from pathlib import Path
from typing import Any, Generic, TypeVar

from pyspark import cloudpickle
from pyspark.sql import SparkSession

from cupola.spark.executors import prepare_executors, ship_file
from cupola.spark.session import is_connect

T = TypeVar("T")

_MAX_INLINE_BYTES = 1 << 20
_MAX_VALUES_IN_A_WORKER = 2


class Broadcast(Generic[T]):
    """Stands for a value in a task's closure. Tasks read `value`, and must not change it."""

    def __init__(self, carrier: Any) -> None:
        self._carrier = carrier

    @property
    def value(self) -> T:
        """Return the value, in a task. A worker keeps it for its later tasks."""
        value: T = self._carrier.value
        return value


def broadcast(spark: SparkSession, value: T) -> Broadcast[T]:
    """Send a value, which may hold closures, to the executors for as long as the session lasts."""
    prepare_executors(spark)
    pickled = bytes(cloudpickle.dumps(value))
    if not is_connect(spark):
        return Broadcast(spark.sparkContext.broadcast(_Unpickled(pickled)))
    if len(pickled) <= _MAX_INLINE_BYTES:
        return Broadcast(_Inline(pickled))
    name = f"cupola-value-{sha256(pickled).hexdigest()}"
    ship_file(spark, name, pickled)
    return Broadcast(_Artifact(name))


@contextmanager
def broadcasting(spark: SparkSession, value: T) -> Iterator[Broadcast[T]]:
    """Broadcast a value for the block. Connect frees it only when the session ends."""
    sent = broadcast(spark, value)
    try:
        yield sent
    finally:
        if not is_connect(spark):
            sent._carrier.destroy()


class _Unpickled:
    """Carries a closure through a broadcast, whose plain pickle could not."""

    def __init__(self, pickled: bytes) -> None:
        self._pickled = pickled

    def __reduce__(self) -> tuple[Any, ...]:
        return pickle.loads, (self._pickled,)


class _Inline:
    def __init__(self, pickled: bytes) -> None:
        self._pickled = pickled

    @property
    def value(self) -> Any:
        return _from_bytes(self._pickled)


class _Artifact:
    def __init__(self, name: str) -> None:
        self._name = name

    @property
    def value(self) -> Any:
        return _from_file(self._name)


_from_bytes = lru_cache(_MAX_VALUES_IN_A_WORKER)(pickle.loads)


@lru_cache(_MAX_VALUES_IN_A_WORKER)
def _from_file(name: str) -> Any:
    from pyspark import SparkFiles

    with Path(SparkFiles.get(name)).open("rb") as file:
        return pickle.load(file)
