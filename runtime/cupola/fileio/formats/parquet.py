"""Reads Parquet and Arrow files, which bring their own types."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any

import pyarrow as pa

from cupola.core.errors import CupolaError
from cupola.data.arrow_types import in_utc
from cupola.data.nested_types import leaf_types
from cupola.data.parquet import (
    open_parquet,
    pandas_range_index,
    read_columns,
    rebatched,
    rows_per_batch,
    with_range_index,
)
from cupola.fileio.compression import naming_file_on_error, seekable
from cupola.fileio.extensions import is_compressed
from cupola.fileio.options import ReadOptions
from cupola.fileio.source import ColumnBlock, FileSource, Notes, at_lines, with_ml_attributes
from cupola.fileio.user_paths import ObjectPath, UserPath

SPARK_SCHEMA = b"org.apache.spark.sql.parquet.row.metadata"


def read_parquet(file: UserPath, options: ReadOptions, notes: Notes) -> FileSource:
    """Read a Parquet file, with any named pandas index and Spark ML attributes."""
    is_in_store = isinstance(file, ObjectPath) and not (file.is_downloaded or is_compressed(file))
    in_place = str(file) if is_in_store else None
    with naming_file_on_error(file), open_parquet(in_place or seekable(file)) as parquet:
        schema, row_count = _with_int96_in_utc(parquet), parquet.metadata.num_rows
        has_int96 = schema != parquet.schema_arrow
        spark_schema = json.loads((parquet.metadata.metadata or {}).get(SPARK_SCHEMA, "{}"))
        spark_fields = spark_schema.get("fields", ())
        refuse_spark_intervals(spark_fields, file)
        index = pandas_range_index(schema, row_count)

    def chunks() -> Iterator[ColumnBlock]:
        batches = read_columns(in_place or seekable(file), 0, row_count, schema.names)
        ordered = (batch.select(schema.names) for batch in batches)
        if has_int96:
            ordered = (batch.cast(schema) for batch in ordered)
        return numbered_blocks(with_range_index(ordered, index), file)

    attributes = {field["name"]: field.get("metadata", {}).get("ml_attr") for field in spark_fields}
    fields = [with_ml_attributes(f, attributes.get(f.name)) for f in _fields(schema, index)]
    return FileSource(file, fields, chunks)


def _with_int96_in_utc(parquet: Any) -> pa.Schema:
    """Return a file's schema. Spark writes its timestamps as INT96, which Arrow gives no zone."""
    schema, leaves, fields = parquet.schema_arrow, iter(parquet.schema), []
    for field in schema:
        stored_as = {leaf.physical_type for leaf in islice(leaves, len(leaf_types(field.type)))}
        fields.append(field.with_type(in_utc(field.type)) if "INT96" in stored_as else field)
    return pa.schema(fields, schema.metadata)


def read_arrow(file: UserPath, options: ReadOptions, notes: Notes) -> FileSource:
    """Read Arrow's IPC file format, which is also Feather, or its stream format."""
    with _open_arrow(file) as reader:
        schema = reader.schema
        is_from_pandas = b"pandas" in (schema.metadata or {})
        index = pandas_range_index(schema, sum(map(len, reader))) if is_from_pandas else {}

    def checked(batch: pa.RecordBatch) -> pa.RecordBatch:
        batch.validate(full=True)  # Arrow trusts the offsets in these files.
        return batch

    def chunks() -> Iterator[ColumnBlock]:
        with _open_arrow(file) as reader:
            batches = rebatched(map(checked, reader), rows_per_batch(len(schema)))
            yield from numbered_blocks(with_range_index(batches, index), file)

    return FileSource(file, _fields(schema, index), chunks)


def _fields(schema: pa.Schema, index: dict[str, range]) -> list[pa.Field]:
    return [*schema, *(pa.field(name, pa.int64()) for name in index)]


@contextmanager
def _open_arrow(file: UserPath) -> Iterator[pa.RecordBatchReader]:
    with naming_file_on_error(file), pa.input_stream(seekable(file), compression=None) as stream:
        is_stream = stream.read(6) != b"ARROW1"
        stream.seek(0)
        if is_stream:
            yield pa.ipc.open_stream(stream)
        else:
            reader = pa.ipc.open_file(stream)
            batches = map(reader.get_batch, range(reader.num_record_batches))
            yield pa.RecordBatchReader.from_batches(reader.schema, batches)


def numbered_blocks(batches: Iterable[pa.RecordBatch], where: object) -> Iterator[ColumnBlock]:
    """Turn batches into blocks that can name each row by its number in the file."""
    row = 1
    for batch in filter(len, batches):
        yield ColumnBlock(batch.columns, at_lines(range(row, row + len(batch)), where, "row"))
        row += len(batch)


def refuse_spark_intervals(spark_fields: Iterable[dict[str, Any]], file: UserPath | str) -> None:
    """Refuse a Spark interval, which Arrow would read as a count of microseconds or months."""

    def has_interval(kind: Any) -> bool:
        if isinstance(kind, dict):
            inner = ("type", "elementType", "keyType", "valueType")
            return any(map(has_interval, [*map(kind.get, inner), *kind.get("fields", ())]))
        return str(kind).startswith("interval")

    if column := next(filter(has_interval, spark_fields), None):
        raise CupolaError(
            f"Column {column['name']!r} of {file} is a Spark interval, which only Spark can read. "
            "Convert it to text or a number first."
        )
