"""Reads a table once into Spark's shuffle, and trains on it there."""

from __future__ import annotations

import pickle
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from typing import Any

import pyarrow as pa
from pyspark import RDD, AccumulatorParam, TaskContext
from pyspark.sql import SparkSession

from cupola.data.dataset_view import DatasetView
from cupola.ml.learners.base import Params
from cupola.ml.resources import driver_address, has_open_ports, slots_reserved
from cupola.ml.sources import Source
from cupola.ml.training.boosting import FitTask, History
from cupola.ml.training.channel import LocalChannel, OnRound
from cupola.ml.training.data.chunks import Chunk
from cupola.ml.training.data.statistics import ChunkReader, TableStatistics
from cupola.ml.training.distributed.coordinator import Address, WorkerChannel, run_coordinator
from cupola.spark.arrow import Batches, map_batches
from cupola.spark.executors import is_cluster, prepare_executors
from cupola.spark.task_errors import plain_task_errors
from cupola.spark.tasks import flat_map_view

TaskStatistics = tuple[set[Any], TableStatistics]


class _OncePerTask(AccumulatorParam[TaskStatistics]):
    """Counts each task's statistics once, though Spark adds them each time that it runs one."""

    def zero(self, value: TaskStatistics) -> TaskStatistics:
        return set(), TableStatistics()

    def addInPlace(self, total: TaskStatistics, added: TaskStatistics) -> TaskStatistics:
        if not added[0] <= total[0]:
            total[0].update(added[0])
            total[1].absorb(added[1])
        return total


class Shuffled:
    """Holds a table's chunks in Spark's shuffle, with one partition for each worker."""

    def __init__(
        self, spark: SparkSession, inputs: Mapping[Source, ChunkReader], workers: int
    ) -> None:
        prepare_executors(spark)
        self._spark = spark
        task_stats = spark.sparkContext.accumulator((set(), TableStatistics()), _OncePerTask())
        chunks = spark.sparkContext.union(
            [_chunks(spark, *pair, task_stats) for pair in inputs.items()]
        )
        self._shards = _spread(chunks, workers)
        with plain_task_errors():
            self._shards._jrdd.isEmpty()  # Fills the shuffle, and sends none of it to Python.
        self.stats = task_stats.value[1]

    def collect(self) -> list[Chunk]:
        """Bring all the chunks to the driver."""
        return self._shards.values().collect()

    def fit(self, work: FitTask, workers: int, on_round: OnRound | None) -> tuple[Any, History]:
        """Run a fit on this many workers, and return the booster and its history."""
        spark = self._spark
        if workers != self._shards.getNumPartitions():
            self._shards = _spread(self._shards.values(), workers)
        host, _ = driver_address(spark)
        with ExitStack() as stack:
            stack.enter_context(slots_reserved(spark, workers))
            stack.enter_context(plain_task_errors())
            address = None
            if has_open_ports(spark) or not is_cluster(spark):
                address = stack.enter_context(run_coordinator(spark, workers, on_round))
            fits = range(work.fits if workers > 1 else 0)
            trackers = [
                stack.enter_context(work.fit_params.learner.start_tracker(workers, host))
                for _ in fits
            ]

            def task(pairs: Iterable[tuple[int, Chunk]]) -> list[tuple[Any, History]]:
                return _as_worker(work, (chunk for _, chunk in pairs), address, trackers)

            stage: Any = self._shards.barrier() if workers > 1 else self._shards
            result: tuple[Any, History] = stage.mapPartitions(task).collect()[0]
            return result


def _as_worker(
    work: FitTask, chunks: Iterable[Chunk], address: Address | None, trackers: list[Any]
) -> list[tuple[Any, History]]:
    rank = _task_number()
    work = replace(work, worker_resources=work.worker_resources.in_this_task(rank))
    if not address:
        return [work.run(chunks, LocalChannel())]

    with closing(WorkerChannel(address, rank)) as channel, channel.reporting_failure():

        @contextmanager
        def connect(fit: int) -> Iterator[Params]:
            # The driver must hear of a failure before the other workers lose their connection.
            with (
                work.fit_params.learner.join_cluster(trackers[fit], channel) as network,
                channel.reporting_failure(),
            ):
                yield network

        result = work.run(chunks, channel, connect) if trackers else work.run(chunks, channel)
    return [] if rank else [result]


def _chunks(
    spark: SparkSession, source: Source, reader: ChunkReader, task_stats: Any
) -> RDD[Chunk]:
    table, names = source.table, reader.columns.read

    def read(batches: Batches) -> Iterator[Chunk]:
        stats = TableStatistics()
        yield from reader.chunks(batches, stats)
        task_stats.add(({(reader.held_out, _task_number())}, stats))

    context = spark.sparkContext
    if isinstance(table, DatasetView):
        return flat_map_view(table, names, read, spark)
    if source.rows is not None:
        chunks = list(read(source.batches(names)))
        return context.parallelize(chunks, max(1, min(len(chunks), context.defaultParallelism)))

    def pickled(batches: Batches) -> Iterator[pa.RecordBatch]:
        return (pa.record_batch({"chunk": [pickle.dumps(chunk)]}) for chunk in read(batches))

    rows = map_batches(table, names, pickled, "chunk binary").rdd
    return rows.map(lambda row: pickle.loads(row[0]))


def _spread(chunks: RDD[Chunk], workers: int) -> RDD[tuple[int, Chunk]]:
    return chunks.flatMap(lambda chunk: chunk.by_worker(workers)).partitionBy(workers, int)


def _task_number() -> int:
    task = TaskContext.get()
    return task.partitionId() if task else 0
