"""Runs checks on tables with no build, both on the driver and in Spark's tasks."""

import re

import pyarrow.parquet as pq
import pytest

from cupola.data.dataset_view import DatasetView
from cupola.engine.checks.evaluator import run_checks
from cupola.engine.checks.executors import MAX_ROWS_SETTING
from transforms.api import Check


@pytest.fixture(params=["driver", pytest.param("executors", marks=pytest.mark.slow)])
def session(request):
    """None, or a session in which a table of any size counts as large."""
    if request.param == "driver":
        yield None
        return
    spark = request.getfixturevalue("spark_session")
    spark.conf.set(MAX_ROWS_SETTING, "0")
    yield spark
    spark.conf.unset(MAX_ROWS_SETTING)


def counts(results):
    return [(r.passed, re.findall(r"[\d,]+ \w+\(s\) fail", r.evidence)) for r in results]


@pytest.fixture
def views_of(tmp_path):
    def stored(**tables):
        views = {}
        for index, (argument, table) in enumerate(tables.items()):
            pq.write_table(table, tmp_path / f"{index}.parquet")
            views[argument] = DatasetView.of_files([tmp_path / f"{index}.parquet"])
        return views

    return stored


@pytest.fixture
def checked(views_of, session):
    def results(expectations, on_error="WARN", **tables):
        """Those of the first table. Each keyword is an argument of the transform."""
        checks = [Check(each, str(index), on_error) for index, each in enumerate(expectations)]
        arguments = checks, "/rows", next(iter(tables)), views_of(**tables)
        found = run_checks(*arguments, session)
        if session:
            assert counts(found) == counts(run_checks(*arguments))
        return found

    return results


@pytest.fixture
def verdicts(checked):
    return lambda expectations, **tables: [r.passed for r in checked(expectations, **tables)]
