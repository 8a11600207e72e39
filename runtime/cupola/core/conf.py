"""Session settings through which a build tells a fit what its profiles allow.

Outside a build they are unset, and only the session's real resources count.
"""

import os

PORTS_OPEN = "spark.cupola.portsOpen"
SLOTS = "spark.cupola.slots"
GPU_ENABLED = "spark.cupola.gpuEnabled"
DYNAMIC_ALLOCATION = "spark.cupola.dynamicAllocation"


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
