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


def is_vector(kind: pa.DataType) -> bool:
    """Spark's own, or a list of numbers."""
    if pa.types.is_struct(kind):
        return "indices" in kind.names
    item = getattr(kind, "value_field", None)
    return item is not None and (pa.types.is_floating(item.type) or pa.types.is_integer(item.type))


def width_of(column: pa.Array) -> int:
    """The length of the first vector."""
    first = column[0].as_py() if len(column) else None
    return first["size"] or len(first["values"]) if isinstance(first, dict) else len(first or ())


def unpack(name: str, column: Any, width: int) -> list[Floats]:
    """One array per slot. An entry that a sparse vector leaves out is zero, as it is to Spark."""
    if isinstance(column, pa.ChunkedArray):
        column = column.combine_chunks()
    slots = np.zeros((width, len(column)))
    if not len(column):
        return list(slots)
    kind = getattr(column, "type", pa.null())
    if not is_vector(kind) or column.null_count:
        raise CupolaError(f"Column {name!r} must hold a vector in every row. Assemble it first.")

    is_struct = pa.types.is_struct(kind)
    values = column.field("values") if is_struct else column
    lengths = values.value_lengths().to_numpy()
    sizes = column.field("size").fill_null(-1).to_numpy() if is_struct else np.full(len(column), -1)
    is_sparse = column.field("type").to_numpy() == 0 if is_struct else sizes >= 0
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
