"""Running a dataset's checks in one query, and showing what broke them."""

import re
from collections.abc import Iterator, Mapping, Sequence
from tempfile import TemporaryDirectory
from textwrap import indent

import duckdb

from cupola.catalog.wording import as_cell
from cupola.core.errors import CupolaError
from cupola.core.view import DatasetView
from cupola.engine.checks.sql import Compiler, Condition, identifier
from cupola.engine.orders import CheckResult
from transforms.api import Check

_ROWS_SHOWN = 5
_PARTS_SHOWN = 5
_COLUMNS_SHOWN = 8


def run_checks(
    checks: Sequence[Check], alias: str, argument: str, views: Mapping[str, DatasetView]
) -> list[CheckResult]:
    """`views` has the dataset under `argument`, and any others that the checks refer to."""
    compiler = Compiler(argument, {name: view.schema for name, view in views.items()})
    conditions = [compiler.condition(check.expectation) for check in checks]
    with (
        TemporaryDirectory() as spill,
        duckdb.connect(config={"temp_directory": spill}) as database,
    ):
        database.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
        if any("python_search" in condition.sql for condition in conditions):
            database.create_function("python_search", _search)
        for name, view in views.items():
            database.register(name, view.arrow_dataset())
        table = _Table(database, identifier(argument))
        try:
            verdicts = table.passes(conditions)
        except duckdb.Error:
            verdicts = [table.passes_alone(*pair) for pair in zip(checks, conditions, strict=True)]
        return [
            CheckResult(
                alias, check.name, check.on_error, passed, "" if passed else table.why(condition)
            )
            for check, condition, passed in zip(checks, conditions, verdicts, strict=True)
        ]


def raise_on_failures(results: Sequence[CheckResult]) -> None:
    if failed := [r for r in results if not r.passed and r.on_error == "FAIL"]:
        told = [f"{result}\n{indent(result.evidence, '  ')}".rstrip() for result in failed]
        raise CupolaError("\n".join([*told, "Nothing was committed. Mend the data or the check."]))


class _Table:
    def __init__(self, database: duckdb.DuckDBPyConnection, name: str) -> None:
        self._database, self._name = database, name

    def passes(self, conditions: Sequence[Condition]) -> list[bool]:
        tests = ", ".join(condition.whole for condition in conditions)
        return list(
            self._database.sql(f"SELECT count(*), {tests} FROM {self._name}").fetchall()[0][1:]
        )

    def passes_alone(self, check: Check, condition: Condition) -> bool:
        try:
            return self.passes([condition])[0]
        except duckdb.Error as error:
            cause = str(error).partition("\n")[0]
            raise CupolaError(f"Check {check.name!r} does not suit the columns: {cause}") from None

    def why(self, condition: Condition) -> str:
        return "\n".join(list(dict.fromkeys(self._evidence(condition)))[:_PARTS_SHOWN])

    def _evidence(self, condition: Condition) -> Iterator[str]:
        if condition.by_row:
            rows = self._database.sql(f"FROM {self._name} WHERE NOT ({condition.sql})")
            names = sorted(
                map(identifier, rows.columns), key=lambda n: n.lower() not in condition.sql.lower()
            )
            [(count,)] = rows.count("*").fetchall()
            examples = _shown(rows.select(", ".join(names[:_COLUMNS_SHOWN])))
            yield f"{count:,} row(s) fail, such as:\n{examples}"
            return
        for part in condition.evidence:
            if isinstance(part, str):
                found = self._database.sql(part)
                yield found.fetchall()[0][0] if found.columns == ["fault"] else _shown(found)
            elif not self.passes([part])[0]:
                yield from self._evidence(part)


def _shown(rows: duckdb.DuckDBPyRelation) -> str:
    records = rows.limit(_ROWS_SHOWN).to_arrow_table().to_pylist()
    return "\n".join(
        ", ".join(f"{k}={as_cell(v)}" for k, v in record.items()) for record in records
    )


def _search(text: str, pattern: str) -> bool:
    return bool(re.search(pattern, text))
