"""Cuts one dataset to its first rows or files, or to the first that meet a condition."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import NamedTuple
from uuid import uuid4

import pyarrow as pa

from cupola.data import storage
from cupola.data.dataset_view import DatasetView, RowRange
from cupola.data.hive_folders import is_hidden
from cupola.data.parquet import write_parquet


class Sample(NamedTuple):
    """Holds a part of a dataset, and whether the limit left out more."""

    view: DatasetView
    is_cut: bool = False


def is_table(view: DatasetView) -> bool:
    """Tell whether a dataset has rows, and not only files."""
    return bool(view.schema.types)


def size_of(view: DatasetView) -> int:
    """Count a table's rows, or another dataset's files."""
    return view.rows if is_table(view) else len(view.entries)


@dataclass(frozen=True)
class Sampler:
    """Takes samples of one input, and writes those that are not whole files to `folder`."""

    name: str
    condition: str | None
    others: Mapping[str, DatasetView]
    """Holds the samples that the condition's subqueries may read."""
    folder: str

    def of(self, view: DatasetView, limit: int | None) -> Sample:
        """Return at most `limit` rows or files, in their stored order."""
        if not self.condition and (limit is None or size_of(view) <= limit):
            return Sample(view)
        if not is_table(view):
            return self._of_files(view, limit)
        if not self.condition and limit:
            return self._first_rows(view, limit)
        return self._matching_rows(view, limit)

    def _of_files(self, view: DatasetView, limit: int | None) -> Sample:
        entries = files_in_order(view)
        if self.condition:
            from cupola.engine.execution.preview.filters import open_filter

            schema = pa.schema({"path": pa.string(), "size": pa.int64()})
            facts = [{"path": path, "size": view.sizes.get(file)} for path, file in entries]
            with open_filter(self.condition, self.name, schema, self.others) as matching:
                batch = pa.RecordBatch.from_pylist(facts, schema)
                entries = [entries[position] for position in matching.positions([batch])]
        kept = tuple(entries[:limit])
        return Sample(replace(view, entries=kept), len(kept) < len(entries))

    def _first_rows(self, view: DatasetView, limit: int) -> Sample:
        first = replace(view, row_ranges=tuple(next(view.split_rows(limit))))
        if view.schema.without_spark_only_columns().types == view.schema.types:
            return Sample(self._written(view, first.verified().batches()), is_cut=True)
        # Arrow cannot copy such a column, so the sample ends where a file does.
        files = set(first.files)
        ranges = tuple(part for part in view.row_ranges if part.file in files)
        entries = tuple(entry for entry in view.entries if entry[1] in files)
        kept = replace(view, row_ranges=ranges, entries=entries)
        return Sample(kept, kept.rows < view.rows)

    def _matching_rows(self, view: DatasetView, limit: int | None) -> Sample:
        from cupola.engine.execution.preview.filters import open_filter

        assert self.condition
        view.schema.check_readable_without_spark()
        schema, found = view.schema.to_arrow(), 0

        def batches() -> Iterator[pa.RecordBatch]:
            nonlocal found
            for part in view.row_ranges:
                replace(view, row_ranges=(part,)).verified()
                matches = matching.positions(view.reader([part], matching.schema))
                room = None if limit is None else limit - found
                # One match more than fits tells that the sample was cut.
                positions = pa.array(islice(matches, None if room is None else room + 1), "int64")
                found += len(positions)
                yield from _rows_at(positions[:room], part, schema)
                if limit is not None and found > limit:
                    return

        with open_filter(self.condition, self.name, schema, self.others) as matching:
            sample = self._written(view, pa.RecordBatchReader.from_batches(schema, batches()))
        return Sample(sample, found > sample.rows)

    def _written(self, view: DatasetView, rows: pa.RecordBatchReader) -> DatasetView:
        """Return the view with these rows in place of its own. Its other files stay."""
        if not storage.is_remote(self.folder):
            Path(self.folder).mkdir(parents=True, exist_ok=True)
        name = f"part-{uuid4().hex}.parquet"
        file = write_parquet(rows, rows.schema, storage.join(self.folder, name))
        tables = set(view.files)
        # Rows that are kept in a hidden folder, beside files of another format, stay hidden.
        top = next((path for path, at in view.entries if at in tables), "").partition("/")[0]
        entry = (f"{top}/{name}" if is_hidden(top) else name, file.location)
        return replace(
            view,
            row_ranges=(RowRange(file.location, 0, file.rows or 0),),
            entries=(entry, *other_files(view)),
            sizes={**view.sizes, file.location: file.size or 0},
        )


def other_files(view: DatasetView) -> list[tuple[str, str]]:
    """List the path and location of each file that does not hold the dataset's rows."""
    tables = set(view.files)
    return [(path, file) for path, file in view.entries if file not in tables]


def files_in_order(view: DatasetView) -> list[tuple[str, str]]:
    """List a dataset's files by path, with hidden ones such as `_SUCCESS` last."""
    return sorted(view.entries, key=lambda entry: (any(map(is_hidden, entry[0].split("/"))), entry))


def _rows_at(positions: pa.Array, part: RowRange, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    """Read the rows at these ascending positions of a row range."""
    if not len(wanted := positions.to_numpy() + part.start):
        return
    start = int(wanted[0])
    for batch in DatasetView.reader([part._replace(start=start, stop=int(wanted[-1]) + 1)], schema):
        low, high = wanted.searchsorted([start, start + len(batch)])
        yield batch.take(wanted[low:high] - start)
        start += len(batch)
