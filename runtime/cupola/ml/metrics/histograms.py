"""Keeps mergeable histograms of predictions, in memory that does not grow with the rows."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from cupola_adapters.arrays import Floats, Ints

MAX_BINS = 1 << 20
"""The most bins in all, shared equally among the histograms."""
MAX_BINS_EACH = 1 << 16
MIN_BINS_EACH = 256
_BIN_BITS = 32
_BIN_MASK = (1 << _BIN_BITS) - 1


@dataclass(frozen=True)
class Histograms:
    """Holds numbered histograms, of which only the occupied bins are stored.

    Bins start narrow enough to keep distinct predictions apart. A histogram that outgrows its
    share of `MAX_BINS` doubles their width. The outcome is the same in whatever order the parts
    are added.
    """

    keys: Ints
    """The keys rise. Their high bits are the histogram's number, and the low ones the bin."""
    sums: tuple[Floats, ...]
    """For each key: the weight, the weighted outcome, and any further sums."""
    doublings: Ints
    """For each histogram, how often its bins were widened."""

    @classmethod
    def of(
        cls,
        count: int,
        numbers: Ints,
        bins: Ints,
        terms: Sequence[Floats | float],
        max_bins: int = MAX_BINS_EACH,
    ) -> Histograms:
        """Sum the terms by histogram and bin. A bin is a signed number of up to 32 bits."""
        keys = bins + ((numbers.astype(np.int64) << _BIN_BITS) + (1 << _BIN_BITS - 1))
        flat = [
            t if isinstance(t, float) else np.broadcast_to(t, keys.shape).ravel() for t in terms
        ]
        return cls._merged(keys.ravel(), flat, np.zeros(count, np.int64), False, max_bins)

    def __add__(self, other: Histograms) -> Histograms:
        return self._merged(
            np.concatenate([self.keys, other.keys]),
            [np.concatenate(pair) for pair in zip(self.sums, other.sums, strict=True)],
            np.maximum(self.doublings, other.doublings),
        )

    @property
    def count(self) -> int:
        """Return the number of histograms."""
        return len(self.doublings)

    @cached_property
    def numbers(self) -> Ints:
        """Return the histogram of each key."""
        return self.keys >> _BIN_BITS

    def renumbered(self, count: int, new_numbers: Ints) -> Histograms:
        """Move each histogram to its new number, merging those that meet."""
        if np.array_equal(new_numbers, np.arange(count)):
            return self
        doublings = np.zeros(count, np.int64)
        np.maximum.at(doublings, new_numbers, self.doublings)
        keys = (new_numbers[self.numbers] << _BIN_BITS) | (self.keys & _BIN_MASK)
        return self._merged(keys, self.sums, doublings)

    def without_each(self, count: int) -> Iterator[Histograms]:
        """Of segments that have `count` histograms each, yield all but one merged, in turn."""
        whole = self.renumbered(count, np.arange(self.count) % count)
        segment, number = np.divmod(self.numbers, count)
        keys = (number << _BIN_BITS) | (self.keys & _BIN_MASK)
        bin_of = np.searchsorted(whole.keys, keys, "right") - 1
        for left_out in range(self.count // count):
            kept = (np.where(segment == left_out, 0, each) for each in self.sums)
            yield replace(whole, sums=tuple(sum_by(bin_of, k, len(whole.keys)) for k in kept))

    def of_other_class(self) -> Histograms:
        """Turn histograms of one of two classes into those of the other."""
        weight, *shares = self.sums
        sums = [weight, *(weight - each for each in shares)]
        return self._merged(self.keys ^ _BIN_MASK, sums, self.doublings)

    def totals(self, values: Floats) -> Floats:
        """Sum values, of which there is one for each key, by histogram."""
        if self.count == 1:
            return np.array([values.sum()])
        return sum_by(self.numbers, values, self.count)

    def from_the_top(self, values: Floats) -> Floats:
        """Return each bin's value plus those of the higher bins of its histogram."""
        if self.count == 1:
            return values[::-1].cumsum()[::-1]
        falling: Floats = pd.Series(values[::-1]).groupby(self.numbers[::-1]).cumsum().to_numpy()
        return falling[::-1]

    def areas(self) -> Floats:
        """Return the area under each histogram's ROC curve, or NaN where one outcome is absent."""
        hits, others = self.sums[1], self.sums[0] - self.sums[1]
        won = self.totals(others * (self.from_the_top(hits) - hits / 2))
        all_hits, all_others = self.totals(hits), self.totals(others)
        has_both = all_others > np.finfo(np.float64).eps * all_hits
        return ratio(won, np.where(has_both, all_hits * all_others, 0))

    def average_precisions(self) -> Floats:
        """Return each histogram's average precision, or NaN where it has no positive row."""
        weight, hits = self.sums[:2]
        precision = ratio(self.from_the_top(hits), self.from_the_top(weight), otherwise=0)
        return ratio(self.totals(hits * precision), self.totals(hits))

    def lifts(self, share: float) -> Floats:
        """Return how many times commoner positive rows are in the top share than in the whole."""
        weight, hits = self.sums[:2]
        room = share * self.totals(weight)[self.numbers] - (self.from_the_top(weight) - weight)
        # Rows that tie at the cut count in part.
        taken = ratio(room, weight, otherwise=0).clip(0, 1)
        return ratio(self.totals(hits * taken), share * self.totals(hits))

    @classmethod
    def _merged(
        cls,
        keys: Ints,
        sums: Sequence[Floats | float],
        doublings: Ints,
        is_in_runs: bool = True,
        max_bins: int = MAX_BINS_EACH,
    ) -> Histograms:
        order = np.argsort(keys, kind="stable" if is_in_runs else "quicksort")
        keys, starts = _widened(keys[order], doublings)
        max_bins = max(MIN_BINS_EACH, min(max_bins, MAX_BINS // len(doublings)))
        if len(keys) > max_bins:
            doublings = np.maximum(doublings, _doublings_to_fit(keys, len(doublings), max_bins))
            keys, kept = _widened(keys, doublings)
            starts = starts[kept]
        sizes = np.diff(starts, append=len(order))
        bin_of = np.empty(len(order), np.intp)
        bin_of[order] = np.repeat(np.arange(len(keys)), sizes)
        summed = tuple(
            sizes * each if isinstance(each, float) else sum_by(bin_of, each, len(keys))
            for each in sums
        )
        return cls(keys, summed, doublings)


def sum_by(positions: Ints, values: Floats | Ints | None, count: int) -> Floats:
    """Sum the values at each of `count` positions. With no values, count the positions."""
    return np.bincount(positions, values, count).astype(np.float64, copy=False)


def ratio(above: Floats, below: Floats, otherwise: float = np.nan) -> Floats:
    """Divide where the divisor is above zero."""
    found: Floats = np.divide(
        above, below, out=np.full(above.shape, otherwise, float), where=below > 0
    )
    return found


def _widened(keys: Ints, doublings: Ints) -> tuple[Ints, Ints]:
    """Return the distinct bins of sorted keys at these widths, and where each starts."""
    if doublings.any():
        masks = -1 << doublings
        keys = keys & (masks if len(masks) == 1 else masks[keys >> _BIN_BITS])
    is_first = np.ones(len(keys), bool)
    is_first[1:] = keys[1:] != keys[:-1]
    starts = np.flatnonzero(is_first)
    return keys[starts], starts


def _doublings_to_fit(keys: Ints, count: int, max_bins: int) -> Ints:
    """Return the fewest doublings that leave each histogram no more than `max_bins`."""
    doublings = np.zeros(count, np.int64)
    edges = np.searchsorted(keys, np.arange(count + 1) << _BIN_BITS)
    for number in np.flatnonzero(np.diff(edges) > max_bins):
        own = keys[edges[number] : edges[number + 1]]
        # Two neighbours merge once the highest bit in which they differ is dropped.
        merged_at = np.frexp(own[1:] ^ own[:-1])[1]
        bins_left = len(own) - np.bincount(merged_at).cumsum()
        doublings[number] = np.argmax(bins_left <= max_bins)
    return doublings
