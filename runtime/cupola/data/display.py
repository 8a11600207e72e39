"""Turns a few rows into text for a terminal or a notebook, or into values for JSON."""

import json
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

import pyarrow as pa

from cupola.core.notebook import html_paragraph, html_table
from cupola.core.redaction import redact
from cupola.data.out_of_range_dates import displayable

CELL_LENGTH = 40
_NOTEBOOK_COLUMNS = 100
_VECTOR_FIELDS = ["type", "size", "indices", "values"]


def is_vector(kind: pa.DataType) -> bool:
    """Tell whether a type is the struct in which Spark ML stores a vector."""
    return bool(pa.types.is_struct(kind) and [field.name for field in kind] == _VECTOR_FIELDS)


def python_values(column: pa.Array | pa.ChunkedArray) -> list[Any]:
    """Return a column's values, with text for the dates that Python cannot hold."""
    values = displayable(pa.chunked_array(column) if isinstance(column, pa.Array) else column)
    if values.type == pa.float32():  # As a double, 0.1 would show as 0.10000000149011612.
        values = values.cast(pa.string()).cast(pa.float64())
    return list(values.to_pylist())


def cell_texts(column: pa.Array | pa.ChunkedArray, longest: int | None = CELL_LENGTH) -> list[str]:
    """Return a column's values as text, cut to `longest` characters.

    Secrets are hidden first, since one that was cut would not be recognised.
    """
    texts = (redact(_text(value, column.type, is_nested=False)) for value in python_values(column))
    return [t if not longest or len(t) <= longest else t[: longest - 1] + "…" for t in texts]


def json_rows(rows: pa.Table) -> list[dict[str, Any]]:
    """Return a dict for each row. A decimal with no places is an integer."""
    columns = [
        [int(v) if isinstance(v, Decimal) and v.as_tuple().exponent == 0 else v for v in values]
        for values in map(python_values, rows.columns)
    ]
    return [dict(zip(rows.column_names, row, strict=True)) for row in zip(*columns, strict=True)]


def rows_html(rows: pa.Table, types: Mapping[str, str] | None = None) -> str:
    """Return rows as an HTML table, with each column's type under its name."""
    names = rows.column_names[:_NOTEBOOK_COLUMNS]
    headings = [f"{name}\n{types[name]}" if types else name for name in names]
    columns = [cell_texts(column, 2 * CELL_LENGTH) for column in rows.columns[:_NOTEBOOK_COLUMNS]]
    hidden = rows.num_columns - len(names)
    more = html_paragraph(f"{hidden:,} more columns are not shown.") if hidden else ""
    return html_table(headings, zip(*columns, strict=True)) + more


def _text(value: Any, kind: pa.DataType, is_nested: bool = True) -> str:
    if value is None:
        return "null"
    if isinstance(value, str):
        is_plain = not is_nested and value == value.strip() and value not in ("", "null")
        return value if is_plain else json.dumps(value, ensure_ascii=False)
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, Decimal):
        return f"{value:f}"
    if is_vector(kind) and value["type"] in (0, 1):  # As Spark prints them.
        numbers = _text(value["values"], kind.field("values").type)
        indices = _text(value["indices"], kind.field("indices").type)
        return numbers if value["type"] else f"({value['size']}, {indices}, {numbers})"
    if pa.types.is_struct(kind):
        return "{" + ", ".join(f"{f.name}: {_text(value[f.name], f.type)}" for f in kind) + "}"
    if pa.types.is_map(kind):
        pairs = (f"{_text(k, kind.key_type)}: {_text(v, kind.item_type)}" for k, v in value)
        return "{" + ", ".join(pairs) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(_text(item, kind.value_type) for item in value) + "]"
    if isinstance(value, pa.MonthDayNano):
        return f"{value.months} months {value.days} days {value.nanoseconds / 1e9} seconds"
    return str(value)
