"""The Spark model, the adapter and its UDF give the same scores."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
import xgboost
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from pyspark.ml.linalg import Vectors
from pyspark.sql import functions as F
from xgboost.spark import SparkXGBClassifier, SparkXGBRegressor

from cupola import BoosterModelAdapter, CupolaError
from cupola.engine.spark_settings import job_settings
from palantir_models.transforms import ModelOutput
from support import ABC, assembled, noisy_rows, through_udf
from transforms.api import Input, transform

ROWS = noisy_rows()
BATCH_ROWS = "spark.sql.execution.arrow.maxRecordsPerBatch"


@pytest.fixture(scope="module")
def frame(spark_session):
    return spark_session.createDataFrame(ROWS).cache()


@pytest.fixture(scope="module")
def adapter():
    return BoosterModelAdapter(
        xgboost.XGBClassifier(n_estimators=10).fit(ROWS[ABC], ROWS["binary"])
    )


@pytest.mark.parametrize(
    ("estimator", "label"),
    [(SparkXGBRegressor, "y"), (SparkXGBClassifier, "binary"), (SparkXGBClassifier, "level")],
)
def test_every_path_agrees_on_an_early_stopped_fit(estimator, label, frame, tmp_path):
    data = assembled(frame).withColumn("held_out", F.col("id") >= 100)
    fitted = estimator(
        label_col=label, num_workers=2, validation_indicator_col="held_out", early_stopping_rounds=5
    ).fit(data)
    booster = fitted.get_booster()
    assert booster.best_iteration + 1 < booster.num_boosted_rounds()
    by_spark = fitted.transform(data).orderBy("id").collect()
    expected = [[row.prediction, *getattr(row, "probability", [])] for row in by_spark]

    adapter = BoosterModelAdapter(booster, features=ABC)
    adapter.save_to(tmp_path)
    assert_allclose(adapter.predict(ROWS), expected, atol=1e-6, rtol=0)
    assert_allclose(
        BoosterModelAdapter.load_from(tmp_path).predict(ROWS), expected, atol=1e-6, rtol=0
    )
    assert_allclose(through_udf(adapter, frame, *ABC), expected, atol=1e-6, rtol=0)


def test_in_a_build_the_bare_booster_keeps_names_marker_and_offset(workspace):
    rows = pd.DataFrame({"x": [-1.0, 0.0, 1.0] * 20, "w": 1.0, "base": 2.0, "y": [0, 10, 1] * 20})
    workspace.put("/rows", rows)

    @transform(rows=Input("/rows"), model=ModelOutput("/model"))
    def fit(rows, model):
        estimator = SparkXGBRegressor(label_col="y", missing=0.0, base_margin_col="base")
        booster = estimator.fit(assembled(rows.dataframe(), ["x", "w"])).get_booster()
        model.publish(BoosterModelAdapter(booster))

    workspace.build(fit)
    model = workspace.model("/model")
    assert model.features == ["x", "w"]
    scored = model.predict(rows[:3].assign(base=102.0))
    assert_allclose(scored["prediction"], [100, 110, 101], atol=0.01)


def test_dense_and_sparse_vectors_score_the_same(spark_session, adapter):
    vectors = [Vectors.dense([0, 1.5, 0]), Vectors.sparse(3, {1: 1.5}), Vectors.sparse(3, {})]
    frame = spark_session.createDataFrame(list(enumerate(vectors)), ["id", "features"])
    expected = adapter.predict(pd.DataFrame({"a": 0, "b": [1.5, 1.5, 0], "c": 0}))
    assert_frame_equal(through_udf(adapter, frame, frame), expected)
    assert_frame_equal(adapter.predict(pd.DataFrame({"features": vectors})), expected)
    with pytest.raises(CupolaError, match="has a vector of 2"):
        adapter.predict(pd.DataFrame({"features": [Vectors.dense([1, 2])]}))


def test_the_udf_matches_its_arguments_by_name(frame, adapter):
    expected = adapter.predict(ROWS)
    assert_frame_equal(through_udf(adapter, frame), expected)
    assert_frame_equal(through_udf(adapter, frame, "id", "c", "b", "a"), expected)
    columns = [frame["c"], F.col("a"), (frame["b"] * 1).alias("b")]
    assert_frame_equal(through_udf(adapter, frame, *columns), expected)
    with pytest.raises(CupolaError, match="'b', 'c', which the input lacks"):
        adapter.udf()("a")


@pytest.mark.parametrize("batch_rows", ["1", "10000"])
def test_types_and_rows_do_not_depend_on_the_batch(spark_session, adapter, batch_rows):
    large = 9007199254740993
    rows = [
        (large, large, True, Decimal("0.25")),
        (1, None, None, None),
        (2, 1, False, Decimal("-1.50")),
        (None, -1, True, None),
        (4, 0, None, Decimal("2.00")),
    ]
    frame = spark_session.createDataFrame(rows, "id long, a long, b boolean, c decimal(4,2)")
    with job_settings(spark_session, {BATCH_ROWS: batch_rows}):
        scored = frame.repartition(3).withColumn("s", adapter.udf()()).collect()
    as_floats = pd.DataFrame([row[1:] for row in rows], columns=ABC).astype(float)
    expected = zip(rows, adapter.predict(as_floats)["probability_1"], strict=True)
    assert len(scored) == 5
    assert {row[:4]: row.s.probability_1 for row in scored} == dict(expected)


def test_an_empty_frame_keeps_the_full_schema(frame, adapter):
    scored = through_udf(adapter, frame.where("id < 0"))
    assert scored.empty
    assert list(scored) == ["prediction", "probability_0", "probability_1"]


def test_odd_names_and_infinities_survive(spark_session, tmp_path):
    names = ["a b", "a.b", "a<1[`"]
    model = xgboost.XGBClassifier(n_estimators=10).fit(ROWS[ABC].to_numpy(), ROWS["binary"])
    BoosterModelAdapter(model, features=names, classes=["<=5.0", ">5.0"]).save_to(tmp_path)
    adapter = BoosterModelAdapter.load_from(tmp_path)
    values = np.array([[np.inf, 0, 1], [1e39, 0, 1], [-np.inf, 1, 0]])
    frame = spark_session.createDataFrame(pd.DataFrame(values, columns=names).assign(id=range(3)))
    scored = through_udf(adapter, frame, *adapter.features)
    assert_allclose(scored["probability_>5.0"], model.predict_proba(values)[:, 1], atol=1e-6)


def test_the_udf_counts_unseen_categories_and_scores_each_row_once(spark_session):
    model = xgboost.XGBRegressor(n_estimators=30).fit([[0], [1], [2]] * 9, [0, 5, 10] * 9)
    adapter = BoosterModelAdapter(model, features=["kind"], categories={"kind": ["a", "b", "c"]})
    frame = spark_session.createDataFrame([("c",), ("z",), (None,)], "kind string").repartition(3)
    udf = adapter.udf()
    kept = frame.withColumn("s", udf()).where("s.prediction > -1").collect()
    by_kind = {row.kind: row.s.prediction for row in kept}
    assert_array_equal([by_kind["c"], by_kind["z"]], model.predict([[2], [np.nan]]))
    assert udf.unseen_categories == {"kind": 1}
