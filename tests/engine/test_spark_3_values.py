"""Spark gives the values of 3.5, which Foundry runs. Those here came from stock PySpark 3.5.5."""

from decimal import Decimal

import pandas as pd
import pytest
from pyspark.errors import SparkUpgradeException
from pyspark.sql import functions as F
from xgboost.spark import SparkXGBClassifier

from support import assembled
from transforms.api import Input, Output, transform, transform_df

EXPRESSIONS = {
    "cast('x' as int)": None,
    "encode('é', 'US-ASCII')": bytearray(b"?"),
    "encode('é', 'windows-1252')": bytearray(b"\xe9"),
    "1 ! in (2)": True,
    "'a''b'": "ab",
    "split('abcd', '', 2)": ["a", "b"],
    "initcap('ßa b')": "ßa B",
    "cast(map(-0.0d, 1) as string)": "{-0.0 -> 1}",
    "coalesce(cast(1.5 as decimal(38, 20)), cast(1 as decimal(38, 0)))": Decimal("1.5"),
}


def test_sql_expressions(spark_session):
    found = spark_session.range(1).selectExpr(*EXPRESSIONS).first()
    assert dict(zip(EXPRESSIONS, found, strict=True)) == EXPRESSIONS
    with pytest.raises(SparkUpgradeException):
        spark_session.sql("select to_date('1/2/2024', 'MM/dd/yyyy')").first()


def test_udf_results_off_their_declared_type(spark_session):
    found = spark_session.range(1, numPartitions=1).select(
        F.udf(lambda n: 1.5, "int")("id"),
        F.udf(lambda n: "n/a", "int")("id"),
        F.udf(lambda value: type(value).__name__)(F.lit(b"a")),
        F.pandas_udf(lambda n: n + 1.5, "int")("id"),
    )
    assert tuple(found.first()) == (None, None, "bytearray", 1)


def test_frames_from_pandas(spark_session):
    rows = pd.DataFrame({"counts": [{"a": 1}, {"b": 2}], "text": ["a", None]})
    found = spark_session.createDataFrame(rows).collect()
    assert list(map(tuple, found)) == [({"a": 1}, "a"), ({"b": 2}, None)]


@pytest.mark.slow
def test_udfs_and_sparkxgb_run_beside_a_stored_vector_column(workspace):
    @transform_df(Output("/features"))
    def features(ctx):
        rows = ctx.spark_session.range(40, numPartitions=1)
        return assembled(rows.withColumn("label", (rows.id >= 20).cast("int")), ["id"])

    @transform(rows=Input("/features"), out=Output("/scored"))
    def scored(rows, out):
        twice = F.pandas_udf(lambda n: 2 * n, "long")(rows["id"])
        assert rows.withColumn("twice", twice).orderBy(rows.id.desc()).first().twice == 78
        model = SparkXGBClassifier(n_estimators=2).fit(rows)
        out.write_dataframe(model.transform(rows).select(rows["label"], "prediction"))

    workspace.build([features, scored])
    found = workspace.dataset("/scored").pandas()
    assert found["prediction"].tolist() == found["label"].tolist() == [0] * 20 + [1] * 20
