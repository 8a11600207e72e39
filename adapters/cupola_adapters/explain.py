"""Reports, as columns, the features that moved each prediction most."""

from collections.abc import Iterator
from itertools import chain

import numpy as np
import pyarrow as pa

from cupola_adapters.arrays import Floats, Ints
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
    which, shown = np.empty((count, encoded.rows), np.intp), np.empty((count, encoded.rows))
    rest = np.empty(encoded.rows)
    for rows, values in _top_class_contributions(scorer, encoded):
        sizes, places = np.abs(values[:-1].T, order="C"), np.arange(len(rows))
        for rank in range(count):
            largest = sizes.argmax(axis=1)
            which[rank, rows], shown[rank, rows] = largest, values[largest, places]
            sizes[places, largest] = -1
        rest[rows] = values.sum(axis=0)
    names = pa.array(scorer.spec.features)
    pairs = zip(map(names.take, which), map(pa.array, shown), strict=True)
    return [*chain(*pairs), pa.array(rest - shown.sum(axis=0))]


def _top_class_contributions(scorer: Scorer, encoded: Encoded) -> Iterator[tuple[Ints, Floats]]:
    """Yield the positions of some rows, and their SHAP values for the class that they have.

    The library computes every class's values, so it gets fewer rows at a time.
    """
    margins, kernel = scorer.spec.objective.margins, scorer.router.prepare_shap()
    top = np.zeros(encoded.rows, np.intp)
    if margins > 1:
        top = scorer.margins(encoded, scorer.router.kernel_for_batches()).argmax(axis=0)
    width = (len(scorer.spec.features) + 1) * (1 if kernel else margins)
    step = max(1, _MAX_CONTRIBUTIONS_AT_ONCE // width)
    for margin in np.unique(top).tolist():
        own = np.flatnonzero(top == margin)
        for rows in np.split(own, range(step, len(own), step)):
            yield rows, scorer.contributions(encoded.take(rows), kernel, [margin])[0]
