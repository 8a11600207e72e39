"""The types that an output is stored with, where the library that made its rows forgot them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from cupola.core.errors import CupolaError
from cupola.core.frames import (
    cast_to_first_lossless,
    from_pandas,
    series_to_arrow,
    with_room_for_later_rows,
)
from cupola.core.parquet import rebatched, rows_per_batch
from cupola.core.schema import Schema, cast_if_lossless
from cupola.core.view import DatasetView


class _InputColumn(NamedTuple):
    schema: Schema
    view: DatasetView

    @property
    def type(self) -> pa.DataType:
        return self.schema.to_arrow()[0].type


class OutputTypes:
    """A column takes the stored type, or that of an input's column of its name, if it can.

    No value is ever changed for that, and a type that the user's code chose is kept.
    """

    def __init__(self, inputs: Iterable[DatasetView], stored: Schema) -> None:
        """`stored` has the columns that the rows are appended to, if they are."""
        self._stored = stored.without_spark_only_columns().by_column()
        self._inputs: dict[str, list[_InputColumn]] = defaultdict(list)
        self._maps: list[_InputColumn] = []
        self._views = list(inputs)
        for view in self._views:
            for name, schema in view.schema.without_spark_only_columns().by_column().items():
                self._inputs[name].append(column := _InputColumn(schema, view))
                if schema.types[name].startswith("map<"):
                    self._maps.append(column)

    def known_type(self, name: str) -> pa.DataType | None:
        """Give the type of the stored column of this name, or else of an input's."""
        return next((schema.to_arrow()[0].type for schema in self._candidates(name)), None)

    def from_pandas(self, frame: pd.DataFrame) -> pa.Table:
        table = from_pandas(frame, self._convert)
        columns = dict(zip(table.column_names, table.columns, strict=True))
        for view in self._views:
            floats = {
                name: column
                for name, column in columns.items()
                if column.type == pa.float64()
                and name not in self._stored
                and all(source.type != column.type for source in self._inputs[name])
            }
            columns |= _restored_integers(floats, view)
        return pa.table(columns)

    def schema_for(self, rows: pa.Schema) -> Schema:
        """Choose the stored schema. Arrow has no type for a vector, or for a column of nulls."""
        return Schema.concatenated(map(self._column_for, rows))

    def _candidates(self, name: str) -> list[Schema]:
        if name in self._stored:
            return [self._stored[name]]
        return [column.schema for column in self._inputs[name]]

    def _column_for(self, field: pa.Field) -> Schema:
        for known in self._candidates(field.name):
            if pa.types.is_null(field.type) or known.is_read_as(field):
                return known
        return Schema.from_arrow(pa.schema([field]))

    def _convert(self, values: pd.Series) -> pa.Array:
        if not (stored := self._stored.get(str(values.name))):
            return self._like_inputs(values)
        kind = stored.to_arrow()[0].type
        column = series_to_arrow(values, kind)
        if (cast := cast_if_lossless(column, kind)) is not None:
            return cast
        column = self._like_inputs(values)
        if pa.types.is_decimal(kind) and pa.types.is_decimal(column.type):  # An append may widen.
            precision = column.type.precision if column.type.scale == kind.scale else 38
            return cast_to_first_lossless(column, pa.decimal128(precision, kind.scale))
        return cast_to_first_lossless(column, kind)

    def _like_inputs(self, values: pd.Series) -> pa.Array:
        namesakes = self._inputs[str(values.name)]
        for source in namesakes:
            column = series_to_arrow(values, source.type)
            if column.type == source.type:
                return column
        if not namesakes and (renamed := next(self._as_renamed_map(values), None)) is not None:
            return renamed
        column = series_to_arrow(values, namesakes[0].type if namesakes else None)
        return with_room_for_later_rows(column) if values.dtype == object else column

    def _as_renamed_map(self, values: pd.Series) -> Iterator[pa.Array]:
        """Dicts are structs, unless their keys all come from a map of an input."""
        cells = values.dropna() if self._maps and values.dtype == object else ()
        if not len(cells) or not all(isinstance(cell, dict) for cell in cells):
            return
        keys = pd.Series(list(set(chain.from_iterable(cells))), dtype=object)
        for source in self._maps:
            with suppress(CupolaError, pa.ArrowNotImplementedError):
                typed = series_to_arrow(keys, source.type.key_type)
                [name] = source.schema.types
                if typed.type == source.type.key_type and _found_in(source.view, {name: typed}):
                    yield series_to_arrow(values, source.type)


def _restored_integers(floats: Mapping[str, pa.Array], view: DatasetView) -> dict[str, pa.Array]:
    """Undo pandas' making floats of integers with nulls, if they are still the input's values."""
    kinds = view.schema.types
    names = [name for name in floats if kinds.get(name) in ("byte", "short", "integer", "long")]
    casts = {
        f.name: cast_if_lossless(floats[f.name], f.type)
        for f in view.schema.select(names).to_arrow()
    }
    integers = {name: cast for name, cast in casts.items() if cast is not None}
    # With no null on either side, it was the user's code that made them floats.
    full = {name for name, column in integers.items() if not column.null_count}
    for batch in _columns_of(view, full):
        full -= {name for name in full if batch[name].null_count}
        if not full:
            break
    candidates = {name: column for name, column in integers.items() if name not in full}
    return {name: candidates[name] for name in _found_in(view, candidates)}


def _found_in(view: DatasetView, columns: Mapping[str, pa.Array]) -> list[str]:
    """Name the columns whose every value is in the view's column, or is a key of its map."""
    missing = {name: values.drop_null().unique() for name, values in columns.items()}
    # Batches as large as the search keep the time linear.
    rows = max([rows_per_batch(len(missing)), *map(len, missing.values())])
    for batch in rebatched(_columns_of(view, missing), rows):
        for name, values in missing.items():
            found = batch[name].keys if pa.types.is_map(batch[name].type) else batch[name]
            missing[name] = values.filter(pc.invert(pc.is_in(values, found)))
        if not any(map(len, missing.values())):
            break
    return [name for name, values in missing.items() if not len(values)]


def _columns_of(view: DatasetView, names: Iterable[str]) -> Iterable[pa.RecordBatch]:
    schema = view.schema.select(names)
    return replace(view, schema=schema).batches() if schema.types else ()
