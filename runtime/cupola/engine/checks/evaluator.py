"""Runs a dataset's checks together, on the driver or the executors, and shows what broke them."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from textwrap import indent
from typing import TYPE_CHECKING

import pyarrow as pa

from cupola.core.conf import usable_cores
from cupola.core.errors import CupolaError
from cupola.core.redaction import first_line
from cupola.core.terminal import printable
from cupola.data.dataset_view import DatasetView
from cupola.engine.checks.database import OutOfMemoryError, Query, QueryError, open_database
from cupola.engine.checks.duckdb_sql import Compiler
from cupola.engine.checks.evidence import Evidence
from cupola.engine.checks.measurements import Measurements
from cupola.engine.messages import CheckResult
from transforms.api import Check

if TYPE_CHECKING:
    from pyspark.sql import SparkSession


def run_checks(
    checks: Sequence[Check],
    alias: str,
    argument: str,
    views: Mapping[str, DatasetView],
    spark: "SparkSession | None" = None,
) -> list[CheckResult]:
    """Run a dataset's checks, and return a result for each, with evidence if it failed.

    `views` has the dataset, already verified, under `argument`, and any others that the checks
    refer to. With a cluster's session, the executors read whatever is large.
    """
    executors = None
    if spark:
        from cupola.engine.checks.executors import Executors

        executors = Executors.of(spark, f"The checks of {alias}")

    with open_database(usable_cores()) as database:
        answers: dict[str, pa.Table] = {}

        @cache
        def verify_objects() -> None:
            """Verify what executors read, which is not this machine's cache."""
            for name in {argument, *compiler.looked_up}:
                views[name].verified()

        def run(query: Query) -> pa.Table:
            if query.sql not in answers:
                if executors and executors.should_run(query):
                    verify_objects()
                    answers[query.sql] = executors.run(query, database)
                else:
                    local = {name: scan.cached().batches for name, scan in query.scans.items()}
                    answers[query.sql] = database.run(query, local)
            return answers[query.sql]

        compiler = Compiler(database, argument, views)
        conditions = []
        for check in checks:
            with _naming_check_on_error(check, CupolaError):
                conditions.append(compiler.condition(check.expectation))
        for other in sorted(compiler.looked_up):
            views[other].verified(reads_copies=True)

        measurements = Measurements(database, compiler, run)
        verdicts: Sequence[bool | None] = [None] * len(checks)
        with suppress(QueryError):  # Then each is run alone, to find the one at fault.
            verdicts = measurements.passes(conditions)
        results = []
        for check, condition, verdict in zip(checks, conditions, verdicts, strict=True):
            evidence = Evidence(compiler, measurements, run, check.on_error == "FAIL")
            with _naming_check_on_error(check, QueryError):
                passed = measurements.passes([condition])[0] if verdict is None else verdict
                why = "" if passed else evidence.of(condition)
            results.append(CheckResult(alias, check.name, check.on_error, passed, why))
        return results


def raise_on_failures(results: Sequence[CheckResult]) -> None:
    """Raise `CupolaError`, with the evidence, if any check with `on_error="FAIL"` failed."""
    if failed := [r for r in results if not r.passed and r.on_error == "FAIL"]:
        messages = [f"{printable(str(r))}\n{indent(r.evidence, '  ')}".rstrip() for r in failed]
        raise CupolaError(
            "\n".join([*messages, "Nothing was committed. Mend the data or the check."])
        )


@contextmanager
def _naming_check_on_error(check: Check, fault: type[Exception]) -> Iterator[None]:
    try:
        yield
    except OutOfMemoryError as error:
        raise CupolaError(
            f"Check {check.name!r} could not finish: {printable(str(error))}\n"
            "Large checks spill to the temporary folder. Free memory or room there, or set TMPDIR."
        ) from None
    except fault as error:
        cause = printable(first_line(error))
        raise CupolaError(f"Check {check.name!r} does not suit the columns: {cause}") from None
