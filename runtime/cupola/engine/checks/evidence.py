"""Says why a check failed, with few of the user's values, since what it says is stored."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa

from cupola.catalog.formatting import as_cell, clipped
from cupola.core.redaction import redact_setting
from cupola.core.terminal import printable
from cupola.engine.checks.database import ROWS, Query
from cupola.engine.checks.duckdb_sql import Compiler, Condition, Failures, Figures
from cupola.engine.checks.measurements import Measurements
from cupola.engine.checks.values import TIMES, Value

_MAX_EXAMPLES = 3
_MAX_PARTS = 5
_MAX_COLUMNS = 8


@dataclass(frozen=True)
class Evidence:
    """Queries a table for the counts and example rows that explain a failed check."""

    compiler: Compiler
    measurements: Measurements
    run: Callable[[Query], pa.Table]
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
            failures = self.compiler.failing_rows(condition)
            key = self.compiler.table.columns[:1] if self.shows_first_column else []
            yield self._counted(replace(failures, values=(*failures.values, *key)))
            return
        for part in condition.evidence:
            if isinstance(part, str):
                yield printable(part)
            elif isinstance(part, Failures):
                yield self._counted(part)
            elif isinstance(part, Figures):
                shown = _shown(part.values)
                yield _lines(shown, self.measurements.values(list(map(_selected, shown))))
            elif not self.measurements.passes([part])[0]:
                yield from self._parts(part)

    def _counted(self, failures: Failures) -> str:
        count = self.measurements.values([failures.count])[0][0].as_py()
        shown = _shown(failures.values)
        cells = ", ".join(map(_selected, shown))
        sql = f"SELECT {cells} FROM {ROWS} {failures.clauses} LIMIT {_MAX_EXAMPLES}"
        examples = self.run(self.compiler.query(sql, failures.group_keys))[:_MAX_EXAMPLES]
        noun = "group" if failures.group_keys else "row"
        return f"{count:,} {noun}(s) fail, such as:\n{_lines(shown, examples)}"


def _shown(values: Sequence[Value]) -> list[Value]:
    return list(dict.fromkeys(values))[:_MAX_COLUMNS]


def _selected(value: Value) -> str:
    """Return SQL for a value. A time is text, since one that fails may be beyond Python's."""
    return f"({value.sql})::VARCHAR" if value.family in TIMES else value.sql


def _lines(shown: Sequence[Value], found: pa.Table) -> str:
    rows = zip(*(column.to_pylist() for column in found.columns), strict=True)
    return "\n".join(dict.fromkeys(", ".join(map(_cell, shown, row)) for row in rows))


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
