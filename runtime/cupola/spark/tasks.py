"""Applies a function to every Arrow batch of a table, in parallel.

Crossing from the JVM to Python costs more than scoring does. So where the table is a dataset,
tasks read its Parquet files themselves; any other frame goes through `mapInArrow`.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar
from uuid import uuid4

import pyarrow as pa
from pyspark import RDD
from pyspark.sql import DataFrame, SparkSession

from cupola.core.conf import keep_to_one_thread, usable_cores
from cupola.data.dataset_view import DatasetView, RowRange
from cupola.data.parquet import rebatched, rows_per_batch, write_parquet
from cupola.data.schema import Schema
from cupola.spark.executors import check_visible, is_cluster, prepare_executors
from cupola.spark.tables import Table

_MIN_ROWS_PER_TASK = 20_000
_MAX_ROWS_PER_TASK = 4_000_000

T = TypeVar("T")


@dataclass(frozen=True)
class BatchFunction:
    """Pairs a function on Arrow batches with the schemas that it reads and returns."""

    reads: Schema
    returns: Schema
    apply: Callable[[pa.RecordBatch], pa.RecordBatch]
    max_rows: int | None = None
    runs_in_threads: bool = False
    """Whether it is thread-safe, and does its work without holding the GIL."""

    def over(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        """Apply the function to these batches, resized to suit it."""
        size = self.max_rows or rows_per_batch(len(self.reads.types))
        return map(self.apply, rebatched(batches, size))

    def over_table(self, table: Table, spark: SparkSession) -> DataFrame:
        """Return a lazy frame of the function's results."""
        return table.map_batches(list(self.reads.types), self.over, self.returns, spark)

    def over_spans(self, spans: Sequence[RowRange]) -> Iterator[pa.RecordBatch]:
        """Apply the function to these row ranges of Parquet files."""
        return self.over(DatasetView.reader(spans, self.reads.to_arrow()))


def map_view(
    view: DatasetView,
    reads: Schema,
    function: Callable[[Iterable[pa.RecordBatch]], Iterator[pa.RecordBatch]],
    returns: Schema,
    spark: SparkSession,
) -> DataFrame:
    """Apply a function to a dataset, in Spark tasks that read its files themselves."""
    reads.check_readable_without_spark()
    parts, schema = parts_for_tasks(view, spark), reads.to_arrow()

    def read(numbers: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for number in [number for batch in numbers for number in batch["id"].to_pylist()]:
            yield from function(DatasetView.reader(parts[number], schema))

    tasks = spark.range(len(parts), numPartitions=max(1, len(parts)))
    return tasks.mapInArrow(read, returns.to_spark())


def flat_map_view(
    view: DatasetView,
    names: Sequence[str],
    function: Callable[[Iterable[pa.RecordBatch]], Iterable[T]],
    spark: SparkSession,
) -> "RDD[T]":
    """Return an RDD of the objects that `function` yields. Each task calls it once, on `names`."""
    parts, schema = parts_for_tasks(view, spark), view.schema.select(names).to_arrow()
    tasks = spark.sparkContext.parallelize(parts, max(1, len(parts)))
    return tasks.flatMap(lambda part: function(DatasetView.reader(part, schema)))


def write_view(view: DatasetView, function: BatchFunction, folder: Path) -> None:
    """Apply a function to a dataset, and write the results to Parquet files in `folder`.

    The files' names sort in the order of the rows. It needs no Spark session.
    """
    function.reads.check_readable_without_spark()
    folder.mkdir(parents=True, exist_ok=True)

    def write(task: tuple[int, list[RowRange]]) -> str:
        name = f"part-{task[0]:05}-{uuid4().hex}.parquet"
        write_parquet(function.over_spans(task[1]), function.returns.to_arrow(), folder / name)
        return name

    spark = SparkSession.getActiveSession()
    # On one machine, threads spare the start of Python workers and of Spark tasks.
    if spark and not (function.runs_in_threads and not is_cluster(spark)):
        tasks = list(enumerate(parts_for_tasks(view, spark) or [[]]))
        check_visible(spark, folder)
        written = spark.sparkContext.parallelize(tasks, len(tasks)).map(write).collect()
    else:
        threads = usable_cores() if function.runs_in_threads else 1
        written = _in_threads(write, list(enumerate(_parts(view, threads) or [[]])), threads)
    for left_by_a_failed_attempt in {file.name for file in folder.iterdir()} - set(written):
        (folder / left_by_a_failed_attempt).unlink()


def parts_for_tasks(view: DatasetView, spark: SparkSession) -> list[list[RowRange]]:
    """Split a dataset into a part for each task, once the executors are ready to read it."""
    prepare_executors(spark)
    for file in view.files[:1]:
        check_visible(spark, file)
    return _parts(view, spark.sparkContext.defaultParallelism)


def _parts(view: DatasetView, slots: int) -> list[list[RowRange]]:
    """Split a dataset into equal parts that fill the slots in whole waves."""
    waves = max(1, -(-view.rows // (slots * _MAX_ROWS_PER_TASK)))
    return list(view.divided(max(_MIN_ROWS_PER_TASK, -(-view.rows // (slots * waves)))))


def _in_threads(work: Callable[[T], str], tasks: Sequence[T], threads: int) -> list[str]:
    pool = ThreadPoolExecutor(threads, initializer=keep_to_one_thread)
    try:
        return list(pool.map(work, tasks))
    finally:
        pool.shutdown(cancel_futures=True)
