"""Converts between pandas and Arrow as Spark does, but without changing any value."""

from collections.abc import Callable
from contextlib import suppress
from datetime import date, datetime, time
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from cupola.core.errors import CupolaError
from cupola.data.nested_types import map_leaves, nested_types, nulls
from cupola.data.out_of_range_dates import far_dates_as_text
from cupola.data.schema import cast_if_lossless, check_column_names

_EXACT_IN_A_DOUBLE = 2**53
_MAX_PRECISION = 38
_MAX_SEPARATE_BLOCKS = 32  # From 100 on, pandas warns that a frame is fragmented.
_SPARK_DECIMAL = pa.decimal128(_MAX_PRECISION, 18)
# pandas shows a null as NaN. So a stored NaN gets spare bits that pandas ignores and carries along.
_STORED_NAN = np.array(0x7FE5_0000, np.uint32).view(np.float32)


def to_pandas(table: pa.Table) -> pd.DataFrame:
    """Convert as `toPandas` does: timestamps lose their zone, and maps are dicts.

    Unlike there, longs keep their digits, and `from_pandas` can still tell NaN from null.
    """
    names = table.column_names
    plain, converted = {}, {}
    for name, column in zip(names, table.columns, strict=True):
        column = map_leaves(column, pa.types.is_floating, lambda values, _: _mark_nans(values))
        _check_dates(name, column)
        if pa.types.is_nested(column.type):
            converted[name] = _nested_to_pandas(column)
        elif column.type == pa.int64() and column.null_count and _loses_digits(column):
            converted[name] = column.to_pandas(types_mapper={pa.int64(): pd.Int64Dtype()}.get)
        elif pa.types.is_integer(column.type) and column.null_count:
            # Apart from the true floats, so that whoever keeps this column does not keep those.
            converted[name] = column.to_pandas()
        elif pa.types.is_timestamp(column.type):
            plain[name] = column.cast(pa.timestamp(column.type.unit))
        else:
            plain[name] = column
    frame = (pa.table(plain) if plain else table.select([])).to_pandas()
    if converted:
        # A column in a block of its own keeps its memory, and so its type, when it is selected.
        apart = pd.DataFrame(converted, copy=len(converted) > _MAX_SEPARATE_BLOCKS)
        frame = pd.concat([frame, apart], axis=1)[names]
    if zoned := [f.name for f in table.schema if pa.types.is_timestamp(f.type) and f.type.tz]:
        frame.attrs["utc_columns"] = zoned  # Models tell these from times on the session's clock.
    return frame


def from_pandas(
    frame: pd.DataFrame, convert: Callable[[pd.Series], pa.Array] | None = None
) -> pa.Table:
    """Convert each column with `convert`, or `series_to_arrow`. A named index becomes columns."""
    levels = [name for name in frame.index.names if name is not None and name not in frame]
    frame = frame.reset_index(levels) if levels else frame
    check_column_names(map(str, frame.columns))
    convert = convert or series_to_arrow
    return pa.table({str(name): convert(values) for name, values in frame.items()})


def series_to_arrow(values: pd.Series, like: pa.DataType | None = None) -> pa.Array:
    """Convert a column, taking from `like` what pandas cannot say, if that changes no value.

    That is the type of a column of nulls, a decimal's digits, whether a dict is a map, the widths
    of nested numbers, and whether a timestamp has no zone. Otherwise such a timestamp is UTC.
    """
    like = like or pa.null()
    is_untyped = values.dtype == object
    if is_untyped and pa.types.is_nested(like):
        with suppress(_OtherShape, CupolaError):
            return _nested_to_arrow(values, like)
    if is_untyped and pa.types.is_floating(like) and _are_floats(values):
        values = pd.Series(np.array(values.tolist(), np.float64), name=values.name)
    column = _with_stored_nans(column_to_arrow(values), values)
    is_filler = values.dtype == np.float64 and column.null_count == len(column) > 0
    if (pa.types.is_null(column.type) or is_filler) and not pa.types.is_null(like):
        return nulls(len(column), like)
    if pa.types.is_timestamp(column.type):
        has_no_zone = pa.types.is_timestamp(like) and not like.tz and not column.type.tz
        return column.cast(pa.timestamp("us", None if has_no_zone else "UTC"), safe=False)
    kinds = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal)
    if is_untyped and any(is_kind(column.type) and is_kind(like) for is_kind in kinds):
        return cast_to_first_lossless(column, like)
    return column


def column_to_arrow(values: pd.Series) -> pa.Array:
    """Convert a column to the type that Arrow infers, or raise `CupolaError` if it has none."""
    try:
        column = pa.array(_with_dates_as_times(values), from_pandas=True)
    except (pa.ArrowException, OverflowError) as error:
        raise CupolaError(
            f"Column {values.name!r} has no single type ({error.args[0]}). "
            "Convert it with astype first."
        ) from error
    if values.dtype == object and pa.date32() in list(nested_types(column.type))[1:]:
        with suppress(_OtherShape):  # Some of the nested dates may be times.
            return _nested_to_arrow(values, column.type)
    return column


def with_room_for_later_rows(column: pa.Array) -> pa.Array:
    """Widen decimals whose digits were inferred from their values, to the type Spark infers."""
    if not pa.types.is_decimal128(column.type):
        return column
    widest = pa.decimal128(_MAX_PRECISION, max(0, column.type.scale))
    return cast_to_first_lossless(column, _SPARK_DECIMAL, widest)


def cast_to_first_lossless(column: pa.Array, *kinds: pa.DataType) -> pa.Array:
    """Cast to the first of these types that changes no value. With none, nothing changes."""
    casts = (cast_if_lossless(column, kind) for kind in kinds)
    return next((cast for cast in casts if cast is not None), column)


class _OtherShape(Exception):
    """Signals that the cells are not of the nested type that was expected."""


def _check_dates(name: str, column: pa.ChunkedArray) -> None:
    def check(values: pa.Array, _: object) -> pa.Array:
        if far_dates_as_text(values).type != values.type:
            raise CupolaError(
                f"Column {name!r} has a date outside the years 1 to 9999, which pandas cannot "
                "hold. Replace it first, or read the dataset with arrow() or DuckDB."
            )
        return values

    map_leaves(column, pa.types.is_date32, check)


def _nested_to_pandas(column: pa.ChunkedArray) -> pd.Series:
    maps = filter(pa.types.is_map, nested_types(column.type))
    if not any(pa.types.is_nested(kind.key_type) for kind in maps):
        with suppress(pa.ArrowException, KeyError):
            return column.to_pandas(integer_object_nulls=True, maps_as_pydicts="strict")
    # A dict cannot hold nested or repeated keys, so those maps stay lists of pairs.
    return column.to_pandas(integer_object_nulls=True)


def _nested_to_arrow(values: pd.Series, like: pa.DataType) -> pa.Array:
    is_null = values.isna().to_numpy()
    cells, mask = values[~is_null].tolist(), pa.array(is_null)
    if not cells:
        return nulls(len(values), like)
    if pa.types.is_struct(like):
        if not all(isinstance(cell, dict) for cell in cells):
            raise _OtherShape
        names = list(dict.fromkeys(chain.from_iterable(cells)))
        if not names or not all(isinstance(name, str) for name in names):
            raise _OtherShape
        kinds = {field.name: field.type for field in like}
        rows = values.where(~is_null, None).tolist()
        fields = [
            _items([row.get(name) if row else None for row in rows], kinds.get(name))
            for name in names
        ]
        return pa.StructArray.from_arrays(fields, names, mask=mask)
    is_map = pa.types.is_map(like)
    if not all(map(_is_map if is_map else _is_list, cells)):
        raise _OtherShape
    lengths = np.zeros(len(values) + 1, np.int64)
    lengths[1:][~is_null] = list(map(len, cells))
    offsets = pa.array(lengths.cumsum(), pa.int32())
    if not is_map:
        return pa.ListArray.from_arrays(offsets, _list_items(cells, like.value_type), mask=mask)
    pairs = [pair for cell in cells for pair in (cell.items() if isinstance(cell, dict) else cell)]
    keys = _items([key for key, _ in pairs], like.key_type)
    if keys.null_count:
        raise _OtherShape
    items = _items([item for _, item in pairs], like.item_type)
    return pa.MapArray.from_arrays(offsets, keys, items, mask=mask)


def _is_list(cell: Any) -> bool:
    return isinstance(cell, list | tuple) or (isinstance(cell, np.ndarray) and cell.ndim == 1)


def _is_map(cell: Any) -> bool:
    return isinstance(cell, dict) or (
        isinstance(cell, list) and all(isinstance(pair, tuple) and len(pair) == 2 for pair in cell)
    )


def _list_items(cells: list[Any], like: pa.DataType) -> pa.Array:
    dtypes = {getattr(cell, "dtype", np.dtype(object)) for cell in cells}
    if len(dtypes) == 1 and dtypes.pop().kind in "biuf":
        return series_to_arrow(pd.Series(np.concatenate(cells)), like)
    return _items(list(chain.from_iterable(map(_as_objects, cells))), like)


def _as_objects(cell: Any) -> Any:
    if not isinstance(cell, np.ndarray):
        return cell
    # NumPy would turn nanoseconds into bare integers.
    return (cell.astype("M8[us]") if cell.dtype == "M8[ns]" else cell).tolist()


def _items(items: list[Any], like: pa.DataType | None) -> pa.Array:
    column = series_to_arrow(pd.Series(np.fromiter(items, object, len(items)), dtype=object), like)
    if isinstance(column, pa.ChunkedArray):  # It has over 2 GB of text, which one array cannot.
        raise _OtherShape
    return column


def _with_dates_as_times(values: pd.Series) -> pd.Series:
    """Make dates midnights where the column also has times, which Arrow would cut to dates."""
    if values.dtype != object or pd.api.types.infer_dtype(values) != "date":
        return values
    if not any(issubclass(kind, datetime) for kind in set(map(type, values.dropna()))):
        return values
    times = [datetime.combine(cell, time()) if type(cell) is date else cell for cell in values]
    return pd.Series(times, dtype=object, name=values.name)


def _are_floats(values: pd.Series) -> bool:
    return all(value is None or isinstance(value, float | np.floating) for value in values)


def _mark_nans(values: pa.Array) -> pa.Array:
    is_nan = pc.is_nan(values)
    if not is_nan.true_count:
        return values
    return pc.if_else(is_nan, pa.array(_STORED_NAN.reshape(1)).cast(values.type)[0], values)


def _with_stored_nans(column: pa.Array, values: pd.Series) -> pa.Array:
    if not column.null_count or values.dtype not in (np.float32, np.float64):
        return column
    bits = f"u{values.dtype.itemsize}"
    is_stored = np.abs(values.to_numpy()).view(bits) == _STORED_NAN.astype(values.dtype).view(bits)
    if not is_stored.any():
        return column
    return pc.if_else(is_stored, pa.scalar(np.nan, column.type), column)


def _loses_digits(column: pa.ChunkedArray) -> bool:
    bounds = pc.min_max(column).as_py().values()
    return any(abs(bound or 0) > _EXACT_IN_A_DOUBLE for bound in bounds)
