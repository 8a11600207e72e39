"""Reads Spark ML vector columns, which are accepted as a model's input."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from cupola.core.errors import CupolaError

if TYPE_CHECKING:
    from cupola_adapters.arrays import Floats

COLUMN = "features"

Metadata = Mapping[str, Any]


@dataclass(frozen=True)
class Slots:
    """Holds what Spark ML's metadata says of a vector, slot by slot."""

    names: tuple[str, ...]
    """A slot without a name, as after a scaler, has ""."""
    labels: tuple[str | None, ...]
    """Where a slot holds codes, a digest of what they stand for."""

    @property
    def are_named(self) -> bool:
        """Tell whether every slot has a name of its own."""
        return all(self.names) and len(set(self.names)) == len(self.names)

    def labels_by(self, features: Sequence[str]) -> dict[str, str]:
        """Return the digests of the slots that hold codes, by feature name."""
        return {name: each for name, each in zip(features, self.labels, strict=True) if each}


def slots_in(metadata: Metadata) -> Slots | None:
    """Describe a vector column from its metadata, if Spark ML has left any."""
    group = metadata.get("ml_attr", {})
    if not (width := group.get("num_attrs")):
        return None
    attributes = {each["idx"]: each for kind in group.get("attrs", {}).values() for each in kind}
    slots = [attributes.get(position, {}) for position in range(width)]
    return Slots(tuple(slot.get("name", "") for slot in slots), tuple(map(_digest, slots)))


def feature_names(vector: str, slots: Slots | None, width: int) -> tuple[str, ...]:
    """Return the slots' names, or else number them."""
    if slots and slots.are_named:
        return slots.names
    return tuple(f"{vector}_{position}" for position in range(width))


def labels_in(metadata: Metadata) -> str | None:
    """Return a digest of what a column's codes stand for, as after a StringIndexer."""
    return _digest(metadata.get("ml_attr", {}))


def is_recoded(vector: Metadata, columns: Mapping[str, Metadata]) -> bool:
    """Tell whether a slot is coded otherwise than the column of its name, as by VectorIndexer."""
    slots = slots_in(vector) or Slots((), ())
    return any(
        name in columns and labels != labels_in(columns[name])
        for name, labels in zip(slots.names, slots.labels, strict=True)
    )


def _digest(attribute: Metadata) -> str | None:
    """Digest an attribute's labels, which are values from the training rows."""
    if "vals" not in attribute:
        return None
    return hashlib.sha256(json.dumps(attribute["vals"]).encode()).hexdigest()[:16]


def is_vector(kind: pa.DataType) -> bool:
    """Tell whether a type is Spark's vector or a list of numbers."""
    if pa.types.is_struct(kind):
        return "indices" in kind.names
    item = getattr(kind, "value_field", None)
    return item is not None and (pa.types.is_floating(item.type) or pa.types.is_integer(item.type))


def width_of(column: pa.Array) -> int:
    """Return the length of the first vector."""
    first = column[0].as_py() if len(column) else None
    return first["size"] or len(first["values"]) if isinstance(first, dict) else len(first or ())


def unpack(name: str, column: Any, width: int) -> list[Floats]:
    """Return one array per slot. An entry that a sparse vector leaves out is zero, as in Spark."""
    if isinstance(column, pa.ChunkedArray):
        column = column.combine_chunks()
    if not len(column):
        return list(np.zeros((width, 0)))
    kind = getattr(column, "type", pa.null())
    if not is_vector(kind) or column.null_count:
        raise CupolaError(f"Column {name!r} must hold a vector in every row. Assemble it first.")

    is_struct = pa.types.is_struct(kind)
    values = column.field("values") if is_struct else column
    lengths = values.value_lengths().to_numpy()
    sizes = np.full(len(column), -1)
    if is_struct:  # From pandas, a field that is null in every row has no type.
        sizes = column.field("size").cast(pa.int32()).fill_null(-1).to_numpy()
    is_sparse = column.field("type").to_numpy() == 0 if is_struct else sizes >= 0
    sizes = np.where(is_sparse, sizes, lengths)
    if (sizes != width).any():
        raise CupolaError(
            f"The model has {width} features, and column {name!r} has a vector of "
            f"{sizes[sizes != width][0]}. Assemble the columns that it was trained on."
        )
    entries = values.flatten().cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    if not is_sparse.any():
        return list(entries.reshape(-1, width).T)
    rows = np.arange(len(column)).repeat(lengths)
    indices = column.field("indices").filter(is_sparse).flatten().cast(pa.int32()).to_numpy()
    slots = np.zeros((len(column), width))
    is_entry_sparse = is_sparse[rows]
    slots[~is_sparse] = entries[~is_entry_sparse].reshape(-1, width)
    slots[rows[is_entry_sparse], indices] = entries[is_entry_sparse]
    return list(slots.T)
