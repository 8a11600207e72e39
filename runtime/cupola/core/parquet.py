"""Reading and writing Parquet a batch at a time, so that memory does not follow the table."""

from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from cupola.core.errors import CupolaError
from cupola.core.schema import Schema

_VALUES_PER_BATCH = 1 << 21
_MOST_ROWS_PER_BATCH = 1 << 17
_READ_BUFFER = 1 << 18


def rows_per_batch(columns: int) -> int:
    return max(1024, min(_MOST_ROWS_PER_BATCH, _VALUES_PER_BATCH // max(1, columns)))


def open_parquet(file: str | Path) -> pq.ParquetFile:
    # A buffer streams a huge row group. INT96 timestamps would overflow as nanoseconds.
    return pq.ParquetFile(
        file,
        buffer_size=_READ_BUFFER,
        pre_buffer=False,
        coerce_int96_timestamp_unit="us",
        page_checksum_verification=True,
    )


def read_rows(file: str, start: int, stop: int, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    """A range of a file's rows, in the columns and types of `schema`."""
    try:
        with open_parquet(file) as parquet:
            groups, position, end = [], 0, 0
            for group in range(parquet.num_row_groups):
                begin, end = end, end + parquet.metadata.row_group(group).num_rows
                if end <= start:
                    position = end
                elif begin < stop:
                    groups.append(group)
            size = rows_per_batch(len(schema))
            for batch in parquet.iter_batches(size, groups, schema.names, use_threads=False):
                wanted = batch[max(0, start - position) : stop - position]
                position += len(batch)
                if len(wanted):
                    yield conform(wanted, schema)
                if position >= stop:
                    return
            if position < stop:  # A page's header has no checksum.
                raise OSError(f"it is corrupt, and ends after {position:,} of {stop:,} rows")
    except (pa.ArrowException, OSError) as error:
        raise CupolaError(f"Cannot read {file}: {error}. Restore or rebuild it.") from error


def conform(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    """Select by name and cast. A column that the batch lacks is null."""
    if batch.schema == schema:
        return batch
    present = dict(zip(batch.schema.names, batch.columns, strict=True))
    columns = [
        present[field.name].cast(options=pc.CastOptions(field.type, allow_time_truncate=True))
        if field.name in present
        else pa.nulls(len(batch), field.type)
        for field in schema
    ]
    return pa.record_batch(columns, schema=schema)


def rebatched(batches: Iterable[pa.RecordBatch], rows: int) -> Iterator[pa.RecordBatch]:
    """Small batches joined and large ones cut, so that none has more than `rows`."""
    waiting: list[pa.RecordBatch] = []
    count = 0
    for batch in batches:
        for start in range(0, len(batch), rows):
            piece = batch[start : start + rows]
            if count + len(piece) > rows:
                yield _joined(waiting)
                waiting, count = [], 0
            waiting.append(piece)
            count += len(piece)
    if waiting:
        yield _joined(waiting)


def write_parquet(batches: Iterable[pa.RecordBatch], schema: pa.Schema, file: Path) -> None:
    groups = rebatched(batches, rows_per_batch(len(schema)))
    first = next(groups, None)
    # Building a dictionary of values that never repeat takes longer than writing them.
    repeating = [name for name in schema.names if first and _repeats(first[name][:4096])]
    with pq.ParquetWriter(
        file, schema, use_dictionary=repeating, write_page_checksum=True
    ) as writer:
        for batch in chain([first] if first else [], groups):
            writer.write_batch(batch)


def write_as_stored(batches: pa.RecordBatchReader, file: Path) -> Schema:
    """In the types that a dataset has. With no columns, there is no file."""
    schema = Schema.from_arrow(batches.schema)
    if len(stored := schema.to_arrow()):
        write_parquet((conform(batch, stored) for batch in batches), stored, file)
    return schema


def _joined(batches: list[pa.RecordBatch]) -> pa.RecordBatch:
    return batches[0] if len(batches) == 1 else pa.concat_batches(batches)


def _repeats(sample: pa.Array) -> bool:
    return not pa.types.is_nested(sample.type) and 4 * len(sample.unique()) < 3 * len(sample)
