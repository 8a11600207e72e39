"""Lets a column from one `dataframe()` call be used on the frame from another.

Spark ties a column to the read that it came from. If all calls shared one read, their columns
would mix, but the sides of a self-join could not be told apart. So each call is a read of its
own, and a column whose read is not part of the frame at hand is moved to the read that is.

That has one meaning only if the frame reads the dataset once and no subquery is being built,
since a subquery may mean the read of the query around it. Nothing else is moved.
"""

from pyspark.sql import SparkSession

from cupola.data.dataset_view import DatasetView
from cupola.spark.repeated_reads.base import RepeatedReads
from cupola.spark.repeated_reads.classic import ClassicReads
from cupola.spark.session import is_connect

__all__ = ["RepeatedReads", "repeated_reads"]


def repeated_reads(alias: str, view: DatasetView, spark: SparkSession) -> RepeatedReads:
    """Return a source of frames of one view, whose columns may be used on each other."""
    if not is_connect(spark):
        return ClassicReads(alias, view, spark)
    from cupola.spark.repeated_reads.connect import ConnectReads

    return ConnectReads(alias, view, spark)
