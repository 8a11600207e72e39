"""Measures whether the running jobs leave a core, and memory, for one more."""

import time
from collections.abc import Collection
from contextlib import suppress

import psutil

from cupola.core.conf import free_memory, usable_cores

_MIN_SAMPLE = 0.2
_SPARE_CORES = 0.75


class SystemLoad:
    """Samples the CPU and memory that worker processes use."""

    def __init__(self) -> None:
        self._cpu_seconds: dict[int, float] = {}
        self._sampled = self._idle_since = time.monotonic()
        self._resident = 0

    def reset_idle_time(self) -> None:
        """Restart the count of idle time, since another job is about to start."""
        self._idle_since = time.monotonic()

    def has_room(self, pids: Collection[int], idle_seconds: float, extra_bytes: int) -> bool:
        """Tell whether these processes and their descendants leave room for another job.

        A core must have been idle for `idle_seconds`. Free memory must exceed twice what they hold,
        plus `extra_bytes`.
        """
        if (now := time.monotonic()) - self._sampled >= _MIN_SAMPLE:
            before, self._cpu_seconds, self._resident = self._cpu_seconds, {}, 0
            for process in _with_descendants(pids):
                with suppress(psutil.Error):
                    self._cpu_seconds[process.pid] = sum(process.cpu_times()[:2])
                    self._resident += process.memory_info().rss
            used = sum(seconds - before.get(pid, 0) for pid, seconds in self._cpu_seconds.items())
            if not before or used / (now - self._sampled) > usable_cores() - _SPARE_CORES:
                self._idle_since = now
            self._sampled = now
        is_idle = self._sampled - self._idle_since >= idle_seconds
        return is_idle and free_memory() > 2 * self._resident + extra_bytes


def _with_descendants(pids: Collection[int]) -> list[psutil.Process]:
    found = []
    for pid in pids:
        with suppress(psutil.Error):
            found += [root := psutil.Process(pid), *root.children(recursive=True)]
    return found
