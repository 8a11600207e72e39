"""Scoring Parquet files with a vector column, in a session that has Spark's own defaults."""

import numpy as np
import xgboost
from pyspark.ml.linalg import Vectors

from cupola import BoosterModelAdapter, score

COLUMNAR_INPUT = "spark.sql.execution.arrow.pythonUDF.columnarInput.enabled"


def test_a_vector_is_scored_straight_from_parquet(spark_session, tmp_path):
    matrix = np.random.default_rng(0).normal(size=(20, 2))
    fitted = xgboost.XGBRegressor(n_estimators=2, n_jobs=1).fit(matrix, matrix[:, 0])
    rows = [(number, Vectors.dense(row)) for number, row in enumerate(matrix)]
    folder = str(tmp_path / "rows")
    spark_session.createDataFrame(rows, ["id", "features"]).write.parquet(folder)
    spark_session.conf.unset(COLUMNAR_INPUT)
    try:
        adapter = BoosterModelAdapter(fitted, vector="features")
        scored = sorted(score(spark_session.read.parquet(folder), adapter, keep=["id"]).collect())
    finally:
        spark_session.conf.set(COLUMNAR_INPUT, "false")
    np.testing.assert_allclose([row.prediction for row in scored], fitted.predict(matrix), 1e-5)
