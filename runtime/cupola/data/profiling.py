"""Profiles a dataset's columns: from all rows if they are few, and otherwise from a sample."""

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cache, partial
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cupola.data.checksums import check_intact
from cupola.data.dataset_view import DatasetView, RowRange
from cupola.data.display import is_vector
from cupola.data.parquet import open_parquet

BINS = 10
_MAX_VALUES = 4_000_000
_MIN_ROWS, _MAX_ROWS = 1000, 500_000
_MAX_BYTES = 256 << 20
_PLACES, _FEW_PLACES = 20, 4  # Each costs a request in a bucket, and a footer's every column.
_MANY_COLUMNS = 200
_MAX_VALUES_SKIPPED = 2_000_000  # Reading from within a row group decodes all that comes before.
_COMMONEST = 3


@dataclass(frozen=True)
class ColumnProfile:
    """Summarises the values of one column. What does not apply to its type is None or empty."""

    nulls: int
    non_finite: int = 0
    """It counts NaN and infinities, which the range and the histogram leave out."""
    distinct: int | None = None
    """Null is not counted as a value."""
    extremes: pa.Array | None = None
    """It holds the least and the greatest value, or length."""
    is_of_lengths: bool = False
    """Whether the extremes and the histogram are of the lengths of lists, maps or vectors."""
    histogram: list[int] = field(default_factory=list)
    """It counts the values in bins of equal width, from the least to the greatest."""
    commonest: pa.Table | None = None
    """It has the `values` that repeat most often, with their `counts`."""


@dataclass(frozen=True)
class Profile:
    """Holds the profile of each column that Arrow can read, and how many rows it is of."""

    rows: int
    is_sampled: bool
    columns: dict[str, ColumnProfile]


def profile_columns(view: DatasetView) -> Profile:
    """Profile a view in time and memory that do not grow with its rows."""
    schema = view.schema.without_spark_only_columns().to_arrow()
    if not len(schema):
        return Profile(0, False, {})
    most = min(_MAX_ROWS, max(_MIN_ROWS, _MAX_VALUES // len(schema)))
    is_small = view.rows <= 2 * most  # A sample would save little.
    places = [list(view.row_ranges)] if is_small else _spread(view, most, len(schema))
    for file in {part.file for place in places for part in place}:
        check_intact(file, True, view.checksums.get(file))
    batches = [
        b for p in places for b in _within(view.reader(p, schema), _MAX_BYTES // len(places))
    ]
    rows = pa.Table.from_batches(batches, schema)
    columns = dict(zip(rows.column_names, map(_profile, rows.columns), strict=True))
    return Profile(len(rows), len(rows) < view.rows, columns)


def _spread(view: DatasetView, rows: int, columns: int) -> list[list[RowRange]]:
    """Choose runs of rows that do not overlap, from the dataset's first row to its last."""
    count = _FEW_PLACES if view.is_remote or columns > _MANY_COLUMNS else _PLACES
    ends = list(accumulate(part.stop - part.start for part in view.row_ranges))
    group_starts = cache(partial(_row_group_starts, view=view))

    def ranges_from(row: int) -> tuple[RowRange, ...]:
        first, *rest = view.row_ranges[(index := bisect_right(ends, row)) :]
        return (first._replace(start=first.stop - (ends[index] - row)), *rest)

    size, runs = rows // count, list[range]()
    for start in np.linspace(0, view.rows - size, count).astype(int).tolist():
        file, offset, *_ = ranges_from(start)[0]
        skipped = offset - max(row for row in group_starts(file) if row <= offset)
        if skipped * columns > _MAX_VALUES_SKIPPED:
            start -= skipped
        if runs and start <= runs[-1].stop:
            runs[-1] = range(runs[-1].start, runs[-1].stop + size)
        else:
            runs.append(range(start, start + size))
    return [
        next(replace(view, row_ranges=ranges_from(run.start)).split_rows(len(run))) for run in runs
    ]


def _row_group_starts(file: str, view: DatasetView) -> list[int]:
    check_intact(file, True, view.checksums.get(file))
    with open_parquet(file) as parquet:
        sizes = (parquet.metadata.row_group(n).num_rows for n in range(parquet.num_row_groups))
        return list(accumulate(sizes, initial=0))


def _within(batches: pa.RecordBatchReader, room: int) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        yield batch
        if (room := room - batch.get_total_buffer_size()) < 0:
            return


def _profile(column: pa.ChunkedArray) -> ColumnProfile:
    values, kind, nulls = column.drop_null(), column.type, column.null_count
    if pa.types.is_nested(kind):
        lengths = _lengths(values)
        found = ColumnProfile(0) if lengths is None else _profile(lengths)
        return ColumnProfile(nulls, 0, None, found.extremes, lengths is not None, found.histogram)
    if pa.types.is_floating(kind):
        values = pc.add(values, pa.scalar(0, kind))  # This makes -0.0 the same value as 0.0.
        finite = values.filter(pc.is_finite(values))
        others = np.unique(values.filter(pc.invert(pc.is_finite(values))).to_numpy())
        found = _of_numbers(finite, nulls)
        distinct = (found.distinct or 0) + len(others)
        return replace(found, non_finite=len(values) - len(finite), distinct=distinct)
    if pa.types.is_temporal(kind) or pa.types.is_integer(kind) or pa.types.is_decimal(kind):
        return _of_numbers(values, nulls)
    if not len(values):
        return ColumnProfile(nulls, distinct=0)
    counts = pa.table(values.value_counts().flatten(), ["values", "counts"])
    repeated = counts.filter(pc.greater(counts["counts"], 1))
    order = [("counts", "descending"), ("values", "ascending")]
    commonest = repeated.sort_by(order)[:_COMMONEST]
    return ColumnProfile(nulls, 0, len(counts), _extremes(values), commonest=commonest)


def _of_numbers(values: pa.ChunkedArray, nulls: int) -> ColumnProfile:
    if not len(values):
        return ColumnProfile(nulls, distinct=0)
    kind, plain = values.type, values
    if pa.types.is_temporal(kind):
        plain = values.cast(pa.int32() if kind.bit_width == 32 else pa.int64())
    extremes = _extremes(plain)
    numbers = plain.cast(pa.float64(), safe=False).to_numpy() / 2  # So that no span overflows.
    low, span = numbers.min(), np.ptp(numbers)
    histogram: Any = []
    if span:
        is_whole = pa.types.is_integer(plain.type)
        bins = int(min(BINS, 2 * span + 1)) if is_whole else BINS
        places = np.minimum((numbers - low) / span * bins, bins - 1).astype(int)
        histogram = np.bincount(places, minlength=bins).tolist()
    return ColumnProfile(nulls, 0, len(plain.unique()), extremes.cast(kind), histogram=histogram)


def _extremes(values: pa.ChunkedArray) -> pa.Array:
    return pa.concat_arrays([pa.repeat(each, 1) for each in pc.min_max(values).values()])


def _lengths(values: pa.ChunkedArray) -> pa.ChunkedArray | None:
    if is_vector(values.type):  # Only a sparse one has a size.
        stored = pc.list_value_length(pc.struct_field(values, "values"))
        return pc.coalesce(pc.struct_field(values, "size"), stored)
    if pa.types.is_struct(values.type):
        return None
    return pa.chunked_array([np.diff(chunk.offsets) for chunk in values.chunks], pa.int32())
