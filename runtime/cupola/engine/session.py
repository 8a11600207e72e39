"""Spark's settings: those of every session, and those that last for one job."""

import json
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from pyspark.sql import SparkSession

from cupola.core.conf import usable_cores

_EVERYWHERE = {
    "spark.app.name": "cupola",
    "spark.sql.ansi.enabled": "false",  # Foundry code was written for Spark 3.
    "spark.sql.session.timeZone": "UTC",
    "spark.sql.parquet.outputTimestampType": "TIMESTAMP_MICROS",  # Arrow misreads INT96.
    "spark.sql.parquet.datetimeRebaseModeInRead": "CORRECTED",  # As Arrow, and as Spark 4.
    "spark.sql.parquet.datetimeRebaseModeInWrite": "CORRECTED",
    "spark.sql.execution.arrow.pyspark.enabled": "true",
    "spark.hadoop.parquet.page.verify-checksum.enabled": "true",
    "spark.ui.showConsoleProgress": "false",
}


def with_defaults(settings: Mapping[str, str]) -> dict[str, str]:
    os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    defaults = dict(_EVERYWHERE)
    if settings["spark.master"].startswith("local"):
        os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
        defaults |= {
            "spark.driver.host": "127.0.0.1",
            "spark.ui.enabled": "false",
            "spark.sql.artifact.isolation.enabled": "false",  # As in Spark 3. It slows class loads.
            "spark.sql.shuffle.partitions": str(4 * usable_cores()),
            "spark.executorEnv.PYTHONPATH": os.pathsep.join(filter(None, sys.path)),
        }
    return {**defaults, **settings}


@contextmanager
def job_settings(spark: SparkSession, settings: Mapping[str, str]) -> Iterator[None]:
    """Afterwards, settings are as they were, even those that the job changed itself."""
    before = _all_settings(spark)
    try:
        for key, value in settings.items():
            spark.conf.set(key, value)
        yield
    finally:
        if SparkSession.getActiveSession():  # The job may have stopped it.
            for key, value in _all_settings(spark).items():
                if key not in before:
                    spark.conf.unset(key)
                elif before[key] != value:
                    spark.conf.set(key, before[key])


def _all_settings(spark: SparkSession) -> dict[str, str]:
    """`conf.getAll` came with Spark 4."""
    jvm: Any = spark._jvm
    settings = jvm.scala.collection.JavaConverters.mapAsJavaMap(
        spark._jsparkSession.conf().getAll()
    )
    # As one text, since each entry would otherwise be several calls to Java.
    text = jvm.com.fasterxml.jackson.databind.ObjectMapper().writeValueAsString(settings)
    return dict(json.loads(text))
