"""Gives pytest the fixtures `spark_session` and `workspace`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

    from cupola.testing.harness import Harness


def pytest_addoption(parser: pytest.Parser) -> None:
    """Declare the `spark_slots` option."""
    parser.addini("spark_slots", "how many tasks the test session runs at once", default="4")


@pytest.fixture(scope="session")
def spark_session(
    pytestconfig: pytest.Config, tmp_path_factory: pytest.TempPathFactory
) -> Iterator[SparkSession]:
    """Yield one local session for all tests, with the settings that a build uses."""
    from cupola.engine.jvm import start_session
    from cupola.testing.warm_spark import warm_spark_session
    from cupola.warm import choice

    settings = {
        "spark.master": f"local[{pytestconfig.getini('spark_slots')}]",
        "spark.driver.memory": "2g",
        "spark.default.parallelism": "2",
        "spark.sql.shuffle.partitions": "2",
    }
    # pytest-xdist's processes have a new environment in each run, so could never reuse a JVM.
    if choice.is_wanted() and not hasattr(pytestconfig, "workerinput"):
        with warm_spark_session(settings) as spark:
            if spark:
                yield spark
                return
    spark = start_session(settings, tmp_path_factory.mktemp("spark"))
    yield spark
    spark.stop()


@pytest.fixture
def workspace(request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory) -> Harness:
    """Return an empty workspace. Spark starts when the first job runs."""
    from cupola.testing.harness import Harness

    return Harness(
        tmp_path_factory.mktemp("workspace"),
        spark=lambda: request.getfixturevalue("spark_session"),
        repository=request.config.rootpath,
    )
