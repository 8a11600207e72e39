"""Scoring whole tables on Spark, beside the ways that exist today. Every output is compared."""

import argparse
import os
import shutil
from collections.abc import Callable, Iterator
from functools import partial
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
import pandas as pd
import xgboost
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from xgboost.spark import SparkXGBClassifierModel

from common import (
    WIDE,
    best_seconds,
    local_session,
    print_heading,
    print_row,
    wide_booster,
    wide_table,
)
from cupola import BoosterModelAdapter, score
from cupola.core.conf import usable_cores
from cupola.data.dataset_view import DatasetView
from cupola.spark.capabilities import Capabilities

Scoring = Callable[[DataFrame], DataFrame]
"""Adds the column `probability_1`."""


def sparkxgb(booster: xgboost.Booster) -> Scoring:
    from pyspark.ml.functions import vector_to_array

    classifier = xgboost.XGBClassifier(n_jobs=1)
    classifier.load_model(booster.save_raw())
    model = SparkXGBClassifierModel(classifier)
    model._set_xgb_params_default()
    model._set_predict_params_default()
    model.set(model.features_cols, WIDE)  # Quicker than assembling a vector.
    probability = vector_to_array("probability")[1]
    return lambda frame: model.transform(frame).withColumn("probability_1", probability)


def mlflow_udf(booster: xgboost.Booster, spark: SparkSession, folder: str) -> Scoring:
    os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
    os.environ["MLFLOW_TRACKING_URI"] = f"sqlite:///{folder}/mlflow.db"
    import mlflow

    mlflow.xgboost.save_model(booster, f"{folder}/model", pip_requirements=["xgboost"])
    udf = mlflow.pyfunc.spark_udf(spark, f"{folder}/model", "double", env_manager="local")
    return lambda frame: frame.withColumn("probability_1", udf(F.struct(*as_floats())))


def pandas_udf(booster: xgboost.Booster, spark: SparkSession) -> Scoring:
    shipped = spark.sparkContext.broadcast(booster.save_raw())

    @F.pandas_udf("double")
    def predict(batches: Iterator[pd.DataFrame]) -> Iterator[pd.Series]:
        model = xgboost.Booster({"nthread": 1}, model_file=shipped.value)
        for batch in batches:
            matrix = np.ascontiguousarray(batch.to_numpy())
            yield pd.Series(model.inplace_predict(matrix, validate_features=False), dtype=float)

    return lambda frame: frame.withColumn("probability_1", predict(F.struct(*as_floats())))


def as_floats() -> list[Column]:
    return [F.col(name).cast("float").alias(name) for name in WIDE]


def projected(view: DatasetView, spark: SparkSession) -> DataFrame:
    return view.dataframe(spark).select("id", *WIDE)


def filtered(view: DatasetView, spark: SparkSession) -> DataFrame:
    return view.dataframe(spark).where("id % 10 != 0")


def selective(view: DatasetView, spark: SparkSession) -> DataFrame:
    return view.dataframe(spark).where("x0 > 1")


def derived(view: DatasetView, spark: SparkSession) -> DataFrame:
    return view.dataframe(spark).withColumn("x5", F.col("x5") * F.col("x6"))


def joined(view: DatasetView, spark: SparkSession) -> DataFrame:
    regions = spark.range(100).toDF("region").withColumn("name", F.col("region").cast("string"))
    rows = view.dataframe(spark).where("id % 10 != 0").withColumn("region", F.col("id") % 100)
    return rows.join(regions, "region")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=4_000_000)
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument("--peers", nargs="+", default=["SparkXGB", "MLflow", "pandas_udf"])
    parser.add_argument("--only", default="", help="the jobs whose names hold this text")
    options = parser.parse_args()

    spark = local_session(usable_cores())
    booster = wide_booster(300, 6)
    booster.feature_names = WIDE
    adapter = BoosterModelAdapter(booster)
    table, small = wide_table(options.rows), wide_table(200_000)

    with TemporaryDirectory() as folder:
        out = f"{folder}/out"
        peers = {
            "SparkXGB": sparkxgb(booster),
            "MLflow": mlflow_udf(booster, spark, folder),
            "pandas_udf": pandas_udf(booster, spark),
        }

        def peer(name: str, source: Callable, keep: list[str], view: DatasetView) -> None:
            peers[name](source(view, spark)).select(*keep, "probability_1").write.parquet(out)

        def into(source: Callable, keep: list[str], view: DatasetView) -> None:
            score(source(view, spark), adapter, keep, into=out)

        def into_by_spark_tasks(source: Callable, keep: list[str], view: DatasetView) -> None:
            with patch.object(Capabilities, "is_cluster", True):
                into(source, keep, view)

        def returned(source: Callable, keep: list[str], view: DatasetView) -> None:
            score(source(view, spark), adapter, keep).write.parquet(out)

        def by_udf(source: Callable, keep: list[str], view: DatasetView) -> None:
            scored = source(view, spark).withColumn("scores", adapter.udf()(*WIDE))
            scored.select(*keep, "scores.*").write.parquet(out)

        def measure(write: Callable[[DatasetView], None]) -> tuple[float, np.ndarray]:
            def once(view: DatasetView) -> float:
                shutil.rmtree(out, ignore_errors=True)
                return best_seconds(partial(write, view), 1)

            once(small)  # Starts the workers and warms the JVM.
            seconds = min(once(table) for _ in range(options.repeats))
            written = pd.read_parquet(out, columns=["id", "probability_1"]).sort_values("id")
            return seconds, written.to_numpy()

        whole = DatasetView.dataframe
        on_frames = {"`score(into=)`": into, "`score()`, then Spark writes": returned}
        on_datasets = on_frames | {"`score(into=)`, as Spark tasks": into_by_spark_tasks}
        jobs = [
            ("Dataset, keeping the id", whole, ["id"], on_datasets),
            ("Dataset, keeping all", whole, list(table.schema.types), on_datasets),
            ("Projected frame", projected, ["id"], on_frames),
            ("Frame filtered to 90%", filtered, ["id"], on_frames),
            ("Frame filtered to 18%", selective, ["id"], on_frames),
            ("Frame with a derived feature", derived, ["id"], on_frames),
            ("Frame filtered and joined", joined, ["id", "name"], on_frames | {"`udf`": by_udf}),
        ]
        print_heading(["Job", *options.peers, "Cupola", "Time", "Against the fastest"])
        for job, source, keep, ours in (each for each in jobs if options.only in each[0]):
            theirs = [measure(partial(peer, name, source, keep)) for name in options.peers]
            for name, write in ours.items():
                seconds, scores = measure(partial(write, source, keep))
                for _, expected in theirs:
                    np.testing.assert_allclose(scores, expected, rtol=0, atol=1e-6)
                times = [f"{taken:.1f} s" for taken, _ in theirs]
                ratio = min(taken for taken, _ in theirs) / seconds
                print_row([job, *times, name, f"{seconds:.2f} s", f"{ratio:.1f}x"])


if __name__ == "__main__":
    main()
