"""Sending rows to chosen partitions."""

import pytest

from cupola.spark.partitioning import partition_by_id


@pytest.mark.parametrize("partitions", [2, 7, 24])
def test_each_row_lands_in_the_partition_that_it_names(spark_session, partitions):
    placed = partition_by_id(spark_session.range(partitions), "id", partitions)
    rows = placed.selectExpr("id", "spark_partition_id()").collect()
    assert list(map(tuple, rows)) == [(number, number) for number in range(partitions)]
