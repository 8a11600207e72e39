"""`score`, on its direct and general paths, and the adapters that it runs."""

import struct
from datetime import UTC, date, datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xgboost
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from pyspark.sql import functions as F

import palantir_models as pm
from cupola import BoosterModelAdapter, CupolaError, Workspace, score
from cupola.data.dataset_view import DatasetView
from palantir_models.transforms import DistributedInferenceWrapper, ModelInput
from support import ABC, assembled, noisy_rows
from transforms.api import Input, Output, transform

ROWS = noisy_rows()
SCORES = ["prediction", "probability_no", "probability_yes"]


@pytest.fixture(scope="module")
def model():
    fitted = xgboost.XGBClassifier(n_estimators=20).fit(ROWS[ABC], ROWS["binary"])
    return BoosterModelAdapter(fitted, classes=["no", "yes"])


def exactly(table):
    """Rows by id, with floats as their bits."""
    rows = sorted(table.to_pylist(), key=lambda row: row["id"])
    return [
        {k: struct.pack("d", v) if isinstance(v, float) else v for k, v in r.items()} for r in rows
    ]


def test_all_paths_give_identical_rows_on_a_partitioned_appended_evolved_dataset(workspace, model):
    passengers = {
        "big.id": pa.array([9007199254740993, None, -(2**63)]),
        "odd": pa.array([-0.0, float("nan"), None]),
        "price": pa.array([Decimal("1.10"), None, Decimal("-0.01")]),
        "day": pa.array([date(1, 1, 1), date(9999, 12, 31), None]),
        "at": pa.array(
            [datetime(9999, 12, 31, tzinfo=UTC), None, datetime(1500, 1, 1, tzinfo=UTC)]
        ),
        "nested": pa.array([[{"x": 1}], [], None]),
        "bytes": pa.array([b"\x00\xff", b"", None]),
        "part": pa.array(["a/b", "", None]),
    }
    early = pa.table({"id": [0, 1, 2], "a": [0.5, None, -1.0], "b": [0, 1, None], **passengers})
    late = early.set_column(0, "id", [[3, 4, 5]]).append_column("c", [[1.0, 2.0, None]])
    workspace.put("/early", early)
    workspace.put("/model", model)

    @transform(rows=Input("/early"), out=Output("/rows"))
    def partition(rows, out):
        out.write_dataframe(rows.dataframe(), partition_cols=["part"])

    outputs = {name: Output(f"/{name}") for name in ("written", "returned", "general")}

    @transform(rows=Input("/rows"), model=ModelInput("/model"), **outputs)
    def predict(rows, model, written, returned, general):
        score(rows, model, into=written)
        returned.write_dataframe(score(rows, model))
        score(rows.dataframe().where("id >= 0"), model, into=general)

    workspace.build(partition)
    workspace.append("/rows", late)
    workspace.build(predict)

    given = pa.concat_tables([early, late], promote_options="default")
    views = [workspace.dataset(f"/{name}") for name in outputs]
    for view in views:
        assert view.schema.types == views[0].schema.types
        assert exactly(view.arrow()) == exactly(views[0].arrow())
    assert exactly(views[0].arrow().drop_columns(SCORES)) == exactly(given)
    expected = model.predict(given.select(ABC).to_pandas())
    assert_frame_equal(views[0].arrow().sort_by("id").select(SCORES).to_pandas(), expected)


def test_large_row_groups_and_small_files_are_divided_without_loss(tmp_path, model, spark_session):
    rows = noisy_rows(70_000)
    edges = [0, 50_000, 50_000, *range(50_001, 70_000, 997), 70_000]
    files = [tmp_path / f"{number:03}.parquet" for number in range(len(edges) - 1)]
    for file, start, stop in zip(files, edges, edges[1:], strict=False):
        pq.write_table(pa.Table.from_pandas(rows[start:stop]), file, row_group_size=24_000)
    view = DatasetView.of_files(files)
    expected = pd.concat([rows[["id"]], model.predict(rows)], axis=1)

    score(view, model, keep="id", into=tmp_path / "out")
    assert_frame_equal(pd.read_parquet(tmp_path / "out"), expected)
    assert_frame_equal(score(view, model, keep=["id"]).toPandas(), expected)
    with pytest.raises(CupolaError, match="already exists"):
        score(view, model, into=tmp_path / "out")


def test_pandas_pandas_on_spark_and_vector_input(spark_session, model):
    expected = model.predict(ROWS)
    frame = spark_session.createDataFrame(ROWS)
    for data in (ROWS, frame.pandas_api(), assembled(frame).drop(*ABC)):
        scored = score(data, model, keep=["id"]).orderBy("id").drop("id")
        assert_frame_equal(scored.toPandas(), expected)
    with pytest.raises(CupolaError, match="order of training"):
        score(assembled(frame, ["b", "a", "c"]).drop(*ABC), model)


def test_a_stored_vector_column_is_read_and_carried_directly(
    workspace, spark_session, model, tmp_path
):
    workspace.put("/rows", assembled(spark_session.createDataFrame(ROWS)).select("id", "features"))
    scored = score(workspace.dataset("/rows"), model).orderBy("id").collect()
    score(workspace.dataset("/rows"), model, into=tmp_path / "out")
    assert spark_session.read.parquet(str(tmp_path / "out")).dtypes[1] == ("features", "vector")
    assert_allclose([row.features.toArray() for row in scored], ROWS[ABC])
    assert [row.probability_yes for row in scored] == model.predict(ROWS)[
        "probability_yes"
    ].tolist()


def test_mistakes_are_named_before_any_task_starts(workspace, spark_session, model):
    for rows, keep, message in [
        (ROWS.drop(columns="b"), None, "'b', which the input lacks"),
        (ROWS.astype({"c": str}), None, "'c' holds text"),
        (ROWS, ["idd"], "Did you mean 'id'"),
        (ROWS.assign(Prediction=1), None, "output has 'Prediction'"),
    ]:
        workspace.put("/rows", rows)
        for data in (workspace.dataset("/rows"), spark_session.createDataFrame(rows)):
            with pytest.raises(CupolaError, match=message):
                score(data, model, keep)


def test_empty_input_gives_empty_output_with_the_full_schema(
    workspace, spark_session, model, tmp_path
):
    workspace.put("/rows", ROWS[:0])
    view = workspace.dataset("/rows")
    score(view, model, ["id"], into=tmp_path / "out")
    general = score(view.dataframe(spark_session).where("true"), model, ["id"])
    for table in (
        pq.read_table(tmp_path / "out"),
        score(view, model, ["id"]).toArrow(),
        general.toArrow(),
    ):
        assert (table.num_rows, table.column_names) == (0, ["id", *SCORES])


def test_a_filter_on_two_models_scores_reads_and_scores_each_row_once(spark_session):
    context = spark_session.sparkContext
    fitted = xgboost.XGBRegressor(n_estimators=2).fit([[0], [1]], [0, 1])
    # Every row holds an unseen category, so each UDF's count is the number of rows it scored.
    first, second = (BoosterModelAdapter(fitted, ["kind"], {"kind": [k]}).udf() for k in "ab")
    read = context.accumulator(0)

    def counted(batches):
        for batch in batches:
            read.add(len(batch))
            yield batch

    rows = spark_session.range(100_000).withColumn("kind", F.lit("z"))
    scored = rows.mapInArrow(counted, rows.schema).withColumns({"x": first(), "y": second()})
    assert (
        scored.where("x.prediction + y.prediction > -9").agg(F.count("x.prediction")).first()[0]
        == 100_000
    )
    assert read.value == 100_000
    assert first.unseen_categories == second.unseen_categories == {"kind": 100_000}


def test_a_worker_opens_the_model_once_and_keeps_to_its_cpus(spark_session, model):
    scorer = model.scorer

    def observe(_):
        import os

        from cupola.core.conf import task_threads

        scorer.score(dict.fromkeys(ABC, np.zeros(1)))
        return os.getpid(), id(scorer.router.prepare()), task_threads()

    seen = set(spark_session.sparkContext.parallelize(range(12), 12).map(observe).collect())
    assert len(seen) == len({pid for pid, _, _ in seen}) < 12
    assert {threads for _, _, threads in seen} == {1}


def pandas_adapter(predict, columns=None):
    class Adapter(pm.ModelAdapter):
        @classmethod
        def api(cls):
            return {"df": pm.Pandas(), "k": pm.Parameter(int, 2)}, {"out": pm.Pandas(columns)}

    Adapter.predict = staticmethod(predict)
    return Adapter()


def test_any_pandas_adapter_is_scored_on_its_own_rows(workspace, spark_session, tmp_path):
    shuffling = pandas_adapter(lambda df, k: df.assign(twice=df["id"] * k).sort_values("y"))
    workspace.put("/rows", ROWS)
    score(workspace.dataset("/rows"), shuffling, into=tmp_path / "out")
    expected = ROWS.assign(twice=ROWS["id"] * 2)
    assert_frame_equal(pd.read_parquet(tmp_path / "out"), expected)
    assert_frame_equal(score(ROWS, shuffling).orderBy("id").toPandas(), expected)
    with pytest.raises(Exception, match="cannot be matched up"):
        score(ROWS, pandas_adapter(lambda df, k: pd.DataFrame({"n": [len(df)]}))).collect()


def test_the_distributed_wrapper_keeps_to_its_chunks_and_declared_types(workspace, spark_session):
    sizes = pandas_adapter(lambda df, k: pd.DataFrame({"n": [len(df) * k]}), [("n", float)])
    workspace.put("/rows", ROWS)
    frame = workspace.dataset("/rows").dataframe(spark_session)
    for partitions, expected in (("auto", [44, 128, 128]), (2, [22, 22, 128, 128])):
        wrapper = DistributedInferenceWrapper(sizes, None, partitions, max_rows_per_chunk=128)
        result = wrapper.predict(frame, k=1)
        assert result.dtypes == [("n", "double")]
        assert sorted(row.n for row in result.collect()) == expected


def test_the_command_scores_datasets_and_files_with_no_java(repo, tmp_path):
    fitted = xgboost.XGBRegressor(n_estimators=30).fit([[0], [1], [2]] * 9, [0, 5, 10] * 9)
    adapter = BoosterModelAdapter(fitted, ["code"], {"code": ["7", "12", "x"]})
    workspace = Workspace(repo.root / ".cupola")
    workspace.add_version("/model", "model", lambda area: area.write_model(adapter))
    rows = repo.write("rows.csv", "id;code\n007;12\n008;7\n")

    def run(*args, status=0):
        return repo.cupola("score", *args, JAVA_HOME="/nowhere", status=status)

    run("/model", rows, "/scored")
    assert_allclose(workspace.dataset("/scored").pandas()["prediction"], [5, 0], atol=0.01)
    run("/model@1", "/scored", tmp_path / "out.parquet", "--keep", "id", "--keep", "code")
    run("/model", tmp_path / "out.parquet", tmp_path / "out.csv", "--keep", "id")
    assert pd.read_csv(tmp_path / "out.csv", dtype={"id": str})["id"].tolist() == ["007", "008"]
    assert "/model@1" in repo.cupola("log", "/scored").stdout
    assert "Cannot tell the format" in run("/model", rows, tmp_path / "x.xlsx", status=1).stderr


def test_a_frame_whose_inner_lists_are_all_empty_is_carried(spark_session, model):
    frame = spark_session.createDataFrame(ROWS[:2]).selectExpr(
        "*", "CAST(array() AS array<array<string>>) AS nested"
    )
    assert [row.nested for row in score(frame, model, explain=1).collect()] == [[], []]
