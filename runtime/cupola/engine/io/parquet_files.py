"""Reads the Parquet files that a transform wrote itself as one table."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import pyarrow as pa

from cupola.core.errors import CupolaError
from cupola.data.arrow_types import common_field
from cupola.data.hive_folders import is_hidden, partition_values
from cupola.data.nested_types import leaf_types
from cupola.data.parquet import (
    conform,
    open_parquet,
    pandas_range_index,
    read_columns,
    with_range_index,
)
from cupola.data.schema import Schema, cast_if_lossless


def find_parquet_files(path: Path) -> list[Path]:
    """List the file itself, or those under a folder that Spark would not take for hidden."""
    if not path.is_dir():
        return [path] if path.exists() else []
    if (path / "_delta_log").exists():
        raise CupolaError(
            f"{path} is a Delta table, whose files also hold deleted rows. "
            "Read it with a Delta reader, and pass the rows to write_table."
        )

    files = (file for file in path.rglob("*.parquet") if file.is_file())
    return sorted(f for f in files if not any(map(is_hidden, f.relative_to(path).parts)))


class ParquetFiles:
    """Unifies every file's columns, and those that folders name as `column=value`."""

    def __init__(
        self, files: Sequence[Path], root: Path, known_type: Callable[[str], pa.DataType | None]
    ) -> None:
        self._rows: dict[Path, int] = {}
        self._indexes: dict[Path, dict[str, range]] = {}
        schemas: dict[Path, pa.Schema] = {}
        for file in files:
            try:
                with open_parquet(file) as parquet:
                    self._rows[file] = parquet.metadata.num_rows
                    schema = parquet.schema_arrow
                    index = self._indexes[file] = pandas_range_index(schema, self._rows[file])
                    schemas[file] = pa.schema([*schema, *((name, pa.int64()) for name in index)])
            except (pa.ArrowException, OSError) as error:
                raise CupolaError(
                    f"{file} is not a whole Parquet file: {error} Close it before it is read."
                ) from error
        in_files = _unified(schemas)
        folders = [partition_values(file.relative_to(root).parent.parts) for file in files]
        kinds = dict(zip(in_files.names, in_files.types, strict=True))
        self._places = {file: place for place, file in enumerate(files)}
        self._partitions = {
            name: _typed(
                [values.get(name) for values in folders], kinds.get(name) or known_type(name)
            )
            for name in dict.fromkeys(name for values in folders for name in values)
            if any(name not in schema.names for schema in schemas.values())
        }
        added = [(name, v.type) for name, v in self._partitions.items() if name not in kinds]
        self.schema = pa.schema([*in_files, *added])

    def batches(self, files: Sequence[Path]) -> pa.RecordBatchReader:
        """Stream the rows of some of the files, in the unified schema."""
        batches = (batch for file in files for batch in self._read(file))
        return pa.RecordBatchReader.from_batches(self.schema, batches)

    def _read(self, file: Path) -> Iterator[pa.RecordBatch]:
        batches = read_columns(str(file), 0, self._rows[file], self.schema.names)
        for batch in with_range_index(batches, self._indexes[file]):
            for name, values in self._partitions.items():
                if name not in batch.schema.names:
                    value = values[self._places[file]]
                    batch = batch.append_column(name, pa.repeat(value, len(batch)))
            for field, column in zip(batch.schema, batch.columns, strict=True):
                _check_lossless(column, self.schema.field(field.name), file)
            yield conform(batch, self.schema)


def _unified(schemas: dict[Path, pa.Schema]) -> pa.Schema:
    distinct = {schema: file for file, schema in reversed(schemas.items())}
    if len(distinct) == 1:
        return next(iter(distinct))
    unified: dict[str, pa.Field] = {}
    for schema in dict.fromkeys(schemas.values()):
        # Stored types first, so that text unifies with categories. Nulls unify with anything.
        for own, stored in zip(schema, Schema.from_arrow(schema).to_arrow(), strict=True):
            field = own if pa.null() in leaf_types(own.type) else stored
            try:
                unified[field.name] = common_field([unified.get(field.name, field), field])
            except pa.ArrowException as error:
                raise CupolaError(
                    f"{distinct[schema]} does not match the files before it: {error}. "
                    "Write each column with one type."
                ) from error
    return pa.schema(unified.values())


def _check_lossless(column: pa.Array, field: pa.Field, file: Path) -> None:
    """Refuse numbers that the type of another file's column would round."""
    kinds = leaf_types(column.type)
    is_exact = any(pa.types.is_integer(kind) or pa.types.is_decimal(kind) for kind in kinds)
    if is_exact and cast_if_lossless(column, field.type) is None:
        raise CupolaError(
            f"Column {field.name!r} is {column.type} in {file}, and its values would change as "
            f"{field.type}, which other files need. Write each column with one type."
        )


def _typed(texts: list[str | None], known: pa.DataType | None) -> pa.Array:
    """Parse folders' values as the known type, or as longs or dates. `007` stays text."""
    values = pa.array(texts, pa.string())
    for kind in [known] if known else [pa.int64(), pa.date32()]:
        with suppress(pa.ArrowException):
            typed = values.cast(kind)
            if not pa.types.is_integer(kind) or typed.cast(pa.string()) == values:
                return typed
    return values
