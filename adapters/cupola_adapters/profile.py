"""Records each feature's distribution in training, and measures how far other rows are from it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from cupola_adapters.arrays import Floats

_BINS = 10
_MIN_SHARE = 1e-4


@dataclass(frozen=True)
class FeatureProfile:
    """Holds one feature's histogram in training. Stored pickles name this class."""

    missing: float
    """The share of rows with no value, or with one in no category."""
    edges: list[float]
    shares: list[float]
    """Of the other rows, between the edges; or by category code."""

    @classmethod
    def of(cls, values: Floats, weights: Floats, categories: int | None) -> Self:
        """Build a weighted histogram: by code if there are `categories`, otherwise by decile."""
        present = ~np.isnan(values)
        edges: Any = np.arange(1, categories or 0) - 0.5
        if categories is None and present.any():
            order = np.argsort(values[present])
            reached = weights[present][order].cumsum()
            deciles = np.searchsorted(reached, reached[-1] * np.arange(1, _BINS) / _BINS)
            edges = np.unique(values[present][order][deciles].clip(-1e38, 1e38).astype(np.float32))
        counts = cls(0, edges.tolist(), []).counts(values, weights)
        shares = counts / (counts.sum() or 1)
        return cls(float(weights[~present].sum() / weights.sum()), edges.tolist(), shares.tolist())

    def counts(self, values: Floats, weights: Floats | None = None) -> NDArray[Any]:
        """Count the values in each bin, leaving out missing ones.

        They are compared in 32 bits, so that a value meets its own edge whatever type it came in.
        """
        present = ~np.isnan(values)
        with np.errstate(over="ignore"):
            bins = np.searchsorted(self.edges, values[present].astype(np.float32))
        return np.bincount(bins, None if weights is None else weights[present], len(self.edges) + 1)

    def shift(self, counts: NDArray[Any]) -> float:
        """Return the population stability index. Rare categories are taken together."""
        if not counts.sum() or not any(self.shares):
            return float("nan")
        both = np.array([self.shares, counts / counts.sum()])
        is_rare = both[0] < 0.01
        then, now = np.c_[both[:, ~is_rare], both[:, is_rare].sum(axis=1)].clip(_MIN_SHARE)
        return float(((now - then) * np.log(now / then)).sum())


def profile_of(
    features: Sequence[str], categories: Mapping[str, Sequence[Any]], columns: Any, weights: Floats
) -> dict[str, FeatureProfile]:
    """Build the profile of each feature from its encoded column."""
    return {
        name: FeatureProfile.of(
            values, weights, len(categories[name]) if name in categories else None
        )
        for name, values in zip(features, columns, strict=True)
    }
