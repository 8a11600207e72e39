"""One pass over a table that adds up something of each batch."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import reduce
from typing import TypeVar

import pyarrow as pa

from cupola.core.errors import CupolaError
from cupola.core.parquet import rebatched, rows_per_batch
from cupola.core.view import DatasetView
from cupola.ml.tables import active_session, session
from cupola.ml.training.sources import Source
from cupola_adapters import BoosterModelAdapter

T = TypeVar("T")

_MOST_ROWS_ON_THE_DRIVER = 1_000_000


def add_up(
    source: Source,
    names: Sequence[str],
    measure: Callable[[pa.RecordBatch], T],
    add: Callable[[T, T], T],
) -> T:
    names = list(dict.fromkeys(names))

    def total(parts: Iterable[T]) -> list[T]:
        """In a balanced tree, since a sum grows and adding to it costs its whole size."""
        sums: list[T] = []
        for count, part in enumerate(parts, 1):
            sums.append(part)
            while count % 2 == 0:
                sums[-2:], count = [add(*sums[-2:])], count // 2
        return [reduce(add, sums)] if sums else []

    def of_batches(batches: Iterable[pa.RecordBatch]) -> list[T]:
        return total(map(measure, rebatched(batches, rows_per_batch(len(names)))))

    def pickled(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        return (pa.record_batch({"sum": [pickle.dumps(each)]}) for each in of_batches(batches))

    spark, table = active_session(), source.table
    if source.rows is None:
        from cupola.core.executors import prepare_executors
        from cupola.core.spark_arrow import map_batches

        prepare_executors(session())
        rows = map_batches(table, names, pickled, "sum binary").collect()
        found = total(pickle.loads(row[0]) for row in rows)
    elif spark and isinstance(table, DatasetView) and table.rows > _MOST_ROWS_ON_THE_DRIVER:
        from cupola.core.batches import flat_map_view

        found = total(flat_map_view(table, names, of_batches, spark).collect())
    else:
        found = of_batches(source.batches(names))
    if not found:
        raise CupolaError("The data has no rows. Check the input.")
    return found[0]


def booster_of(model: object) -> BoosterModelAdapter:
    if not isinstance(model, BoosterModelAdapter):
        raise CupolaError(f"This takes a BoosterModelAdapter; got a {type(model).__name__}.")
    return model
