"""Columns and frames from several reads of one dataset, used together."""

from decimal import Decimal

import pyarrow as pa
import pytest
from pyspark.errors import AnalysisException
from pyspark.sql import Window
from pyspark.sql import functions as F

from cupola import CupolaError
from cupola.core.view import DatasetView
from transforms.api import Input, Output, transform
from transforms.verbs.dataframes import union_many

PEOPLE = pa.table({"id": [1, 2, 3], "boss": [None, 1, 1], "a.b": ["x", "y", "z"]})


def rows(frame):
    return sorted(map(tuple, frame.collect()))


@pytest.fixture
def in_job(workspace):
    workspace.put("/people", PEOPLE)
    workspace.put("/pay", pa.table({"id": [2, 3], "pay": [20, 30]}))
    decorate = transform(x=Input("/people"), y=Input("/pay"), out=Output("/out"))
    return lambda function: workspace.build(decorate(function))


def test_columns_of_any_call_fit_the_frame_of_any_other(in_job):
    def job(x, y, out):
        first, second = x.dataframe(), x.dataframe()
        chosen = x.dataframe().filter(x.dataframe().id > 1).where(x["ID"] < 3).where(second.id > 0)
        assert rows(chosen.select(x.id, first["`a.b`"], x[1])) == [(2, "y", 1)]
        assert first.drop(second.boss).columns == ["id", "a.b"]
        assert first.select(second.id + 1).columns == first.select(first.id + 1).columns
        rank = F.row_number().over(Window.partitionBy(x.boss).orderBy(second.id.desc()))
        ranked = first.alias("p").withColumns({"rank": rank}).orderBy(x.id.desc())
        assert [row.rank for row in ranked.collect()] == [1, 2, 1]
        assert rows(x.where(x.boss > 0).groupBy(x.boss).agg(F.sum(first.id))) == [(1, 5)]
        paid = x.join(y, on=[x.id == y.dataframe().id]).drop(y.id, x["`a.b`"])
        assert rows(paid) == [(2, 1, 20), (3, 1, 30)]
        with pytest.raises(AnalysisException):
            x.where(y.id > 1)
        with pytest.raises(AttributeError, match="Did you mean 'boss'"):
            _ = x.bos
        assert DatasetView.behind(second).rows == DatasetView.behind(x).rows == 3
        assert DatasetView.behind(chosen) is None
        out.write_dataframe(paid)
        assert rows(out.dataframe().where(out.pay > 20).select(out["id"])) == [(3,)]

    in_job(job)


def test_two_calls_are_the_two_sides_of_a_self_join(in_job):
    def job(x, y, out):
        staff, bosses = x.dataframe(), x.dataframe()
        pairs = staff.join(bosses.where(x.id < 3), staff.boss == bosses.id)
        assert rows(pairs.select(staff.id, bosses["`a.b`"])) == [(2, "x"), (3, "x")]
        assert rows(pairs.select(staff.id).where(bosses.id == 1)) == [(2,), (3,)]
        assert rows(pairs.drop(bosses.id).select("id")) == [(2,), (3,)]
        with pytest.raises(CupolaError, match="'id' is ambiguous"):
            staff.join(x, staff.boss == x.id)
        out.write_dataframe(staff)

    in_job(job)


def test_columns_mix_where_a_read_is_a_union_of_files(workspace):
    workspace.put("/prices", pa.table({"price": [Decimal("1.10")]}))
    workspace.append("/prices", pa.table({"price": [Decimal("25.00")]}))

    @transform(x=Input("/prices"), out=Output("/out"))
    def job(x, out):
        out.write_dataframe(x.where(x.price > 2))

    workspace.build(job)
    assert workspace.dataset("/out").arrow()["price"].to_pylist() == [Decimal("25.00")]


@pytest.mark.parametrize("how", ["strict", "wide", "narrow"])
def test_union_many_matches_names_as_spark_does(spark_session, how):
    frames = map(spark_session.sql, ["select 1 id, 2 Amount", "select 4 amount, 3 id"])
    united = union_many(*frames, how=how)
    assert (united.columns, rows(united)) == (["id", "Amount"], [(1, 2), (3, 4)])
