from datetime import UTC, datetime, timedelta

import polars as pl
import pyarrow as pa
import pytest
from pyspark.sql import types as T

from cupola import CupolaError
from transforms import expectations as E
from transforms.api import Check, Input, Output, incremental, transform, transform_df

NOON = datetime(2024, 1, 1, 12, tzinfo=UTC)
ROWS = pa.table(
    {
        "id": [1, 2, 3, 4],
        "age": [10, 20, None, 30],
        "it's a.b": ["x'y", "10", "ab", None],
        "kind": ["a", "a", "b", "b"],
        "tags": [["p"], ["p", "q"], ["p"], ["q", "p"]],
        "start": [NOON] * 4,
        "end": [NOON + timedelta(hours=1)] * 3 + [None],
    }
)
age, text, tags, start, end = map(E.col, ["age", "it's a.b", "tags", "start", "end"])
young, is_a, kinds = age.lt(25), E.col("kind").equals("a"), E.group_by("kind")
# Each pair is an expectation that holds, and a near one that does not.
PAIRS = [
    (E.true(), E.false()),
    (age.gt(9), age.gt(10)),
    (age.gte(10), age.gte(11)),
    (age.lt(31), age.lt(30)),
    (age.lte(30), age.lte(29.5)),
    (age.not_equals(5), age.not_equals(20)),
    (text.not_equals(11), text.equals(10)),
    (text.not_equals("x"), text.not_equals("x'y")),
    (text.rlike("[x1a]"), text.rlike("^[1a]")),
    (text.rlike("^(?!z)"), text.rlike("^(?!a)")),
    (age.is_in(10, 20, 30, None), age.is_in(10, 20, 30)),
    (tags.is_in("p", "q"), tags.is_in("p")),
    (E.col("ID").non_null(), age.non_null()),
    (E.any(age.is_null(), E.col("id").not_equals(3)), age.is_null()),
    (age.gt_col("id"), age.lte_col("id")),
    (age.not_equals_col("id"), age.equals_col("id")),
    (age.exists(), E.col("agee").exists()),
    (E.negate(E.col("z").exists()), E.negate(E.col("z").is_null())),
    (age.has_type(T.LongType()), age.has_type(T.IntegerType())),
    (tags.has_type(pl.List(pl.String)), age.has_type(pl.Float64)),
    (tags.array_contains("p"), tags.array_contains("q")),
    (tags.size().lte(2), tags.size().equals(2)),
    (age.null_percentage().equals(0.25), age.null_percentage().lt(0.25)),
    (age.null_count().equals(1), age.null_count().equals(0)),
    (E.col("kind").distinct_count().equals(2), E.col("kind").approx_distinct_count().gt(2)),
    (age.sum().equals(60), age.sum().gt(60)),
    (age.standard_deviation_sample().equals(10), age.standard_deviation_population().gt(9)),
    (age.min_value().is_in(10, 11), age.max_value().lt(30)),
    (start.is_on_or_after("2024-01-01T13:00:00+01:00"), start.is_after(NOON)),
    (start.is_on_or_before(NOON), start.is_before(NOON)),
    (end.is_after_col("start", 3599), end.is_after_col("start", 3600)),
    (start.is_on_or_before_col("end", -3600), start.is_before_col("end", -3600)),
    (
        start.timestamp_offset_from_current_time().lt(0),
        end.max_value().timestamp_offset_to_current_time().lt(timedelta(days=1)),
    ),
    (E.group_by("id", "kind").is_unique(), kinds.is_unique()),
    (kinds.count().equals(2), kinds.count().gt(2)),
    (kinds.col("age").sum().equals(30), kinds.col("age").null_count().equals(0)),
    (E.count().equals(4), E.count().gt(4)),
    (E.primary_key("id"), E.primary_key("age")),
    (E.schema().contains({"id": T.LongType()}), E.schema().equals({"id": T.LongType()})),
    (
        E.negate(E.schema().is_subset_of({"id": T.LongType()})),
        E.schema().contains({"z": T.LongType()}),
    ),
    (
        E.col("id").is_in_foreign_col(E.dataset_ref("other").col("id")),
        age.is_in_foreign_col(E.dataset_ref("other").col("id")),
    ),
    (
        E.count().lt(E.dataset_ref("other").count()),
        E.count().equals(E.dataset_ref("other").count()),
    ),
    (E.all(age.gt(0), E.count().gt(0)), E.all(age.gt(0), young)),
    (E.any(young, age.gte(25)), E.any(young, is_a)),
    (E.any(E.primary_key("nope"), E.primary_key("id")), E.any(E.primary_key("nope"), young)),
    (E.negate(age.gt(30)), E.negate(young)),
    (E.when(is_a, young).otherwise(age.gt(25)), E.when(is_a, young).otherwise(young)),
    (E.when(E.col("nope").exists(), E.false()), E.when(age.exists(), young)),
]


def test_every_expectation_holds_where_it_should_and_only_there(workspace):
    workspace.put("/rows", ROWS)
    workspace.put("/other", pa.table({"id": [1, 2, 3, 4, None]}))
    checks = [
        Check(e, f"{n} {bool(i)}", "WARN")
        for n, pair in enumerate(PAIRS)
        for i, e in enumerate(pair[::-1])
    ]

    @transform.using(rows=Input("/rows", checks=checks), other=Input("/other"), out=Output("/out"))
    def checked(rows, other, out):
        out.write_table(rows.arrow())

    [result] = workspace.build(checked)
    assert len(result.checks) == 2 * len(PAIRS)
    assert [c.name for c in result.checks if not c.name.endswith(str(c.passed))] == []


@pytest.mark.parametrize(
    "session", [pytest.param("executors", marks=pytest.mark.slow)], indirect=True
)
def test_every_expectation_has_the_same_verdict_on_executors(verdicts):
    expectations = [expectation for pair in PAIRS for expectation in pair]
    other = pa.table({"id": [1, 2, 3, 4, None]})
    assert verdicts(expectations, rows=ROWS, other=other) == [True, False] * len(PAIRS)


def test_a_failure_commits_nothing_and_shows_the_rows(workspace):
    workspace.put("/rows", ROWS)
    checks = [
        Check(young, "young"),
        Check(E.primary_key("kind"), "key"),
        Check(E.col("agee").gt(0), "typo"),
    ]

    @transform_df(Output("/out", checks=checks), rows=Input("/rows"))
    def copy(rows):
        return rows

    with pytest.raises(CupolaError) as caught:
        workspace.build(copy)
    for words in (
        "'young' failed on /out",
        "1 row(s) fail",
        "age=30, id=4",
        "kind='b', count=2",
        "mean 'age'",
    ):
        assert words in str(caught.value)
    assert set(workspace.catalog.heads()) == {"/rows"}


def test_an_inputs_check_stops_the_function_and_an_outputs_covers_old_rows(workspace):
    @incremental()
    @transform.using(
        rows=Input("/rows", checks=Check(age.gt(0), "positive")),
        out=Output("/out", checks=Check(E.primary_key("id"), "key")),
    )
    def copy(rows, out):
        assert (rows.pandas()["age"] != -1).all()
        out.write_table(rows.arrow())

    workspace.put("/rows", ROWS)
    workspace.build(copy)
    workspace.append("/rows", ROWS[:1])
    assert "id=1, count=2" in workspace.build(copy, check=False)[0].error
    workspace.append("/rows", ROWS[:1].set_column(1, "age", [[-1]]))
    assert "'positive' failed on /rows" in workspace.build(copy, check=False)[0].error


def test_a_check_of_the_wrong_type_is_named_and_empty_data_passes(workspace):
    def checking(expectation):
        return transform.using(
            rows=Input("/rows", checks=Check(expectation, "mine")), out=Output("/out")
        )(lambda rows, out: None)

    workspace.put("/rows", ROWS)
    with pytest.raises(CupolaError, match="'mine' does not suit the columns"):
        workspace.build(checking(E.col("kind").sum().gt(0)))
    workspace.put("/rows", ROWS[:0])
    assert workspace.build(checking(E.all(young, E.primary_key("id"))))[0].checks[0].passed


def test_a_column_that_only_spark_reads_exists_and_shifts_no_other(workspace):
    def checking(expectation):
        return transform_df(Output("/out", checks=Check(expectation, "mine")))(
            lambda ctx: ctx.spark_session.sql(
                "select interval 1 month wait, 1 a, 2 b from range(2)"
            )
        )

    with pytest.raises(CupolaError, match="only Spark can read"):
        workspace.build(checking(E.col("wait").non_null()))
    workspace.build(checking(E.all(E.col("wait").exists(), E.col("a").equals(1))))
    assert "/out" in workspace.catalog.heads()
