"""What a user's own adapter returns is what is written, wherever in the table it first occurs."""

import random
from datetime import date, datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import palantir_models as pm
from cupola import CupolaError, score
from palantir_models.transforms import DistributedInferenceWrapper
from random_tables import contents, random_table, random_types
from transforms.api import Input, Output, transform

ROWS = 1500
LATE = 1200


def adapter(predict, returns=None):
    class Adapter(pm.ModelAdapter):
        @classmethod
        def api(cls):
            return {"df": pm.Pandas()}, {"out": pm.Pandas(returns)}

    Adapter.predict = staticmethod(predict)
    return Adapter()


def claims(large=LATE):
    amounts = np.where(np.arange(ROWS) == large, 9000, 10)
    return pa.table(
        {
            "id": pa.array(range(ROWS), pa.int32()),
            "amount": pa.array(amounts, pa.float32()),
            "visits": pa.array([None, 1, 2] * (ROWS // 3), pa.int16()),
            "review": [False] * ROWS,
            "tags": [{"level": 1}] * ROWS,
        }
    )


def flags_in_place(df):
    is_large = df["amount"] > 500
    df.loc[is_large, ["review", "amount", "visits"]] = [True, 500, 7]
    for tags in df.loc[is_large, "tags"]:
        tags["level"] = 2
    df["ratio"] = 0.5
    return df


def flagged(large):
    rows = claims(large).append_column("ratio", pa.repeat(0.5, ROWS))
    changed = rows.to_pylist()
    changed[large] |= {"review": True, "amount": 500, "visits": 7, "tags": {"level": 2}}
    return pa.Table.from_pylist(changed, rows.schema)


@pytest.fixture
def scored(workspace, tmp_path):
    def run(rows, model, **options):
        workspace.put("/rows", rows)
        folder = tmp_path / f"out-{len(list(tmp_path.iterdir()))}"
        score(workspace.dataset("/rows"), model, into=folder, **options)
        return pq.read_table(folder)

    return run


@pytest.fixture(autouse=True)
def no_active_session(monkeypatch):
    """Let `into=` score in this process, whether or not an earlier test has started Spark."""
    monkeypatch.setattr("cupola.spark.tables.active_session", lambda: None)


@pytest.mark.parametrize("large", [10, LATE])
def test_a_change_to_an_input_column_is_written_with_its_type(scored, large):
    assert scored(claims(large), adapter(flags_in_place)) == flagged(large)


def test_a_late_change_is_kept_on_spark_and_by_transform(spark_session, workspace, monkeypatch):
    monkeypatch.undo()
    model = adapter(lambda df: df.assign(review=df["amount"] > 500))
    workspace.put("/rows", claims())
    frame = workspace.dataset("/rows").dataframe(spark_session)
    for rows in (frame, frame.where("id >= 0")):
        for result in (score(rows, model), DistributedInferenceWrapper(model).predict(rows)):
            assert result.dtypes == frame.dtypes
            assert [row.id for row in result.where("review").collect()] == [LATE]

    @transform.using(rows=Input("/rows"), out=Output("/out"))
    def review(rows, out):
        adapter(flags_in_place).transform_write(rows, out)

    workspace.build(review)
    assert workspace.dataset("/out").arrow().to_pylist() == flagged(LATE).to_pylist()


@pytest.mark.parametrize("seed", range(8))
def test_untouched_columns_keep_their_types_and_values(scored, workspace, seed):
    rng = random.Random(seed)
    result = scored(random_table(rng, random_types(rng), 12), adapter(lambda df: df[::-1]))
    given = workspace.dataset("/rows").arrow()
    assert (result.schema.types, contents(result)) == (given.schema.types, contents(given))


def test_keep_leaves_out_only_what_is_unchanged(scored):
    model = adapter(lambda df: df.assign(review=df["amount"] > 500))
    assert scored(claims(10), model, keep="id").column_names == ["id", "review"]
    assert scored(claims(-1), model, keep="id").column_names == ["id"]
    with pytest.raises(CupolaError, match=r"changes the input's column 'review'.*Add it to keep"):
        scored(claims(), model, keep="id")
    declared = adapter(model.predict, [("review", bool)])
    assert scored(claims(), declared, keep="id")["review"].to_pylist().index(True) == LATE


def late(df, usual, other):
    return pd.Series([other if n == LATE else usual for n in df["id"]], dtype=object)


@pytest.mark.parametrize(
    ("predict", "message"),
    [
        (lambda df: df.assign(visits=df["visits"].mask(df["id"] == LATE, 0.5)), "int16"),
        (lambda df: df.assign(new=late(df, None, 3)), "'new' is written as string"),
        (lambda df: df.assign(new=late(df, 1, 1.5)), "'new' is written as int64"),
        (lambda df: df.assign(new="007" if len(df) == ROWS else 7), "'new' is written as int64"),
        (lambda df: pd.get_dummies(df["amount"], prefix="is"), "'is_9000.0' for some rows"),
        (lambda df: df if len(df) == ROWS else df.assign(new=1), "'new' for the first 1,000"),
        (lambda df: df[["id"]][::-1].reset_index(drop=True), "'id' in another order"),
    ],
)
def test_what_the_first_rows_did_not_show_is_refused(scored, predict, message):
    with pytest.raises(CupolaError, match=message):
        scored(claims(), adapter(predict))


@pytest.mark.parametrize(
    ("value", "declared", "written"),
    [
        (0.1, bool, 0.1),
        (1.5, int, 1.5),
        ("007", int, "007"),
        (7, str, 7),
        (2**60 + 1, float, 2**60 + 1),
        (1, bool, True),
        (3, float, 3.0),
        (datetime(2024, 1, 2), date, date(2024, 1, 2)),
    ],
)
def test_a_declared_type_applies_only_if_it_changes_no_value(scored, value, declared, written):
    model = adapter(lambda df: df.assign(new=value), [("new", declared)])
    [result] = scored(pa.table({"id": [1]}), model)["new"].to_pylist()
    assert (result, type(result)) == (written, type(written))


def test_a_declared_type_does_not_change_a_later_value(scored):
    times = datetime(2024, 1, 2), datetime(2024, 1, 2, 12)
    for declared, values in ((bool, (0.0, 0.1)), (date, times)):
        model = adapter(lambda df, v=values: df.assign(new=late(df, *v)), [("new", declared)])
        with pytest.raises(CupolaError, match="cannot hold later"):
            scored(claims(), model)


def test_the_wrapper_keeps_a_named_index_and_refuses_a_late_column(spark_session, monkeypatch):
    monkeypatch.undo()
    frame = spark_session.range(ROWS, numPartitions=1).selectExpr("id", "int(id % 2) AS odd")
    sums = DistributedInferenceWrapper(adapter(lambda df: df.groupby("odd").count()))
    assert sorted(map(tuple, sums.predict(frame).collect())) == [(0, 750), (1, 750)]
    growing = adapter(lambda df: df.assign(new=1) if len(df) == ROWS else df)
    with pytest.raises(Exception, match="'new' for some rows"):
        DistributedInferenceWrapper(growing).predict(frame).collect()
