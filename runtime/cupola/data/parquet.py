"""Reads and writes Parquet a batch at a time, so that memory does not grow with the table."""

import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from itertools import chain
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from cupola.core.errors import CupolaError
from cupola.data import storage
from cupola.data.legacy_calendar import has_legacy_calendar, rebased
from cupola.data.nested_types import leaf_types, nulls
from cupola.data.schema import Schema
from cupola.data.storage.locations import Location
from cupola.data.storage.streams import ObjectReader
from cupola.data.written_files import DigestingWriter, WrittenFile

_VALUES_PER_BATCH = 1 << 21
_MAX_ROWS_PER_BATCH = 1 << 17
MAX_BYTES_PER_BATCH = 1 << 26
_SAMPLE_ROWS = 64
_READ_BUFFER = 1 << 18
_MAX_PREFETCHED_BYTES = 144 << 20
_REMOTE_BUFFERS = 64 << 20


def rows_per_batch(columns: int) -> int:
    """Return how many rows a batch of this many columns should have."""
    return max(1024, min(_MAX_ROWS_PER_BATCH, _VALUES_PER_BATCH // max(1, columns)))


def open_parquet(file: Location | ObjectReader, buffer_size: int = _READ_BUFFER) -> pq.ParquetFile:
    """Open a Parquet file for streaming, with its page checksums verified on reading."""
    # A buffer streams a huge row group. INT96 timestamps would overflow as nanoseconds.
    return pq.ParquetFile(
        ObjectReader(file) if isinstance(file, str) and storage.is_remote(file) else file,
        buffer_size=buffer_size,
        pre_buffer=False,
        coerce_int96_timestamp_unit="us",
        page_checksum_verification=True,
    )


def pandas_range_index(schema: pa.Schema, rows: int) -> dict[str, range]:
    """Find a named index of evenly spaced integers, which pandas writes only as metadata."""
    indexes = json.loads((schema.metadata or {}).get(b"pandas", "{}")).get("index_columns", ())
    ranges = {
        str(index["name"]): range(index["start"], index["stop"], index["step"])
        for index in indexes
        if isinstance(index, dict) and index["kind"] == "range" and index["name"] is not None
    }
    # The metadata outlives a filter in Arrow, and then describes other rows.
    taken = {name.lower() for name in schema.names}
    return {name: r for name, r in ranges.items() if len(r) == rows and name.lower() not in taken}


def with_range_index(
    batches: Iterable[pa.RecordBatch], index: dict[str, range]
) -> Iterator[pa.RecordBatch]:
    """Add the result of `pandas_range_index` to a file's batches, as their last column."""
    start = 0
    for batch in batches:
        for name, values in index.items():
            part = values[start : start + len(batch)]
            batch = batch.append_column(name, pa.array(part, pa.int64()))
        start += len(batch)
        yield batch


def needs_conversion(parquet: pq.ParquetFile, schema: pa.Schema) -> bool:
    """Tell whether only `read_rows` gives this file's values in the types of `schema`."""
    wanted = {field.name: leaf_types(field.type) for field in schema}
    return has_legacy_calendar(parquet.metadata.metadata) or any(
        field.name in wanted and wanted[field.name] != leaf_types(field.type)
        for field in parquet.schema_arrow
    )


def read_rows(
    file: str,
    start: int,
    stop: int,
    schema: pa.Schema,
    constants: Mapping[str, str | None] | None = None,
) -> Iterator[pa.RecordBatch]:
    """Read a range of a file's rows, in the columns and types of `schema`.

    `constants` gives, as text, the value of each column that is not to be read from the file.
    """
    values = {
        name: pa.scalar(text, pa.string()).cast(schema.field(name).type)
        for name, text in (constants or {}).items()
        if name in schema.names
    }
    for batch in read_columns(file, start, stop, [n for n in schema.names if n not in values]):
        for name, value in values.items():
            batch = batch.append_column(name, pa.repeat(value, len(batch)))
        yield conform(batch, schema)


def read_columns(file: str, start: int, stop: int, names: list[str]) -> Iterator[pa.RecordBatch]:
    """Read a range of rows, of those of these columns that the file has, in the file's types."""
    with reading(file):
        remote = ObjectReader(file) if storage.is_remote(file) else None
        # In a row group that is too large to prefetch, each filling of a buffer is a request.
        buffer = (
            max(_READ_BUFFER, _REMOTE_BUFFERS // max(8, len(names))) if remote else _READ_BUFFER
        )
        with remote or nullcontext(), open_parquet(remote or file, buffer) as parquet:
            footer, end, sampled_row_bytes = parquet.metadata.metadata, 0, None
            for group in range(parquet.num_row_groups):
                group_metadata = parquet.metadata.row_group(group)
                position, end = end, end + group_metadata.num_rows
                if end <= start or position == end:
                    continue
                if remote:
                    _prefetch(remote, parquet, group, names, reads_next=end < stop)
                if sampled_row_bytes is None:
                    sampled_row_bytes = _sampled_row_bytes(parquet, group, names)
                size = rows_per_read(parquet, group, names, sampled_row_bytes)
                for batch in parquet.iter_batches(size, [group], names, use_threads=False):
                    wanted = batch[max(0, start - position) : stop - position]
                    position += len(batch)
                    if len(wanted):
                        yield rebased(wanted, footer)
                    if position >= stop:
                        return
                if position < end:  # A page's header has no checksum.
                    raise OSError(f"it is corrupt, and ends after {position:,} of {stop:,} rows")
            if start < stop and end < stop:
                raise OSError(f"it is corrupt, and has {end:,} of {stop:,} rows")


@contextmanager
def reading(file: str) -> Iterator[None]:
    """Turn the block's errors of Arrow and of the system into one that names the file."""
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        raise CupolaError(f"Cannot read {file}: {error}. Restore or rebuild it.") from error


def rows_per_read(
    parquet: pq.ParquetFile, group: int, names: list[str], sampled_row_bytes: int | None = None
) -> int:
    """Return how many rows of a row group to decode at a time."""
    if sampled_row_bytes is None:
        sampled_row_bytes = _sampled_row_bytes(parquet, group, names)
    metadata = parquet.metadata.row_group(group)
    row_bytes = max(1, sampled_row_bytes, metadata.total_byte_size // metadata.num_rows)
    return int(max(1, min(rows_per_batch(len(names)), MAX_BYTES_PER_BATCH // row_bytes)))


def conform(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    """Select by name and cast. A column that the batch lacks is null."""
    # A struct of the right type may still hold nulls in a required field.
    if batch.schema == schema and not any(map(pa.types.is_struct, schema.types)):
        return batch
    present = dict(zip(batch.schema.names, batch.columns, strict=True))
    columns = [
        _cast(present[field.name], field)
        if field.name in present
        else nulls(len(batch), field.type)
        for field in schema
    ]
    return pa.record_batch(columns, schema=schema)


def rebatched(batches: Iterable[pa.RecordBatch], rows: int) -> Iterator[pa.RecordBatch]:
    """Join small batches and cut large ones, to at most `rows` and `MAX_BYTES_PER_BATCH`."""
    waiting: list[pa.RecordBatch] = []
    count = size = 0
    for piece, piece_size in _pieces(batches, rows):
        if waiting and (count + len(piece) > rows or size + piece_size > MAX_BYTES_PER_BATCH):
            yield _joined(waiting)
            waiting, count, size = [], 0, 0
        waiting.append(piece)
        count, size = count + len(piece), size + piece_size
    if waiting:
        yield _joined(waiting)


def write_parquet(
    batches: Iterable[pa.RecordBatch],
    schema: pa.Schema,
    file: Location,
    compression: str = "snappy",
) -> WrittenFile:
    """Write batches to one Parquet file, with bounded row groups and page checksums."""
    groups = rebatched(batches, rows_per_batch(len(schema)))
    first = next(groups, None)
    # Building a dictionary of values that never repeat takes longer than writing them.
    repeating = [name for name in schema.names if first and _repeats(first[name][:4096])]

    def write_to(sink: Any) -> int:
        rows = 0
        with pq.ParquetWriter(
            sink,
            schema,
            compression=compression,
            use_dictionary=repeating,
            write_page_checksum=True,
        ) as writer:
            for batch in chain([first] if first else [], groups):
                writer.write_batch(batch)
                rows += len(batch)
        return rows

    if not storage.is_remote(file):
        return WrittenFile(str(file), write_to(file), storage.size(file))
    with storage.open_output(file) as stream:
        rows = write_to(digesting := DigestingWriter(stream))
        return WrittenFile(str(file), rows, stream.tell(), digesting.digest())


def write_as_stored(
    batches: pa.RecordBatchReader, file: Location, schema: Schema | None = None
) -> Schema:
    """Write in the types that a dataset has, or those of `schema`. No columns make no file."""
    schema = schema or Schema.from_arrow(batches.schema)
    if len(stored := schema.to_arrow()):
        pieces = _pieces(batches, rows_per_batch(len(stored)))
        write_parquet((conform(_compact(piece), stored) for piece, _ in pieces), stored, file)
    return schema


def _prefetch(
    remote: ObjectReader, parquet: pq.ParquetFile, group: int, names: list[str], reads_next: bool
) -> None:
    """Fetch these columns of a row group, and of the next one while this one is decoded."""
    leaves, prefixes = parquet.reader.column_paths, set(names)
    columns = [i for i, path in enumerate(leaves) if path[0] in prefixes]
    stages, room = [], _MAX_PREFETCHED_BYTES
    for index in range(group, min(group + 2 if reads_next else group + 1, parquet.num_row_groups)):
        chunks = list(map(parquet.metadata.row_group(index).column, columns))
        starts = [chunk.dictionary_page_offset or chunk.data_page_offset for chunk in chunks]
        sizes = [chunk.total_compressed_size for chunk in chunks]
        if (room := room - sum(sizes)) >= 0:
            stages.append([(at, at + size) for at, size in zip(starts, sizes, strict=True)])
    remote.prefetch(*stages)


def _cast(column: pa.Array, field: pa.Field) -> pa.Array:
    try:
        column = _fill_required_fields(column, field.type)
        return column.cast(options=pc.CastOptions(field.type, allow_time_truncate=True))
    except pa.ArrowException as error:
        raise CupolaError(
            f"Column {field.name!r} cannot be converted from {column.type} to {field.type}: "
            f"{error}. Cast it to a type that both Spark and Arrow have."
        ) from error


def _fill_required_fields(column: pa.Array, kind: pa.DataType) -> pa.Array:
    """Put zeros under a null vector. Arrow refuses a null in a required field even there."""
    if not (pa.types.is_struct(column.type) and pa.types.is_struct(kind)):
        return column
    required = {f.name for f in kind if not f.nullable and pa.types.is_primitive(f.type)}
    if not required:
        return column
    fields, children, is_null = [], [], column.is_null()
    for field, values in zip(column.type, column.flatten(), strict=True):
        if field.name in required:
            values = pc.if_else(is_null, pa.scalar(0).cast(values.type), values)
            # PyArrow 19 does not cast a nullable field to a required one, even with no nulls.
            field = field.with_nullable(values.null_count > 0)
        fields.append(field)
        children.append(values)
    return pa.StructArray.from_arrays(children, fields=fields, mask=is_null)


def _sampled_row_bytes(parquet: pq.ParquetFile, group: int, names: list[str]) -> int:
    """Measure the first rows, since the footer counts a text that repeats only once."""
    if parquet.metadata.num_rows <= _SAMPLE_ROWS:
        return 0
    wanted = set(names)
    varying = [
        field.name
        for field in parquet.schema_arrow
        if field.name in wanted and not pa.types.is_primitive(field.type)
    ]
    sample = parquet.iter_batches(_SAMPLE_ROWS, [group], varying, use_threads=False)
    first = next(sample, None) if varying else None
    return int(_size(first) // len(first)) if first else 0


def _pieces(batches: Iterable[pa.RecordBatch], rows: int) -> Iterator[tuple[pa.RecordBatch, int]]:
    """Cut batches by rows and bytes, and give each piece with its size."""
    for batch in batches:
        for start in range(0, len(batch), rows):
            piece = batch[start : start + rows]
            size = _size(piece)
            # Slices of a dictionary or a view all count the same bytes, so halving gains nothing.
            if size > MAX_BYTES_PER_BATCH and len(piece) > 1 and _size(piece[:0]) < size // 2:
                yield from _pieces([piece], -(-len(piece) // 2))
            else:
                yield piece, size


def _size(batch: pa.RecordBatch) -> int:
    try:
        return int(batch.nbytes)
    except pa.ArrowTypeError:  # Older PyArrow cannot measure a slice of a string view.
        return int(batch.get_total_buffer_size())


def _compact(piece: pa.RecordBatch) -> pa.RecordBatch:
    """Copy a slice of a huge array, whose offsets would not fit in the stored types."""
    return pa.concat_batches([piece]) if piece.get_total_buffer_size() >= 1 << 31 else piece


def _joined(batches: list[pa.RecordBatch]) -> pa.RecordBatch:
    return batches[0] if len(batches) == 1 else pa.concat_batches(batches)


def _repeats(sample: pa.Array) -> bool:
    return not pa.types.is_nested(sample.type) and 4 * len(sample.unique()) < 3 * len(sample)
