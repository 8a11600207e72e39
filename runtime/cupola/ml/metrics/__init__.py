"""Defines every metric once, with the mergeable sums from which it is computed."""

from cupola.ml.metrics.definitions import Direction
from cupola.ml.metrics.table import (
    Metric,
    Target,
    check_metric_name,
    direction_for,
    find_metric,
    library_metric,
    sums_for,
)

__all__ = [
    "Direction",
    "Metric",
    "Target",
    "check_metric_name",
    "direction_for",
    "find_metric",
    "library_metric",
    "sums_for",
]
