"""Presents a dataset to DuckDB for checks: its columns by name, and scans of some of them."""

import re
from dataclasses import replace

import pyarrow as pa

from cupola.core.errors import did_you_mean
from cupola.data.dataset_view import DatasetView
from cupola.engine.checks.database import Scan
from cupola.engine.checks.values import Value, text_literal

_NAME_PART = r"`(?:[^`]|``)*`|[^.`]+"


class AbsentColumnError(Exception):
    """Signals that a check names a column that the dataset lacks."""


class Table:
    """Presents a dataset to DuckDB, with numbered columns so that no user's name is read as SQL."""

    def __init__(self, view: DatasetView, prefix: str) -> None:
        self.view, self.schema, self._prefix = view, view.schema, prefix
        fields = self.schema.without_spark_only_columns().to_arrow()
        self.columns = [Value(f"{prefix}_{i}", f.type, f.name) for i, f in enumerate(fields)]
        self._by_lower_case = {column.name.lower(): column for column in self.columns}

    def scan(self, sql: str) -> Scan:
        """Return a scan of only the columns that this SQL mentions."""
        mentioned = set(re.findall(rf"{self._prefix}_\d+", sql))
        used = [column for column in self.columns if column.sql in mentioned]
        view = replace(self.view, schema=self.schema.select(column.name for column in used))
        return Scan(view, tuple(column.sql for column in used))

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
