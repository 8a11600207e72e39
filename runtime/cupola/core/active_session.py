"""Finds the running Spark session without importing PySpark."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pyspark.sql import SparkSession


def active_session() -> SparkSession | None:
    """Return the session if there is one, also on a thread that did not start it."""
    sql = sys.modules.get("pyspark.sql")
    found = sql and (sql.SparkSession.getActiveSession() or sql.SparkSession._instantiatedSession)
    return found or None


def session_zone() -> str:
    """Return the session's time zone, or UTC if there is no session."""
    spark = active_session()
    return str(spark.conf.get("spark.sql.session.timeZone")) if spark else "UTC"
