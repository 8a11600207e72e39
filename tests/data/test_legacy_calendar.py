"""Parquet in Spark's legacy calendar reads as Spark reads it."""

from datetime import date, datetime

import pyarrow as pa
import pytest

from cupola import CupolaError
from cupola.data.legacy_calendar import rebased
from cupola.data.parquet import open_parquet
from cupola.data.schema import Schema
from cupola.engine.spark_settings import job_settings
from cupola.spark.arrow import to_arrow


def old_times(spark, first_day):
    """Days up to 1970, with each of the days around Julian leap days and the reform of 1582."""
    days = spark.sql(
        f"select explode(concat(sequence({first_day}, 0, 997), sequence(-682950, -682940), "
        "sequence(-171610, -171580), sequence(-141445, -141420), array(null))) as day"
    )
    times = days.selectExpr(
        "date_from_unix_date(day) d", "timestamp_seconds(day * 86400L + pmod(day * 7919L, 86400)) t"
    ).selectExpr("*", "cast(t as timestamp_ntz) n")
    return times.selectExpr("*", "array(struct(d, t, n), null) a", "map('k', t) m", "map(1, n) mn")


@pytest.mark.parametrize(
    ("zone", "stored_as", "first_day"),
    [
        ("UTC", "TIMESTAMP_MICROS", -900_000),
        ("America/Los_Angeles", "INT96", -719_000),
        ("Europe/Amsterdam", "TIMESTAMP_MILLIS", -719_000),
    ],
)
def test_rebased_values_are_those_of_spark(spark_session, tmp_path, zone, stored_as, first_day):
    settings = {
        "spark.sql.session.timeZone": zone,
        "spark.sql.parquet.outputTimestampType": stored_as,
        "spark.sql.parquet.datetimeRebaseModeInWrite": "LEGACY",
        "spark.sql.parquet.int96RebaseModeInWrite": "LEGACY",
    }
    with job_settings(spark_session, settings):
        old_times(spark_session, first_day).write.parquet(f"file://{tmp_path}/old")
    [file] = (tmp_path / "old").glob("*.parquet")
    frame, parquet = spark_session.read.parquet(f"file://{file}"), open_parquet(file)
    expected, schema = to_arrow(frame, frame.columns), Schema.from_spark(frame.schema).to_arrow()
    raw, footer = parquet.read(), parquet.metadata.metadata
    assert raw.cast(schema) != expected
    assert rebased(raw, footer).cast(schema) == expected
    assert pa.table(rebased(raw.to_batches()[0][5:50], footer)).cast(schema) == expected[5:50]


def test_old_times_of_an_unnamed_zone_are_refused():
    spark_2 = {b"org.apache.spark.version": b"2.4.8"}
    exact = pa.table({"d": [date(1500, 1, 10)], "t": [datetime(1900, 1, 1)]})
    assert rebased(exact, spark_2).to_pylist() == [
        {"d": date(1500, 1, 1), "t": datetime(1900, 1, 1)}
    ]
    assert rebased(exact, {b"org.apache.spark.version": b"3.5.0"}) == exact
    with pytest.raises(CupolaError, match=r"'t' has times before 1900.*does not name"):
        rebased(pa.table({"t": [datetime(1899, 12, 31)]}), spark_2)
