"""Recognises Spark's sessions and frames, classic or Connect, without importing PySpark."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, TypeGuard

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

_CONNECT_SESSION = "pyspark.sql.connect.session"


def active_session() -> SparkSession | None:
    """Return the session if there is one, also on a thread that did not start it."""
    if connect := getattr(sys.modules.get(_CONNECT_SESSION), "SparkSession", None):
        found: SparkSession | None = connect.getActiveSession() or connect._default_session
        if found and not found.client.is_closed:
            return found
    classic = getattr(sys.modules.get("pyspark.sql"), "SparkSession", None)
    found = classic and classic._instantiatedSession
    return (classic.getActiveSession() or found) if classic and found else None


def session_zone() -> str:
    """Return the session's time zone, or UTC if there is no session."""
    spark = active_session()
    return str(spark.conf.get("spark.sql.session.timeZone")) if spark else "UTC"


def is_connect(spark: SparkSession) -> bool:
    """Tell whether this is a Spark Connect session, which has no JVM in this process."""
    return _is_instance(spark, _CONNECT_SESSION, "SparkSession")


def is_spark_frame(value: object) -> TypeGuard[DataFrame]:
    """Tell whether a value is a Spark DataFrame. On Spark 3.5, Connect's is an unrelated class."""
    homes = ("pyspark.sql.dataframe", "pyspark.sql.connect.dataframe")
    return any(_is_instance(value, home, "DataFrame") for home in homes)


def _is_instance(value: object, module: str, class_name: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(module), class_name, ()))
