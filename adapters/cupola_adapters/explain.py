"""Reports, as columns, the features that moved each prediction most."""

import numpy as np
import pyarrow as pa

from cupola_adapters.arrays import Floats
from cupola_adapters.encoder import Encoded
from cupola_adapters.scorer import Scorer

_MAX_CONTRIBUTIONS_AT_ONCE = 1 << 22


def reason_schema(count: int) -> pa.Schema:
    """Return the schema of the columns that `reasons` gives."""
    pairs = [
        [(f"reason_{n}", pa.string()), (f"contribution_{n}", pa.float64())]
        for n in range(1, count + 1)
    ]
    return pa.schema(
        [*(field for pair in pairs for field in pair), ("contribution_rest", pa.float64())]
    )


def reasons(scorer: Scorer, encoded: Encoded, count: int) -> list[pa.Array]:
    """Return each row's `count` largest SHAP values with their features, then the sum of the rest.

    The contributions sum to the margin; with several classes, to that of the predicted class.
    """
    values = _top_class_contributions(scorer, encoded)
    largest = np.argsort(-np.abs(values[:, :-1]), axis=1, kind="stable")[:, :count]
    shown, names = np.take_along_axis(values, largest, axis=1), pa.array(scorer.spec.features)
    pairs = [
        (names.take(which), pa.array(size)) for which, size in zip(largest.T, shown.T, strict=True)
    ]
    return [*(column for pair in pairs for column in pair), pa.array(values.sum(1) - shown.sum(1))]


def _top_class_contributions(scorer: Scorer, encoded: Encoded) -> Floats:
    """Return each row's SHAP values for the class with the highest margin.

    The library gives every class's contributions, so it gets a few rows at a time.
    """
    matrix, offset = encoded.matrix(scorer.spec.dtype), encoded.offset
    found = np.empty((len(matrix), matrix.shape[1] + 1))
    step = max(1, _MAX_CONTRIBUTIONS_AT_ONCE // (found.shape[1] * scorer.spec.objective.margins))
    for start in range(0, len(matrix), step):
        rows = slice(start, start + step)
        values = scorer.native.contributions(matrix[rows], None if offset is None else offset[rows])
        found[rows] = values[np.arange(len(values)), values.sum(axis=2).argmax(axis=1)]
    return found
