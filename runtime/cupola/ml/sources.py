"""Reads a table's schema and batches in one way, whatever kind of table the user passed."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import pyarrow as pa

from cupola.core.errors import CupolaError, did_you_mean
from cupola.data.dataset_view import DatasetView
from cupola.data.parquet import rows_per_batch
from cupola.data.schema import Schema
from cupola.ml.tables import whole_table
from cupola.spark.table_schema import TableSchema
from cupola_adapters import vectors
from cupola_adapters.encoder import family, from_pandas_column
from cupola_adapters.input_check import resolve_columns
from cupola_adapters.spec import ModelSpec


class Source:
    """Wraps a pandas frame, a dataset's view or a Spark frame for reading.

    A transform's input gives all its rows, also in an incremental run. A table of only the added
    rows is refused unless `may_be_partial`. Errors call the table `what`.
    """

    def __init__(self, data: Any, what: str = "The data", may_be_partial: bool = False) -> None:
        """An input gives all its rows, also in an incremental run."""
        self.wrapped = wrapped = whole_table(data, what, may_be_partial)
        self.table: Any = vars(wrapped)["view" if "view" in vars(wrapped) else "frame"]
        self.what = what
        self._converted: dict[str, pa.Array] = {}
        self.schema: Schema | None = None
        """The schema is None for pandas, whose columns are converted only as they are needed."""
        self.rows: int | None = None
        """The number of rows, which is None for a Spark frame."""
        if wrapped.is_in_memory:
            self.table = data.rename(columns=str)
            self.names, self.rows = list(self.table.columns), len(data)
            return
        if isinstance(self.table, DatasetView):
            self.schema, self.rows = self.table.schema, self.table.rows
        else:
            self.schema = Schema.from_spark(self.table.schema)
        self.names = list(self.schema.types)
        self._types = self.schema.to_arrow()

    def require(self, keyword: str, names: Sequence[str]) -> None:
        """Raise unless the table has all these columns, which the user gave as `keyword`."""
        if missing := sorted(set(names) - set(self.names)):
            name = missing[0]
            raise CupolaError(
                f"{self.what} has no column {name!r}, which {keyword} names."
                + did_you_mean(name, self.names)
            )

    def type_of(self, name: str) -> pa.DataType:
        """Return a column's Arrow type."""
        return self._types.field(name).type if self.schema else self._column(name).type

    def holds_times(self, name: str) -> bool:
        """Tell whether a column has a temporal type."""
        return _family(self.type_of(name)) == "times"

    @cached_property
    def table_schema(self) -> TableSchema:
        """Return the schema in the form that a model checks its input against."""
        return TableSchema.of(self.schema) if self.schema else TableSchema.of_pandas(self.table)

    def resolve(self, spec: ModelSpec) -> list[str]:
        """Return the columns that a model reads here, or refuse if it would misread them."""
        return resolve_columns(spec, self.table_schema)

    def first(self, name: str) -> pa.Array:
        """Return one value of a column, or none if the table is empty."""
        if not self.schema:
            return self._column(name)[:1]
        return self.wrapped.head(1, [name])[name].combine_chunks()

    def batches(self, names: Sequence[str]) -> Iterator[pa.RecordBatch]:
        """Read these columns in this process. The table must not be a Spark frame."""
        if self.schema:
            yield from DatasetView.reader(self.table.spans, self.schema.select(names).to_arrow())
        else:
            table = pa.table({name: self._column(name) for name in names})
            yield from table.to_batches(rows_per_batch(len(names)))

    def _column(self, name: str) -> pa.Array:
        if name not in self._converted:
            values = from_pandas_column(self.table[name])
            is_arrow = isinstance(values, pa.Array | pa.ChunkedArray)
            self._converted[name] = values if is_arrow else pa.array(values)
        return self._converted[name]

    def check_like(self, other: Source, names: Sequence[str]) -> None:
        """Raise unless these columns hold the same kinds of value as in the training data."""
        for name in names:
            found, expected = (_family(source.type_of(name)) for source in (self, other))
            if found != expected and "null" not in (found, expected):
                raise CupolaError(
                    f"{self.what} holds {found} in {name!r}, and the training data {expected}. "
                    "Convert one of them."
                )


def _family(kind: pa.DataType) -> str:
    if vectors.is_vector(kind):
        return "vectors"
    plain = kind.value_type if pa.types.is_dictionary(kind) else kind
    return "times" if pa.types.is_temporal(plain) else family(plain)
