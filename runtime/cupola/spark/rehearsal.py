"""Runs small queries of the usual kinds, so that a JVM has loaded and compiled what jobs need."""

from collections.abc import Generator
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

from pyspark.sql import SparkSession, Window
from pyspark.sql import functions as F

from cupola.spark.locations import file_uri, without_globs

QUERIES_IN_A_ROUND = 4


def rehearse(spark: SparkSession, scratch: Path) -> Generator[None, None, None]:
    """Run one more query each time that it is asked, from Parquet files to Parquet files."""
    with TemporaryDirectory(dir=scratch) as folder:
        source, target = file_uri(f"{folder}/source"), file_uri(f"{folder}/target")
        made = spark.range(2000, numPartitions=1).selectExpr(
            "id", "id % 10 AS k", "id / 3 AS v", "concat('n', id % 7) AS s"
        )
        made.write.parquet(source)
        yield
        for number in count():  # A new number makes Spark generate new code, as an edit does.
            rows = spark.newSession().read.schema(made.schema).parquet(without_globs(source))
            totals = rows.groupBy("k").agg((F.sum("id") + number).alias("total"))
            rank = F.row_number().over(Window.partitionBy("s").orderBy("v"))
            for query in (
                totals,
                rows.where(F.col("v") > number).withColumn("s", F.upper("s")),
                rows.groupBy("s").agg(F.avg("v") * number, F.count("k")).toDF("s", "v", "n"),
                rows.join(totals, "k", "left").withColumn("rank", rank),
            ):
                query.write.mode("overwrite").parquet(target)
                yield
