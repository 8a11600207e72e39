"""Runs any adapter with a pandas API as a function of Arrow batches.

Spark needs the output's schema before it runs, so that comes from a run on the first rows. Every
batch is then checked against it, and a value or a column that does not fit is an error.
"""

from collections.abc import Mapping
from contextlib import suppress
from datetime import date, datetime
from typing import Any, cast, get_args, get_origin

import pandas as pd
import pyarrow as pa

from cupola.core.errors import CupolaError, listed
from cupola.core.job_context import unaudited
from cupola.data.nested_types import nulls, same_values
from cupola.data.pandas_conversion import series_to_arrow, to_pandas, with_room_for_later_rows
from cupola.data.schema import Schema, cast_if_lossless, check_column_names
from cupola.spark.tables import Table
from palantir_models._adapter import ModelAdapter
from palantir_models._api import Pandas, Parameter
from palantir_models._stored_code import ship_stored_code

_SAMPLE_ROWS = 1000

_DECLARED_TYPES = {
    str: pa.string(),
    int: pa.int64(),
    float: pa.float64(),
    bool: pa.bool_(),
    date: pa.date32(),
    datetime: pa.timestamp("us", "UTC"),
}
# Python holds a value of one of these equal to its counterpart in another, as with 1 and True.
_COMPARABLE_TYPES = [
    (pa.types.is_boolean, pa.types.is_integer, pa.types.is_floating),
    (pa.types.is_date, pa.types.is_timestamp),
]


class PandasInference:
    """Runs an adapter on batches of rows, and converts what it returns to Arrow."""

    def __init__(
        self, adapter: ModelAdapter, parameters: Mapping[str, Any], keeps_index: bool = False
    ) -> None:
        """Check the adapter's API, and send its stored code to the workers.

        `keeps_index` makes columns of a result's named index, such as `groupby` leaves.
        """
        self.adapter_name = type(adapter).__name__
        inputs, outputs = adapter.api()
        tables = [name for name, kind in inputs.items() if not isinstance(kind, Parameter)]
        kinds = [*(inputs[name] for name in tables), *outputs.values()]
        if len(tables) != 1 or len(outputs) != 1 or not all(isinstance(k, Pandas) for k in kinds):
            raise CupolaError(
                f"{self.adapter_name} cannot be run in batches: its api() must have one "
                "pm.Pandas input and one pm.Pandas output. Call its transform() instead."
            )
        ship_stored_code()
        self._adapter = adapter
        self._parameters = dict(parameters)
        self._keeps_index = keeps_index
        self._table = tables[0]
        declared_inputs, self._declared = (cast(Pandas, kind).column_types for kind in kinds)
        self._declared_as_new = self._declared.keys() - declared_inputs.keys()

    def run(self, rows: pa.RecordBatch | pa.Table) -> pd.DataFrame:
        """Return what the adapter predicts for these rows."""
        table = {self._table: to_pandas(pa.table(rows))}
        [result] = self._adapter.transform(**table, **self._parameters).values()
        if not isinstance(result, pd.DataFrame):
            raise CupolaError(
                f"{self.adapter_name} returned a {type(result).__name__}. "
                "Return the pandas DataFrame that its api() declares."
            )
        levels = [name for name in result.index.names if name is not None and name not in result]
        if levels and self._keeps_index:
            result = result.reset_index(levels)
        result = result.rename(columns=str)
        check_column_names(result.columns)
        return result

    def probe(self, table: Table) -> tuple[Schema, list[str]]:
        """Return the output's schema, and those of its columns that repeat the input's so far.

        An input column that comes back with its dtype keeps its type. Any other has the declared
        type if that holds its values, and otherwise their own.
        """
        sample = table.head(_SAMPLE_ROWS, table.names)
        with unaudited():
            result = self._run_on_sample(sample)
        dtypes = to_pandas(sample).dtypes
        aligned = in_input_order(result, len(sample))
        repeated, as_input, fields = [], [], []
        for name, values in (result if aligned is None else aligned).items():
            given = sample[name] if name in dtypes else None
            like = None if given is None else given.type
            column = series_to_arrow(values, like)
            if like and values.dtype == dtypes[name] and _cast(column, like) is not None:
                as_input.append(name)
                is_copy = aligned is not None and is_unchanged(values, given)
                if is_copy and name not in self._declared_as_new:
                    repeated.append(name)
                continue
            if column.type != like and values.dtype == object:
                column = with_room_for_later_rows(column)
            declared = _arrow_type(self._declared.get(name))
            fits = declared and _cast(column, declared) is not None
            fields.append((name, declared if fits else column.type))
        both = table.schema.select(as_input).joined(Schema.from_arrow(pa.schema(fields)))
        return both.select(list(result)), repeated

    def refuse_other_columns(self, result: pd.DataFrame, expected: list[str]) -> None:
        """Raise if a result has columns that the first rows' result did not."""
        if others := result.columns.difference(expected).tolist():
            raise CupolaError(
                f"{self.adapter_name} returns {listed(others)} for some rows, but not for the "
                f"first {_SAMPLE_ROWS:,}. Return the same columns for any rows."
            )

    def _run_on_sample(self, sample: pa.Table) -> pd.DataFrame:
        try:
            return self.run(sample)
        except Exception as error:
            if len(sample):
                raise
            if not self._declared:
                raise CupolaError(
                    f"The input is empty, and {self.adapter_name} cannot run on no "
                    "rows. List its output columns in api(), so that the schema is known."
                ) from error
        given = to_pandas(sample)
        return pd.DataFrame({name: given.get(name, []) for name in self._declared})


def in_input_order(result: pd.DataFrame, rows: int) -> pd.DataFrame | None:
    """Sort a result by its index, or return None if that is not the index of the input."""
    if len(result) != rows or not (result.empty or pd.api.types.is_numeric_dtype(result.index)):
        return None
    ordered = result.sort_index()
    return ordered if ordered.index.equals(pd.RangeIndex(rows)) else None


def is_unchanged(values: pd.Series, given: pa.Array | pa.ChunkedArray) -> bool:
    """Tell whether an output column holds exactly the values of an input column."""
    column = _cast(series_to_arrow(values, given.type), given.type)
    return column is not None and same_values(pa.chunked_array(column), pa.chunked_array(given))


def to_columns(result: pd.DataFrame, schema: pa.Schema) -> list[pa.Array]:
    """Convert a result to Arrow arrays of the output's schema."""
    return [to_column(result, field) for field in schema]


def to_column(result: pd.DataFrame, field: pa.Field) -> pa.Array:
    """Convert one column of a result to its type in the output, changing no value."""
    if not len(result):
        return nulls(0, field.type)
    if field.name not in result:
        raise CupolaError(
            f"The model returns {field.name!r} for the first {_SAMPLE_ROWS:,} rows, but not for "
            "others. Return the same columns for any rows."
        )
    values = pa.chunked_array(series_to_arrow(result[field.name], field.type)).combine_chunks()
    if (column := _cast(values, field.type)) is None:
        raise CupolaError(
            f"The model's output {field.name!r} is written as {field.type}, which held its first "
            f"{_SAMPLE_ROWS:,} rows but cannot hold later {values.type} values. Declare a type "
            "for them all in api(). If the input has that column, cast it there, or return the "
            "values under a new name."
        )
    return column


def _cast(values: pa.Array, kind: pa.DataType) -> pa.Array | None:
    """Cast unless that changes a value. Arrow's own safe cast makes 0.1 true, and "007" 7."""
    if (same := cast_if_lossless(values, kind)) is not None:
        return same
    if any(
        any(test(values.type) for test in tests) and any(test(kind) for test in tests)
        for tests in _COMPARABLE_TYPES
    ):
        with suppress(pa.ArrowException):
            converted = values.cast(kind)
            if same_values(converted.cast(values.type), values):
                return converted
    return None


def _arrow_type(declared: Any) -> pa.DataType | None:
    if get_origin(declared) is list and (item := _arrow_type(get_args(declared)[0])):
        return pa.list_(item)
    return _DECLARED_TYPES.get(declared)
