"""Runs a dataset's checks in one query, and shows what broke them."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from tempfile import TemporaryDirectory
from textwrap import indent

import duckdb

from cupola.core.conf import free_memory, scratch_folder, usable_cores
from cupola.core.errors import CupolaError
from cupola.core.redaction import first_line
from cupola.core.terminal import printable
from cupola.data.dataset_view import DatasetView
from cupola.engine.checks.duckdb_sql import Compiler, Condition
from cupola.engine.checks.evidence import Evidence
from cupola.engine.messages import CheckResult
from transforms.api import Check

# A JVM may hold most of the machine, so what does not fit in this goes to disk.
MIN_MEGABYTES = 512
MEGABYTES_PER_THREAD = 128
MAX_THREADS = 16


def run_checks(
    checks: Sequence[Check], alias: str, argument: str, views: Mapping[str, DatasetView]
) -> list[CheckResult]:
    """Run a dataset's checks, and return a result for each, with evidence if it failed.

    `views` has the dataset under `argument`, and any others that the checks refer to.
    """
    with _database() as database:
        compiler = Compiler(database, argument, views)
        conditions = []
        for check in checks:
            with _naming_check_on_error(check, compiler):
                conditions.append(compiler.condition(check.expectation))

        def passes(some: Sequence[Condition]) -> list[bool]:
            tests = ", ".join(condition.whole for condition in some)
            query = f"SELECT count(*), {tests} FROM {compiler.table.scan(tests)}"
            return list(database.execute(query).fetchall()[0][1:])

        def result(check: Check, condition: Condition, verdict: bool | None) -> CheckResult:
            passed = passes([condition])[0] if verdict is None else verdict
            evidence = Evidence(database, compiler.table, passes, check.on_error == "FAIL")
            why = "" if passed else evidence.of(condition)
            return CheckResult(alias, check.name, check.on_error, passed, why)

        verdicts: Sequence[bool | None] = [None] * len(checks)
        with suppress(duckdb.Error):  # Then each is run alone, to find the one at fault.
            verdicts = passes(conditions)
        results = []
        for check, condition, verdict in zip(checks, conditions, verdicts, strict=True):
            with _naming_check_on_error(check, compiler):
                try:
                    results.append(result(check, condition, verdict))
                except duckdb.OutOfMemoryException:  # Not every query can spill all that it holds.
                    database.execute(f"SET memory_limit = '{free_memory() // 2}B'")
                    results.append(result(check, condition, verdict))
        return results


def raise_on_failures(results: Sequence[CheckResult]) -> None:
    """Raise `CupolaError`, with the evidence, if any check with `on_error="FAIL"` failed."""
    if failed := [r for r in results if not r.passed and r.on_error == "FAIL"]:
        messages = [f"{printable(str(r))}\n{indent(r.evidence, '  ')}".rstrip() for r in failed]
        raise CupolaError(
            "\n".join([*messages, "Nothing was committed. Mend the data or the check."])
        )


@contextmanager
def _database() -> Iterator[duckdb.DuckDBPyConnection]:
    threads = min(usable_cores(), MAX_THREADS)
    with TemporaryDirectory(dir=scratch_folder()) as spill:
        settings: dict[str, str | bool | int | float | list[str]] = {
            "threads": threads,
            "memory_limit": f"{max(MIN_MEGABYTES, threads * MEGABYTES_PER_THREAD)}MiB",
            "temp_directory": spill,
            # Arrow would apply these filters, with other rules for NaN and for decimals.
            "disabled_optimizers": "filter_pushdown,join_filter_pushdown",
        }
        with duckdb.connect(config=settings) as database:
            database.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
            yield database


@contextmanager
def _naming_check_on_error(check: Check, compiler: Compiler) -> Iterator[None]:
    try:
        yield
    except duckdb.OutOfMemoryException as error:
        raise CupolaError(
            f"Check {check.name!r} could not finish: {printable(first_line(error))}\n"
            "Large checks spill to the temporary folder. Free memory or room there, or set TMPDIR."
        ) from None
    except (duckdb.Error, CupolaError) as error:
        if compiler.read_error:
            raise compiler.read_error from None
        cause = printable(first_line(error))
        raise CupolaError(f"Check {check.name!r} does not suit the columns: {cause}") from None
