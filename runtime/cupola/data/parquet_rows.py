"""Reads chosen rows of local Parquet files, in one pass if they come in rising order."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from itertools import pairwise

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from cupola.data.parquet import conform, open_parquet, reading, rows_per_read


class RowPicker(ExitStack):
    """Gives rows by file and number, and holds one batch of one open file at a time.

    Args:
        schema: The columns to give.
        stored: Each column's name in the files, in any case. A file that lacks it gives nulls.
    """

    def __init__(self, schema: pa.Schema, stored: Mapping[str, str]) -> None:
        super().__init__()
        self._schema, self._stored = schema, stored
        self._file: str | None = None
        self._start = 0

    def take(self, file: str, rows: NDArray[np.int64], run: int = 1) -> Iterator[pa.RecordBatch]:
        """Yield these rows of a file in this order, repeats included.

        Each begins a `run` of that many rows, which the end of the file may cut short.
        """
        with reading(file):
            if file != self._file:
                self._open(file)
            if run > 1:
                rows = (rows[:, None] + np.arange(run)).ravel()
                rows = rows[rows < self._group_starts[-1]]
            for start, stop in pairwise([0, *np.flatnonzero(np.diff(rows) < 0) + 1, len(rows)]):
                rising = rows[start:stop]
                while len(rising):
                    self._seek(rising[0])
                    count = np.searchsorted(rising, self._start + len(self._batch))
                    yield self._picked(rising[:count] - self._start)
                    rising = rising[count:]

    def _open(self, file: str) -> None:
        self.close()
        self._parquet = parquet = self.enter_context(open_parquet(file))
        names = {name.lower(): name for name in parquet.schema_arrow.names}
        self._names = {n: names[s.lower()] for n, s in self._stored.items() if s.lower() in names}
        sizes = [parquet.metadata.row_group(g).num_rows for g in range(parquet.num_row_groups)]
        self._file, self._group_starts, self._group = file, np.cumsum([0, *sizes]), -1

    def _seek(self, row: int) -> None:
        """Make the batch at hand the one that holds this row."""
        group = int(np.searchsorted(self._group_starts, row, "right")) - 1
        if row >= self._group_starts[-1]:
            raise OSError("it has changed since Spark read it")
        if group != self._group or row < self._start:
            names = list(set(self._names.values()))
            size = rows_per_read(self._parquet, group, names)
            self._batches = self._parquet.iter_batches(size, [group], names, use_threads=False)
            self._group, self._start = group, self._group_starts[group]
            self._batch = pa.record_batch([])
        while row >= self._start + len(self._batch):
            self._start += len(self._batch)
            if (batch := next(self._batches, None)) is None:
                raise OSError(f"it is corrupt, and ends after {self._start:,} rows")
            self._batch = batch

    def _picked(self, rows: NDArray[np.int64]) -> pa.RecordBatch:
        is_range = (np.diff(rows) == 1).all()
        found = self._batch[rows[0] : rows[-1] + 1] if is_range else self._batch.take(rows)
        # The extra column keeps the number of rows where the file has none of the others.
        columns = {name: found[own] for name, own in self._names.items()}
        return conform(pa.record_batch(columns or {"": pa.nulls(len(rows))}), self._schema)
