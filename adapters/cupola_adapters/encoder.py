"""Turns a table's columns, found by name, into the numbers that a booster compares."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cupola.core.errors import CupolaError
from cupola.core.terminal import printable
from cupola.spark.table_schema import TableSchema
from cupola_adapters import vectors
from cupola_adapters.arrays import Floats, Ints
from cupola_adapters.input_check import resolve_columns, vector_among
from cupola_adapters.spec import ModelSpec

if TYPE_CHECKING:
    import pandas as pd

Column: TypeAlias = pa.Array | pa.ChunkedArray | np.ndarray[Any, Any]

_MAX_ROWS_READ_TOGETHER = 2000
_MICROSECONDS_PER_DAY = 86_400e6


@dataclass
class Encoded:
    """Holds a batch of rows as the numbers that a booster compares."""

    columns: list[Floats] | Floats
    """One float32 or float64 array per feature, with NaN for missing."""
    offset: Floats | None
    unseen: dict[str, int]
    """Per feature, how many values were in no category and so count as missing."""

    @property
    def rows(self) -> int:
        """Return the number of rows."""
        return len(self.columns[0])

    def take(self, rows: Ints) -> Encoded:
        """Return the rows at these positions, without the counts."""
        offset = None if self.offset is None else self.offset[rows]
        return Encoded([column[rows] for column in self.columns], offset, {})

    def matrix(self, dtype: type[np.floating[Any]]) -> Floats:
        """Return the features as a contiguous array of shape (rows, features)."""
        with np.errstate(over="ignore"):
            return np.ascontiguousarray(np.array(self.columns, dtype=dtype).T)


class FeatureEncoder:
    """Encodes numbers, categories, times and vectors as they were encoded in training."""

    def __init__(self, spec: ModelSpec) -> None:
        self._spec, self._times = spec, set(spec.times)
        self._categories = {name: pa.array(values) for name, values in spec.categories.items()}

    def encode_arrow(self, columns: Mapping[str, Column]) -> Encoded:
        """Encode the columns that `resolve_columns` chose, given without any others."""
        return self._encode(columns, columns.__getitem__)

    def encode_pandas(self, frame: pd.DataFrame) -> Encoded:
        """Find, check and encode the model's columns in a pandas frame."""
        labels = {str(label): label for label in frame.columns.tolist()}
        is_small = len(frame) <= _MAX_ROWS_READ_TOGETHER and len(labels) == len(frame.columns)
        if is_small and self._spec.training_input.by_name and self._spec.vector not in labels:
            numbers = self._plain_numbers(frame, list(labels))
            if numbers is not None:
                return Encoded(numbers, None, {})
        names = resolve_columns(self._spec, TableSchema.of_pandas(frame))
        return self._encode(names, lambda name: from_pandas_column(frame[labels[name]]))

    def _plain_numbers(self, frame: pd.DataFrame, names: list[str]) -> Floats | None:
        """Read all features in one step if they are plain numbers; otherwise return None.

        pandas takes longer to find a column than the model takes to score a row.
        """
        spec = self._spec
        if spec.categories or spec.times or spec.offset or spec.missing is not None:
            return None
        if tuple(names) != spec.features:
            positions = {name: position for position, name in enumerate(names)}
            if not all(name in positions for name in spec.features):
                return None
            frame = frame.take([positions[name] for name in spec.features], axis=1)
        values = frame.to_numpy().T
        return to_numbers("", values) if values.dtype.kind in "fiub" else None

    def _encode(self, available: Collection[str], read: Callable[[str], Column]) -> Encoded:
        spec = self._spec
        unseen: dict[str, int] = {}
        if vector := vector_among(available, spec.features, spec.training_input):
            columns = vectors.unpack(vector, read(vector), len(spec.features))
        else:
            columns = [
                self._codes(name, read(name), unseen)
                if name in self._categories
                else (to_days if name in self._times else to_numbers)(name, read(name))
                for name in spec.features
            ]
        if spec.missing is not None:
            with np.errstate(over="ignore"):
                marker = spec.dtype(spec.missing)
                columns = [np.where(c.astype(spec.dtype) == marker, np.nan, c) for c in columns]
        offset = to_numbers(spec.offset, read(spec.offset)) if spec.offset else None
        if offset is not None and not np.isfinite(offset).all():
            raise CupolaError(
                f"The offset column {spec.offset!r} has null or infinite values. Fill them first."
            )
        return Encoded(columns, offset, unseen)

    def _codes(self, name: str, column: Column, unseen: dict[str, int]) -> Floats:
        known = self._categories[name]
        values = _to_arrow(column)
        if pa.types.is_dictionary(values.type):
            codes = to_codes(name, values.dictionary, known).take(values.indices)
        else:
            codes = to_codes(name, values, known)
        if codes.null_count > values.null_count:
            absent = pc.sum(pc.is_null(values, nan_is_null=True)).as_py()
            if count := codes.null_count - absent:
                unseen[name] = count
        result: Floats = codes.cast(pa.float32()).to_numpy(zero_copy_only=False)
        return result


def from_pandas_column(values: pd.Series) -> Column:
    """Convert a pandas column to NumPy if it is plain numbers, and otherwise to Arrow."""
    if values.ndim != 1:
        raise CupolaError(f"The input has two columns named {values.columns[0]!r}. Drop one.")
    if isinstance(values.dtype, np.dtype) and values.dtype.kind in "fiub":
        return values.to_numpy()
    from cupola.data.pandas_conversion import column_to_arrow

    return column_to_arrow(arrow_compatible(values))


def arrow_compatible(values: pd.Series) -> pd.Series:
    """Make a sparse column dense, the bins of `pandas.cut` text, and Spark's vectors arrays."""
    import pandas as pd

    if isinstance(values.dtype, pd.SparseDtype):
        return values.sparse.to_dense()
    if isinstance(values.dtype, pd.IntervalDtype):
        values = values.astype("category")
    if isinstance(values.dtype, pd.CategoricalDtype):
        is_binned = isinstance(values.cat.categories, pd.IntervalIndex)
        return values.cat.rename_categories(str) if is_binned else values
    if values.dtype == object and len(values) and hasattr(values.iloc[0], "toArray"):
        return values.map(lambda vector: vector.toArray(), na_action="ignore")
    return values


def _to_arrow(column: Column) -> pa.Array:
    values = pa.array(column, from_pandas=True) if isinstance(column, np.ndarray) else column
    return values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values


def to_codes(name: str, values: pa.Array, known: pa.Array) -> pa.Array:
    """Return each value's position among the known categories, or null if it is in none."""
    if values.type == pa.null() or 0 < len(values) == values.null_count or not len(known):
        return pa.nulls(len(values), pa.int32())
    if family(values.type) != family(known.type):
        raise CupolaError(
            f"Column {name!r} holds {family(values.type)}, but the model's categories for it are "
            f"{family(known.type)}, such as {known[0].as_py()!r}. Pass the original values, "
            "or give BoosterModelAdapter the right categories=."
        )
    if pa.types.is_timestamp(known.type):  # Arrow will not compare them across zones.
        values = values.cast(known.type, safe=False)
    return pc.index_in(values, known)


def to_numbers(name: str, column: Column) -> Floats:
    """Convert a numeric or boolean column to floats, with NaN for null. Refuse any other."""
    if isinstance(column, np.ndarray):
        return column if column.dtype in (np.float32, np.float64) else column.astype(np.float64)
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if family(column.type) not in ("numbers", "bool", "null"):
        raise not_numbers(name, family(column.type))
    if pa.types.is_decimal(column.type):
        column = column.cast(pa.string())  # Arrow's direct cast is not correctly rounded.
    if column.type not in (pa.float32(), pa.float64()):
        column = column.cast(pa.float64(), safe=False)
    result: Floats = column.to_numpy(zero_copy_only=False)
    return result


def not_numbers(name: str, kind: str) -> CupolaError:
    """Return the error for a column that should hold numbers and does not."""
    return CupolaError(
        f"Column {name!r} holds {kind}, but the model was trained on numbers there. "
        "Convert it as in training, or give BoosterModelAdapter its categories=."
    )


def to_days(name: str, column: Column) -> Floats:
    """Convert dates or timestamps to days since 1970.

    A date and the timestamp of its midnight are thus one number.
    """
    values = _to_arrow(column)
    if pa.types.is_date(values.type) or pa.types.is_timestamp(values.type):
        micros = values.cast(pa.timestamp("us", getattr(values.type, "tz", None)), safe=False)
        return to_numbers(name, micros.cast(pa.int64())) / _MICROSECONDS_PER_DAY
    if values.type == pa.null() or 0 < len(values) == values.null_count:
        return np.full(len(values), np.nan)
    raise CupolaError(
        f"Column {name!r} holds {family(values.type)}, where dates or timestamps are needed. "
        "Convert it first."
    )


def family(kind: pa.DataType) -> str:
    """Return "numbers", "text" or the type's own name, for comparisons and messages."""
    if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind):
        return "numbers"
    if pa.types.is_string(kind) or pa.types.is_large_string(kind):
        return "text"
    return printable(str(kind).partition("[")[0])  # A struct's type holds its fields' names.
