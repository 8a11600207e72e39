"""Timestamps do not shift with the Spark session's time zone."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from pyspark.sql import functions as F

from cupola import CupolaError, evaluate, score, train
from cupola.data.pandas_conversion import to_pandas
from cupola.engine.spark_settings import job_settings
from cupola_adapters import udf
from support import through_udf

ZONE = "America/Los_Angeles"
HOURS = np.arange(240) % 24
# On this day the clocks there go back, so two of the hours have one local time.
ZONED = pd.DataFrame(
    {"at": pd.Timestamp("2024-11-03", tz="UTC") + pd.to_timedelta(HOURS, "h"), "y": HOURS + 0.5}
)
NAIVE = ZONED.assign(at=ZONED["at"].dt.tz_localize(None))


def fit(rows, **options):
    return train(rows, "y", rounds=20, verbose=False, **options)


def predicted(model, rows):
    return model.predict(rows)["prediction"]


@pytest.fixture
def elsewhere(spark_session):
    with job_settings(spark_session, {"spark.sql.session.timeZone": ZONE}):
        yield spark_session


@pytest.mark.parametrize("as_arrow", sorted({False, udf._HAS_ARROW_UDFS}))
def test_a_udf_is_given_instants(elsewhere, as_arrow, monkeypatch):
    monkeypatch.setattr(udf, "_HAS_ARROW_UDFS", as_arrow)
    seconds = int(ZONED["at"][0].timestamp()) + F.col("id") % 24 * 3600
    frame = elsewhere.range(24, numPartitions=1).withColumn("at", F.timestamp_seconds(seconds))
    model = fit(ZONED)
    expected = predicted(model, ZONED[:24])
    assert expected.nunique() == 24
    scored = score(frame, model, on_drift="ignore").withColumn("again", model.udf()(frame["at"]))
    found = scored.select("prediction", F.col("again.prediction").alias("again")).toPandas()
    assert_array_equal(found["prediction"], expected)
    assert_array_equal(found["again"], expected)


def test_naive_times_are_utc_where_nothing_else_is_in_play(spark_session):
    with job_settings(spark_session, {"spark.sql.session.timeZone": "UTC"}):
        expected = predicted(fit(ZONED), ZONED)
        assert_array_equal(predicted(fit(ZONED), NAIVE), expected)
        assert_array_equal(predicted(fit(NAIVE), ZONED), expected)
        with pytest.raises(CupolaError, match="trained on times without one"):
            fit(NAIVE).predict(ZONED.assign(at=ZONED["at"].dt.tz_convert(ZONE)))


def test_naive_times_in_another_zone_are_refused_unless_known_to_be_utc(elsewhere, tmp_path):
    model = fit(ZONED)
    for use in (
        lambda: model.predict(NAIVE),
        lambda: score(NAIVE, model, into=tmp_path / "scores"),
        lambda: evaluate(NAIVE, model),
        lambda: fit(ZONED, validation=NAIVE),
    ):
        with pytest.raises(CupolaError, match=f"tz_localize\\('{ZONE}'\\)"):
            use()
    for rows in (ZONED.assign(at=ZONED["at"].dt.tz_convert(ZONE)), to_pandas(pa.table(ZONED))):
        assert_array_equal(predicted(model, rows), predicted(model, ZONED))


def test_a_model_of_the_sessions_clock_never_takes_instants(elsewhere, tmp_path):
    model = fit(NAIVE)
    score(NAIVE, model, into=tmp_path / "scores")
    expected = predicted(model, NAIVE)
    assert_array_equal(pd.read_parquet(tmp_path / "scores")["prediction"], expected)
    clock = F.expr("make_timestamp_ntz(2024, 11, 3, id, 0, 0)")
    frame = elsewhere.range(24, numPartitions=1).withColumn("at", clock)
    assert_array_equal(through_udf(model, frame)["prediction"], expected[:24])
    with (
        job_settings(elsewhere, {"spark.sql.session.timeZone": "UTC"}),
        pytest.raises(CupolaError, match="timestamp_ntz"),
    ):
        model.predict(ZONED)


def test_timestamps_as_categories_match_in_any_zone():
    model = fit(ZONED, categorical="at")
    moved = ZONED.assign(at=ZONED["at"].dt.tz_convert(ZONE))
    assert predicted(model, ZONED).nunique() > 1
    assert_array_equal(predicted(model, moved), predicted(model, ZONED))
