"""Histograms of predictions that can be added up, in memory that does not follow the rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from cupola_adapters.native.base import Floats

MAX_BINS = 1 << 20
"""Shared equally among the histograms."""
MIN_BINS_EACH = 256
_BIN_BITS = 20
_BIN_MASK = (1 << _BIN_BITS) - 1


@dataclass(frozen=True)
class Histograms:
    """Numbered histograms that hold only their occupied bins.

    One that outgrows its share of `MAX_BINS` doubles the width of its bins. The outcome is the same
    in whatever order the parts are added.
    """

    keys: Floats
    """In rising order. The high bits are the histogram's number, and the low ones the bin."""
    sums: tuple[Floats, ...]
    """For each key: the weight, the weighted outcome, and any further sums."""
    doublings: Floats
    """For each histogram, how often its bins were widened."""

    @classmethod
    def of(cls, count: int, numbers: Floats, bins: Floats, terms: Sequence[Floats]) -> Histograms:
        """Sum the terms by histogram and bin. A bin is a signed number of up to 20 bits."""
        keys = (numbers.astype(np.int64) << _BIN_BITS) + (bins + (1 << _BIN_BITS - 1))
        flat = [np.broadcast_to(term, keys.shape).ravel() for term in terms]
        return cls._merged(keys.ravel(), flat, np.zeros(count, np.int64), is_in_runs=False)

    def __add__(self, other: Histograms) -> Histograms:
        return self._merged(
            np.concatenate([self.keys, other.keys]),
            [np.concatenate(pair) for pair in zip(self.sums, other.sums, strict=True)],
            np.maximum(self.doublings, other.doublings),
        )

    @property
    def numbers(self) -> Floats:
        """The histogram of each key."""
        return self.keys >> _BIN_BITS

    def renumbered(self, count: int, new_numbers: Floats) -> Histograms:
        """Move each histogram to its new number, merging those that meet. At -1 it is dropped."""
        if np.array_equal(new_numbers, np.arange(count)):
            return self
        doublings = np.zeros(count, np.int64)
        np.maximum.at(doublings, new_numbers[new_numbers >= 0], self.doublings[new_numbers >= 0])
        keys = (new_numbers[self.numbers] << _BIN_BITS) | (self.keys & _BIN_MASK)
        kept = keys >= 0
        return self._merged(keys[kept], [each[kept] for each in self.sums], doublings)

    def areas(self) -> Floats:
        """Return the area under each histogram's ROC curve, or NaN where one outcome is absent."""
        numbers, count, hits = self.numbers, len(self.doublings), self.sums[1]
        others = self.sums[0] - hits
        others_below = pd.Series(others).groupby(numbers).cumsum().to_numpy() - others / 2
        won, all_hits, all_others = (
            np.bincount(numbers, each, count) for each in (hits * others_below, hits, others)
        )
        has_both = (all_hits > 0) & (all_others > np.finfo(np.float64).eps * all_hits)
        areas: Floats = np.divide(
            won, all_hits * all_others, out=np.full(count, np.nan), where=has_both
        )
        return areas

    @classmethod
    def _merged(
        cls, keys: Floats, sums: Sequence[Floats], doublings: Floats, is_in_runs: bool = True
    ) -> Histograms:
        order = np.argsort(keys, kind="stable" if is_in_runs else "quicksort")
        keys = keys[order]
        starts = np.arange(len(keys))
        max_bins = max(MIN_BINS_EACH, MAX_BINS // len(doublings))
        while True:
            if doublings.any():
                keys &= (-1 << doublings)[keys >> _BIN_BITS]
            is_first = np.append(True, keys[1:] != keys[:-1])
            keys, starts = keys[is_first], starts[is_first]
            edges = np.searchsorted(keys, np.arange(len(doublings) + 1) << _BIN_BITS)
            if not (is_crowded := np.diff(edges) > max_bins).any():
                summed = tuple(np.add.reduceat(each[order], starts) for each in sums)
                return cls(keys, summed, doublings)
            doublings = doublings + is_crowded
