"""Columns and frames from several reads of one dataset, used together."""

from decimal import Decimal

import pyarrow as pa
import pyspark
import pytest
from pyspark.errors import AnalysisException
from pyspark.sql import Window
from pyspark.sql import functions as F

from cupola import CupolaError
from cupola.data.dataset_view import DatasetView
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
        assert DatasetView.of_input(second).rows == DatasetView.of_input(x).rows == 3
        assert DatasetView.of_input(chosen) is None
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


def outcome(query, *frames):
    try:
        return sorted(map(tuple, query(*frames).collect()), key=repr)
    except (AnalysisException, CupolaError):
        return "refused"


def compare_with_plain_spark(in_job, queries):
    """Give each query two calls and the input, and then three reads that Cupola does not know."""

    def job(x, y, out):
        a, b = x.dataframe(), x.dataframe()
        plain = [a.sparkSession.read.parquet(*a.inputFiles()) for _ in range(3)]
        outcomes.extend((outcome(query, a, b, x), outcome(query, *plain)) for query in queries)
        out.write_dataframe(a)

    outcomes = []
    in_job(job)
    ours, sparks = map(list, zip(*outcomes, strict=True))
    assert ours == sparks
    return ours


@pytest.mark.skipif(pyspark.__version__ < "4", reason="Subqueries came with Spark 4")
def test_subqueries_give_what_plain_spark_gives(in_job, spark_session):
    def staff(a, b):
        return b.where(b.boss == a.id.outer())

    outer_id = F.col("a.id").outer()
    queries = [
        lambda a, b, x: a.where(staff(a, b).exists()).select("id"),
        lambda a, b, x: a.select("id", staff(a, b).agg(F.max(b.id)).scalar()),
        lambda a, b, x: a.lateralJoin(staff(a, b).select(b.id.alias("k"))).select(a.id, "k"),
        lambda a, b, x: a.lateralJoin(b.select((b.id - a.id.outer()).alias("k"))).select("k"),
        lambda a, b, x: a.alias("a").where(b.where(b.boss == outer_id).exists()).select(a.id),
        lambda a, b, x: a.where(a.id == b.agg(F.max(b.boss)).scalar()).select(a.id),
        lambda a, b, x: a.where(staff(x, b).exists()),
        lambda a, b, x: a.where(a.id == b.agg(F.max(b.boss)).scalar()).select(b.id),
    ]
    outcomes = compare_with_plain_spark(in_job, queries)
    assert outcomes[4:] == [[(1,)], [(1,)], "refused", "refused"]


def test_a_column_that_could_be_of_either_side_is_refused_as_by_plain_spark(in_job):
    def bosses(b):
        return b.select(b.id.alias("k"), "`a.b`")

    def changed(a):
        return a.withColumn("a.b", F.lit("new"))

    on = F.col("boss") == F.col("k")
    queries = [
        lambda a, b, x: changed(a).join(bosses(b), on).select(x["`a.b`"]),
        lambda a, b, x: bosses(b).join(changed(a), on).select(x["`a.b`"]),
        lambda a, b, x: a.join(bosses(a), on).select(x["`a.b`"]),
        lambda a, b, x: a.join(bosses(a), on).select(b["`a.b`"]),
        lambda a, b, x: a.join(bosses(b).localCheckpoint(), on).select(x["`a.b`"]),
        lambda a, b, x: a.join(bosses(b), a.boss == b.id),
        lambda a, b, x: a.join(b, a.boss == b.id, "left_semi").select(b.id),
    ]
    assert compare_with_plain_spark(in_job, queries) == ["refused"] * len(queries)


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
