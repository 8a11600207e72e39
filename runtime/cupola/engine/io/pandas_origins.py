"""Tells which pandas columns are still an input's own, and so have that input's type.

Values cannot tell it: `quantity * rate` equals `quantity` on a day when every rate is 1.
"""

from functools import cached_property
from weakref import WeakValueDictionary

import numpy as np
import pandas as pd
import pyarrow as pa


class InputColumn:
    """Holds a column whose type pandas forgot, so that pandas 3 must copy it to change it."""

    def __init__(self, values: pd.Series, kind: pa.DataType) -> None:
        self.values, self.type = values, kind

    @cached_property
    def cell_ids(self) -> np.ndarray:
        """Return the `id` of each value."""
        return np.fromiter(map(id, self.values), np.uintp, len(self.values))


_by_address: WeakValueDictionary[int, InputColumn] = WeakValueDictionary()


def track_columns(frame: pd.DataFrame, schema: pa.Schema) -> list[InputColumn]:
    """Let `original_type` recognise the frame's columns for as long as the result is kept."""
    tracked = []
    for field, (_, values) in zip(schema, frame.items(), strict=True):
        is_widened = pa.types.is_integer(field.type) and values.dtype == np.float64
        is_untyped = values.dtype == object and field.type not in (pa.string(), pa.binary())
        if len(values) and (is_widened or is_untyped):
            tracked.append(column := InputColumn(values, field.type))
            _by_address[_address(values)] = column
    return tracked


def original_type(values: pd.Series) -> pa.DataType | None:
    """Give the type of the input's column whose memory, or whose very dicts or lists, these are."""
    if not len(values) or values.dtype not in (np.float64, object):
        return None
    column = _by_address.get(_address(values))
    if column and column.values.to_numpy().strides == values.to_numpy().strides:
        return column.type
    nested = [column for column in _by_address.values() if pa.types.is_nested(column.type)]
    if not nested or values.dtype != object:
        return None
    cell = next(iter(values.dropna()), None)
    if not isinstance(cell, dict | list | np.ndarray):
        return None
    return next((column.type for column in nested if id(cell) in column.cell_ids), None)


def _address(values: pd.Series) -> int:
    return int(values.to_numpy().ctypes.data)
