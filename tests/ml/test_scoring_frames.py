"""Frames over Parquet files: reading the files directly must give what Spark itself gives."""

import random

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xgboost
from pandas.testing import assert_frame_equal
from pyspark.sql import Window
from pyspark.sql import functions as F

from cupola import BoosterModelAdapter, evaluate, score, train
from cupola.data.parquet_rows import RowPicker
from cupola.spark import scan_plans
from cupola.spark.tables import SparkTable

FEATURES = ["a", "b", "c", "d", "e", "f", "g", "kind"]
KEPT = ["id", "key", "note", "a"]
ROWS = 900


@pytest.fixture(autouse=True)
def small_files_count(monkeypatch):
    monkeypatch.setattr(scan_plans, "MIN_BYTES", 0)


def some_rows(number):
    draw = np.random.default_rng(number)

    def with_nulls(values):
        return pa.array(values, mask=draw.random(ROWS) < 0.1)

    numbers = {name: draw.normal(size=ROWS) for name in "abcdef"}
    numbers["a"][draw.random(ROWS) < 0.1] = np.nan
    numbers["b"] = numbers["b"].astype(np.float32)
    return pa.table(
        {
            "id": number * ROWS + np.arange(ROWS),
            "key": with_nulls(draw.integers(0, 6, ROWS)),
            **{name: with_nulls(values) for name, values in numbers.items()},
            "g": with_nulls(draw.integers(-3, 3, ROWS, np.int32)),
            "kind": with_nulls(draw.choice(["x", "y", "é"], ROWS)),
            "note": with_nulls(draw.integers(0, 20_000, ROWS).astype("datetime64[D]")),
        }
    )


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Its files have several row groups, share a name, and differ in their columns."""
    root = tmp_path_factory.mktemp("frames") / "50% of a+b é"
    first, second, third = map(some_rows, range(3))
    third = third.rename_columns([name.upper() for name in third.column_names])
    for number, rows in enumerate([first, second.drop_columns("c"), third]):
        (root / f"part={number}").mkdir(parents=True)
        pq.write_table(rows, root / f"part={number}/rows.parquet", row_group_size=200)
    pq.write_table(pa.table({"key": [0, 1, 1, None, 9], "w": [1.0, 2, 3, 4, 5]}), root.parent / "w")
    return root


@pytest.fixture(scope="module")
def model():
    rows = some_rows(9).to_pandas().astype({"kind": "category"})
    label = rows[FEATURES[:-1]].sum(axis=1) + rows["kind"].cat.codes
    fitted = xgboost.XGBRegressor(n_estimators=20, enable_categorical=True)
    return BoosterModelAdapter(
        fitted.fit(rows[FEATURES], label), categories={"kind": ["x", "y", "é"]}
    )


@pytest.fixture
def frame(spark_session, folder):
    schema = spark_session.read.parquet(str(folder / "part=0")).schema
    return spark_session.read.schema(schema).parquet(str(folder))


def joined(how, hint="broadcast", is_second=False):
    def step(frame, folder):
        small = frame.sparkSession.read.parquet(str(folder.parent / "w")).hint(hint)
        both = small.join(frame, "key", how) if is_second else frame.join(small, "key", how)
        return (
            both.withColumn("f", F.col("f") * F.col("w")).drop("w") if "w" in both.columns else both
        )

    return step


def through_a_view(frame, _):
    frame.createOrReplaceTempView("scored_rows")
    return frame.sparkSession.sql("SELECT * FROM scored_rows r WHERE r.id % 7 > 0")


def with_itself(frame, _):
    later = frame.select((F.col("id") - 1).alias("id"), "d")
    return frame.drop("d").join(later, "id")


UNDERSTOOD = {
    "compare with NaN": lambda frame, _: frame.where("a > 0"),
    "nulls": lambda frame, _: frame.where("NOT (key IN (1, 2)) OR kind IS NULL"),
    "few rows": lambda frame, _: frame.where("id % 701 < 2"),
    "swap": lambda frame, _: frame.withColumns({"d": F.col("e"), "e": F.col("d")}),
    "copy": lambda frame, _: frame.withColumn("c", F.col("d")),
    "cast": lambda frame, _: frame.withColumn("a", F.col("a").cast("float")),
    "fill": lambda frame, _: frame.fillna(0, ["b"]),
    "folder": lambda frame, _: frame.withColumn("g", F.col("part")),
    "view": through_a_view,
    "inner": joined("inner"),
    "left": joined("left"),
    "right": joined("right", is_second=True),
    "anti": joined("anti"),
    "shuffled": joined("inner", "merge"),
    "itself": with_itself,
}
RANDOM = {
    "sample": lambda frame, _: frame.sample(True, 1.5, seed=1),
    "random filter": lambda frame, _: frame.where(F.rand(2) < 0.5),
    "random column": lambda frame, _: frame.withColumn("b", F.randn(3)),
}
LEFT_TO_SPARK = {
    "outer": joined("full", "merge"),
    "nulls from a join": joined("right"),
    "union": lambda frame, _: frame.union(frame),
    "distinct": lambda frame, _: frame.distinct(),
    "top": lambda frame, _: frame.orderBy("id").limit(50),
    "window": lambda frame, _: frame.withColumn(
        "d", F.lag("d").over(Window.partitionBy("key").orderBy("id"))
    ),
    "array": lambda frame, _: frame.withColumn("note", F.array("g")),
}


def assert_scores_as_spark(frame, model):
    names = list(dict.fromkeys(KEPT + FEATURES))
    by_spark = frame.select(names).withColumn("scores", model.udf("ignore")(*FEATURES))
    expected = by_spark.select(*KEPT, "scores.*").collect()
    found = score(frame, model, KEPT, on_drift="ignore").collect()
    assert sorted(map(repr, found)) == sorted(map(repr, expected))
    return SparkTable(frame).reads_files(names)


@pytest.mark.slow
@pytest.mark.parametrize("name", [*UNDERSTOOD, *RANDOM, *LEFT_TO_SPARK])
def test_a_step_scores_as_spark_gives_it(frame, folder, model, name):
    step = (UNDERSTOOD | RANDOM | LEFT_TO_SPARK)[name]
    assert assert_scores_as_spark(step(frame, folder), model) == (name not in LEFT_TO_SPARK)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(10))
def test_a_generated_query_scores_as_spark_gives_it(frame, folder, model, seed):
    draw = random.Random(seed)
    # After a shuffle, Spark itself may draw other numbers in each run.
    names = [draw.choice([*RANDOM, "copy"]), *draw.sample(list(UNDERSTOOD), 3)]
    for name in names:
        frame = (UNDERSTOOD | RANDOM)[name](frame, folder)
    assert_scores_as_spark(frame, model)


@pytest.mark.parametrize("condition", [None, "a > 0"])
def test_files_with_names_of_their_own_give_every_row_in_order(
    spark_session, model, tmp_path, monkeypatch, condition
):
    monkeypatch.setattr(scan_plans, "_RUN", 128)
    for number in range(3):
        pq.write_table(some_rows(number), tmp_path / f"{number}.parquet", row_group_size=200)
    frame = spark_session.read.parquet(str(tmp_path)).withColumnRenamed("id", "number")
    frame = frame.where(condition) if condition else frame
    scan = scan_plans.find_scan(frame, ["number", *FEATURES])
    assert (len(scan.uris), scan.run) == (3, 1 if condition else 128)
    expected = frame.select("number", model.udf("ignore")(*FEATURES)["prediction"]).collect()
    assert score(frame, model, "number", on_drift="ignore").collect() == expected


def test_a_cached_frame_keeps_the_rows_that_it_drew(frame, model):
    drawn = frame.where(F.udf(lambda: random.random() < 0.5, "boolean").asNondeterministic()())
    try:
        assert not assert_scores_as_spark(drawn.cache().where("id > 5"), model)
    finally:
        drawn.unpersist()


def test_writing_keeps_the_order_and_an_empty_frame_keeps_its_columns(frame, model, tmp_path):
    for number, chosen in enumerate([frame.where("a > 0"), frame.where("id < 0")]):
        score(chosen, model, "id", into=tmp_path / str(number), on_drift="ignore", explain=1)
        written = pd.read_parquet(tmp_path / str(number))
        assert list(written["id"]) == [row.id for row in chosen.select("id").collect()]
        assert list(written)[:3] == ["id", "prediction", "reason_1"]


def test_training_and_evaluating_read_the_same_rows(frame):
    chosen = frame.where("d IS NOT NULL").withColumn("label", F.col("d") > 0)
    rows, options = chosen.toPandas(), {"features": ["a", "c", "e", "kind"], "rounds": 3}
    first, second = (train(data, "label", **options) for data in (chosen, rows))
    assert first.scorer.model_file == second.scorer.model_file
    assert_frame_equal(*(evaluate(data, first, "kind").segments for data in (chosen, rows)))


def test_rows_can_be_picked_in_any_order(folder):
    file, rows = str(folder / "part=0/rows.parquet"), np.array([0, 0, 2, 899, 199, 200, 5, 6, 7])
    with RowPicker(pa.schema({"n": pa.int64()}), {"n": "ID"}) as picker:
        assert pa.Table.from_batches(picker.take(file, rows))["n"].to_pylist() == list(rows)
