"""Spark ML vector columns, which are accepted at the boundary."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from cupola.core.errors import CupolaError, listed
from cupola_adapters.native.base import Floats

COLUMN = "features"


def names_in(metadata: Mapping[str, Any]) -> list[str] | None:
    """The slot names that VectorAssembler leaves in its column's metadata."""
    attributes = metadata.get("ml_attr", {})
    slots = [slot for group in attributes.get("attrs", {}).values() for slot in group]
    names = [slot.get("name") for slot in sorted(slots, key=lambda slot: slot["idx"])]
    return names if all(names) and len(names) == attributes.get("num_attrs") else None


def check_order(metadata: Mapping[str, Any], features: Sequence[str]) -> None:
    names = names_in(metadata) or features
    if set(names) == set(features) and list(names) != list(features):
        raise CupolaError(
            f"The vector holds {listed(names)}, and the model was trained on {listed(features)}. "
            "Assemble it in the order of training."
        )


def unpack(name: str, column: Any, width: int) -> list[Floats]:
    """One array per slot. An entry that a sparse vector leaves out is zero, as it is to Spark."""
    if isinstance(column, pa.ChunkedArray):
        column = column.combine_chunks()
    slots = np.zeros((width, len(column)))
    if not len(column):
        return list(slots)
    kind = getattr(column, "type", pa.null())
    is_vector = pa.types.is_struct(kind) and "indices" in kind.names
    if column.null_count if is_vector or hasattr(kind, "value_field") else True:
        raise CupolaError(f"Column {name!r} must hold a vector in every row. Assemble it first.")

    values = column.field("values") if is_vector else column
    lengths = values.value_lengths().to_numpy()
    sizes = column.field("size").fill_null(-1).to_numpy() if is_vector else np.full(len(column), -1)
    is_sparse = column.field("type").to_numpy() == 0 if is_vector else sizes >= 0
    sizes = np.where(is_sparse, sizes, lengths)
    if (sizes != width).any():
        raise CupolaError(
            f"The model has {width} features, and column {name!r} has a vector of "
            f"{sizes[sizes != width][0]}. Assemble the columns that it was trained on."
        )
    rows = np.arange(len(column)).repeat(lengths)
    positions = np.arange(len(rows)) - (lengths.cumsum() - lengths).repeat(lengths)
    if is_sparse.any():
        positions[is_sparse[rows]] = column.field("indices").filter(is_sparse).flatten().to_numpy()
    slots[positions, rows] = values.flatten().to_numpy(zero_copy_only=False)
    return list(slots)
