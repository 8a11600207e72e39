"""Runs one worker of a fit, as a Spark task."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import astuple, dataclass, replace
from typing import Any

import pyarrow as pa
from pyspark import BarrierTaskContext, TaskContext

from cupola.ml.learners.base import Params
from cupola.ml.training.boosting import FitTask, History
from cupola.ml.training.channel import LocalChannel
from cupola.ml.training.data.chunks import Chunk
from cupola.ml.training.data.statistics import fingerprint_of
from cupola.ml.training.distributed.coordinator import Address, WorkerChannel, run_coordinator
from cupola.spark.objects import pack, unpack
from cupola.spark.tables import Batches


@dataclass(frozen=True)
class Worker:
    """Trains on the chunks of one partition, together with the other tasks of its stage."""

    work: FitTask
    workers: int
    coordinator: Address | None
    """Where the driver runs the coordinator. If it cannot be reached, rank 0 runs it."""
    is_one_machine: bool

    def run(self, batches: Batches) -> Iterator[pa.RecordBatch]:
        """Yield the fingerprint of this worker's rows and, on rank 0, the booster and history."""
        task = TaskContext.get()
        rank = task.partitionId() if task else 0
        fingerprints = []

        def chunks() -> Iterator[Chunk]:
            for _, chunk in unpack(batches):
                fingerprints.append(fingerprint_of(chunk))
                yield chunk

        result = self._fit(rank, chunks())
        yield from pack([(rank, (sum(fingerprints), None if rank else result))])

    def _fit(self, rank: int, chunks: Iterable[Chunk]) -> tuple[Any, History]:
        work = replace(self.work, worker_resources=self.work.worker_resources.in_this_task(rank))
        if self.workers == 1 and not self.coordinator:
            return work.run(chunks, LocalChannel())
        with ExitStack() as stack:
            address = self.coordinator or stack.enter_context(self._coordinator_on_rank_0(rank))
            channel = stack.enter_context(closing(WorkerChannel(address, rank)))
            stack.enter_context(channel.reporting_failure())

            @contextmanager
            def connect() -> Iterator[Params]:
                # The coordinator must hear of a failure before the others lose their connection.
                with (
                    work.fit_params.learner.join_cluster(channel, self.workers) as network,
                    channel.reporting_failure(),
                ):
                    yield network

            if self.workers == 1:
                return work.run(chunks, channel)
            return work.run(chunks, channel, connect)

    @contextmanager
    def _coordinator_on_rank_0(self, rank: int) -> Iterator[Address]:
        """Start the coordinator on rank 0, and yield its address on every rank.

        This is not the usual place, since Spark takes a second over each `allGather`.
        """
        context = BarrierTaskContext.get()
        with ExitStack() as stack:
            own = None
            if rank == 0:
                executor = context.getTaskInfos()[0].address.rpartition(":")[0].strip("[]")
                host = "127.0.0.1" if self.is_one_machine else executor
                own = astuple(stack.enter_context(run_coordinator(host, host, self.workers, None)))
            yield Address(*json.loads(context.allGather(json.dumps(own))[0]))
