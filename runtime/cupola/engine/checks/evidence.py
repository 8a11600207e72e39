"""Says why a check failed, with few of the user's values, since what it says is stored."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import duckdb

from cupola.catalog.formatting import as_cell, clipped
from cupola.core.redaction import redact_setting
from cupola.core.terminal import printable
from cupola.engine.checks.duckdb_sql import Condition, Figures
from cupola.engine.checks.table import Table
from cupola.engine.checks.values import TIMES, Value

_MAX_EXAMPLES = 3
_MAX_PARTS = 5
_MAX_COLUMNS = 8


@dataclass(frozen=True)
class Evidence:
    """Queries a table for the counts and example rows that explain a failed check."""

    database: duckdb.DuckDBPyConnection
    table: Table
    passes: Callable[[Sequence[Condition]], list[bool]]
    shows_first_column: bool
    """Whether to show the first column, usually the key by which a failing row can be found."""

    def of(self, condition: Condition) -> str:
        """Describe the first few parts of a condition that fail."""
        parts: dict[str, None] = {}
        for part in self._parts(condition):
            parts[part] = None
            if len(parts) == _MAX_PARTS:
                break
        return "\n".join(parts)

    def _parts(self, condition: Condition) -> Iterator[str]:
        yield from map(printable, condition.absent)
        if condition.by_row:
            key = self.table.columns[:1] if self.shows_first_column else []
            shown = [*condition.columns, *key]
            scan = self.table.scan(*(column.sql for column in shown))
            yield self._counted("row", shown, f"FROM {scan} WHERE NOT ({condition.sql})")
            return
        for part in condition.evidence:
            if isinstance(part, str):
                yield printable(part)
            elif isinstance(part, Figures) and part.is_grouped:
                yield self._counted("group", part.values, part.source)
            elif isinstance(part, Figures):
                yield self._examples(part.values, part.source)
            elif not self.passes([part])[0]:
                yield from self._parts(part)

    def _counted(self, noun: str, values: Sequence[Value], source: str) -> str:
        [(count,)] = self.database.execute(f"SELECT count(*) FROM (SELECT 1 {source})").fetchall()
        return f"{count:,} {noun}(s) fail, such as:\n{self._examples(values, source)}"

    def _examples(self, values: Sequence[Value], source: str) -> str:
        shown = list(dict.fromkeys(values))[:_MAX_COLUMNS]
        # As text, since a date that fails a check may be beyond Python's.
        cells = ", ".join(f"({v.sql})::VARCHAR" if v.family in TIMES else v.sql for v in shown)
        found = self.database.sql(f"SELECT {cells} {source} LIMIT {_MAX_EXAMPLES}").to_arrow_table()
        lines = (
            ", ".join(map(_cell, shown, row))
            for row in zip(*(column.to_pylist() for column in found.columns), strict=True)
        )
        return "\n".join(dict.fromkeys(lines))


def _cell(value: Value, content: Any) -> str:
    shown = as_cell(_redacted(value.source or value.name, content))
    return printable(f"{clipped(value.name)}={shown}")


def _redacted(name: str, content: Any) -> Any:
    """Hide what a column, a struct's field or a map's key names as a secret."""
    match content:
        case None:
            return None
        case dict():
            content = {key: _redacted(key, item) for key, item in content.items()}
        case list():
            content = [_redacted(name, item) for item in content]
        case (key, item):
            content = (key, _redacted(str(key), item))
    return redact_setting(name, content)
