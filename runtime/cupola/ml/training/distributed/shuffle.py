"""Reads a table once into chunks on the executors, and shuffles them to a fit's workers."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, suppress
from functools import partial, reduce
from typing import Any

import pyarrow as pa
from pyspark import StorageLevel
from pyspark.sql import DataFrame, SparkSession

from cupola.core.errors import CupolaError
from cupola.ml.resources import slots_reserved
from cupola.ml.training.boosting import FitTask, History
from cupola.ml.training.channel import OnRound
from cupola.ml.training.data.chunks import Chunk
from cupola.ml.training.data.statistics import ChunkReader, TableStatistics, fingerprint_of
from cupola.ml.training.distributed.coordinator import (
    naming_killed_workers,
    run_coordinator_on_driver,
)
from cupola.ml.training.distributed.worker import Worker
from cupola.ml.training.placement import Placement
from cupola.spark.arrow import collect_objects
from cupola.spark.capabilities import capabilities
from cupola.spark.objects import OBJECT_SCHEMA, pack, unpack
from cupola.spark.partitioning import partition_by_id
from cupola.spark.tables import Batches, Table
from cupola.spark.task_errors import plain_task_errors

_STATISTICS = -1
"""The key of a task's statistics. A chunk's key is its worker's rank."""


class Shuffled:
    """Holds a table's chunks as a Spark frame, which is cached on the executors' disks.

    Attributes:
        stats: The statistics of all the rows.
        notes: What the session did not allow.
    """

    def __init__(
        self, spark: SparkSession, inputs: Mapping[Table, ChunkReader], workers: int
    ) -> None:
        self._spark, self._workers = spark, workers
        self.stats = TableStatistics()
        self.notes: list[str] = []
        self._cached: DataFrame | None = None
        frames, in_tasks = [], []
        for table, reader in inputs.items():
            if table.is_in_memory:  # It is read here and now.
                read = partial(_read, reader, workers, self.stats)
                frames.append(table.map_objects(reader.columns.read, read, spark))
            else:
                read = partial(_read_in_task, reader, workers)
                in_tasks.append(table.map_objects(reader.columns.read, read, spark))
        if in_tasks:
            frames.append(self._first_pass(reduce(_union, in_tasks)))
        self._chunks = reduce(_union, frames)

    def collect(self) -> list[Chunk]:
        """Bring all the chunks to the driver."""
        with plain_task_errors():
            chunks = [chunk for _, chunk in collect_objects(self._chunks)]
        self._check_same_rows(map(fingerprint_of, chunks))
        return chunks

    def fit(
        self, work: FitTask, placement: Placement, on_round: OnRound | None
    ) -> tuple[Any, History]:
        """Run a fit as a stage with a task for each worker. Return the booster and its history."""
        spark, workers = self._spark, placement.workers
        with ExitStack() as stack:
            stack.enter_context(slots_reserved(spark, workers))
            stack.enter_context(naming_killed_workers())
            stack.enter_context(plain_task_errors())
            address = None
            if placement.reports_to_driver:
                address = stack.enter_context(run_coordinator_on_driver(spark, workers, on_round))
            worker = Worker(work, workers, address, capabilities(spark).is_one_machine)
            stage = self._shards(workers).mapInArrow(
                worker.run, OBJECT_SCHEMA.to_spark(), barrier=workers > 1
            )
            fingerprints, results = zip(*(each for _, each in collect_objects(stage)), strict=True)
        self._check_same_rows(fingerprints)
        result: tuple[Any, History] = results[0]
        return result

    def release(self) -> None:
        """Free the cache. A later fit reads the table again."""
        cached, self._cached = self._cached, None
        if cached is not None:
            with suppress(Exception):  # A lost session has no cache, and has raised its own error.
                cached.unpersist()

    def _first_pass(self, frame: DataFrame) -> DataFrame:
        """Gather the tasks' statistics, and return their chunks."""
        if capabilities(self._spark).allows_caching:
            self._cached = frame = frame.persist(StorageLevel.DISK_ONLY)
        else:
            self.notes.append("This session does not allow caching, so each fit reads the data.")
        # One task merges them, so that the driver does not hold a sample from every task.
        of_tasks = frame.where(f"key = {_STATISTICS}").repartition(1)
        try:
            with plain_task_errors():
                merged = collect_objects(of_tasks.mapInArrow(_merged, OBJECT_SCHEMA.to_spark()))
        except BaseException:
            self.release()
            raise
        for _, stats in merged:
            self.stats.absorb(stats)
        return frame.where(f"key != {_STATISTICS}")

    def _shards(self, workers: int) -> DataFrame:
        """Return the chunks, with each worker's in the partition of its rank."""
        chunks = self._chunks
        if workers == 1:  # With no cache, coalescing would leave all the reading to one task.
            return chunks.repartition(1) if self._cached is None else chunks.coalesce(1)
        if workers != self._workers:
            chunks = chunks.mapInArrow(partial(_regrouped, workers), OBJECT_SCHEMA.to_spark())
        return partition_by_id(chunks, "key", workers)

    def _check_same_rows(self, fingerprints: Iterable[int]) -> None:
        """Refuse rows other than those of the statistics, which Spark may have computed again."""
        if sum(fingerprints) % 2**64 != self.stats.fingerprint:
            raise CupolaError(
                "The data gave other rows when Spark computed it a second time, as a sample or a "
                "limit can. Write it to a table, and train on that."
            )


def _union(first: DataFrame, second: DataFrame) -> DataFrame:
    return first.union(second)


def _read(
    reader: ChunkReader, workers: int, stats: TableStatistics, batches: Batches
) -> Iterator[tuple[int, Any]]:
    for chunk in reader.chunks(batches, stats):
        yield from chunk.by_worker(workers)


def _read_in_task(reader: ChunkReader, workers: int, batches: Batches) -> Iterator[tuple[int, Any]]:
    stats = TableStatistics()
    yield from _read(reader, workers, stats, batches)
    yield _STATISTICS, stats


def _merged(batches: Batches) -> Iterator[pa.RecordBatch]:
    total = TableStatistics()
    for _, stats in unpack(batches):
        total.absorb(stats)
    yield from pack([(_STATISTICS, total)])


def _regrouped(workers: int, batches: Batches) -> Iterator[pa.RecordBatch]:
    return pack(pair for _, chunk in unpack(batches) for pair in chunk.by_worker(workers))
