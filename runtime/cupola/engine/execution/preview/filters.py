"""Finds the rows of an input that meet a condition, which is written in DuckDB's SQL."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace

import duckdb
import numpy as np
import pyarrow as pa

from cupola.core.errors import CupolaError, listed
from cupola.core.redaction import first_line
from cupola.data.dataset_view import DatasetView
from cupola.engine.checks.database import Database, QueryError, open_database
from cupola.engine.execution.preview.options import UnknownColumnError
from cupola.engine.execution.preview.subqueries import subqueries_in, tables_in

_ROWS, _POSITION = "filtered rows", "position in batch"
_UNKNOWN_COLUMN = re.compile(r"Referenced (column|table) .* not found")
_UNKNOWN_TABLE = re.compile(r"Table with name .* does not exist")
_COLUMN_IN_ERROR = re.compile(r'column (?:name )?"(.*?)"')


@dataclass(frozen=True)
class RowFilter:
    """Applies a condition to batches of one input's rows."""

    condition: str
    name: str
    schema: pa.Schema
    """Has only the columns that the condition may use, so that no others are read to test it."""
    _database: Database

    def positions(self, batches: Iterable[pa.RecordBatch]) -> Iterator[int]:
        """Yield the position of each matching row in order, reading no further than is asked."""
        start = 0
        for batch in batches:
            yield from (start + position for position in self._matches(batch))
            start += len(batch)

    def check(self) -> None:
        """Raise unless the condition works on these columns, and means what it seems to.

        In SQL, a column that a subquery's table lacks is the outer row's, so that
        `id IN (SELECT id FROM other)` would keep every row.
        """
        self._matches(pa.RecordBatch.from_pylist([], self.schema))
        # With the rows named twice, only a qualified name can reach them.
        twice = f'"{_ROWS}" AS {_identifier(self.name)}, "{_ROWS}"'
        for subquery in subqueries_in(self.condition):
            try:
                self._database.select(f"SELECT EXISTS ({subquery}) FROM {twice}")
            except QueryError as error:
                column = found[1] if (found := _COLUMN_IN_ERROR.search(str(error))) else "COLUMN"
                table = self.name if self.name.isidentifier() else _identifier(self.name)
                raise CupolaError(
                    f"In the filter of {self.name}, the subquery ({subquery}) uses the column "
                    f"{column}, which its own tables lack. Correct the name, or write "
                    f"{table}.{column} if you mean the filtered row's."
                ) from None

    def _matches(self, batch: pa.RecordBatch) -> list[int]:
        numbered = batch.append_column(_POSITION, pa.array(np.arange(len(batch))))
        source = f'"{_ROWS}" AS {_identifier(self.name)}'
        sql = f'SELECT "{_POSITION}" FROM {source} WHERE (\n{self.condition}\n) ORDER BY 1'
        try:
            found = self._database.select(sql, **{_ROWS: pa.Table.from_batches([numbered])})
        except QueryError as error:
            message = f"The filter of {self.name} does not work: {error}"
            if _UNKNOWN_TABLE.search(str(error)):
                message += " A subquery reads the other inputs of the transform that it filters."
            if not _UNKNOWN_COLUMN.search(str(error)):
                raise CupolaError(message) from None
            raise UnknownColumnError(
                f"{message} It has {listed(self.schema.names, 20)}. Put text in single quotes."
            ) from None
        return list(found[0].to_pylist())


@contextmanager
def open_filter(
    condition: str, name: str, schema: pa.Schema, others: Mapping[str, DatasetView]
) -> Iterator[RowFilter]:
    """Check a condition against an input's columns. Its subqueries may read `others` by name."""
    try:
        duckdb.SQLExpression(condition)
    except duckdb.Error as error:
        raise CupolaError(
            f"The filter {condition!r} is not one condition in DuckDB's SQL: {first_line(error)}. "
            "Write it as in: orders: amount > 10 AND country = 'FR'"
        ) from None
    text = condition.lower().replace('""', '"')
    with open_database(1) as database:
        read = tables_in(condition)
        tables = {other: v.arrow_dataset() for other, v in others.items() if other.lower() in read}
        database.select("SET python_enable_replacements = false", **tables)
        on_all_columns = RowFilter(condition, name, schema, database)
        on_all_columns.check()
        used = [field for field in schema if field.name.lower() in text or "columns" in text]
        yield replace(on_all_columns, schema=pa.schema(used or list(schema)[:1]))


def _identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
