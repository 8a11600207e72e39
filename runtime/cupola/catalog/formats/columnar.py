"""Parquet files and Delta tables, which bring their own types."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa

from cupola.catalog.formats.options import ReadOptions
from cupola.catalog.formats.source import Chunk, Notes, Source, at_lines
from cupola.catalog.formats.streams import blaming, seekable
from cupola.core.errors import CupolaError
from cupola.core.parquet import open_parquet, rows_per_batch

_SPARK_SCHEMA = b"org.apache.spark.sql.parquet.row.metadata"
# Without these, DataFusion reads several files at once, and the rows come in no fixed order.
_IN_ORDER = {"datafusion.execution.target_partitions": "1"}


def read_parquet(file: Path, options: ReadOptions, notes: Notes) -> Source:
    with blaming(file), open_parquet(seekable(file)) as parquet:
        schema = parquet.schema_arrow
        _refuse_spark_intervals(parquet.metadata.metadata or {}, file)

    def chunks() -> Iterator[Chunk]:
        with blaming(file), open_parquet(seekable(file)) as parquet:
            yield from _numbered(parquet.iter_batches(rows_per_batch(len(schema))), file)

    return Source(file, list(schema), chunks)


def read_delta(table: Path) -> Source:
    """Its newest version. The library refuses a feature that it cannot honour."""
    library = deltalake()

    def scan() -> pa.RecordBatchReader:
        return pa.RecordBatchReader.from_stream(newest.scan(session_config=_IN_ORDER))

    def chunks() -> Iterator[Chunk]:
        with blaming(table):
            yield from _numbered(scan(), table)

    try:
        newest = library.DeltaTable(table.resolve())
        return Source(table, list(scan().schema), chunks)
    except Exception as error:  # The library raises the bare class too.
        raise CupolaError(
            f"Cannot read the Delta table {table}: {str(error).strip()}\n"
            "Write it out as Parquet from the system that made it, and import that."
        ) from error


def deltalake() -> Any:
    try:
        import deltalake
    except ImportError as error:
        raise CupolaError(
            "Delta tables need the deltalake package. Run: pip install deltalake"
        ) from error
    return deltalake


def _numbered(batches: Iterable[pa.RecordBatch], where: Path) -> Iterator[Chunk]:
    row = 1
    for batch in filter(len, batches):
        yield Chunk(batch.columns, at_lines(range(row, row + len(batch)), where, "row"))
        row += len(batch)


def _refuse_spark_intervals(metadata: dict[bytes, bytes], file: Path) -> None:
    """Arrow would read one as a bare count of microseconds or months."""

    def has_interval(kind: Any) -> bool:
        if isinstance(kind, dict):
            inner = ("type", "elementType", "keyType", "valueType")
            return any(map(has_interval, [*map(kind.get, inner), *kind.get("fields", ())]))
        return str(kind).startswith("interval")

    for column in filter(
        has_interval, json.loads(metadata.get(_SPARK_SCHEMA, "{}")).get("fields", ())
    ):
        raise CupolaError(
            f"Column {column['name']!r} of {file} is a Spark interval, which only Spark can read. "
            "Convert it to text or a number first."
        )
