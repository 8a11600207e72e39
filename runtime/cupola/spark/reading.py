"""Reads a dataset's Parquet files as a Spark DataFrame, wherever they are stored."""

import secrets
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import reduce
from itertools import groupby

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.types import DecimalType, StructType

from cupola.data.dataset_view import DatasetView, RowRange
from cupola.data.parquet import open_parquet
from cupola.data.schema import quoted
from cupola.spark.locations import file_uri, without_globs


def read_dataframe(view: DatasetView, spark: SparkSession) -> DataFrame:
    """Return a view's rows as a DataFrame of this session."""
    if not view.spans:
        return spark.createDataFrame([], view.schema.to_spark())
    frame = _read_natively(view, spark, {file: file_uri(file) for file in view.files})
    vars(frame)["_cupola_view"] = view
    return frame


def frame_of_parts(
    spark: SparkSession,
    view: DatasetView,
    parts: Sequence[Sequence[RowRange]],
    read: Callable[[Sequence[RowRange]], Iterable[pa.RecordBatch]],
    schema: StructType,
) -> DataFrame:
    """Return a frame with a partition for each part of a view, which a task fills with `read`."""
    # Spark takes the frame's size from that of the range under it, and broadcasts what looks small.
    step = max(1, -(-view.rows // max(1, len(parts))))
    # The start tells this read from any other in a query's plan.
    start = step * (1 + secrets.randbelow((1 << 62) // step))

    def read_parts(numbers: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for number in [number for batch in numbers for number in batch["id"].to_pylist()]:
            yield from read(parts[(number - start) // step])

    numbers = spark.range(start, start + step * len(parts), numPartitions=max(1, len(parts)))
    return numbers.where(f"id % {step} = 0").mapInArrow(read_parts, schema)


def _read_natively(view: DatasetView, spark: SparkSession, uris: dict[str, str]) -> DataFrame:
    schema, parts = view.schema.to_spark(), []
    for narrower, files in _by_narrower_decimals(view):
        # Spark 3 cannot read a decimal as a wider one, and Spark 4 fails to filter on it.
        as_written = view.schema.to_spark() if narrower else schema
        for name, kind in narrower.items():
            as_written[name].dataType = DecimalType(kind.precision, kind.scale)
        part = (
            spark.read.schema(as_written)
            .option("datetimeRebaseMode", "CORRECTED")
            .parquet(*(without_globs(uris[file]) for file in files))
        )
        casts = {name: part[quoted(name)].cast(schema[name].dataType) for name in narrower}
        parts.append(part.withColumns(casts) if casts else part)
    return reduce(lambda earlier, later: earlier.union(later), parts)


def _by_narrower_decimals(view: DatasetView) -> list[tuple[dict[str, pa.DataType], list[str]]]:
    """Group the files by the decimal columns that later appends have widened."""
    decimals = [name for name, kind in view.schema.types.items() if kind.startswith("decimal")]
    if not decimals:
        return [({}, view.files)]
    wanted = {field.name: field.type for field in view.schema.select(decimals).to_arrow()}

    def written(file: str) -> dict[str, pa.DataType]:
        with open_parquet(file) as parquet:
            return {f.name: f.type for f in parquet.schema_arrow if f.name in wanted}

    def narrower(file: str) -> dict[str, pa.DataType]:
        kinds = written(file).items()
        return {name: k for name, k in kinds if pa.types.is_decimal(k) and k != wanted[name]}

    if written(view.files[0]) == wanted:  # The oldest file has the narrowest types.
        return [({}, view.files)]
    return [(kinds, list(files)) for kinds, files in groupby(view.files, narrower)]
