"""The one table of metrics, and the mergeable sums from which each of them is computed."""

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
