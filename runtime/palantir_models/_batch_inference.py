"""Any adapter with a pandas API, as a function of Arrow batches."""

from collections.abc import Mapping
from datetime import date, datetime
from typing import Any, get_args, get_origin

import pandas as pd
import pyarrow as pa
from pyspark.sql import DataFrame

from cupola.core.errors import CupolaError
from cupola.core.frames import series_to_arrow, to_pandas, with_room_for_later_rows
from cupola.core.job import running_job
from cupola.core.nested import same_values
from cupola.core.schema import Schema, cast_if_lossless, check_column_names
from cupola.core.spark_arrow import to_arrow
from cupola.core.view import DatasetView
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


class PandasInference:
    def __init__(self, adapter: ModelAdapter, parameters: Mapping[str, Any]) -> None:
        inputs, outputs = adapter.api()
        tables = [name for name, kind in inputs.items() if not isinstance(kind, Parameter)]
        kinds = [*(inputs[name] for name in tables), *outputs.values()]
        if len(tables) != 1 or len(outputs) != 1 or not all(isinstance(k, Pandas) for k in kinds):
            raise CupolaError(
                f"{type(adapter).__name__} cannot be run in batches: its api() must have one "
                "pm.Pandas input and one pm.Pandas output. Call its transform() instead."
            )
        ship_stored_code()
        self._adapter = adapter
        self._parameters = dict(parameters)
        self._table = tables[0]
        columns = getattr(kinds[-1], "columns", None) or ()
        self._declared = dict((c, Any) if isinstance(c, str) else c for c in columns)
        self._assumed_text: list[str] = []

    def run(self, rows: pa.RecordBatch | pa.Table) -> pd.DataFrame:
        table = {self._table: to_pandas(pa.table(rows))}
        [result] = self._adapter.transform(**table, **self._parameters).values()
        if not isinstance(result, pd.DataFrame):
            raise CupolaError(
                f"{type(self._adapter).__name__} returned a {type(result).__name__}. "
                "Return the pandas DataFrame that its api() declares."
            )
        result = result.rename(columns=str)
        for name in result.columns.intersection(self._assumed_text):
            if pd.api.types.infer_dtype(result[name].dropna()) not in ("string", "empty"):
                raise CupolaError(
                    f"The model's output {name!r} is null for its first rows, so its type is "
                    "unknown. Declare its type in api()."
                )
        return result

    def probe(self, table: DatasetView | DataFrame, source: Schema) -> tuple[Schema, list[str]]:
        """The output's schema, and which of its columns only repeat the input's.

        Declared types come first, then those of the input's columns of the same names. The rest
        are those that its first rows give.
        """
        if isinstance(table, DatasetView):
            sample = table.head(_SAMPLE_ROWS)
        else:
            sample = to_arrow(table.limit(_SAMPLE_ROWS), table.columns)
        with running_job():  # One of its own, so that the sample is not judged for drift.
            result = self._run_on_sample(sample)
        check_column_names(result.columns)
        given, dtypes = (
            dict(zip(sample.column_names, sample.columns, strict=True)),
            to_pandas(sample).dtypes,
        )
        aligned = result.sort_index() if len(result) == len(sample) else result
        is_aligned = aligned.index.equals(pd.RangeIndex(len(sample)))
        repeated, fields = [], []
        for name, values in aligned.items():
            like = given[name].type if name in given else None
            column = series_to_arrow(values, like)
            if (
                like
                and is_aligned
                and values.dtype == dtypes[name]
                and _repeats(column, given[name])
            ):
                repeated.append(name)
                continue
            if column.type != like and values.dtype == object:
                column = with_room_for_later_rows(column)
            kind = _arrow_type(self._declared.get(name)) or column.type
            if pa.types.is_null(kind):
                self._assumed_text.append(name)
            fields.append((name, kind))
        both = source.select(repeated).joined(Schema.from_arrow(pa.schema(fields)))
        return both.select(list(result)), repeated

    def _run_on_sample(self, sample: pa.Table) -> pd.DataFrame:
        try:
            return self.run(sample)
        except Exception as error:
            if len(sample):
                raise
            if not self._declared:
                raise CupolaError(
                    f"The input is empty, and {type(self._adapter).__name__} cannot run on no "
                    "rows. List its output columns in api(), so that the schema is known."
                ) from error
        given = to_pandas(sample)
        return pd.DataFrame({name: given.get(name, []) for name in self._declared})


def to_columns(result: pd.DataFrame, schema: pa.Schema) -> list[pa.Array]:
    columns = []
    for field in schema:
        try:
            values = pa.chunked_array(series_to_arrow(result[field.name], field.type))
            columns.append(_cast(values.combine_chunks(), field.type))
        except (KeyError, pa.ArrowException) as error:
            raise CupolaError(
                f"The model's output {field.name!r} is {field.type} for its first rows, but not "
                f"for others ({error}). Return it always, and declare its type in api()."
            ) from error
    return columns


def _cast(values: pa.Array, kind: pa.DataType) -> pa.Array:
    """Cast safely. Arrow's own safe cast would still make 0.1 true, and drop a struct's fields."""
    if (same := cast_if_lossless(values, kind)) is not None:
        return same
    cast = values.cast(kind)
    may_lose = pa.types.is_boolean(kind) or pa.types.is_struct(kind) or kind == pa.float32()
    if may_lose and not same_values(cast.cast(values.type), values):
        raise pa.ArrowInvalid(f"{values.type} values would change")
    return cast


def _repeats(column: pa.Array, given: pa.ChunkedArray) -> bool:
    cast = cast_if_lossless(column, given.type)
    return cast is not None and same_values(pa.chunked_array(cast), given)


def _arrow_type(declared: Any) -> pa.DataType | None:
    if get_origin(declared) is list and (item := _arrow_type(get_args(declared)[0])):
        return pa.list_(item)
    return _DECLARED_TYPES.get(declared)
