"""Sums scored rows by segment, so that the sums of parts add up to those of the whole."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from cupola.core.errors import CupolaError
from cupola.ml.metrics.histograms import Histograms, sum_by
from cupola.ml.metrics.scored import Scored
from cupola.ml.metrics.terms import EPSILON, float_order
from cupola_adapters.arrays import Floats, Ints, Mask

MAX_SEGMENTS = 1000
_STEPS_PER_LOGIT = 1 << 25


@dataclass(frozen=True)
class Sums:
    """Holds all that metrics need to know of some scored rows. Two of them merge with `+`."""

    segments: tuple[Hashable, ...]
    totals: dict[str, Floats]
    """Each has a row for each segment. Those about decisions have a column for each class."""
    bins: Histograms | None = None
    """Histograms of all rows, for the metrics that depend on their order."""
    segment_bins: Histograms | None = None
    """The same histograms for each segment. Where there is one segment, `bins` serves."""
    residual_bins: Histograms | None = None
    """A regression's rows, binned by prediction: weight, weighted actual and predicted."""

    def __add__(self, other: Sums) -> Sums:
        segments = tuple(dict.fromkeys([*self.segments, *other.segments]))
        check_segment_count(len(segments))
        left, right = self._spread_over(segments), other._spread_over(segments)
        return Sums(
            segments,
            {name: total + right.totals[name] for name, total in left.totals.items()},
            _added(left.bins, right.bins),
            _added(left.segment_bins, right.segment_bins),
            _added(left.residual_bins, right.residual_bins),
        )

    @property
    def rows(self) -> int:
        """Return the number of rows in all segments."""
        return int(self.totals["rows"].sum())

    @property
    def bins_by_segment(self) -> Histograms | None:
        """Return each segment's histograms, also where there is only one segment."""
        if self.bins and not self.segment_bins:
            return replace(self.bins, sums=self.bins.sums[:2])
        return self.segment_bins

    def whole(self) -> Sums:
        """Return the sums of all the segments together, as one."""
        return self._joined(slice(None), self.bins)

    def without_each(self) -> Iterator[Sums]:
        """Yield, for each segment, the sums of all the others together, as one."""
        bins = self.bins and self.segment_bins and self.segment_bins.without_each(self.bins.count)
        for is_kept in ~np.eye(len(self.segments), dtype=bool):
            yield self._joined(is_kept, next(bins) if bins else None)

    def with_classes_swapped(self) -> Sums:
        """Return the sums of a model of two classes, with the other one as the positive class."""
        return Sums(
            self.segments,
            {name: each[:, ::-1] if each.ndim == 2 else each for name, each in self.totals.items()},
            self.bins and self.bins.of_other_class(),
            self.segment_bins and self.segment_bins.of_other_class(),
        )

    def _joined(self, segments: slice | Mask, bins: Histograms | None) -> Sums:
        totals = {k: each[segments].sum(axis=0, keepdims=True) for k, each in self.totals.items()}
        return Sums(((),), totals, bins)

    def _spread_over(self, segments: tuple[Hashable, ...]) -> Sums:
        """Return the same sums in the order of these segments, with zeros for the new ones."""
        if segments == self.segments:
            return self
        position_of = {name: position for position, name in enumerate(segments)}
        positions = np.array([position_of[name] for name in self.segments])
        totals: dict[str, Floats] = {}
        for name, total in self.totals.items():
            totals[name] = np.zeros((len(segments), *total.shape[1:]))
            totals[name][positions] = total
        if (bins := self.bins_by_segment) and self.bins:
            numbers = positions[:, None] * self.bins.count + np.arange(self.bins.count)
            bins = bins.renumbered(len(segments) * self.bins.count, numbers.ravel())
        return replace(self, segments=segments, totals=totals, segment_bins=bins)


def check_segment_count(count: int) -> None:
    """Raise if there are more than `MAX_SEGMENTS` segments."""
    if count > MAX_SEGMENTS:
        raise CupolaError(f"by= makes over {MAX_SEGMENTS:,} segments. Use a coarser column.")


def counts(rows: Scored) -> dict[str, Floats]:
    """Return each segment's rows and weight. In a ranking, each query weighs 1."""
    sizes = rows.group_sizes
    if rows.segments:
        of_row, count = rows.segments.of_row, len(rows.segments.names)
        return {
            "rows": sum_by(of_row, sizes, count),
            "weight": sum_by(of_row, rows.weight, count),
        }
    units = len(rows.label if sizes is None else sizes)
    weight = units if rows.weight is None else rows.weight.sum()
    return {"rows": np.array([len(rows.label)]), "weight": np.array([weight], float)}


def decisions(rows: Scored) -> dict[str, Floats]:
    """Return each class's weight of right, actual and predicted rows, and two counts of rows."""
    codes, winners, by_class = rows.codes, rows.winners, rows.total_by_class
    return {
        "right": by_class(codes, rows.weighted(codes == winners)),
        "actual": by_class(codes, rows.weight),
        "predicted": by_class(winners, rows.weight),
        "labelled": by_class(codes, None),
        "chosen": by_class(winners, None),
    }


def probability_bins(rows: Scored, max_bins: int) -> tuple[Histograms, Histograms | None]:
    """Bin each class, or the second of two: weight, actual and, for plots, predicted."""
    probabilities = rows.predicted[-1:] if rows.classes == 2 else rows.predicted
    codes = np.arange(rows.classes)[-len(probabilities) :, None]
    # This runs after every round of a fit, so it works in place.
    steps = probabilities.clip(EPSILON, 1 - EPSILON)
    steps /= 1 - steps
    np.log(steps, out=steps)
    steps *= _STEPS_PER_LOGIT
    weight = 1.0 if rows.weight is None else rows.weight
    terms = [weight, rows.weighted(rows.label == codes)]
    if rows.is_plotted:
        terms.append(rows.weighted(probabilities))
    return _bins(rows, np.floor(steps, out=steps).astype(np.int32), terms, max_bins)


def time_bins(rows: Scored, max_bins: int) -> tuple[Histograms, Histograms | None]:
    """Bin hazard ratios and events by time. A negative label is a time that was censored."""
    terms = rows.predicted, (rows.label > 0).astype(np.float64)
    fine = float_order(np.abs(rows.label))[None]
    return _bins(rows, fine, [rows.weighted(term) for term in terms], max_bins)


def residual_bins(rows: Scored) -> Histograms:
    """Bin a regression's rows by prediction: weight, weighted actual and weighted predicted."""
    [predicted] = rows.predicted
    terms = np.ones(len(predicted)), rows.label, predicted
    coarse = float_order(predicted - rows.centre) >> 15
    return Histograms.of(1, np.zeros(1, np.int64), coarse, [rows.weighted(term) for term in terms])


def _bins(
    rows: Scored, fine: Ints, terms: Sequence[Floats | float], max_bins: int
) -> tuple[Histograms, Histograms | None]:
    """Return a histogram for each row of `fine`, and with segments, one for each of those too."""
    curves = np.arange(len(fine))[:, None]
    bins = Histograms.of(len(curves), curves, fine, terms, max_bins)
    if not rows.segments or (count := len(rows.segments.names)) == 1:
        return bins, None
    numbers = rows.segments.of_row * len(curves) + curves
    return bins, Histograms.of(count * len(curves), numbers, fine, terms[:2], max_bins)


def _added(first: Histograms | None, second: Histograms | None) -> Histograms | None:
    return first + second if first and second else None
