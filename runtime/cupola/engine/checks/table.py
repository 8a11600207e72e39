"""Presents a dataset to DuckDB for checks: its columns by name, and scans of some of them."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from uuid import uuid4

import duckdb
import pyarrow as pa

from cupola.core.errors import CupolaError, did_you_mean
from cupola.data.dataset_view import DatasetView
from cupola.engine.checks.values import Value, text_literal

_NAME_PART = r"`(?:[^`]|``)*`|[^.`]+"


class AbsentColumnError(Exception):
    """Signals that a check names a column that the dataset lacks."""


class Table:
    """Presents a dataset to DuckDB, with numbered columns so that no user's name is read as SQL."""

    def __init__(self, database: duckdb.DuckDBPyConnection, view: DatasetView) -> None:
        self._database, self._view, self.schema = database, view, view.schema
        self._streams: list[_Stream] = []
        fields = self.schema.without_spark_only_columns().to_arrow()
        self.columns = [Value(f"column_{i}", f.type, f.name) for i, f in enumerate(fields)]
        self._by_lower_case = {column.name.lower(): column for column in self.columns}

    @property
    def read_error(self) -> CupolaError | None:
        """Return the reason why a scan failed, if the files were at fault."""
        return next((stream.error for stream in self._streams if stream.error), None)

    def scan(self, *expressions: str) -> str:
        """Return what to put after FROM, to read only the columns in these pieces of SQL."""
        mentioned = set(re.findall(r"column_\d+", " ".join(expressions)))
        used = [column for column in self.columns if column.sql in mentioned]
        if not used:
            return f"range({self._view.rows})"
        view = replace(self._view, schema=self.schema.select(column.name for column in used))
        self._streams.append(_Stream(view, [column.sql for column in used]))
        name = f"scan_{uuid4().hex}"
        self._database.register(name, self._streams[-1])
        return name

    def column(self, name: str) -> Value:
        """Find a column as Spark does, or else by a whole name that has dots or backticks."""
        found = None
        if re.fullmatch(rf"(?:{_NAME_PART})(?:\.(?:{_NAME_PART}))*", name):
            top, *fields = map(_without_backticks, re.findall(_NAME_PART, name))
            found = self._by_lower_case.get(top.lower())
            for field in fields:
                found = found and _field_of(found, field)
        found = found or self._by_lower_case.get(name.lower())
        if not found:
            known = self.schema.types
            unread = [each for each in known if each.lower() == name.partition(".")[0].lower()]
            self.schema.select(unread).check_readable_without_spark()
            raise AbsentColumnError(f"There is no column {name!r}.{did_you_mean(name, known)}")
        return found


def _without_backticks(part: str) -> str:
    return part[1:-1].replace("``", "`") if part.startswith("`") else part


def _field_of(parent: Value, name: str) -> Value | None:
    path = f"{parent.name}.{name}"
    if parent.family == "map" and pa.types.is_string(parent.type.key_type):
        sql = f"map_extract_value({parent.sql}, {text_literal(name)})"
        return Value(sql, parent.type.item_type, path)
    if parent.family == "struct":
        for position, field in enumerate(parent.type, start=1):
            if field.name.lower() == name.lower():
                return Value(f"struct_extract_at({parent.sql}, {position})", field.type, path)
    return None


@dataclass
class _Stream:
    """Gives the rows batch by batch. Arrow's own scanner would read ahead without limit."""

    view: DatasetView
    names: list[str]
    error: CupolaError | None = None
    """The error met in reading, kept because DuckDB replaces it with one of its own."""

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        schema = pa.schema(zip(self.names, self.view.schema.to_arrow().types, strict=True))
        return pa.RecordBatchReader.from_batches(schema, self._batches()).__arrow_c_stream__()

    def _batches(self) -> Iterator[pa.RecordBatch]:
        try:
            for batch in self.view.batches():
                yield batch.rename_columns(self.names)
        except CupolaError as error:
            self.error = error
            raise
