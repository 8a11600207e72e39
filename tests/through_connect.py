"""What test_remote_scoring.py runs in a process of its own, with a Spark Connect session."""

import pickle
import sys
import traceback
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from pyspark.sql import SparkSession
from pyspark.sql import functions as F

import palantir_models as pm
from cupola import CupolaError, compare, drift, evaluate, score, split
from cupola.data import storage
from cupola.data.dataset_view import DatasetView
from cupola.testing.harness import Harness
from cupola_adapters.spark_fits import holds_columns
from palantir_models.transforms import DistributedInferenceWrapper, ModelInput
from transforms.api import Input, Output, transform


def by_id(rows):
    rows = rows if isinstance(rows, pd.DataFrame) else rows.toPandas()
    return rows.sort_values("id", ignore_index=True)


def written(folder):
    parts = [file.path for file in storage.list_files(folder) if file.path.startswith("part-")]
    return by_id(DatasetView.of_files([storage.join(folder, part) for part in parts]).pandas())


def adapter_holding(ballast):
    class Doubler(pm.ModelAdapter):
        def __init__(self):
            self.ballast = ballast

        @classmethod
        def api(cls):
            return {"df": pm.Pandas()}, {"out": pm.Pandas()}

        def predict(self, df):
            return df[["id"]].assign(twice=df["id"] * 2, held=len(self.ballast))

    return Doubler()


def results(spark, view, model, other, folder):
    """Frames that must be the same in either kind of session."""
    frame = view.dataframe(spark).where("id >= 0").coalesce(1)
    score(frame, model, "id", into=f"{folder}/frame")
    score(view, model, "id", into=f"{folder}/dataset")
    comparison = compare(frame, model, other)
    return {
        "frame, written": written(f"{folder}/frame"),
        "dataset, written": written(f"{folder}/dataset"),
        "frame": by_id(score(frame, model, explain=1)),
        "dataset": by_id(score(view, model)),
        "udf": by_id(frame.withColumn("s", model.udf()()).select("id", "s.*")),
        "split": by_id(split(frame, 0.7, key="id")[1]),
        "evaluate": evaluate(frame, model, by="kind").segments,
        "compare": pd.DataFrame([comparison.difference, *comparison.interval]),
        "drift": drift(frame, model),
        "wrapper": by_id(DistributedInferenceWrapper(adapter_holding(b"")).predict(frame)),
    }


def a_lost_feature_stops_a_build(spark, view, model):
    workspace = Harness(Path("workspace").absolute(), lambda: spark, Path.cwd())
    workspace.put("/model", model)
    workspace.put("/rows", view.pandas().assign(b=np.nan))

    def job(function):
        @transform(rows=Input("/rows"), model=ModelInput("/model"), out=Output("/scored"))
        def predict(rows, model, out):
            if returned := function(rows, rows.dataframe().where("id >= 0"), model, out):
                out.write_dataframe(returned)

        return predict

    for function in (
        lambda rows, frame, model, out: score(rows, model, into=out),
        lambda rows, frame, model, out: score(frame, model, into=out),
        lambda rows, frame, model, out: score(rows, model),
        lambda rows, frame, model, out: frame.withColumn("s", model.udf()(frame)),
    ):
        with pytest.raises(CupolaError, match=f"(?s)'b' had no usable.* in {view.rows:,} rows"):
            workspace.build(job(function), force=True)
    assert not workspace.catalog.current("/scored")
    unwatched = job(lambda rows, frame, model, out: frame.withColumn("s", model.udf()()))
    [result] = workspace.build(unwatched, force=True)
    assert "not checked for drift" in " ".join(result.notes)


def a_udf_counts_only_if_it_has_the_frame(spark, view, model):
    frame, udf = view.dataframe(spark).withColumn("kind", F.lit("new")), model.udf()
    udf(frame)
    assert udf.unseen_categories == {"kind": view.rows}
    with pytest.raises(CupolaError, match="Give it the frame"):
        model.udf("fail")("a", "b", "kind")


def a_model_larger_than_a_message_arrives(spark, view, model):
    scored = score(spark.range(2, numPartitions=1), adapter_holding(bytes(130 << 20)))
    assert [row.held for row in scored.collect()] == [130 << 20] * 2


def files_that_the_server_cannot_see_are_scored_here(spark, view, model):
    rows = view.pandas()
    rows.to_parquet("mine.parquet")
    view = DatasetView.of_files(["mine.parquet"])
    hidden = "/proc/self/cwd/mine.parquet"  # Each process has its own current folder.
    view = replace(view, row_ranges=(view.row_ranges[0]._replace(file=hidden),))
    score(view, model, "id", into="scores")
    assert_frame_equal(written("scores").drop(columns="id"), model.predict(rows))
    with pytest.raises(CupolaError, match=f"cannot see {hidden}"):
        score(view, model)


def a_vector_is_compared_only_with_columns_that_exist(spark, view, model):
    frame = spark.range(2).selectExpr("id", "array(id) AS vector")
    assert holds_columns(frame, "vector", ["id"])
    assert holds_columns(frame, "vector", ["absent"]) is None


def an_empty_frame_gives_a_file_with_the_columns(spark, view, model):
    score(view.dataframe(spark).limit(0), model, "id", into="empty")
    assert list(pd.read_parquet("empty")) == ["id", "prediction", "probability_0", "probability_1"]


CASES = [
    a_lost_feature_stops_a_build,
    a_udf_counts_only_if_it_has_the_frame,
    a_model_larger_than_a_message_arrives,
    files_that_the_server_cannot_see_are_scored_here,
    a_vector_is_compared_only_with_columns_that_exist,
    an_empty_frame_gives_a_file_with_the_columns,
]


def main(url, folder):
    view, model, other = pickle.loads(Path("given").read_bytes())
    spark = SparkSession.builder.remote(url).getOrCreate()
    try:
        found = {"results": results(spark, view, model, other, folder)}
        for case in CASES:
            try:
                found[case.__name__] = case(spark, view, model)
            except (Exception, pytest.fail.Exception):
                found[case.__name__] = traceback.format_exc()
    finally:
        spark.stop()
    Path("found").write_bytes(pickle.dumps(found))


if __name__ == "__main__":
    main(*sys.argv[1:])
