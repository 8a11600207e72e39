"""Applies a function to every Arrow batch of a dataset, in Spark's tasks or in threads."""

from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any, NamedTuple

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession

from cupola.core.conf import keep_to_one_thread, usable_cores
from cupola.data import storage
from cupola.data.dataset_view import DatasetView, RowRange
from cupola.data.parquet import rebatched, rows_per_batch, write_parquet
from cupola.data.schema import Schema
from cupola.data.written_files import WrittenFile
from cupola.spark.arrow import Batches, sendable, with_spark_types
from cupola.spark.capabilities import capabilities
from cupola.spark.executors import prepare_executors, run_tasks
from cupola.spark.reading import frame_of_parts
from cupola.spark.writing import part_name

_MIN_ROWS_PER_TASK = 20_000
_MAX_ROWS_PER_TASK = 4_000_000
_MAX_FILES_AHEAD = 4
_MAX_ROWS_AHEAD = 50_000

OnRows = Callable[[int], None]


class Written(NamedTuple):
    """Holds the files that a function's results went to, and what it counted in their rows."""

    files: list[WrittenFile]
    counts: Counter[Any]

    @staticmethod
    def joined(parts: Iterable["Written"]) -> "Written":
        """Combine the results of several tasks."""
        whole = Written([], Counter())
        for part in parts:
            whole.files.extend(part.files)
            whole.counts.update(part.counts)
        return whole


@dataclass(frozen=True)
class BatchFunction:
    """Pairs a function on Arrow batches with the schemas that it reads and returns."""

    reads: Schema
    returns: Schema
    apply: Callable[[pa.RecordBatch, Counter[Any]], pa.RecordBatch]
    """It may add to the counter that it is given."""
    max_rows: int | None = None
    runs_in_threads: bool = False
    """Whether it is thread-safe, and does its work without holding the GIL."""

    def over(
        self, batches: Batches, on_counts: Callable[[Counter[Any]], None] | None = None
    ) -> Iterator[pa.RecordBatch]:
        """Apply the function to these batches, resized to suit it."""
        for batch in rebatched(batches, self.max_rows or rows_per_batch(len(self.reads.types))):
            counts: Counter[Any] = Counter()
            result = self.apply(batch, counts)
            if on_counts:
                on_counts(counts)
            yield result

    def write(self, batches: Batches, location: str, number: int) -> Written:
        """Write the results for these batches to one file. Files sort by their `number`."""
        counts: Counter[Any] = Counter()
        file = storage.join(location, part_name(location, number))
        results = self.over(batches, counts.update)
        return Written([write_parquet(results, with_spark_types(self.returns), file)], counts)


def map_view(
    view: DatasetView,
    reads: Schema,
    function: Callable[[Batches], Iterator[pa.RecordBatch]],
    returns: Schema,
    spark: SparkSession,
) -> DataFrame:
    """Return a lazy frame of what `function` yields, in tasks that read the files themselves."""
    reads.check_readable_without_spark()
    parts, schema = _parts_for_tasks(view, spark), reads.to_arrow()

    def read(part: Sequence[RowRange]) -> Batches:
        return function(read_ahead(part, schema))

    return frame_of_parts(spark, view, parts, sendable(spark, read), returns.to_spark())


def write_in_tasks(
    view: DatasetView, function: BatchFunction, location: str, spark: SparkSession
) -> Written:
    """Have Spark's tasks read a dataset, and write the function's results to `location`."""
    schema = function.reads.to_arrow()

    def write(task: tuple[int, list[RowRange]]) -> Written:
        return function.write(read_ahead(task[1], schema), location, task[0])

    tasks = enumerate(_parts_for_tasks(view, spark) or [[]])
    return Written.joined(run_tasks(spark, sendable(spark, write), tasks))


def write_in_threads(
    view: DatasetView, function: BatchFunction, location: str, on_rows: OnRows
) -> Written:
    """Do what `write_in_tasks` does in this process, and report the rows as they are read."""
    schema = function.reads.to_arrow()

    def read(part: list[RowRange]) -> Iterator[pa.RecordBatch]:
        for batch in read_ahead(part, schema):
            yield batch
            on_rows(len(batch))

    def write(task: tuple[int, list[RowRange]]) -> Written:
        return function.write(read(task[1]), location, task[0])

    threads = usable_cores() if function.runs_in_threads else 1
    pool = ThreadPoolExecutor(threads, initializer=keep_to_one_thread)
    try:
        return Written.joined(pool.map(write, enumerate(_parts(view, threads) or [[]])))
    finally:
        pool.shutdown(cancel_futures=True)


def read_ahead(row_ranges: Sequence[RowRange], schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    """Stream these rows. In an object store, the next files are opened while one is being used.

    Opening takes several requests in a row, during which a core would otherwise be idle.
    """
    if not any(storage.is_remote(each.file) for each in row_ranges):
        yield from DatasetView.reader(row_ranges, schema)
        return

    def opened(row_range: RowRange) -> Batches:
        batches = iter(DatasetView.reader([row_range], schema))
        return chain(list(islice(batches, 1)), batches)

    waiting, unread_rows = deque(row_ranges), 0
    ahead: deque[Future[Batches]] = deque()

    def open_more() -> None:
        nonlocal unread_rows
        while waiting and len(ahead) < _MAX_FILES_AHEAD and unread_rows < _MAX_ROWS_AHEAD:
            unread_rows += waiting[0].stop - waiting[0].start
            ahead.append(pool.submit(opened, waiting.popleft()))

    with ThreadPoolExecutor(_MAX_FILES_AHEAD) as pool:
        while waiting or ahead:
            open_more()
            for batch in ahead.popleft().result():
                unread_rows -= len(batch)
                open_more()
                yield batch


def _parts_for_tasks(view: DatasetView, spark: SparkSession) -> list[list[RowRange]]:
    """Split a dataset into a part for each task, once the executors are ready to read it."""
    prepare_executors(spark)
    return _parts(view, capabilities(spark).parallelism)


def _parts(view: DatasetView, slots: int) -> list[list[RowRange]]:
    """Split a dataset into equal parts that fill the slots in whole waves."""
    waves = max(1, -(-view.rows // (slots * _MAX_ROWS_PER_TASK)))
    return list(view.split_rows(max(_MIN_ROWS_PER_TASK, -(-view.rows // (slots * waves)))))
