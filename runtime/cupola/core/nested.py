"""Reaching the values inside Arrow's lists, maps and structs."""

from collections.abc import Callable, Iterator

import pyarrow as pa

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
