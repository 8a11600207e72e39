"""Chooses an output's stored types, where the library that made its rows forgot them."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np
import pandas as pd
import pyarrow as pa

from cupola.data.dataset_view import DatasetView
from cupola.data.pandas_conversion import (
    cast_to_first_lossless,
    from_pandas,
    series_to_arrow,
    with_room_for_later_rows,
)
from cupola.data.schema import Schema, cast_if_lossless
from cupola.engine.io.pandas_origins import original_type


class OutputTypes:
    """Gives a column its stored type, or that of an input's column of its name, if it can.

    No value is ever changed for that, and a type that the user's code chose is kept.
    """

    def __init__(self, inputs: Iterable[DatasetView], stored: Schema) -> None:
        """Collect the known types. `stored` has the columns that the rows are appended to."""
        self._stored = stored.without_spark_only_columns().by_column()
        self._inputs: dict[str, list[Schema]] = defaultdict(list)
        for view in inputs:
            for name, schema in view.schema.without_spark_only_columns().by_column().items():
                self._inputs[name].append(schema)

    def known_type(self, name: str) -> pa.DataType | None:
        """Give the type of the stored column of this name, or else of an input's."""
        return next((schema.to_arrow()[0].type for schema in self._candidates(name)), None)

    def from_pandas(self, frame: pd.DataFrame) -> pa.Table:
        """Convert a frame to Arrow, restoring the types that pandas forgot."""
        return from_pandas(frame, self._convert)

    def schema_for(self, rows: pa.Schema) -> Schema:
        """Choose the stored schema. Arrow has no type for a vector, or for a column of nulls."""
        return Schema.concatenated(map(self._column_for, rows))

    def _candidates(self, name: str) -> list[Schema]:
        if name in self._stored:
            return [self._stored[name]]
        return self._inputs[name]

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
        original = original_type(values)
        if values.dtype == np.float64:
            # Computed floats stay floats, even on a day when they are all whole or all null.
            column = series_to_arrow(values)
            return cast_to_first_lossless(column, original) if original else column
        namesakes = [schema.to_arrow()[0].type for schema in self._inputs[str(values.name)]]
        kinds = [original, *namesakes] if original else namesakes
        for kind in kinds:
            column = series_to_arrow(values, kind)
            if column.type == kind:
                return column
        column = series_to_arrow(values, kinds[0] if kinds else None)
        return with_room_for_later_rows(column) if values.dtype == object else column
