"""Decides where a fit runs: on how many workers, with how many threads, in memory or on disk."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from cupola.core import conf
from cupola.core.errors import CupolaError
from cupola.core.openmp import threads_that_fit
from cupola.ml.learners.base import Learner, WorkerResources
from cupola.ml.training.data.statistics import TableStatistics
from cupola.ml.training.params import FitParams
from cupola.ml.training.task import Problem
from cupola.spark.capabilities import capabilities
from cupola_adapters.learners import LEARNERS

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

MAX_VALUES_ON_THE_DRIVER = 10_000_000
"""Up to here, a fit is over before workers would repay their start."""
_VALUES_PER_WORKER = 2_500_000
_BYTES_PER_ROW = 100
_BYTES_PER_MARGIN = 24
_BYTES_PER_PROCESS = 250 << 20


@dataclass(frozen=True)
class Placement:
    """Says where one fit runs, and what each of its workers may use."""

    workers: int
    worker_resources: WorkerResources
    on_driver: bool
    reports_to_driver: bool
    """Whether the driver hears of each round as it ends, and so can show it and stop the fit."""

    def __str__(self) -> str:
        where = "the driver" if self.on_driver else f"{self.workers} worker(s)"
        gpu = "" if self.worker_resources.gpu is None else " and a GPU"
        each = " each" if self.workers > 1 else ""
        return f"{where} with {self.worker_resources.threads} thread(s){gpu}{each}"


class Resources:
    """Knows what the session offers a fit, and refuses an impossible request on construction."""

    def __init__(
        self, spark: SparkSession | None, workers: int | None, on_gpu: bool, memory: str | None
    ) -> None:
        if workers is not None and (not isinstance(workers, int | np.integer) or workers < 1):
            raise CupolaError(f"workers must be a whole number above 0; got {workers!r}.")
        self._memory = memory and conf.megabytes(str(memory))
        if memory is not None and not self._memory:
            raise CupolaError(f"memory= is a size such as '512m' or '6g'; got {memory!r}.")
        self.spark, self.on_gpu, self._asked = spark, on_gpu, workers
        self.is_cluster = False
        if spark:
            self._inspect(spark)
        elif on_gpu:
            from cupola_adapters.native.xgboost_model import why_no_gpu

            if reason := why_no_gpu(0):
                raise CupolaError(f"Cannot train on a GPU: {reason}. Use device='cpu'.")

    def _inspect(self, spark: SparkSession) -> None:
        from cupola.ml import resources
        from cupola.spark.executors import is_cluster, prepare_executors

        prepare_executors(spark)
        workers = self._asked or 1
        resources.check_fit(spark, workers, self.on_gpu, in_barrier=workers > 1)
        self.is_cluster = is_cluster(spark)

    @cached_property
    def why_alone(self) -> str | None:
        """Return why a cluster can give a fit only one worker, if that is so."""
        if not self.spark or not self.is_cluster:
            return None
        from cupola.ml.resources import has_dynamic_allocation, has_open_ports

        if not has_open_ports(self.spark):
            return "ports are not open. Add the profile KUBERNETES_OPEN_PORTS_ALL to use more"
        if has_dynamic_allocation(self.spark):
            return "allocation is dynamic. Add the profile DYNAMIC_ALLOCATION_DISABLED to use more"
        if not capabilities(self.spark).allows_barrier:
            return "this session does not allow barrier stages"
        return None

    @property
    def tasks_reach_driver(self) -> bool:
        """Tell whether a fit's tasks may connect to this process."""
        if not self.spark or not self.is_cluster:
            return True
        from cupola.ml.resources import has_open_ports

        return capabilities(self.spark).tasks_reach_driver and has_open_ports(self.spark)

    def suits_driver(self, values: int) -> bool:
        """Tell whether a table of this many values is best trained on the driver."""
        if not self.spark:
            return True
        needs_executors = (self._asked or 1) > 1 or (self.on_gpu and self.is_cluster)
        return not needs_executors and values <= MAX_VALUES_ON_THE_DRIVER

    def workers_for(self, rows: int | None, width: int) -> int:
        """Return how many workers are worth having for a table, whose size may be unknown."""
        if self._asked:
            return self._asked
        # Workers await each other on all interfaces, and on one machine threads do as well.
        if not self.spark or not self.is_cluster or self.why_alone:
            return 1
        from cupola.ml.resources import useful_slots

        slots = useful_slots(self.spark)
        if rows is None:
            return slots
        return max(1, min(slots, rows * width // _VALUES_PER_WORKER))

    def driver_threads(self) -> int:
        """Return the number of threads that a fit on the driver may use."""
        return self._threads(1, on_driver=True)

    def place(
        self,
        fit_params: FitParams,
        problem: Problem,
        stats: TableStatistics,
        on_driver: bool,
        notes: list[str],
    ) -> Placement:
        """Choose the workers, threads and paging of a fit, and append the reasons to `notes`."""
        learner, width = fit_params.learner, len(problem.columns.features)
        wanted = 1 if on_driver else self.workers_for(stats.rows, width)
        if wanted > 1 and (reason := learner.why_not_distributed(fit_params.params)):
            notes.append(f"Training on one worker, with all the rows: {reason}.")
            wanted = 1
        if (workers := min(wanted, _max_workers(problem, stats))) < wanted:
            notes.append(f"Training on {workers} worker(s): too few rows differ to fill {wanted}.")
        if not self._asked and not on_driver and self.why_alone:
            notes.append(f"Training on one worker, since {self.why_alone}.")
        margins = max(1, len(problem.classes)) if problem.task == "multiclass" else 1
        on_disk = self.needs_disk(
            learner, stats.rows, width, 0 if on_driver else workers, stats.has_missing, margins
        )
        if on_disk:
            title = learner.info.title
            notes.append(f"The binned rows do not fit in memory, so {title} pages them from disk.")
        threads = fit_params.threads or (
            threads_that_fit(self.driver_threads()) if on_driver else self._threads(workers, False)
        )
        worker_resources = WorkerResources(threads, 0 if self.on_gpu else None, on_disk)
        return Placement(workers, worker_resources, on_driver, on_driver or self.tasks_reach_driver)

    def needs_disk(
        self,
        learner: Learner,
        rows: int,
        width: int,
        workers: int,
        has_missing: bool = False,
        margins: int = 1,
    ) -> bool:
        """Tell whether the rows must be paged from disk, and raise if they do not fit even so.

        Zero workers means the driver.
        """
        shard_rows = rows // max(1, workers)
        on_disk = shard_rows * (_BYTES_PER_ROW + margins * _BYTES_PER_MARGIN) + _BYTES_PER_PROCESS
        in_memory = on_disk + shard_rows * width * learner.bytes_per_value(has_missing)
        allowed = self.memory(workers)
        can_page = learner.info.supports_external_memory and not self.on_gpu
        if (least := on_disk if can_page else in_memory) > allowed:
            able = [info.title for info in LEARNERS.values() if info.supports_external_memory]
            paging = "" if can_page else f"; {' or '.join(able)} on CPUs can also page from disk"
            raise CupolaError(
                f"Training needs about {least >> 20:,} MB on each of {max(1, workers)} worker(s), "
                f"which have {allowed >> 20:,} MB outside the JVM's heap. Add a larger "
                "EXECUTOR_MEMORY_OVERHEAD or EXECUTOR_MEMORY_OFFHEAP_FRACTION profile, or more "
                f"executors{paging}."
            )
        return in_memory > allowed

    def memory(self, workers: int) -> int:
        """Return the bytes that each worker may use. Zero workers means the driver."""
        if self._memory:
            return int(self._memory) << 20
        if not self.spark or not workers:
            return conf.free_memory()
        from cupola.ml.resources import memory_per_worker

        return memory_per_worker(self.spark, workers)

    def _threads(self, workers: int, on_driver: bool) -> int:
        if not self.spark:
            return conf.task_threads()
        from cupola.ml.resources import driver_cores, task_cpus, task_slots

        if not self.is_cluster:
            granted = task_slots(self.spark) * task_cpus(self.spark)
            return max(1, min(granted, conf.usable_cores()) // workers)
        if on_driver:
            return min(driver_cores(self.spark), conf.usable_cores())
        return task_cpus(self.spark)


def _max_workers(problem: Problem, stats: TableStatistics) -> int:
    """Return the most workers that the table's distinct rows can fill.

    Equal rows go to one worker, and each worker needs a fair sample to find its bins.
    """
    assert stats.sample
    if stats.sample_is_full and problem.task != "ranking":
        return stats.rows // 50
    distinct = len(np.unique(stats.sample["key"][~stats.sample["held_out"]]))
    if problem.task == "ranking":
        return max(1, distinct // 20)
    return max(
        1, distinct // max([50, *(10 * count for count in problem.category_counts.values())])
    )
