"""Gives one interface to the kinds of table: a stored dataset, a Spark frame and a pandas frame.

Crossing from the JVM to Python costs more than scoring does. So a dataset's tasks read its Parquet
files themselves, and only other tables go through `mapInArrow`. PySpark is imported on first use.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, reduce
from math import isqrt
from typing import TYPE_CHECKING, Any, TypeVar

import pyarrow as pa

from cupola.core.errors import CupolaError, did_you_mean
from cupola.data.dataset_view import DatasetView
from cupola.data.parquet import rebatched, rows_per_batch
from cupola.data.schema import Schema
from cupola.spark.objects import OBJECT_SCHEMA, pack, unpack
from cupola.spark.session import active_session
from cupola.spark.table_schema import TableSchema
from cupola.spark.task_errors import plain_task_errors

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

T = TypeVar("T")
Batches = Iterable[pa.RecordBatch]

_MAX_ROWS_ON_THE_DRIVER = 1_000_000


class Table(ABC):
    """Reads a table's columns and rows, on the driver or in Spark's tasks.

    Attributes:
        description: What errors call the table.
        rows: The number of rows, or None if only a Spark job could tell.
        is_in_memory: Whether the driver holds all the rows already.
    """

    description = "The data"
    rows: int | None = None
    is_in_memory = False

    @property
    @abstractmethod
    def schema(self) -> Schema:
        """Return the columns and their Spark types."""

    @abstractmethod
    def head(self, rows: int, names: Sequence[str]) -> pa.Table:
        """Return these columns of the first rows."""

    @abstractmethod
    def batches(self, names: Sequence[str]) -> Iterator[pa.RecordBatch]:
        """Read these columns on the driver."""

    @abstractmethod
    def dataframe(self, spark: SparkSession) -> DataFrame:
        """Return the rows as a Spark DataFrame."""

    @cached_property
    def names(self) -> list[str]:
        """Return the columns' names."""
        return list(self.schema.types)

    @cached_property
    def table_schema(self) -> TableSchema:
        """Return the schema in the form that a model checks its input against."""
        return TableSchema.of(self.schema)

    def type_of(self, name: str) -> pa.DataType:
        """Return a column's Arrow type."""
        return self._arrow_schema.field(name).type

    def require(self, keyword: str, names: Sequence[str]) -> None:
        """Raise unless the table has all these columns, which the user gave as `keyword`."""
        if missing := sorted(set(names) - set(self.names)):
            name = missing[0]
            raise CupolaError(
                f"{self.description} has no column {name!r}, which {keyword} names."
                + did_you_mean(name, self.names)
            )

    def map_batches(
        self,
        names: Sequence[str],
        function: Callable[[Batches], Iterator[pa.RecordBatch]],
        returns: Schema,
        spark: SparkSession,
    ) -> DataFrame:
        """Return a lazy frame of what `function` yields. Each task calls it on its batches."""
        from cupola.spark.arrow import map_batches
        from cupola.spark.executors import prepare_executors

        prepare_executors(spark)
        return map_batches(self.dataframe(spark), names, function, returns.to_spark())

    def map_objects(
        self,
        names: Sequence[str],
        function: Callable[[Batches], Iterable[tuple[int, Any]]],
        spark: SparkSession,
    ) -> DataFrame:
        """Return a lazy frame of the keys and objects that `function` yields in each task.

        `cupola.spark.objects.unpack` reads the frame's batches.
        """
        return self.map_batches(names, lambda read: pack(function(read)), OBJECT_SCHEMA, spark)

    def aggregate(
        self,
        names: Sequence[str],
        measure: Callable[[pa.RecordBatch], T],
        add: Callable[[T, T], T],
        width: int = 0,
    ) -> T:
        """Return the sum of `measure` over the batches. A sum's size must be bounded.

        Args:
            width: The values that `measure` holds for each row, if they are more than the columns.
        """
        names = list(dict.fromkeys(names))
        rows = rows_per_batch(max(width, len(names)))

        def of_batches(batches: Batches) -> list[T]:
            return _summed(map(measure, rebatched(batches, rows)), add)

        if spark := self._session_for_a_pass():
            sums = self.map_objects(names, lambda read: _by_task(of_batches(read)), spark)
            found = _sum_of_tasks(sums, add)
        else:
            found = of_batches(self.batches(names))
        if not found:
            raise CupolaError("The data has no rows. Check the input.")
        return found[0]

    def repeatable_dataframe(self, spark: SparkSession) -> DataFrame:
        """Return a DataFrame that has the same rows each time that it is computed."""
        return self.dataframe(spark)

    @contextmanager
    def converted(self, to_files: bool) -> Iterator[Table]:
        """Yield a table that is in memory as a dataset or a Spark frame, and any other as it is."""
        yield self

    def _session_for_a_pass(self) -> SparkSession | None:
        """Return the session whose tasks should read the table, or None if the driver should."""
        return None

    @cached_property
    def _arrow_schema(self) -> pa.Schema:
        return self.schema.to_arrow()


class DatasetTable(Table):
    """Reads a stored dataset from its Parquet files."""

    rows: int

    def __init__(self, view: DatasetView) -> None:
        self.view, self.rows = view, view.rows

    @property
    def schema(self) -> Schema:
        """Return the schema that the catalog records."""
        return self.view.schema

    def head(self, rows: int, names: Sequence[str]) -> pa.Table:
        """Read the first rows, opening only the files that hold them."""
        return replace(self.view, schema=self.schema.select(names)).head(rows)

    def batches(self, names: Sequence[str]) -> Iterator[pa.RecordBatch]:
        """Stream these columns from the files."""
        yield from DatasetView.reader(self.view.spans, self.schema.select(names).to_arrow())

    def dataframe(self, spark: SparkSession) -> DataFrame:
        """Have Spark read the files."""
        return self.view.dataframe(spark)

    def map_batches(
        self,
        names: Sequence[str],
        function: Callable[[Batches], Iterator[pa.RecordBatch]],
        returns: Schema,
        spark: SparkSession,
    ) -> DataFrame:
        """Apply `function` in tasks that read the files themselves."""
        from cupola.spark.tasks import map_view

        return map_view(self.view, self.schema.select(names), function, returns, spark)

    def _session_for_a_pass(self) -> SparkSession | None:
        return active_session() if self.rows > _MAX_ROWS_ON_THE_DRIVER else None


class SparkTable(Table):
    """Reads a Spark DataFrame, of a classic or a Spark Connect session."""

    def __init__(self, frame: DataFrame) -> None:
        self.frame = frame

    @cached_property
    def schema(self) -> Schema:
        """Return the frame's schema."""
        return Schema.from_spark(self.frame.schema)

    def head(self, rows: int, names: Sequence[str]) -> pa.Table:
        """Collect the first rows."""
        from cupola.spark.arrow import to_arrow

        return to_arrow(self.frame.limit(rows), names)

    def batches(self, names: Sequence[str]) -> Iterator[pa.RecordBatch]:
        """Collect these columns, which must fit in the driver's memory."""
        from cupola.spark.arrow import to_arrow

        yield from to_arrow(self.frame, names).to_batches()

    def dataframe(self, spark: SparkSession) -> DataFrame:
        """Return the frame itself."""
        return self.frame

    def repeatable_dataframe(self, spark: SparkSession) -> DataFrame:
        """Checkpoint the frame, since a sample or a limit may give other rows each time."""
        return self.frame.localCheckpoint(eager=False)

    def _session_for_a_pass(self) -> SparkSession | None:
        return self.frame.sparkSession


def table_of_frame(frame: DataFrame) -> Table:
    """Wrap a Spark DataFrame, as a dataset if it is exactly one."""
    view = DatasetView.behind(frame)
    return DatasetTable(view) if view else SparkTable(frame)


def _summed(values: Iterable[T], add: Callable[[T, T], T]) -> list[T]:
    """Return a list of the values' sum, which is empty if there are no values."""
    rest = iter(values)
    return [reduce(add, rest, first) for first in rest]


def _by_task(values: list[T]) -> list[tuple[int, T]]:
    from pyspark import TaskContext

    task = TaskContext.get()
    return [(task.partitionId() if task else 0, value) for value in values]


def _sum_of_tasks(sums: DataFrame, add: Callable[[T, T], T]) -> list[T]:
    """Add in two levels, so that the driver does not hold a sum from every task.

    The order is fixed, so floating-point sums are the same in every run.
    """
    from cupola.spark.arrow import collect_objects
    from cupola.spark.capabilities import capabilities

    def added(batches: Batches) -> Iterator[pa.RecordBatch]:
        return pack(_by_task(_summed((each for _, each in unpack(batches)), add)))

    adders = isqrt(capabilities(sums.sparkSession).parallelism)
    ordered = sums.repartition(adders, "key").sortWithinPartitions("key")
    with plain_task_errors():
        found = collect_objects(ordered.mapInArrow(added, OBJECT_SCHEMA.to_spark()))
    return _summed((each for _, each in found), add)
