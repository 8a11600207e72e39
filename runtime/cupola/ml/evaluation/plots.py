"""Computes curves for plots from the histograms that an evaluation has added up."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from cupola.ml.metrics.histograms import Histograms

_PLOTTED_BINS = 20
_ROC_POINTS = 200


def roc(histograms: Histograms, classes: Sequence[Any]) -> pd.DataFrame:
    """Return the points of each class's ROC curve."""
    curves = []
    for label, bins in _by_class(histograms, classes):
        falling = bins[::-1]
        found = falling["actual"].cumsum()
        raised = (falling["weight"] - falling["actual"]).cumsum()
        curve = {
            "class": label,
            "threshold": falling["predicted"] / falling["weight"],
            "false_positive_rate": raised / raised.max(),
            "true_positive_rate": found / found.max(),
        }
        points = np.unique(np.linspace(0, len(bins) - 1, _ROC_POINTS).astype(int))
        curves.append(pd.DataFrame(curve).iloc[points])
    return pd.concat(curves, ignore_index=True)


def reliability(histograms: Histograms, classes: Sequence[Any]) -> pd.DataFrame:
    """Return the mean prediction and mean outcome, in bins of about equal weight."""
    parts = []
    for label, bins in _by_class(histograms, classes):
        before = bins["weight"].cumsum() - bins["weight"]
        coarse = bins.groupby((before / bins["weight"].sum() * _PLOTTED_BINS).astype(int)).sum()
        means = coarse[["predicted", "actual"]].div(coarse["weight"], axis=0)
        parts.append(means.assign(weight=coarse["weight"], **{"class": label}))
    return pd.concat(parts, ignore_index=True)


def _by_class(histograms: Histograms, classes: Sequence[Any]) -> Iterator[tuple[Any, pd.DataFrame]]:
    """Yield each class that has a histogram, and its bins in rising order."""
    table = pd.DataFrame(dict(zip(("weight", "actual", "predicted"), histograms.sums, strict=True)))
    edges = np.searchsorted(histograms.numbers, np.arange(histograms.count + 1))
    for label, (start, stop) in zip(classes[-histograms.count :], pairwise(edges), strict=True):
        bins = table[start:stop]
        if (is_used := bins["weight"] > 0).any():
            yield label, bins[is_used]
