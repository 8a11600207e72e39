"""Carries the end of a time budget to another machine."""

from __future__ import annotations

import math
import time
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Deadline:
    """Marks a moment on this process's monotonic clock. It pickles as the time that is left."""

    end: float = math.inf

    @property
    def seconds_left(self) -> float:
        """Return the seconds until the deadline, which are negative after it."""
        return self.end - time.monotonic()

    def __reduce__(self) -> tuple[Any, ...]:
        return _on_arrival, (self.seconds_left, time.time())


def _on_arrival(seconds: float, sent_at: float) -> Deadline:
    """Take off the time in transit, up to a half, since the machines' clocks may disagree."""
    in_transit = max(0, min(time.time() - sent_at, seconds / 2))
    return Deadline(time.monotonic() + seconds - in_transit)
