"""Sums over scored rows, by segment, from which every metric follows."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from cupola_adapters.native.base import Floats

_STEPS_PER_LOGIT = 4096
_EPSILON = np.finfo(np.float64).eps
_PLOTTED_BINS = 20
_ROC_POINTS = 200


@dataclass(frozen=True)
class Sums:
    totals: pd.DataFrame
    """By segment."""
    bins: pd.DataFrame
    """By segment, class and fine bin of the prediction: weight, weighted actual and predicted."""
    confusion: pd.DataFrame
    """By segment, actual class and predicted class."""

    def __add__(self, other: Sums) -> Sums:
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return Sums(
            *(_summed(pd.concat(pair).reset_index(), pair[0].index.names) for pair in pairs)
        )

    def without(self, segment: Any) -> Sums:
        return Sums(
            *(f[f.index.get_level_values("segment") != segment] for f in vars(self).values())
        )

    def by_segment(self) -> dict[Any, Sums]:
        tables = [(f, f.groupby(level="segment", sort=False).indices) for f in vars(self).values()]
        return {
            segment: Sums(*(table.take(rows.get(segment, [])) for table, rows in tables))
            for segment in self.totals.index
        }

    def metrics(self) -> dict[str, float]:
        total = self.totals.sum()
        mean = total / total["weight"]
        if "ndcg" in total:
            return {"ndcg": mean["ndcg"]}
        if "loss" in total:
            return {"auc": self._auc(), "logloss": mean["loss"], **self._of_decisions()}
        spread = mean["label_squared"] - mean["label"] ** 2
        r2 = 1 - mean["squared"] / spread if spread > 0 else np.nan
        errors = {name: mean[name] for name in ("mae", "mape", "bias")}
        return {"rmse": mean["squared"] ** 0.5, "mse": mean["squared"], "r2": r2, **errors}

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

    def _by_class(self) -> Iterator[tuple[int, pd.DataFrame]]:
        """Each class's bins in rising order, over all segments. Counting beats pandas' groups."""
        classes, fine = (self.bins.index.get_level_values(n).to_numpy() for n in ("class", "bin"))
        for code in np.flatnonzero(np.bincount(classes)).tolist():
            chosen = classes == code
            places = fine[chosen] - fine[chosen].min()
            summed = {
                name: np.bincount(places, column.to_numpy()[chosen])
                for name, column in self.bins.items()
            }
            if (is_used := summed["weight"] > 0).any():
                yield code, pd.DataFrame({name: each[is_used] for name, each in summed.items()})

    def _auc(self) -> float:
        areas = []
        for _, bins in self._by_class():
            hits = bins["actual"].to_numpy()
            others = bins["weight"].to_numpy() - hits
            if hits.sum() > 0 and others.sum() > _EPSILON * hits.sum():
                areas.append(
                    (hits * (others.cumsum() - others / 2)).sum() / hits.sum() / others.sum()
                )
        return float(np.mean(areas)) if areas else np.nan

    def _of_decisions(self) -> dict[str, float]:
        cells = (
            self.confusion["weight"].groupby(["actual", "predicted"]).sum().unstack(fill_value=0)
        )
        is_binary = self.bins.index.get_level_values("class").nunique() == 1
        codes = [0, 1] if is_binary else cells.index.union(cells.columns)
        square = cells.reindex(index=codes, columns=codes, fill_value=0).to_numpy()
        right, actual, predicted = square.diagonal(), square.sum(axis=1), square.sum(axis=0)

        def averaged(over: Floats) -> float:
            shares = np.divide(right, over, out=np.zeros(len(right)), where=over > 0)
            return float(shares[1] if is_binary else shares.mean())

        return {
            "accuracy": right.sum() / square.sum(),
            "precision": averaged(predicted),
            "recall": averaged(actual),
            "f1": averaged((actual + predicted) / 2),
        }


def of_quantities(
    segment: Any, label: Floats, predicted: Floats, weight: Floats, centre: float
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
    return Sums(
        totals(segment, weight, terms), _bins(segment, 0, fine, weight, label, predicted), no_rows()
    )


def of_classes(
    segment: Any, label: Floats, probabilities: Floats, winners: Floats, weight: Floats
) -> Sums:
    """`probabilities` has a row for each class."""
    clipped = probabilities.clip(_EPSILON, 1 - _EPSILON)
    fine = np.round(np.log(clipped / (1 - clipped)) * _STEPS_PER_LOGIT).astype(np.int32)
    codes = range(len(clipped) == 2, len(clipped))
    decisions = {"segment": segment, "actual": label, "predicted": winners, "weight": weight}
    return Sums(
        totals(segment, weight, {"loss": -np.log(clipped[label, np.arange(len(label))])}),
        pd.concat(
            [_bins(segment, k, fine[k], weight, label == k, probabilities[k]) for k in codes]
        ),
        _summed(pd.DataFrame(decisions), ["segment", "actual", "predicted"]),
    )


def totals(segment: Any, weight: Floats, terms: dict[str, Floats]) -> pd.DataFrame:
    weighted = {name: weight * term for name, term in terms.items()}
    return _summed(
        pd.DataFrame({"segment": segment, "rows": 1, "weight": weight, **weighted}), ["segment"]
    )


def no_rows() -> pd.DataFrame:
    return pd.DataFrame({"segment": [], "weight": []}).set_index("segment")


def _bins(
    segment: Any, code: int, fine: Floats, weight: Floats, actual: Floats, predicted: Floats
) -> pd.DataFrame:
    keys = {"segment": segment, "class": code, "bin": fine}
    values = {"weight": weight, "actual": weight * actual, "predicted": weight * predicted}
    return _summed(pd.DataFrame(keys | values), list(keys))


def _summed(frame: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    return frame.groupby(keys, sort=False).sum()
