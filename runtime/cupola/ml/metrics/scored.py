"""Holds rows with their labels and predictions, as every metric takes them."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cupola.ml.metrics.histograms import sum_by
from cupola_adapters.arrays import Floats, Ints


@dataclass(frozen=True)
class Segments:
    """Records the segments that a batch's rows, or its queries, fall in."""

    names: tuple[Hashable, ...]
    of_row: Ints
    """Positions in `names`."""


@dataclass(frozen=True)
class Scored:
    """Holds a batch's labels, predictions and weights."""

    label: Floats
    """A classifier's labels are positions in its classes."""
    predicted: Floats
    """Has the shape (outputs, rows). Two classes may have one output, the second's probability."""
    weight: Floats | None = None
    group_sizes: Ints | None = None
    """For a ranking, the rows of each query in turn."""
    segments: Segments | None = None
    threshold: float = 0.5
    centre: float = 0.0
    """A value near the labels, so that their squares keep their digits. Parts must share it."""
    is_plotted: bool = False

    @property
    def segment_names(self) -> tuple[Hashable, ...]:
        """Return the segments' names. Rows that are not segmented form one, named `()`."""
        return self.segments.names if self.segments else ((),)

    @cached_property
    def error(self) -> Floats:
        """Return the predictions less the labels."""
        error: Floats = self.predicted - self.label
        return error

    @cached_property
    def codes(self) -> Ints:
        """Return a classifier's labels as integer positions in its classes."""
        return self.label.astype(np.intp)

    @property
    def classes(self) -> int:
        """Return a classifier's number of classes."""
        return max(2, len(self.predicted))

    @property
    def winners(self) -> Ints:
        """Return the class that the model predicts for each row."""
        if self.classes == 2 and (len(self.predicted) == 1 or self.threshold != 0.5):
            return np.asarray(self.predicted[-1] > self.threshold, np.intp)
        return np.asarray(self.predicted.argmax(axis=0))

    def weighted(self, values: Floats) -> Floats:
        """Multiply values by the rows' weights, if there are any."""
        return values if self.weight is None else values * self.weight

    def total(self, values: Floats) -> Floats:
        """Sum values by segment. Where a row has one for each output, their mean counts."""
        if values.ndim == 2:
            values = values[0] if len(values) == 1 else values.mean(axis=0)
        values = self.weighted(values)
        if self.segments:
            return sum_by(self.segments.of_row, values, len(self.segments.names))
        return np.array([values.sum(dtype=np.float64)])

    def total_by_class(self, codes: Ints, values: Floats | None) -> Floats:
        """Sum values, or count rows, with a row for each segment and a column for each class."""
        count = len(self.segment_names)
        cells = self.segments.of_row * self.classes + codes if self.segments else codes
        return sum_by(cells, values, count * self.classes).reshape(count, self.classes)
