"""Converts between Spark frames and Arrow batches, on Spark 3.5 and 4, classic and Connect."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import StructType

from cupola.data.parquet import conform
from cupola.data.schema import Schema, quoted
from cupola.spark.broadcast import broadcast
from cupola.spark.objects import unpack
from cupola.spark.session import is_connect

T = TypeVar("T")
R = TypeVar("R")
Batches = Iterable[pa.RecordBatch]

_IS_SPARK_4 = hasattr(DataFrame, "toArrow")
_SPARK_SCHEMA_KEY = "org.apache.spark.sql.parquet.row.metadata"


def sendable(spark: SparkSession, function: Callable[[T], R]) -> Callable[[T], R]:
    """Return a function for a task to call, however large a model it holds.

    Classic Spark broadcasts a large closure itself. Connect puts it in a message of limited size.
    """
    if not is_connect(spark):
        return function
    sent = broadcast(spark, function)
    return lambda argument: sent.value(argument)


def map_batches(
    frame: DataFrame,
    names: Sequence[str],
    function: Callable[[Batches], Iterator[pa.RecordBatch]],
    returns: StructType | str,
) -> DataFrame:
    """Run `mapInArrow` on these columns, even those with a dot, which it cannot itself resolve."""
    plain = frame.select([F.col(quoted(name)).alias(f"c{i}") for i, name in enumerate(names)])
    sent = sendable(frame.sparkSession, function)
    return plain.mapInArrow(
        lambda batches: sent(repaired(batch).rename_columns(list(names)) for batch in batches),
        returns,
    )


def repaired(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Copy a nested batch from the JVM, since Spark 3.5 sends empty inner lists with no offsets.

    PyArrow crashes on those.
    """
    is_nested = any(map(pa.types.is_nested, batch.schema.types))
    return pa.concat_batches([batch]) if is_nested and not _IS_SPARK_4 else batch


def with_spark_types(schema: Schema) -> pa.Schema:
    """Return the Arrow schema of a Parquet file in which Spark will recognise vectors."""
    return schema.to_arrow().with_metadata({_SPARK_SCHEMA_KEY: schema.json})


def to_arrow(frame: DataFrame, names: Sequence[str]) -> pa.Table:
    """Collect these columns of a Spark frame into an Arrow table on the driver."""
    chosen: Any = frame.select(list(map(quoted, names)))
    schema = Schema.from_spark(chosen.schema).to_arrow()
    if not is_connect(frame.sparkSession):
        batches = chosen._collect_as_arrow()
    elif _IS_SPARK_4:
        batches = chosen.toArrow().to_batches()
    else:
        client = chosen.sparkSession.client
        batches = client.to_table(chosen._plan.to_proto(client))[0].to_batches()
    return pa.Table.from_batches([conform(repaired(b), schema) for b in batches], schema)


def collect_objects(frame: DataFrame) -> list[tuple[int, Any]]:
    """Bring a frame of objects to the driver, as pairs of key and object, sorted by key."""
    pairs = unpack(to_arrow(frame, frame.columns).to_batches())
    return sorted(pairs, key=lambda pair: pair[0])


def from_arrow(spark: SparkSession, table: pa.Table, schema: Schema) -> DataFrame:
    """Make a Spark frame from an Arrow table, cast to `schema`."""
    table = table.cast(schema.to_arrow())
    if _IS_SPARK_4:
        return spark.createDataFrame(table)
    sent = broadcast(spark, table)

    def read(one_row: Batches) -> Iterator[pa.RecordBatch]:
        for _ in one_row:
            yield from sent.value.to_batches(10_000)

    return spark.range(1, numPartitions=1).mapInArrow(read, schema.to_spark())
