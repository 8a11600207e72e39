"""Session settings through which a build tells a fit what its profiles allow.

Outside a build they are unset, and only the session's real resources count.
"""

import os
import re
import sys
import threading

PORTS_OPEN = "spark.cupola.portsOpen"
SLOTS = "spark.cupola.slots"
GPU_ENABLED = "spark.cupola.gpuEnabled"
DYNAMIC_ALLOCATION = "spark.cupola.dynamicAllocation"

_this_thread = threading.local()


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def task_threads() -> int:
    """The limit that native libraries obey too. Spark sets it to the CPUs of a task."""
    limit = getattr(_this_thread, "limit", None) or os.environ.get("OMP_NUM_THREADS", "")
    return max(1, int(limit)) if limit.isdecimal() else usable_cores()


def keep_to_one_thread() -> None:
    """For a thread that is itself one of as many as there are cores."""
    _this_thread.limit = "1"


def gpu_of_task() -> int | None:
    spark = sys.modules.get("pyspark")
    task = spark.TaskContext.get() if spark else None
    gpus = task.resources().get("gpu") if task else None
    return int(gpus.addresses[0]) if gpus and gpus.addresses else None


def free_memory() -> int:
    import psutil

    return int(psutil.virtual_memory().available)


def scratch_folder() -> str | None:
    """An executor's own disk, where Spark names one; otherwise the usual temporary folder."""
    return os.environ.get("SPARK_LOCAL_DIRS", "").partition(",")[0] or None


def megabytes(size: str) -> int | None:
    """Of a size such as 512m or 6g, as Spark writes them."""
    parts = re.fullmatch(r"(\d+)\s*(?:([mgt])b?)?", size.strip().lower())
    return int(parts[1]) << (10 * "mgt".index(parts[2] or "m")) if parts else None


def is_one_jvm(master: str) -> bool:
    return master == "local" or master.startswith("local[")
