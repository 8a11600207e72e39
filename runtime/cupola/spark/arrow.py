"""Converts between Spark frames and Arrow batches, in the same way on Spark 3.5 and 4."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import StructType

from cupola.data.parquet import conform
from cupola.data.schema import Schema, quoted
from cupola.spark.objects import unpack

Batches = Iterable[pa.RecordBatch]


def map_batches(
    frame: DataFrame,
    names: Sequence[str],
    function: Callable[[Batches], Iterator[pa.RecordBatch]],
    returns: StructType | str,
) -> DataFrame:
    """Run `mapInArrow` on these columns, even those with a dot, which it cannot itself resolve."""
    plain = frame.select([F.col(quoted(name)).alias(f"c{i}") for i, name in enumerate(names)])
    return plain.mapInArrow(
        lambda batches: function(batch.rename_columns(list(names)) for batch in batches), returns
    )


def to_arrow(frame: DataFrame, names: Sequence[str]) -> pa.Table:
    """Collect these columns of a Spark frame into an Arrow table on the driver."""
    chosen: Any = frame.select(list(map(quoted, names)))
    schema = Schema.from_spark(chosen.schema).to_arrow()
    return pa.Table.from_batches([conform(b, schema) for b in chosen._collect_as_arrow()], schema)


def collect_objects(frame: DataFrame) -> list[tuple[int, Any]]:
    """Bring a frame of objects to the driver, as pairs of key and object, sorted by key."""
    pairs = unpack(to_arrow(frame, frame.columns).to_batches())
    return sorted(pairs, key=lambda pair: pair[0])


def from_arrow(spark: SparkSession, table: pa.Table, schema: Schema) -> DataFrame:
    """Make a Spark frame from an Arrow table, cast to `schema`."""
    table = table.cast(schema.to_arrow())
    if hasattr(DataFrame, "toArrow"):
        return spark.createDataFrame(table)
    shipped = spark.sparkContext.broadcast(table)

    def send(one_row: Batches) -> Iterator[pa.RecordBatch]:
        for _ in one_row:
            yield from shipped.value.to_batches(10_000)

    return spark.range(1, numPartitions=1).mapInArrow(send, schema.to_spark())
