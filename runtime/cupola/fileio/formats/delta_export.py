"""Writes a Delta table, and keeps what an existing one declares."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa

from cupola.core.errors import ConflictError, CupolaError, listed
from cupola.data import storage
from cupola.data.schema import Schema, cast_if_lossless
from cupola.data.storage.locations import Location
from cupola.fileio.formats.delta import (
    DeltaSnapshot,
    delta_errors,
    delta_uri,
    deltalake,
    storage_options,
)

_NOT_IN_PATHS = "[]|^"


def can_write_to(table: Location) -> bool:
    """Tell whether deltalake can write to this location. Its writer panics on others."""
    return storage.is_remote(table) or set(_NOT_IN_PATHS).isdisjoint(str(Path(table).resolve()))


def check_writable_path(table: Location) -> None:
    """Refuse a table that deltalake cannot write to."""
    if not can_write_to(table):
        raise CupolaError(
            f"deltalake cannot add to a table whose path has any of {_NOT_IN_PATHS}. "
            f"Move {table}, or write a new table."
        )


def write_delta(rows: pa.RecordBatchReader, path: Location, mode: str = "overwrite") -> None:
    """Create a Delta table, or with the mode "overwrite" replace one's rows and schema."""
    table = delta_uri(path) if storage.is_remote(path) else Path(path).resolve()
    schema_mode = "overwrite" if mode == "overwrite" else None
    _write(table, rows, mode=mode, schema_mode=schema_mode, storage_options=storage_options(path))


def overwrite_delta(rows: pa.RecordBatchReader, path: Location, overwrite_schema: bool) -> None:
    """Replace a table's rows. Its schema changes only if that costs it nothing, or is asked for."""
    replace_rows(DeltaSnapshot(path), rows, overwrite_schema, "pass --overwrite-schema")


def replace_rows(
    snapshot: DeltaSnapshot,
    rows: pa.RecordBatchReader,
    overwrite_schema: bool,
    how_to_force: str,
    commit: Any = None,
) -> None:
    """Replace the rows of an open table, in a commit with the `CommitProperties` given."""
    table, options = snapshot.table, {"mode": "overwrite", "commit_properties": commit}
    if overwrite_schema:
        _write(table, rows, schema_mode="overwrite", **options)
        return
    schema = _schema_of(table)
    cost = _cost_of_new_schema(table, schema, rows.schema)
    new_types, table_types = _types(rows.schema), _types(schema)
    if not cost and new_types != table_types:
        _write(table, rows, schema_mode="overwrite", **options)
        return
    remedy = f"Match its columns, write a new table, or {how_to_force}"
    remedy += f", which would {cost}." if cost else "."
    _write_cast(snapshot, rows, schema, remedy, **options)


def append_rows(snapshot: DeltaSnapshot, rows: pa.RecordBatchReader, commit: Any) -> None:
    """Add rows, and any new columns of theirs, to an open table."""
    schema = _schema_of(snapshot.table)
    new = [field for field in rows.schema if field.name not in schema.names]
    options = {"mode": "append", "schema_mode": "merge" if new else None}
    remedy = "Match its columns, or write a new table."
    _write_cast(
        snapshot, rows, pa.schema([*schema, *new]), remedy, commit_properties=commit, **options
    )


def _write_cast(
    snapshot: DeltaSnapshot,
    rows: pa.RecordBatchReader,
    schema: pa.Schema,
    remedy: str,
    **options: Any,
) -> None:
    """Write rows in the columns and types of `schema`, unless that would change a value."""
    path, new_types, table_types = snapshot.path, _types(rows.schema), _types(schema)
    if differing := sorted(new_types.keys() ^ table_types.keys()):
        raise CupolaError(f"Only one of the rows and {path} has {listed(differing)}. {remedy}")
    # The library checks NOT NULL and constraints itself, and names the rows that break them.
    nullable = pa.schema(field.with_nullable(True) for field in schema)

    def cast(batch: pa.RecordBatch, field: pa.Field) -> pa.Array:
        values = cast_if_lossless(batch[field.name], field.type)
        if values is None:
            raise CupolaError(
                f"Column {field.name!r} of {path} is {table_types[field.name]}, which cannot "
                f"hold these {new_types[field.name]} values. {remedy}"
            )
        return values

    batches = (pa.record_batch([cast(b, f) for f in schema], schema=nullable) for b in rows)
    _write(snapshot.table, pa.RecordBatchReader.from_batches(nullable, batches), **options)


def _write(table: Any, rows: pa.RecordBatchReader, **options: Any) -> None:
    failures: list[CupolaError] = []

    def batches() -> Iterator[pa.RecordBatch]:
        try:
            yield from rows
        except CupolaError as error:
            failures.append(error)
            raise

    try:
        with _naming_errors():
            watched = pa.RecordBatchReader.from_batches(rows.schema, batches())
            deltalake().write_deltalake(table, watched, **options)
    except CupolaError:
        if failures:  # The library wraps it in a traceback.
            raise failures[0] from None
        raise


def _schema_of(table: Any) -> pa.Schema:
    with _naming_errors():
        return pa.schema(table.schema().to_arrow())


def _types(schema: pa.Schema) -> dict[str, str]:
    return dict(Schema.from_arrow(schema).plain_types)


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


@contextmanager
def _naming_errors() -> Iterator[None]:
    lost_race = deltalake().exceptions.CommitFailedError
    with delta_errors("Cannot write the Delta table", "Mend that, or write a new table."):
        try:
            yield
        except lost_race as error:
            raise ConflictError(
                f"The Delta table did not take the commit: {error}. If another process wrote to it "
                "meanwhile, run this again."
            ) from error
