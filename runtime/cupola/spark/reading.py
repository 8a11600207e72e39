"""Reads a dataset's Parquet files as a Spark DataFrame, wherever they are stored.

Spark's own reader is used where it can be, since it prunes columns and rows: for local files, for a
bucket that it has a connector for, and on one machine for copies in the cache. Otherwise Python
tasks read the files with Arrow.
"""

import secrets
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import reduce
from itertools import groupby
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import DecimalType, StructType

from cupola.core.conf import size_in_bytes
from cupola.data import storage
from cupola.data.dataset_view import DatasetView, RowRange
from cupola.data.parquet import open_parquet
from cupola.data.schema import Schema, quoted
from cupola.spark.arrow_writer import column_without_arrow_type
from cupola.spark.capabilities import capabilities
from cupola.spark.executors import check_visible, prepare_executors
from cupola.spark.locations import file_uri, no_connector, spark_uris, without_globs

_MAX_UNIONS = 32

_seen_folders: WeakKeyDictionary[SparkSession, set[Path]] = WeakKeyDictionary()


def read_dataframe(view: DatasetView, spark: SparkSession) -> DataFrame:
    """Return a view's rows as a DataFrame of this session."""
    if not view.row_ranges:
        return spark.createDataFrame([], view.schema.to_spark())
    _check_server_sees(view, spark)
    uris = None
    if _suits_native_reader(view):
        uris = spark_uris(spark, view.files) or _cached_uris(view, spark)
    frame = _read_natively(view, spark, uris) if uris else _read_in_tasks(view, spark)
    vars(frame)["_cupola_view"] = view
    return frame


def is_frame_attribute(name: str) -> bool:
    """Tell whether a DataFrame has this attribute, among them those that Spark ML asks it for."""
    internal = ("_jdf", "_sc", "_plan", "_session")
    return name in internal or (not name.startswith("__") and hasattr(DataFrame, name))


def file_partitions(spark: SparkSession, sizes: Sequence[int]) -> int:
    """Return the number of partitions that Spark's own reader would give files of these sizes."""
    open_cost, most = (
        size_in_bytes(str(spark.conf.get(f"spark.sql.files.{name}")))
        for name in ("openCostInBytes", "maxPartitionBytes")
    )
    cost = sum(size + open_cost for size in sizes)
    each = min(most, max(1, open_cost, -(-cost // capabilities(spark).parallelism)))
    return max(1, cost // each, -(-cost // most))


def frame_of_rows(
    spark: SparkSession, partitions: Sequence[Sequence[tuple[Any, ...]]], schema: Schema
) -> DataFrame:
    """Return a frame that has exactly these partitions of rows."""
    arrow = schema.to_arrow()
    tables = [
        pa.Table.from_pylist([dict(zip(arrow.names, row, strict=True)) for row in rows], arrow)
        for rows in partitions
    ]

    def read(numbers: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for number in [number for batch in numbers for number in batch["id"].to_pylist()]:
            yield from tables[number].to_batches()

    return spark.range(len(tables), numPartitions=len(tables)).mapInArrow(read, schema.to_spark())


def frame_of_parts(
    spark: SparkSession,
    view: DatasetView,
    parts: Sequence[Sequence[RowRange]],
    read: Callable[[Sequence[RowRange]], Iterable[pa.RecordBatch]],
    schema: StructType,
) -> DataFrame:
    """Return a frame with a partition for each part of a view, which a task fills with `read`."""
    # Spark takes the frame's size from that of the range under it, and broadcasts what looks small.
    # It counts 4 bytes or more for a value, and halves that since the range has 16 for a row.
    rows = max(view.rows, sum(_sizes(view)) // (4 + 2 * len(view.schema.types)))
    step = max(1, -(-rows // max(1, len(parts))))
    # The start tells this read from any other in a query's plan.
    start = step * (1 + secrets.randbelow((1 << 62) // step))

    def read_parts(numbers: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for number in [number for batch in numbers for number in batch["id"].to_pylist()]:
            yield from read(parts[(number - start) // step])

    numbers = spark.range(start, start + step * len(parts), numPartitions=max(1, len(parts)))
    return numbers.where(f"id % {step} = 0").mapInArrow(read_parts, schema)


def _suits_native_reader(view: DatasetView) -> bool:
    """Tell whether a few reads cover the files. Spark would skip one whose name looks hidden."""
    is_hidden = any(storage.name_of(file).startswith(("_", ".")) for file in view.files)
    return not is_hidden and len({part.constants for part in view.row_ranges}) <= _MAX_UNIONS


def _check_server_sees(view: DatasetView, spark: SparkSession) -> None:
    """Refuse local files that a Connect server does not have, where Spark would name no cause."""
    local = next((file for file in view.files if not storage.is_remote(file)), None)
    if local and capabilities(spark).is_connect:
        seen = _seen_folders.setdefault(spark, set())
        if (root := Path(local).parent.parent) not in seen:
            check_visible(spark, local)
            seen.add(root)


def _cached_uris(view: DatasetView, spark: SparkSession) -> dict[str, str] | None:
    """Copy the files to this machine's cache, if Spark runs here and they fit."""
    if capabilities(spark).is_cluster:
        return None
    rows_only = replace(view, entries=(), sizes=dict(zip(view.files, _sizes(view), strict=True)))
    if not rows_only.fits_in_cache():
        return None
    return dict(zip(view.files, map(file_uri, rows_only.on_local_disk().files), strict=True))


def _sizes(view: DatasetView) -> list[int]:
    unknown = [file for file in view.files if file not in view.sizes]
    asked = dict(zip(unknown, storage.in_parallel(storage.size, unknown), strict=True))
    return [asked[file] if file in asked else view.sizes[file] for file in view.files]


def _read_in_tasks(view: DatasetView, spark: SparkSession) -> DataFrame:
    if column := column_without_arrow_type(view.schema):
        raise no_connector(f"Reading {column}", view.files[0])
    prepare_executors(spark)
    schema = view.schema.to_arrow()
    rows = max(1, -(-view.rows // file_partitions(spark, _sizes(view))))
    return frame_of_parts(
        spark,
        view,
        list(view.split_rows(rows)),
        lambda part: DatasetView.reader(part, schema),
        view.schema.to_spark(),
    )


def _read_natively(view: DatasetView, spark: SparkSession, uris: dict[str, str]) -> DataFrame:
    schema, parts = view.schema.to_spark(), []
    for constants, narrower, files in _alike_files(view):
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
        casts |= {name: F.lit(text).cast(schema[name].dataType) for name, text in constants}
        parts.append(part.withColumns(casts) if casts else part)
    return reduce(lambda earlier, later: earlier.union(later), parts)


def _alike_files(view: DatasetView) -> Iterator[tuple[Any, dict[str, pa.DataType], list[str]]]:
    """Group the files that one read serves: those with the same constants and decimal types."""
    groups = defaultdict(list)
    for part in view.row_ranges:
        groups[part.constants].append(part)
    for constants, parts in groups.items():
        for narrower, files in _by_narrower_decimals(replace(view, row_ranges=tuple(parts))):
            yield constants, narrower, files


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
