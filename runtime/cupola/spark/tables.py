"""Gives one interface to the kinds of table: a stored dataset, a Spark frame and a pandas frame.

Crossing from the JVM to Python costs more than scoring does. So tasks read Parquet files
themselves, and only what Spark computes crosses. PySpark is imported on first use.
"""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property, partial, reduce
from itertools import chain
from math import isqrt
from typing import TYPE_CHECKING, Any, TypeVar

import pyarrow as pa

from cupola.core.errors import CupolaError, did_you_mean
from cupola.data import storage
from cupola.data.dataset_view import DatasetView
from cupola.data.parquet import conform, rebatched, rows_per_batch
from cupola.data.schema import Schema
from cupola.spark.capabilities import capabilities
from cupola.spark.objects import OBJECT_SCHEMA, pack, unpack
from cupola.spark.session import active_session, is_connect
from cupola.spark.table_schema import TableSchema
from cupola.spark.task_errors import plain_task_errors

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

    from cupola.spark.scan_plans import ParquetScan
    from cupola.spark.tasks import BatchFunction, OnRows, Written

T = TypeVar("T")
Batches = Iterable[pa.RecordBatch]

_MAX_ROWS_ON_THE_DRIVER = 1_000_000
# These pass through Python unchanged. Spark keeps a frame's other columns in the JVM.
_PLAIN_TYPE = re.compile(
    r"byte|short|integer|long|float|double|decimal.*|boolean|string|binary|date|timestamp(_ntz)?"
)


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

    def apply(
        self,
        function: BatchFunction,
        spark: SparkSession,
        on_counts: Callable[[Counter[Any]], None] | None = None,
    ) -> DataFrame:
        """Return a lazy frame of a function's results. Tasks call `on_counts` for each batch."""
        over = partial(function.over, on_counts=on_counts)
        return self.map_batches(list(function.reads.types), over, function.returns, spark)

    def write(self, function: BatchFunction, location: str, on_rows: OnRows) -> Written | None:
        """Write a function's results as Parquet files in `location`, with no return to the JVM.

        Returns:
            What was written, or None if Spark should write the frame that `apply` returns.
        """
        return None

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
        if_empty: T | None = None,
    ) -> T:
        """Return the sum of `measure` over the batches. A sum's size must be bounded.

        Args:
            width: The values that `measure` holds for each row, if they are more than the columns.
            if_empty: The sum of no rows. Without it, an empty table is refused.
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
        if found:
            return found[0]
        if if_empty is None:
            raise CupolaError("The data has no rows. Check the input.")
        return if_empty

    def repeatable_dataframe(self, spark: SparkSession) -> DataFrame | None:
        """Return a DataFrame that has the same rows each time, or None if Spark forbids that."""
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
        yield from self.view.reader(self.view.row_ranges, self.schema.select(names).to_arrow())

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
        from cupola.spark.executors import check_visible
        from cupola.spark.tasks import map_view

        if self._local_file:
            check_visible(spark, self._local_file)
        return map_view(self.view, self.schema.select(names), function, returns, spark)

    def write(self, function: BatchFunction, location: str, on_rows: OnRows) -> Written:
        """Read and write the files directly. The names sort in the order of the rows."""
        from cupola.spark.tasks import write_in_tasks, write_in_threads

        function.reads.check_readable_without_spark()
        spark = active_session()
        # On one machine, threads spare the start of Python workers and of Spark tasks.
        if (
            spark
            and (capabilities(spark).is_cluster or not function.runs_in_threads)
            and self._is_read_by_tasks(spark)
            and _tasks_reach(spark, location)
        ):
            return write_in_tasks(self.view, function, location, spark)
        return write_in_threads(self.view, function, location, on_rows)

    def _session_for_a_pass(self) -> SparkSession | None:
        spark = active_session() if self.rows > _MAX_ROWS_ON_THE_DRIVER else None
        return spark if spark and self._is_read_by_tasks(spark) else None

    def _is_read_by_tasks(self, spark: SparkSession) -> bool:
        return not self._local_file or _tasks_reach(spark, self._local_file)

    @cached_property
    def _local_file(self) -> str | None:
        return next((file for file in self.view.files if not storage.is_remote(file)), None)


class SparkTable(Table):
    """Reads a Spark DataFrame, of a classic or a Spark Connect session."""

    def __init__(self, frame: DataFrame) -> None:
        self.frame = frame
        self._scans: dict[tuple[str, ...], ParquetScan | None] = {}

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

    def reads_files(self, names: Sequence[str]) -> bool:
        """Tell whether tasks read some of these columns from the Parquet files under the frame."""
        return bool(self._scan(names))

    def map_batches(
        self,
        names: Sequence[str],
        function: Callable[[Batches], Iterator[pa.RecordBatch]],
        returns: Schema,
        spark: SparkSession,
    ) -> DataFrame:
        """Apply `function` in tasks, which read unchanged columns from the files if they can."""
        from cupola.spark.executors import prepare_executors
        from cupola.spark.scan_reading import map_scan

        if not (scan := self._scan(names)):
            return super().map_batches(names, function, returns, spark)
        prepare_executors(spark)
        return map_scan(scan, self.schema.select(names), function, returns)

    def write(self, function: BatchFunction, location: str, on_rows: OnRows) -> Written | None:
        """Have the tasks write if they read the files, or must return counts through Connect.

        Otherwise Spark counts with accumulators, and is faster keeping the other columns itself.
        """
        from cupola.spark.arrow import collect_objects
        from cupola.spark.arrow_writer import column_without_arrow_type
        from cupola.spark.tasks import Written

        spark, reads = self.frame.sparkSession, function.reads
        if not (is_connect(spark) or self.reads_files(list(reads.types))):
            return None
        if column_without_arrow_type(reads) or not _tasks_reach(spark, location):
            return None

        def write(batches: Batches) -> Iterator[tuple[int, Written]]:
            filled = (conform(batch, reads.to_arrow()) for batch in batches if len(batch))
            if first := next(filled, None):
                number = _task_number()
                yield number, function.write(chain([first], filled), location, number)

        with plain_task_errors():
            parts = collect_objects(self.map_objects(list(reads.types), write, spark))
        # With no rows, one empty file gives the folder its columns.
        return Written.joined([part for _, part in parts] or [function.write([], location, 0)])

    def repeatable_dataframe(self, spark: SparkSession) -> DataFrame | None:
        """Checkpoint the frame, since a sample or a limit may give other rows each time."""
        from pyspark.errors import PySparkNotImplementedError

        if capabilities(spark).allows_caching:
            with suppress(PySparkNotImplementedError):  # Connect has checkpoints since Spark 4.
                return self.frame.localCheckpoint(eager=False)
        return None

    def _session_for_a_pass(self) -> SparkSession | None:
        return self.frame.sparkSession

    def _scan(self, names: Sequence[str]) -> ParquetScan | None:
        from cupola.spark.scan_plans import find_scan

        if (key := tuple(names)) not in self._scans:
            is_plain = all(_PLAIN_TYPE.fullmatch(self.schema.types[name]) for name in names)
            self._scans[key] = find_scan(self.frame, names) if is_plain else None
        return self._scans[key]


def table_of_frame(frame: DataFrame) -> Table:
    """Wrap a Spark DataFrame, as a dataset if it is exactly one."""
    view = DatasetView.of_input(frame)
    return DatasetTable(view) if view else SparkTable(frame)


def _summed(values: Iterable[T], add: Callable[[T, T], T]) -> list[T]:
    """Return a list of the values' sum, which is empty if there are no values."""
    rest = iter(values)
    return [reduce(add, rest, first) for first in rest]


def _tasks_reach(spark: SparkSession, location: str) -> bool:
    """Tell whether tasks can open a location. A classic cluster must, and is refused otherwise."""
    from cupola.spark.executors import check_visible, hosts_without

    if is_connect(spark):
        return storage.is_remote(location) or not hosts_without(spark, location)
    check_visible(spark, location)
    return True


def _by_task(values: list[T]) -> list[tuple[int, T]]:
    return [(_task_number(), value) for value in values]


def _task_number() -> int:
    from pyspark import TaskContext

    task = TaskContext.get()
    return task.partitionId() if task else 0


def _sum_of_tasks(sums: DataFrame, add: Callable[[T, T], T]) -> list[T]:
    """Add in two levels, so that the driver does not hold a sum from every task.

    The order is fixed, so floating-point sums are the same in every run.
    """
    from cupola.spark.arrow import collect_objects, map_batches

    def added(batches: Batches) -> Iterator[pa.RecordBatch]:
        return pack(_by_task(_summed((each for _, each in unpack(batches)), add)))

    adders = isqrt(capabilities(sums.sparkSession).parallelism)
    ordered = sums.repartition(adders, "key").sortWithinPartitions("key")
    with plain_task_errors():
        found = collect_objects(map_batches(ordered, sums.columns, added, OBJECT_SCHEMA.to_spark()))
    return _summed((each for _, each in found), add)
