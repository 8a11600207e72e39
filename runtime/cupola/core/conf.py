"""Measures the cores and memory available, and names Cupola's own Spark settings.

A build uses the settings to tell a fit what its profiles allow. Outside a build they are unset, and
only the session's real resources count.
"""

import os
import re
import sys
import threading
from functools import cache

from cupola.core.cgroups import Cgroups

PORTS_OPEN = "spark.cupola.portsOpen"
SLOTS = "spark.cupola.slots"
GPU_ENABLED = "spark.cupola.gpuEnabled"
DYNAMIC_ALLOCATION = "spark.cupola.dynamicAllocation"

_this_thread = threading.local()


def usable_cores() -> int:
    """Return the cores that this process may use, given its affinity and its container's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min([cores or 1, *_cpu_limits()])


def task_threads() -> int:
    """Return how many threads the current task may use.

    This follows OMP_NUM_THREADS, as native libraries do. Spark sets that to the CPUs of a task.
    """
    limit = getattr(_this_thread, "limit", None) or os.environ.get("OMP_NUM_THREADS", "")
    return max(1, int(limit)) if limit.isdecimal() else usable_cores()


def keep_to_one_thread() -> None:
    """Make `task_threads` return 1 on this thread, whose pool already fills the cores."""
    _this_thread.limit = "1"


def gpu_of_task() -> int | None:
    """Return the index of the GPU that Spark gave the current task, if it gave one."""
    spark = sys.modules.get("pyspark")
    task = spark.TaskContext.get() if spark else None
    gpus = task.resources().get("gpu") if task else None
    return int(gpus.addresses[0]) if gpus and gpus.addresses else None


def total_memory() -> int:
    """Return the machine's bytes of memory, or its container's limit if that is lower."""
    import psutil

    limits = [limit.total for limit in _cgroups().memory_limits()]
    return min([int(psutil.virtual_memory().total), *limits])


def free_memory() -> int:
    """Return the bytes that this process can still take, from the machine and its container."""
    import psutil

    limits = [limit.free for limit in _cgroups().memory_limits()]
    return min([int(psutil.virtual_memory().available), *limits])


def scratch_folder() -> str | None:
    """Return the executor's local folder, or None to mean the usual temporary folder."""
    return os.environ.get("SPARK_LOCAL_DIRS", "").partition(",")[0] or None


def megabytes(size: str) -> int | None:
    """Parse a Spark size such as 512m or 6g into megabytes, or return None if it is malformed."""
    parts = re.fullmatch(r"(\d+)\s*(?:([mgt])b?)?", size.strip().lower())
    return size_in_bytes(parts[1] + (parts[2] or "m")) >> 20 if parts else None


def size_in_bytes(size: str, default_unit: str = "b") -> int:
    """Parse a size that Spark has accepted, such as 134217728b, 64k or 6gb."""
    number, unit = re.findall(r"(\d+)([a-z]?)", size.lower())[0]
    return int(number) << (10 * "bkmgtp".index(unit or default_unit))


def is_one_jvm(master: str) -> bool:
    """Tell whether a master URL runs the driver and the executors in one local JVM."""
    return master == "local" or master.startswith("local[")


def is_connect_url(master: str) -> bool:
    """Tell whether a master URL names a Spark Connect server."""
    return master.startswith("sc://")


@cache
def _cgroups() -> Cgroups:
    return Cgroups.of_process()


@cache
def _cpu_limits() -> list[int]:
    """Read the quotas once, since each prediction asks for the number of cores."""
    return _cgroups().cpu_limits()
