"""Where a classic session keeps saved tables."""

import pytest

from cupola.core.conf import size_in_bytes
from cupola.core.tracebacks import describe_failure
from cupola.spark.settings import set_warehouse_folder


def test_saved_tables_go_to_the_given_folder_or_fail(spark_session, tmp_path):
    before = spark_session.conf.get("spark.sql.warehouse.dir")
    try:
        set_warehouse_folder(spark_session, f"file://{tmp_path}/a b")
        spark_session.range(3).write.saveAsTable("moved")
        assert list(tmp_path.glob("a b/moved/*.parquet"))
        spark_session.sql("drop table moved")

        set_warehouse_folder(spark_session, "unknown://bucket/tables")
        assert spark_session.sql("select abs(-1)").first()[0] == 1
        with pytest.raises(Exception, match="No FileSystem") as refused:
            spark_session.range(3).write.saveAsTable("lost")
        assert "Spark has no connector" in describe_failure(refused.value, None)
    finally:
        set_warehouse_folder(spark_session, before)


@pytest.mark.parametrize(
    ("size", "unit", "expected"),
    [
        ("134217728b", "m", 1 << 27),
        ("64K", "b", 1 << 16),
        ("6gb", "b", 6 << 30),
        ("3", "m", 3 << 20),
    ],
)
def test_sizes(size, unit, expected):
    assert size_in_bytes(size, unit) == expected
