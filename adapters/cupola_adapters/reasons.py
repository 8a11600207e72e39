"""The features that moved each prediction most, as columns."""

import numpy as np
import pyarrow as pa

from cupola_adapters.encoder import Encoded
from cupola_adapters.scorer import Scorer


def reason_schema(count: int) -> pa.Schema:
    pairs = [
        [(f"reason_{n}", pa.string()), (f"contribution_{n}", pa.float64())]
        for n in range(1, count + 1)
    ]
    return pa.schema(
        [*(field for pair in pairs for field in pair), ("contribution_rest", pa.float64())]
    )


def reasons(scorer: Scorer, encoded: Encoded, count: int) -> list[pa.Array]:
    """The contributions sum to the margin; with several classes, to that of the winner."""
    spec = scorer.spec
    values = scorer.native.contributions(encoded.matrix(spec.dtype), encoded.offset)
    values = values[np.arange(len(values)), values.sum(axis=2).argmax(axis=1)].astype(np.float64)
    largest = np.argsort(-np.abs(values[:, :-1]), axis=1, kind="stable")[:, :count]
    shown, names = np.take_along_axis(values, largest, axis=1), pa.array(spec.features)
    pairs = [
        (names.take(which), pa.array(size)) for which, size in zip(largest.T, shown.T, strict=True)
    ]
    return [*(column for pair in pairs for column in pair), pa.array(values.sum(1) - shown.sum(1))]
