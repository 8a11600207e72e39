"""Runs checks on a table in this process, with no build."""

import pyarrow.parquet as pq

from cupola.data.dataset_view import DatasetView
from cupola.engine.checks.evaluator import run_checks
from transforms.api import Check


def checked(folder, expectations, on_error="WARN", **tables):
    """The results on the first table. Each keyword is an argument of the transform."""
    views = {}
    for index, (argument, table) in enumerate(tables.items()):
        pq.write_table(table, folder / f"{index}.parquet")
        views[argument] = DatasetView.of_files([folder / f"{index}.parquet"])
    checks = [Check(each, str(index), on_error) for index, each in enumerate(expectations)]
    return run_checks(checks, "/rows", next(iter(tables)), views)


def verdicts(folder, expectations, **tables):
    return [result.passed for result in checked(folder, expectations, **tables)]
