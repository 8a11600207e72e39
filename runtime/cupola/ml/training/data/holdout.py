"""Decides which rows are held out for validation."""

from dataclasses import dataclass, replace
from datetime import date, timedelta
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from cupola.core.errors import CupolaError
from cupola.ml.training.data.statistics import TableStatistics
from cupola_adapters.arrays import Floats, Hashes, Ints, Mask
from cupola_adapters.encoder import to_days


@dataclass(frozen=True)
class Holdout:
    """Describes the rows that are held out: a fraction, a fold, or the end of a time column.

    With no field set, rows are held out as they were marked on reading.
    """

    fraction: float | None = None
    stretch: timedelta | None = None
    since: float | None = None
    fold: int = 0
    """Which of the disjoint parts of that fraction is held out."""

    @classmethod
    def of(cls, validation: Any, by_time: bool) -> Self:
        """Return the holdout that the user's `validation` describes."""
        if isinstance(validation, Real):
            if not 0 < float(validation) < 1:
                raise CupolaError(f"A validation fraction is between 0 and 1; got {validation}.")
            return cls(fraction=float(validation))
        if isinstance(validation, timedelta | date) != by_time:
            raise CupolaError(
                "time= names a column, and validation= says how much of its end is held out: "
                "a fraction, a timedelta or a first date. Pass both."
            )
        if isinstance(validation, date):
            return cls(since=float(to_days("validation", pa.array([validation]))[0]))
        return cls(stretch=validation if by_time else None)

    def settled(self, stats: TableStatistics) -> Self:
        """Turn a stretch or a fraction of the time column into its first moment."""
        if "time" not in stats.ranges or not stats.sample:
            return self
        first, last = stats.ranges["time"]
        since = self.since
        if self.stretch:
            since = float(np.nextafter(last - self.stretch / timedelta(days=1), np.inf))
        elif self.fraction:
            order = np.argsort(times := stats.sample["time"])
            reached = stats.sample["copies"][order].cumsum()
            cut = np.searchsorted(reached, (1 - self.fraction) * reached[-1], "right")
            since = float(times[order][cut])
        if since is None or not first < since <= last:
            part = "validation" if since is not None and since > last else "training"
            raise CupolaError(f"validation= leaves no rows for {part}. Check it against time=.")
        return replace(self, fraction=None, stretch=None, since=since)

    def marks(self, extras: dict[str, NDArray[Any]], strata: Floats | None, grouped: bool) -> Mask:
        """Return a mask of the held-out rows. They must be in key order, which is a random one."""
        keys = extras["key"]
        is_first = np.append(True, keys[1:] != keys[:-1]) if grouped else np.ones(len(keys), bool)
        unit = is_first.cumsum() - 1
        if self.fraction:
            place = unit if grouped else _places(keys, strata)
            # Every so many, from the second on, so that training sees each class.
            phase = ((place + 0.5) * self.fraction + self.fold * self.fraction) % 1
            return np.asarray(phase >= 1 - self.fraction) & ((place > 0) | (self.fold > 0))
        marked = extras["held_out"] if self.since is None else extras["time"] >= self.since
        return np.asarray(np.bincount(unit, marked)[unit] > 0)


def _places(keys: Hashes, strata: Floats | None) -> Ints:
    """Return each row's place in its class, in a random order.

    Equal rows are scattered. Dealt out evenly, they would give validation the noise of training.
    """
    copy = (np.arange(len(keys)) - np.searchsorted(keys, keys)).astype(np.uint64)
    scattered = np.where(copy == 0, keys, pd.util.hash_array(keys + copy))
    classes = np.zeros(len(keys)) if strata is None else strata
    order = np.lexsort([scattered, classes])
    places = np.empty(len(keys), np.int64)
    places[order] = np.arange(len(keys)) - np.searchsorted(classes[order], classes[order])
    return places
