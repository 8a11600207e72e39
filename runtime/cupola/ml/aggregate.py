"""Adds up a measure of each batch in one pass over a table, on the driver or in tasks."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial, reduce
from typing import TYPE_CHECKING, TypeVar

import pyarrow as pa

from cupola.core.errors import CupolaError
from cupola.data.dataset_view import DatasetView
from cupola.data.parquet import rebatched, rows_per_batch
from cupola.ml.sources import Source
from cupola.ml.tables import active_session, session
from cupola.spark.task_errors import plain_task_errors

if TYPE_CHECKING:
    from pyspark import RDD

T = TypeVar("T")

_MAX_ROWS_ON_THE_DRIVER = 1_000_000


def add_up(
    source: Source,
    names: Sequence[str],
    measure: Callable[[pa.RecordBatch], T],
    add: Callable[[T, T], T],
    width: int = 0,
) -> T:
    """Return the sum of `measure` over the table's batches. A sum's size must be bounded.

    Args:
        width: The values that `measure` holds for each row, if they are more than the columns.
    """
    names = list(dict.fromkeys(names))
    rows = rows_per_batch(max(width, len(names)))
    join = partial(_joined, add)

    def of_batches(batches: Iterable[pa.RecordBatch]) -> list[T]:
        return reduce(join, ([measure(batch)] for batch in rebatched(batches, rows)), [])

    def pickled(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        return (pa.record_batch({"sum": [pickle.dumps(each)]}) for each in of_batches(batches))

    spark, table = active_session(), source.table
    found: list[T]
    if source.rows is None:
        from cupola.spark.arrow import map_batches
        from cupola.spark.executors import prepare_executors

        prepare_executors(session())
        parts = map_batches(table, names, pickled, "sum binary").rdd
        found = _sum_of_tasks(parts.map(lambda row: pickle.loads(row[0])), add)
    elif spark and isinstance(table, DatasetView) and table.rows > _MAX_ROWS_ON_THE_DRIVER:
        from cupola.spark.tasks import flat_map_view

        found = _sum_of_tasks(flat_map_view(table, names, of_batches, spark), add)
    else:
        found = of_batches(source.batches(names))
    if not found:
        raise CupolaError("The data has no rows. Check the input.")
    return found[0]


def _joined(add: Callable[[T, T], T], first: list[T], second: list[T]) -> list[T]:
    """Add two lists that each hold one sum, or none."""
    return [add(first[0], second[0])] if first and second else first or second


def _sum_of_tasks(sums: RDD[T], add: Callable[[T, T], T]) -> list[T]:
    """Add in a tree, so that the driver does not hold a sum from every task."""
    join = partial(_joined, add)
    with plain_task_errors():
        return sums.map(lambda each: [each]).treeAggregate([], join, join, depth=3)
