"""Sums over scored rows, by segment, from which every metric follows."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pandas as pd

from cupola.core.errors import CupolaError
from cupola.ml.evaluation.histograms import Histograms
from cupola_adapters.native.base import Floats

MAX_SEGMENTS = 1000
_STEPS_PER_LOGIT = 4096
_EPSILON = np.finfo(np.float64).eps
_PLOTTED_BINS = 20
_ROC_POINTS = 200


@dataclass(frozen=True)
class Segments:
    """The segments that a batch's rows fall in."""

    names: tuple[Hashable, ...]
    of_row: Floats
    """Positions in `names`."""

    def totals(self, weight: Floats, terms: dict[str, Floats]) -> dict[str, Floats]:
        weighted = {name: weight * term for name, term in terms.items()}
        return {
            name: np.bincount(self.of_row, values, len(self.names))
            for name, values in {"rows": None, "weight": weight, **weighted}.items()
        }


@dataclass(frozen=True)
class Sums:
    segments: tuple[Hashable, ...]
    totals: dict[str, Floats]
    """Each has a row for each segment. Those about decisions have a column for each class."""
    bins: Histograms | None = None
    """Of all rows, by class: weight, weighted actual and predicted. Of two, the second class."""
    segment_bins: Histograms | None = None
    """Of a classifier, by segment and then class. Where there is one segment, `bins` serves."""

    def __add__(self, other: Sums) -> Sums:
        segments = tuple(dict.fromkeys([*self.segments, *other.segments]))
        check_segment_count(len(segments))
        ours, theirs = self._spread_over(segments), other._spread_over(segments)
        return Sums(
            segments,
            {name: total + theirs.totals[name] for name, total in ours.totals.items()},
            _added(ours.bins, theirs.bins),
            _added(ours.segment_bins, theirs.segment_bins),
        )

    @property
    def rows(self) -> int:
        return int(self.totals["rows"].sum())

    def metrics(self) -> dict[str, float]:
        return self._metrics_of(slice(None), self.bins if self._is_of_classes else None)

    def metrics_without(self, segment: Hashable) -> dict[str, float]:
        is_kept, bins = np.array([each != segment for each in self.segments]), None
        if self.segment_bins:
            by_class = np.where(is_kept[:, None], np.arange(self._curves), -1)
            bins = self.segment_bins.renumbered(self._curves, by_class.ravel())
        return self._metrics_of(is_kept, bins)

    def metrics_by_segment(self) -> Iterator[dict[str, float]]:
        bins = self._bins_by_segment
        areas = bins.areas().reshape(len(self.segments), -1) if bins else None
        for position in range(len(self.segments)):
            total = {name: each[position] for name, each in self.totals.items()}
            figures = _metrics(total, None if areas is None else areas[position])
            yield {"rows": int(total["rows"]), **figures}

    def roc(self) -> pd.DataFrame:
        curves = []
        for code, bins in self._by_class():
            falling = bins[::-1]
            found, raised = (
                falling["actual"].cumsum(),
                (falling["weight"] - falling["actual"]).cumsum(),
            )
            curve = {
                "class": code,
                "threshold": falling["predicted"] / falling["weight"],
                "false_positive_rate": raised / raised.max(),
                "true_positive_rate": found / found.max(),
            }
            points = np.unique(np.linspace(0, len(bins) - 1, _ROC_POINTS).astype(int))
            curves.append(pd.DataFrame(curve).iloc[points])
        return pd.concat(curves, ignore_index=True)

    def reliability(self) -> pd.DataFrame:
        """Mean prediction and mean outcome, in bins of about equal weight."""
        parts = []
        for code, bins in self._by_class():
            before = bins["weight"].cumsum() - bins["weight"]
            coarse = bins.groupby((before / bins["weight"].sum() * _PLOTTED_BINS).astype(int)).sum()
            means = coarse[["predicted", "actual"]].div(coarse["weight"], axis=0)
            parts.append(means.assign(weight=coarse["weight"], **{"class": code}))
        return pd.concat(parts, ignore_index=True)

    @property
    def _is_of_classes(self) -> bool:
        return "loss" in self.totals

    @property
    def _curves(self) -> int:
        assert self.bins
        return len(self.bins.doublings)

    @property
    def _bins_by_segment(self) -> Histograms | None:
        if self.bins and self._is_of_classes and not self.segment_bins:
            return Histograms(self.bins.keys, self.bins.sums[:2], self.bins.doublings)
        return self.segment_bins

    def _spread_over(self, segments: tuple[Hashable, ...]) -> Sums:
        """Return the same sums in the order of these segments, with zeros for the new ones."""
        if segments == self.segments:
            return self
        position_of = {name: position for position, name in enumerate(segments)}
        positions = np.array([position_of[name] for name in self.segments])
        totals = {}
        for name, total in self.totals.items():
            totals[name] = np.zeros((len(segments), *total.shape[1:]))
            totals[name][positions] = total
        if bins := self._bins_by_segment:
            numbers = positions[:, None] * self._curves + np.arange(self._curves)
            bins = bins.renumbered(len(segments) * self._curves, numbers.ravel())
        return Sums(segments, totals, self.bins, bins)

    def _metrics_of(self, segments: slice | Floats, bins: Histograms | None) -> dict[str, float]:
        total = {name: each[segments].sum(axis=0) for name, each in self.totals.items()}
        return _metrics(total, bins.areas() if bins else None)

    def _by_class(self) -> Iterator[tuple[int, pd.DataFrame]]:
        """Yield each class's code, and its bins in rising order."""
        assert self.bins
        table = pd.DataFrame(
            dict(zip(("weight", "actual", "predicted"), self.bins.sums, strict=True))
        )
        edges = np.searchsorted(self.bins.numbers, np.arange(self._curves + 1))
        first_code = 1 if self._is_of_classes and self._curves == 1 else 0
        for code, (start, stop) in enumerate(pairwise(edges), first_code):
            bins = table[start:stop]
            if (is_used := bins["weight"] > 0).any():
                yield code, bins[is_used]


def check_segment_count(count: int) -> None:
    if count > MAX_SEGMENTS:
        raise CupolaError(f"by= makes over {MAX_SEGMENTS:,} segments. Use a coarser column.")


def of_quantities(
    segments: Segments, label: Floats, predicted: Floats, weight: Floats, centre: float
) -> Sums:
    """`centre` is near the labels, so that their squares keep their digits."""
    error = predicted - label
    terms = {
        "label": label - centre,
        "label_squared": (label - centre) ** 2,
        "squared": error**2,
        "mae": np.abs(error),
        "mape": np.abs(error) / np.maximum(np.abs(label), _EPSILON),
        "bias": error,
    }
    # The leading bits of a float rise with its size.
    offset = (predicted - centre).astype(np.float32)
    fine = np.sign(offset).astype(np.int32) * (np.abs(offset).view(np.int32) >> 15)
    bins = Histograms.of(1, np.zeros(1), fine, [weight, weight * label, weight * predicted])
    return Sums(segments.names, segments.totals(weight, terms), bins)


def of_classes(
    segments: Segments, label: Floats, probabilities: Floats, winners: Floats, weight: Floats
) -> Sums:
    """`probabilities` has a row for each class."""
    classes, count = len(probabilities), len(segments.names)
    of_label = probabilities[label, np.arange(len(label))].clip(_EPSILON, 1 - _EPSILON)

    def by_class(codes: Floats, weights: Floats | None) -> Floats:
        cells = segments.of_row * classes + codes
        return np.bincount(cells, weights, count * classes).reshape(count, classes)

    totals = segments.totals(weight, {"loss": -np.log(of_label)}) | {
        "right": by_class(label, weight * (label == winners)),
        "actual": by_class(label, weight),
        "predicted": by_class(winners, weight),
        "occurrences": by_class(label, None) + by_class(winners, None),
    }
    first_code = 1 if classes == 2 else 0
    curves, probabilities = np.arange(classes - first_code)[:, None], probabilities[first_code:]
    fine, hits = _logit_bins(probabilities), weight * (label == curves + first_code)
    bins = Histograms.of(len(curves), curves, fine, [weight, hits, weight * probabilities])
    segment_bins = None
    if count > 1:
        numbers = segments.of_row * len(curves) + curves
        segment_bins = Histograms.of(count * len(curves), numbers, fine, [weight, hits])
    return Sums(segments.names, totals, bins, segment_bins)


def _logit_bins(probabilities: Floats) -> Floats:
    clipped = probabilities.clip(_EPSILON, 1 - _EPSILON)
    bins: Floats = np.round(np.log(clipped / (1 - clipped)) * _STEPS_PER_LOGIT).astype(np.int32)
    return bins


def _added(first: Histograms | None, second: Histograms | None) -> Histograms | None:
    return first + second if first and second else None


@np.errstate(invalid="ignore", divide="ignore")  # A segment's weights may all be zero.
def _metrics(total: dict[str, Floats], areas: Floats | None) -> dict[str, float]:
    mean = {name: float(each / total["weight"]) for name, each in total.items() if not each.ndim}
    if "ndcg" in total:
        return {"ndcg": mean["ndcg"]}
    if areas is not None:
        known = areas[~np.isnan(areas)]
        auc = float(known.mean()) if len(known) else np.nan
        return {"auc": auc, "logloss": mean["loss"], **_of_decisions(total)}
    spread = mean["label_squared"] - mean["label"] ** 2
    r2 = 1 - mean["squared"] / spread if spread > 0 else np.nan
    errors = {name: mean[name] for name in ("mae", "mape", "bias")}
    return {"rmse": mean["squared"] ** 0.5, "mse": mean["squared"], "r2": r2, **errors}


def _of_decisions(total: dict[str, Floats]) -> dict[str, float]:
    right, actual, predicted = total["right"], total["actual"], total["predicted"]
    judged = [1] if len(right) == 2 else total["occurrences"] > 0

    def averaged(over: Floats) -> float:
        shares = np.divide(right, over, out=np.zeros(len(right)), where=over > 0)
        return float(shares[judged].mean())

    return {
        "accuracy": float(right.sum() / actual.sum()),
        "precision": averaged(predicted),
        "recall": averaged(actual),
        "f1": averaged((actual + predicted) / 2),
    }
