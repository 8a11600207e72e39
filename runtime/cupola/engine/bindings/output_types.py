"""The types that an output is stored with, where the library that made its rows forgot them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

import numpy as np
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
from cupola.core.parquet import rows_per_batch
from cupola.core.schema import Schema, cast_if_lossless
from cupola.core.view import DatasetView


class _InputColumn(NamedTuple):
    schema: Schema
    view: DatasetView

    @property
    def type(self) -> pa.DataType:
        return self.schema.to_arrow()[0].type

    def has_nulls(self) -> bool:
        return any(batch[0].null_count for batch in self._alone.batches())

    def holds(self, values: pa.Array) -> bool:
        """Tell whether each of the values is in this column, or is a key of this map."""
        missing = values.drop_null().unique()
        view, schema = self._alone, self.schema.to_arrow()
        # Parts as large as the search keep the time linear.
        for part in view.divided(max(len(missing), rows_per_batch(1))):
            if not len(missing):
                break
            found = view.reader(part, schema).read_all()[0]
            if pa.types.is_map(found.type):
                found = pa.chunked_array([maps.keys for maps in found.chunks], found.type.key_type)
            missing = missing.filter(pc.invert(pc.is_in(missing, found.combine_chunks())))
        return not len(missing)

    @property
    def _alone(self) -> DatasetView:
        return replace(self.view, schema=self.schema)


class OutputTypes:
    """A column takes the stored type, or that of an input's column of its name, if it can.

    No value is ever changed for that, and a type that the user's code chose is kept.
    """

    def __init__(self, inputs: Iterable[DatasetView], stored: Schema) -> None:
        """`stored` has the columns that the rows are appended to, if they are."""
        self._stored = stored.without_spark_only_columns().by_column()
        self._inputs: dict[str, list[_InputColumn]] = defaultdict(list)
        self._maps: list[_InputColumn] = []
        for view in inputs:
            for name, schema in view.schema.without_spark_only_columns().by_column().items():
                self._inputs[name].append(column := _InputColumn(schema, view))
                if schema.types[name].startswith("map<"):
                    self._maps.append(column)

    def known_type(self, name: str) -> pa.DataType | None:
        """Give the type of the stored column of this name, or else of an input's."""
        return next((schema.to_arrow()[0].type for schema in self._candidates(name)), None)

    def from_pandas(self, frame: pd.DataFrame) -> pa.Table:
        return from_pandas(frame, self._convert)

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
            if (integers := _as_integers(values, column, source)) is not None:
                return integers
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
                if typed.type == source.type.key_type and source.holds(typed):
                    yield series_to_arrow(values, source.type)


def _as_integers(values: pd.Series, column: pa.Array, source: _InputColumn) -> pa.Array | None:
    """pandas makes floats of integers with nulls. They go back if they are the input's own."""
    if values.dtype != np.float64 or not pa.types.is_integer(source.type):
        return None
    integers = cast_if_lossless(column, source.type)
    if integers is None or not (column.null_count or source.has_nulls()):
        return None
    return integers if source.holds(integers) else None
