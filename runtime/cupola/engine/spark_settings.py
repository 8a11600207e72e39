"""Applies Spark's settings: those of every session, and those that last for one job."""

import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from pyspark.sql import SparkSession

from cupola.core.conf import usable_cores
from cupola.spark.capabilities import capabilities
from cupola.spark.locations import file_uri
from cupola.spark.settings import set_checkpoint_folder, temporary_settings

PYTHON_PATH = "spark.executorEnv.PYTHONPATH"

# Foundry runs Spark 3.5. These undo the changes to values in Spark 4; 3.5 ignores those it lacks.
_AS_SPARK_3 = {
    "spark.sql.ansi.enabled": "false",
    "spark.sql.execution.pandas.convertToArrowArraySafely": "false",
    "spark.sql.execution.pandas.inferPandasDictAsMap": "true",
    "spark.sql.execution.pyspark.binaryAsBytes": "false",
    "spark.sql.execution.pythonUDF.arrow.enabled": "false",
    "spark.sql.execution.pythonUDTF.arrow.enabled": "false",
    "spark.sql.icu.caseMappings.enabled": "false",
    "spark.sql.legacy.bangEqualsNot": "true",
    "spark.sql.legacy.codingErrorAction": "true",
    "spark.sql.legacy.consecutiveStringLiterals.enabled": "true",
    "spark.sql.legacy.decimal.retainFractionDigitsOnTruncate": "true",
    "spark.sql.legacy.disableMapKeyNormalization": "true",
    "spark.sql.legacy.javaCharsets": "true",
    "spark.sql.legacy.timeParserPolicy": "EXCEPTION",
    "spark.sql.legacy.truncateForEmptyRegexSplit": "true",
    "spark.sql.pyspark.legacy.inferMapTypeFromFirstPair.enabled": "true",
}
_SESSION_DEFAULTS = _AS_SPARK_3 | {
    "spark.sql.session.timeZone": "UTC",
    "spark.sql.parquet.outputTimestampType": "TIMESTAMP_MICROS",  # Arrow misreads INT96.
    "spark.sql.parquet.datetimeRebaseModeInRead": "CORRECTED",  # As Arrow, and as Spark 4.
    "spark.sql.parquet.datetimeRebaseModeInWrite": "CORRECTED",
    # Unlike Spark 3.5. Without Arrow, the missing texts of pandas 3 would become "nan".
    "spark.sql.execution.arrow.pyspark.enabled": "true",
    # With it, an Arrow or pandas UDF fails on Parquet files that have a vector column.
    "spark.sql.execution.arrow.pythonUDF.columnarInput.enabled": "false",
}
_HADOOP_DEFAULTS = {"parquet.page.verify-checksum.enabled": "true"}
_JVM_DEFAULTS = {
    "spark.app.name": "cupola",
    "spark.ui.showConsoleProgress": "false",
    **{f"spark.hadoop.{key}": value for key, value in _HADOOP_DEFAULTS.items()},
}


def with_defaults(settings: Mapping[str, str]) -> dict[str, str]:
    """Add Cupola's defaults to these settings, and set the environment that Spark needs."""
    os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    defaults = _SESSION_DEFAULTS | _JVM_DEFAULTS
    if settings["spark.master"].startswith("local"):
        os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
        defaults |= {
            "spark.driver.host": "127.0.0.1",
            "spark.ui.enabled": "false",
            "spark.sql.artifact.isolation.enabled": "false",  # As in Spark 3. It slows class loads.
            "spark.sql.shuffle.partitions": str(4 * usable_cores()),
            PYTHON_PATH: os.pathsep.join(filter(None, sys.path)),
        }
    else:  # Python UDFs get timestamps in their process's zone, which must be the job's.
        defaults["spark.executorEnv.TZ"] = "UTC"
    return {**defaults, **settings}


def with_connect_defaults(settings: Mapping[str, str]) -> dict[str, str]:
    """Add Cupola's defaults to a Connect session's settings, which also reach Hadoop's readers."""
    return {**_SESSION_DEFAULTS, **_HADOOP_DEFAULTS, **settings}


@contextmanager
def job_settings(
    spark: SparkSession, settings: Mapping[str, str], scratch: Path | None = None
) -> Iterator[None]:
    """Apply a job's settings for the block, and on one machine keep checkpoints in `scratch`."""
    with temporary_settings(spark, settings):
        if scratch and not capabilities(spark).is_cluster:
            set_checkpoint_folder(spark, file_uri(scratch / "checkpoints"))
        yield
