"""Reading CSV. DuckDB finds the delimiter; a column gets a type only if no value is changed by it.

DuckDB's own guesses would read `T` as true and `01/02/2024` as February, drop rows that start
with `#`, and turn a ragged file into one column.
"""

import glob
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa

from cupola.core.errors import CupolaError
from cupola.core.schema import Schema, check_column_names

_DIALECT = "quote='\"', escape='\"', comment='', header=false, all_varchar=true"
_WHOLE = r"[+-]?(0|[1-9]\d*)"
_DATE = r"\d{4}-\d\d-\d\d"
_TIME = rf"{_DATE}[T ]\d\d:\d\d(:\d\d(\.\d+)?)?"
_FRACTION = r"[+-]?((0|[1-9]\d*)(\.\d*)?|\.\d+)(e[+-]?\d+)?|[+-]?(nan|inf|infinity)"
# Spark's name for a type: DuckDB's name, and how a value must be spelt. The first that fits wins.
_TYPES = {
    "long": ("BIGINT", _WHOLE),
    "decimal(38,0)": ("DECIMAL(38,0)", _WHOLE),
    "double": ("DOUBLE", _FRACTION),
    "boolean": ("BOOLEAN", "true|false"),
    "date": ("DATE", _DATE),
    "timestamp_ntz": ("TIMESTAMP", _TIME),
    "timestamp": ("TIMESTAMPTZ", rf"{_TIME} ?(z|[+-]\d\d(:?\d\d)?)?"),
}
_NULLS = "('', 'NA', 'N/A', 'NULL', 'null')"


@contextmanager
def read_csv(
    file: Path, appended_to: Schema | None, skip_lines: int
) -> Iterator[pa.RecordBatchReader]:
    try:
        with duckdb.connect() as database:
            database.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
            names, rows = _text_rows(database, file, skip_lines)
            stored = appended_to.types if appended_to else {}
            fitting = _fitting_types(rows)
            columns = [
                _converted(column, fitting[column], stored.get(name))
                for column, name in zip(rows.columns, names, strict=True)
            ]
            batches = rows.project(", ".join(columns)).to_arrow_reader(65_536)
            schema = pa.schema(zip(names, batches.schema.types, strict=True))
            yield pa.RecordBatchReader.from_batches(
                schema, (b.rename_columns(names) for b in batches)
            )
    except duckdb.Error as error:
        cause = re.split(r"\n\s*(?:Possible|The search space|file =)", str(error))[0].strip()
        raise CupolaError(
            f"Cannot read {file}: {cause.partition(': ')[2]}\n"
            "Save it as UTF-8, with a header line and the same number of fields in every row."
        ) from error


def _text_rows(
    database: duckdb.DuckDBPyConnection, file: Path, skip_lines: int
) -> tuple[list[str], duckdb.DuckDBPyRelation]:
    """The header, and the rows under it as text."""
    if not file.stat().st_size:
        raise CupolaError(f"{file} is empty. A CSV file needs at least a header line.")
    path = glob.escape(str(file.resolve()))
    skip = f", skip={skip_lines}" if skip_lines else ""
    sniff = (
        f"SELECT Delimiter, len(Columns) FROM sniff_csv(?, {_DIALECT}{skip}, ignore_errors=true)"
    )
    [(delimiter, width)] = database.execute(sniff, [path]).fetchall()
    options: dict[str, Any] = {
        "auto_detect": False,
        "sep": delimiter if width > 1 else ",",
        "quotechar": '"',
        "escapechar": '"',
        "skiprows": skip_lines,
        "columns": {f"c{position}": "VARCHAR" for position in range(width)},
    }
    header = database.read_csv(path, header=False, **options).limit(1).fetchone() or ()
    names = [(name or "").strip() or f"_c{position}" for position, name in enumerate(header)]
    check_column_names(names)
    return names, database.read_csv(path, header=True, **options)


def _fitting_types(rows: duckdb.DuckDBPyRelation) -> dict[str, list[str] | None]:
    """Per column, the types that all its values fit; None if it has no values."""
    tests = []
    for column in rows.columns:
        value = _value(column)
        fits = [
            f"CASE WHEN bool_and(regexp_full_match({value}, '{spelling}', 'i') "
            f"AND ({value} IS NULL OR TRY_CAST({value} AS {sql}) IS NOT NULL)) THEN '{name}' END"
            for name, (sql, spelling) in _TYPES.items()
        ]
        tests.append(f"CASE WHEN count({value}) > 0 THEN [{', '.join(fits)}] END")
    [found] = rows.query("text_rows", f"SELECT {', '.join(tests)} FROM text_rows").fetchall()
    return {c: f and list(filter(None, f)) for c, f in zip(rows.columns, found, strict=True)}


def _converted(column: str, fitting: list[str] | None, stored: str | None) -> str:
    """When appending, the stored type is kept wherever the new values allow."""
    kind = fitting[0] if fitting else "string"
    if stored and (fitting is None or stored in (*fitting, "string")):
        kind = stored
    sql = _TYPES[kind][0] if kind in _TYPES else None
    return f"CAST({_value(column)} AS {sql})" if sql else column


def _value(column: str) -> str:
    return f"(CASE WHEN trim({column}) NOT IN {_NULLS} THEN trim({column}) END)"
