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

_DIALECT = "quote='\"', escape='\"', comment='', all_varchar=true"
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
_NULLS = "('', 'NA', 'N/A', 'n/a', 'NULL', 'null')"


@contextmanager
def read_csv(
    file: Path, appended_to: Schema | None, skip_lines: int
) -> Iterator[pa.RecordBatchReader]:
    if not file.stat().st_size:
        raise CupolaError(f"{file} is empty. A CSV file needs at least a header line.")
    stored = appended_to.types if appended_to else {}
    try:
        with duckdb.connect() as database:
            database.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
            text = _TextTable(database, file, skip_lines)
            names = text.header()
            kinds = _column_types(text, [stored.get(name) for name in names])
            typed = [
                f"CAST({_value(column)} AS {_TYPES[kind][0]})" if kind else column
                for column, kind in kinds.items()
            ]
            batches = text.select(typed).to_arrow_reader(65_536)
            schema = pa.schema(zip(names, batches.schema.types, strict=True))
            renamed = (batch.rename_columns(names) for batch in batches)
            yield pa.RecordBatchReader.from_batches(schema, renamed)
    except duckdb.Error as error:
        cause = re.split(r"\n\s*(?:Possible|The search space|file =)", str(error))[0].strip()
        raise CupolaError(
            f"Cannot read {file}: {cause.partition(': ')[2]}\n"
            "Save it as UTF-8, with the same number of fields in every row. "
            "If lines stand above the header, pass --skip-lines."
        ) from error


class _TextTable:
    """The file with every column as text."""

    def __init__(self, database: duckdb.DuckDBPyConnection, file: Path, skip_lines: int) -> None:
        self._database = database
        self._options: dict[str, Any] = {"path": glob.escape(str(file.resolve()))}
        # Told to pass over bad rows, the sniffer keeps the true delimiter; reading refuses them.
        [(delimiter, width)] = database.execute(
            f"SELECT Delimiter, len(Columns) FROM sniff_csv($path, {_DIALECT}, header=false, "
            f"ignore_errors=true{f', skip={skip_lines}' if skip_lines else ''})",
            self._options,
        ).fetchall()
        self.columns = [f"c{position}" for position in range(width)]
        self._options |= {
            "delimiter": delimiter if width > 1 else ",",
            "skip": skip_lines,
            "columns": dict.fromkeys(self.columns, "VARCHAR"),
        }

    def header(self) -> list[str]:
        rows = self.select(self.columns, header=False, limit="1").fetchall()
        if not rows or 2 * rows[0].count(None) > len(self.columns):
            raise CupolaError(
                f"Line {self._options['skip'] + 1} does not name most of the columns. "
                "If the header is further down, pass --skip-lines."
            )
        names = [(cell or "").strip() or f"_c{position}" for position, cell in enumerate(rows[0])]
        check_column_names(names)
        return names

    def select(self, expressions: list[str], header: bool = True, limit: str = "ALL") -> Any:
        return self._database.sql(
            f"SELECT {', '.join(expressions)} FROM (FROM read_csv($path, {_DIALECT}, "
            f"auto_detect=false, header={header}, sep=$delimiter, skip=$skip, columns=$columns) "
            f"LIMIT {limit})",
            params=self._options,
        )


def _column_types(text: _TextTable, stored: list[str | None]) -> dict[str, str | None]:
    """The first type that all of a column's values fit, or None for text.

    When appending, the stored type is tried first. The opening rows rule out most types cheaply.
    """
    preferred = dict(zip(text.columns, stored, strict=True))
    candidates = {
        column: [] if kind == "string" else sorted(_TYPES, key=lambda name: name != kind)
        for column, kind in preferred.items()
    }
    pairs = [(column, kind) for column, kinds in candidates.items() for kind in kinds]
    for (column, kind), fits in _all_fit(text, pairs, limit="2000").items():
        if fits is False:
            candidates[column].remove(kind)

    chosen: dict[str, str | None] = {}
    while pairs := [
        (c, kinds.pop(0)) for c, kinds in candidates.items() if kinds and c not in chosen
    ]:
        for (column, kind), fits in _all_fit(text, pairs, limit="ALL").items():
            if fits is not False:
                chosen[column] = kind if fits or kind == preferred[column] else None
    return {column: chosen.get(column) for column in text.columns}


def _all_fit(
    text: _TextTable, pairs: list[tuple[str, str]], limit: str
) -> dict[tuple[str, str], bool | None]:
    """For each column and type, whether every value fits; None if there are no values."""
    tests = [
        f"bool_and(regexp_full_match({_value(column)}, '{_TYPES[kind][1]}', 'i') AND "
        f"TRY_CAST({_value(column)} AS {_TYPES[kind][0]}) IS NOT NULL) "
        f"FILTER ({_value(column)} IS NOT NULL)"
        for column, kind in pairs
    ]
    answers = text.select(tests, limit=limit).fetchall()[0] if pairs else ()
    return dict(zip(pairs, answers, strict=True))


def _value(column: str) -> str:
    return f"(CASE WHEN trim({column}) NOT IN {_NULLS} THEN trim({column}) END)"
