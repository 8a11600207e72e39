"""Says what a Spark session is and what it allows.

A classic session is asked directly. A Connect server is probed with a tiny query, only when a fact
is needed, and once unless the fact can change.
"""

from __future__ import annotations

import math
import re
import time
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary, proxy

from cupola.core.conf import is_one_jvm
from cupola.spark.session import is_connect

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

_MAX_PARALLELISM = 1 << 20
_SECONDS_BETWEEN_PROBES = 10

_known: WeakKeyDictionary[SparkSession, Capabilities] = WeakKeyDictionary()


def capabilities(spark: SparkSession) -> Capabilities:
    """Return what this session is and allows."""
    if spark not in _known:
        _known[spark] = Capabilities(spark)
    return _known[spark]


class Capabilities:
    """Describes one session. Get it from `capabilities`, which keeps what has been probed."""

    def __init__(self, spark: SparkSession) -> None:
        self.is_connect = is_connect(spark)
        self._spark: Any = proxy(spark)
        self._parallelism, self._parallelism_expires = 0, -math.inf

    def setting(self, key: str, default: str = "") -> str:
        """Return a setting that Spark started with, or `default` if it is unset or hidden."""
        if not self.is_connect:
            return str(self._spark.sparkContext._conf.get(key, default))
        from pyspark.errors import AnalysisException

        try:
            return str(self._spark.conf.get(key, None) or default)
        except AnalysisException:  # Managed platforms hide most settings.
            return default

    @cached_property
    def master(self) -> str:
        """Return the URL of Spark's master, or "" if a Connect server does not tell."""
        return self.setting("spark.master")

    @property
    def is_cluster(self) -> bool:
        """Tell whether tasks may run on another machine, as they always may through Connect."""
        return self.is_connect or not self.is_one_machine

    @property
    def is_one_machine(self) -> bool:
        """Tell whether all tasks run on one machine, which through Connect is the server."""
        return is_one_jvm(self.master)

    @property
    def tasks_reach_driver(self) -> bool:
        """Tell whether tasks can connect to this process. Connect does not promise that."""
        return not self.is_connect

    @cached_property
    def task_cpus(self) -> int:
        """Return the number of cores that Spark gives each task."""
        return int(self.setting("spark.task.cpus", "1"))

    @property
    def parallelism(self) -> int:
        """Return Spark's default number of partitions, which is usually the executors' cores."""
        if not self.is_connect:
            return int(self._spark.sparkContext.defaultParallelism)
        if time.monotonic() >= self._parallelism_expires:
            rows = self._spark.range(_MAX_PARALLELISM).where(f"id = {_MAX_PARALLELISM - 1}")
            [last] = rows.selectExpr("spark_partition_id()").collect()
            self._parallelism = int(last[0]) + 1
            # A cluster's executors come and go.
            lifetime = math.inf if self.is_one_machine else _SECONDS_BETWEEN_PROBES
            self._parallelism_expires = time.monotonic() + lifetime
        return self._parallelism

    @property
    def task_slots(self) -> int:
        """Return how many tasks can run at once, on the executors that are up.

        A Connect server does not tell this, so it is worked out from the server's cores.
        """
        if self.is_connect:
            return max(1, self._remote_cores() // self.task_cpus)
        context = self._spark.sparkContext._jsc.sc()
        profile = context.resourceProfileManager().defaultResourceProfile()
        return int(context.maxNumConcurrentTasks(profile))

    @property
    def executors(self) -> int | None:
        """Return how many executors are up on a cluster, or None through Connect."""
        if self.is_connect:
            return None
        return int(self._spark.sparkContext._jsc.sc().getExecutorIds().size())

    @cached_property
    def has_dynamic_allocation(self) -> bool:
        """Tell whether the cluster adds and removes executors as it runs."""
        is_enabled = self.setting("spark.dynamicAllocation.enabled").lower() == "true"
        return is_enabled and not self.is_one_machine

    @cached_property
    def allows_barrier(self) -> bool:
        """Tell whether the session runs barrier stages, whose tasks all start together."""
        if self.has_dynamic_allocation:
            return False

        def probe() -> None:
            self._one_row().mapInArrow(lambda batches: batches, "id long", barrier=True).collect()

        return not self.is_connect or _succeeds(probe)

    @cached_property
    def allows_caching(self) -> bool:
        """Tell whether frames may be cached, which serverless platforms forbid."""
        return not self.is_connect or _succeeds(lambda: self._one_row().persist().unpersist())

    def _remote_cores(self) -> int:
        if local := re.match(r"local\[(\d+)", self.master):
            return int(local[1])
        overrides = ("spark.default.parallelism", "spark.sql.leafNodeDefaultParallelism")
        if not any(map(self.setting, overrides)):
            return self.parallelism
        # The parallelism then says nothing of the cores, so go by what the server asked for.
        executors = int(self.setting("spark.executor.instances", "1"))
        asked = executors * int(self.setting("spark.executor.cores", "1"))
        return int(self.setting("spark.cores.max", str(asked)))

    def _one_row(self) -> Any:
        return self._spark.range(1, numPartitions=1)


def _succeeds(probe: Callable[[], object]) -> bool:
    from pyspark.errors import PySparkException

    try:
        probe()
    except PySparkException:
        return False
    return True
