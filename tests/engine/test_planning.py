"""Planning, staleness and commits, through the test harness."""

from datetime import datetime

import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from pyspark.sql import functions as F

import palantir_models as pm
from cupola import CupolaError
from palantir_models.transforms import ModelInput, ModelOutput
from transforms.api import Input, Output, configure, transform, transform_df, transform_pandas

ROWS = pd.DataFrame({"x": [1, 2]})


class Constant(pm.ModelAdapter):
    @pm.auto_serialize
    def __init__(self, value):
        self.value = value


def adding(amount, source, target):
    return transform_pandas(Output(target), rows=Input(source))(lambda rows: rows + amount)


def story(results):
    return {result.outputs[0]: (result.status, result.reason) for result in results}


def test_only_what_is_stale_runs_and_says_why(workspace):
    workspace.put("/a", ROWS)
    workspace.put("/other", ROWS)
    jobs = [adding(10, "/b", "/c"), adding(1, "/a", "/b"), adding(5, "/other", "/d")]
    assert set(story(workspace.build(jobs)).values()) == {("built", "never built")}
    assert {result.status for result in workspace.build(jobs)} == {"fresh"}

    workspace.append("/a", pd.DataFrame({"x": [3]}))
    assert story(workspace.build(jobs)) == {
        "/b": ("built", "/a is now at version 2"),
        "/c": ("built", "/b is now at version 2"),
        "/d": ("fresh", "up to date"),
    }
    assert workspace.dataset("/c").pandas()["x"].tolist() == [12, 13, 14]
    assert workspace.dataset("/c", version=1).pandas()["x"].tolist() == [12, 13]

    assert story(workspace.build(adding(6, "/other", "/d")))["/d"][1] == "its definition changed"
    workspace.put("/c", ROWS)
    assert story(workspace.build(jobs, ["/c"]))["/c"][1] == "/c was written outside a build"
    forced = story(workspace.build(jobs, ["/c"], force=True))
    assert forced == {"/b": ("fresh", "up to date"), "/c": ("built", "forced")}


def test_a_failed_job_commits_nothing_and_independent_jobs_run(workspace):
    workspace.put("/a", ROWS)

    @transform(out=Output("/out"), model=ModelOutput("/model"))
    def half_done(out, model):
        out.write_pandas(ROWS)
        model.publish(Constant(1))
        raise RuntimeError("too late")

    jobs = [half_done, adding(1, "/out", "/after"), adding(1, "/a", "/beside")]
    results = {result.outputs[0]: result for result in workspace.build(jobs, check=False)}
    assert {alias: result.status for alias, result in results.items()} == {
        "/out": "failed",
        "/after": "skipped",
        "/beside": "built",
    }
    assert results["/out"].error.startswith("tests/engine/test_planning.py:")
    assert results["/out"].error.endswith('raise RuntimeError("too late")\nRuntimeError: too late')
    assert set(workspace.catalog.heads()) == {"/a", "/beside"}
    assert len(list((workspace.path / "data").iterdir())) == 2
    with pytest.raises(RuntimeError, match="too late"):
        workspace.build(half_done)


def test_a_head_that_moves_during_a_job_blocks_all_its_outputs(workspace):
    @transform(first=Output("/first"), second=Output("/second"))
    def racing(first, second):
        first.write_pandas(ROWS)
        second.write_pandas(ROWS)
        workspace.put("/second", ROWS * 100)

    with pytest.raises(CupolaError, match="Another process committed /second@1"):
        workspace.build(racing)
    assert set(workspace.catalog.heads()) == {"/second"}


@pytest.mark.parametrize(
    ("broken", "message"),
    [
        ([adding(1, "/p", "/q"), adding(1, "/q", "/p")], "cycle: /. -> /. -> /."),
        ([adding(1, "/p", "/p")], "cycle"),
        ([adding(1, "/rowz", "/q")], "/rowz is read by.*Did you mean '/rows'"),
        ([adding(1, "/model", "/q")], "that path is a model"),
        ([configure("NUM_EXECUTORS2")(adding(1, "/rows", "/q"))], "NUM_EXECUTORS_2"),
        ([transform()(lambda: None)], "has no output"),
    ],
)
def test_a_bad_graph_fails_before_anything_runs(workspace, broken, message):
    workspace.put("/rows", ROWS)
    workspace.put("/model", Constant(1))
    with pytest.raises(CupolaError, match=message):
        workspace.build([adding(1, "/rows", "/fine"), *broken])
    assert "/fine" not in workspace.catalog.heads()


def test_on_request_jobs_and_their_dependants_wait_to_be_named(workspace):
    workspace.put("/a", ROWS)
    jobs = [configure(on_request=True)(adding(1, "/a", "/b")), adding(1, "/b", "/c")]
    assert workspace.build(jobs) == []
    assert list(story(workspace.build(jobs, ["/c"]))) == ["/b", "/c"]


def test_a_model_input_follows_the_newest_version_unless_pinned(workspace):
    def reading(target, version):
        read = transform_pandas(Output(target), model=ModelInput("/model", version))
        return read(lambda model: pd.DataFrame({"value": [model.value]}))

    jobs = [reading("/newest", None), reading("/pinned", 1)]
    workspace.put("/model", Constant(1))
    workspace.build(jobs)
    workspace.put("/model", Constant(2))
    newest, pinned = workspace.build(jobs)
    assert (newest.status, newest.metrics) == ("built", {"value": 2})
    assert (pinned.status, pinned.metrics) == ("fresh", {"value": 1})


def test_a_job_that_does_not_publish_keeps_the_version_and_is_then_fresh(workspace):
    workspace.put("/model", Constant(1))
    declines = transform(model=ModelOutput("/model"), out=Output("/out"))(lambda model, out: None)
    assert [workspace.build(declines)[0].status for _ in range(2)] == ["built", "fresh"]
    assert workspace.catalog.version("/model").number == 1
    assert workspace.dataset("/out").pandas().empty


def test_values_survive_spark_and_pandas_in_both_directions(workspace):
    rows = pd.DataFrame(
        {
            "a.b c": ["é", None],
            "id": pd.array([9007199254740993, None], "Int64"),
            "when": pd.array([datetime(9999, 12, 31), datetime(1500, 1, 1)], "datetime64[us]"),
            "part": ["x/y=z", None],
        }
    )
    workspace.put("/rows", rows)

    @transform(rows=Input("/rows"), out=Output("/by spark"))
    def by_spark(rows, out):
        assert dict(rows.dtypes)["when"] == "timestamp"
        out.write_dataframe(rows.dataframe(), partition_cols=["part"])
        assert out.dataframe().where(F.col("part") == "x/y=z").count() == 1

    by_pandas = transform_pandas(Output("/by pandas"), rows=Input("/by spark"))(lambda rows: rows)
    workspace.build([by_spark, by_pandas])
    assert "/part=x%2Fy%3Dz/" in workspace.dataset("/by spark").files[-1]
    result = workspace.dataset("/by pandas").pandas().sort_values("id", ignore_index=True)
    assert_frame_equal(result, rows)


def test_a_named_index_is_kept_as_columns(workspace):
    workspace.put("/totals", pd.DataFrame({"key": ["a", "a"], "x": [1, 2]}).groupby("key").sum())
    assert workspace.dataset("/totals").pandas().to_dict("records") == [{"key": "a", "x": 3}]


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda rows: None, "returned None"),
        (lambda rows: rows.toPandas(), "expects a Spark DataFrame; got pandas.DataFrame"),
        (lambda rows: rows.select("x", F.col("x").alias("X")), "'x' and 'X' are the same name"),
    ],
)
def test_a_wrong_result_is_explained(workspace, function, message):
    workspace.put("/rows", ROWS)
    with pytest.raises((CupolaError, TypeError), match=message):
        workspace.build(transform_df(Output("/out"), rows=Input("/rows"))(function))


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (lambda: F.col("nope"), "`nope` cannot be resolved"),
        (lambda: F.udf(lambda x: x // 0)("x"), "ZeroDivisionError: "),
        (lambda: F.raise_error(F.lit("bad row")).cast("int"), "bad row"),
    ],
)
def test_spark_errors_are_a_few_lines_with_the_cause(workspace, column, expected):
    workspace.put("/rows", ROWS)
    job = transform_df(Output("/out"), rows=Input("/rows"))(lambda rows: rows.select(column()))
    [result] = workspace.build(job, check=False)
    assert expected in result.error
    assert len(result.error.splitlines()) <= 8
    assert "org.apache.spark.sql.execution" not in result.error
