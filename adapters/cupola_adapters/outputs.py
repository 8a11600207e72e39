"""Turns predictions into the named columns that a reader expects."""

from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from cupola_adapters.arrays import Floats
from cupola_adapters.spec import ModelSpec

PREDICTION = "prediction"


class Outputs:
    """Names a model's output columns, and fills them with labels, probabilities or values."""

    def __init__(self, spec: ModelSpec) -> None:
        self._objective = spec.objective
        self._threshold = spec.threshold
        self._classes = pa.array(spec.classes)
        if spec.classes:
            numbers = [f"probability_{label}" for label in spec.classes]
        elif spec.objective.margins > 1:
            numbers = [f"{PREDICTION}_{target}" for target in range(spec.objective.margins)]
        else:
            numbers = [PREDICTION]
        label = [(PREDICTION, self._classes.type)] if spec.classes else []
        self.schema = pa.schema(label + [(name, pa.float64()) for name in numbers])
        self.names: list[str] = self.schema.names

    def arrow_columns(self, predictions: Floats) -> list[pa.Array]:
        """Return the output columns as Arrow arrays.

        `predictions` has shape (margins, rows), and has been through the link.
        """
        winners, numbers = self._compute(predictions)
        label = [] if winners is None else [self._classes.take(winners)]
        return label + [pa.array(column) for column in numbers]

    def pandas_frame(self, predictions: Floats, index: Any) -> Any:
        """Return the columns of `arrow_columns` as a pandas frame on this index."""
        import pandas as pd

        winners, numbers = self._compute(predictions)
        label = [] if winners is None else [self._pandas_classes.take(winners)]
        scored = pd.DataFrame(dict(enumerate(label + numbers)), index=index, copy=False)
        scored.columns = self._pandas_names.view()
        return scored

    @cached_property
    def _pandas_classes(self) -> Any:
        classes = self._classes.to_pandas()
        return classes.to_numpy() if classes.dtype.kind in "biuf" else classes.array

    @cached_property
    def _pandas_names(self) -> Any:
        import pandas as pd

        return pd.Index(self.names)

    def _compute(self, values: Floats) -> tuple[NDArray[np.intp] | None, list[Floats]]:
        objective = self._objective
        if not objective.is_classifier:
            return None, list(values)
        if objective.margins == 1:
            return (values[0] > self._threshold).astype(np.intp), [1 - values[0], values[0]]
        if objective.margins == 2 and self._threshold != 0.5:
            return (values[1] > self._threshold).astype(np.intp), list(values)
        return values.argmax(axis=0), list(values)
