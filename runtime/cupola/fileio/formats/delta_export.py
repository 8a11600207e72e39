"""Writes a Delta table, and keeps what an existing one declares."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import pyarrow as pa

from cupola.core.errors import CupolaError, listed
from cupola.data.schema import Schema, cast_if_lossless
from cupola.fileio.formats.delta import delta_errors, deltalake


def write_delta(rows: pa.RecordBatchReader, path: Path, keep_schema: bool = False) -> None:
    """Create a Delta table, or overwrite its rows and, unless `keep_schema`, its schema."""
    write, mode = deltalake().write_deltalake, None if keep_schema else "overwrite"
    with _naming_errors():
        write(path.resolve(), rows, mode="overwrite", schema_mode=mode)


def overwrite_delta(rows: pa.RecordBatchReader, path: Path, overwrite_schema: bool) -> None:
    """Replace a table's rows. Its schema changes only if that costs it nothing, or is asked for."""
    if overwrite_schema:
        write_delta(rows, path)
        return
    library = deltalake()
    with _naming_errors():
        table = library.DeltaTable(path.resolve())
        schema = pa.schema(table.schema().to_arrow())
    cost = _cost_of_new_schema(table, schema, rows.schema)
    new_types, table_types = (
        dict(Schema.from_arrow(each).plain_types) for each in (rows.schema, schema)
    )
    if not cost and new_types != table_types:
        write_delta(rows, path)
        return
    remedy = "Match its columns, write a new table, or pass --overwrite-schema"
    remedy += f", which would {cost}." if cost else "."
    if differing := sorted(new_types.keys() ^ table_types.keys()):
        raise CupolaError(f"Only one of the rows and {path} has {listed(differing)}. {remedy}")
    # The library checks NOT NULL and constraints itself, and names the rows that break them.
    nullable = pa.schema(field.with_nullable(True) for field in schema)
    failures: list[CupolaError] = []

    def cast(batch: pa.RecordBatch, field: pa.Field) -> pa.Array:
        values = cast_if_lossless(batch[field.name], field.type)
        if values is None:
            failures.append(
                CupolaError(
                    f"Column {field.name!r} of {path} is {table_types[field.name]}, which cannot "
                    f"hold these {new_types[field.name]} values. {remedy}"
                )
            )
            raise failures[0]
        return values

    batches = (pa.record_batch([cast(b, f) for f in schema], schema=nullable) for b in rows)
    try:
        write_delta(pa.RecordBatchReader.from_batches(nullable, batches), path, keep_schema=True)
    except CupolaError:
        if failures:  # The library wraps it in a traceback.
            raise failures[0] from None
        raise


def _cost_of_new_schema(table: Any, old: pa.Schema, new: pa.Schema) -> str | None:
    """Say what replacing the schema would do besides changing the columns."""
    if any(not field.nullable or field.metadata for field in _all_fields(pa.struct(old))):
        return "drop its NOT NULL rules, comments and other column properties"
    if any(key.startswith("delta.constraints.") for key in table.metadata().configuration):
        return "change the columns under its constraints"
    has_ntz = any(
        pa.types.is_timestamp(field.type) and not field.type.tz
        for field in _all_fields(pa.struct(new))
    )
    if has_ntz and "timestampNtz" not in (table.protocol().reader_features or ()):
        return "lock older readers out, since timestamp_ntz needs a newer Delta protocol"
    return None


def _all_fields(kind: pa.DataType) -> Iterator[pa.Field]:
    if pa.types.is_map(kind):  # Its entries and keys are never nullable.
        fields = [kind.key_field.with_nullable(True), kind.item_field]
    else:
        fields = list(map(kind.field, range(kind.num_fields)))
    for field in fields:
        yield field
        yield from _all_fields(field.type)


def _naming_errors() -> AbstractContextManager[None]:
    return delta_errors("Cannot write the Delta table", "Write a new table, or a .parquet file.")
