"""Session settings through which a build tells a fit what its profiles allow.

Outside a build they are unset, and only the session's real resources count.
"""

import os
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


def is_one_jvm(master: str) -> bool:
    return master == "local" or master.startswith("local[")
