"""Keeps OpenMP's threads from spinning for long.

On a busy machine, one that spins holds the core that another needs, and a fit takes many times as
long.
"""

import os
import sys

SPIN_VARIABLE = "GOMP_SPINCOUNT"
_SPINS = "1000"  # Microseconds' worth. GNU's default of 300,000 is milliseconds' worth.
_LOAD_OPENMP = ("lightgbm", "sklearn", "torch", "xgboost")
_SECONDS_SAMPLED = 0.05

_is_users_choice = SPIN_VARIABLE in os.environ or "OMP_WAIT_POLICY" in os.environ
# OpenMP reads its variables once, when it is loaded.
_may_spin = not _is_users_choice and any(name in sys.modules for name in _LOAD_OPENMP)


def limit_spinning() -> None:
    """Set the limit for libraries that are yet to be loaded, unless the user has chosen."""
    if not _is_users_choice:
        os.environ[SPIN_VARIABLE] = _SPINS


def threads_that_fit(threads: int) -> int:
    """Return `threads` or, if the limit came too late for this process, no more than idle cores."""
    if threads == 1 or not _may_spin:
        return threads
    import psutil

    idle = sum(100 - busy for busy in psutil.cpu_percent(_SECONDS_SAMPLED, percpu=True)) / 100
    return max(1, min(threads, round(idle)))
