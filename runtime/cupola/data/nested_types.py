"""Reads and replaces the values inside Arrow's lists, maps and structs."""

from collections.abc import Callable, Iterator

import pyarrow as pa
import pyarrow.compute as pc

FieldPath = tuple[str, ...]
"""The names of the struct fields that lead to a value. A map's are "key" and "value"."""


def nested_types(kind: pa.DataType) -> Iterator[pa.DataType]:
    """Yield this type and every type inside it."""
    yield kind
    for index in range(kind.num_fields):
        yield from nested_types(kind.field(index).type)


def map_leaves(
    values: pa.Array,
    selects: Callable[[pa.DataType], bool],
    function: Callable[[pa.Array, FieldPath], pa.Array],
    path: FieldPath = (),
) -> pa.Array:
    """Replace the arrays of the selected types, at any depth, with others of the same type."""
    kind = values.type
    if not any(map(selects, nested_types(kind))):
        return values
    if isinstance(values, pa.ChunkedArray):
        chunks = [map_leaves(chunk, selects, function, path) for chunk in values.chunks]
        return pa.chunked_array(chunks, kind)
    if selects(kind):
        return function(values, path)
    if pa.types.is_struct(kind):
        children = [
            map_leaves(values.field(index), selects, function, (*path, field.name))
            for index, field in enumerate(kind)
        ]
        mask = values.is_null() if values.null_count else None
        return pa.StructArray.from_arrays(children, fields=list(kind), mask=mask)
    values = pa.concat_arrays([values])  # A slice would bring the items of all its neighbours.
    items = map_leaves(values.values, selects, function, path)
    buffers = values.buffers()[: kind.num_buffers]
    return pa.Array.from_buffers(kind, len(values), buffers, children=[items])


def leaf_types(kind: pa.DataType) -> list[pa.DataType]:
    """List the types of the values, whatever holds them and whether or not they may be null."""
    return [inner for inner in nested_types(kind) if not pa.types.is_nested(inner)]


def same_values(one: pa.Array, other: pa.Array) -> bool:
    """Compare as `equals` does, except that NaN equals NaN."""

    def replacing_nans(values: pa.Array, number: int) -> pa.Array:
        def replace(leaf: pa.Array, _: FieldPath) -> pa.Array:
            return pc.if_else(pc.is_nan(leaf), pa.scalar(number, leaf.type), leaf)

        return map_leaves(values, lambda kind: kind in (pa.float32(), pa.float64()), replace)

    # With two numbers, since the other side may hold either one where this side has NaN.
    return one.equals(other) or all(
        replacing_nans(one, number).equals(replacing_nans(other, number)) for number in (0, 1)
    )


def nulls(count: int, kind: pa.DataType) -> pa.Array:
    """Make a null column that Parquet accepts. `pa.nulls` also nulls a vector's required field."""
    return pa.array([None] * count, kind) if pa.types.is_struct(kind) else pa.nulls(count, kind)
