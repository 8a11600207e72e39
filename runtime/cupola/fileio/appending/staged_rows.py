"""Finds rows that a dataset holds among those of a staged append, and leaves them out."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from cupola.catalog.records import Staged
from cupola.catalog.staging import StagingArea
from cupola.core.errors import CupolaError, listed
from cupola.data.dataset_view import DatasetView, RowRange
from cupola.data.schema import Schema

Hashes: TypeAlias = NDArray[np.uint64]


def common_prefix_length(first: Hashes, second: Hashes) -> int:
    """Count the leading rows that two sequences of hashes share."""
    length = min(len(first), len(second))
    differences = np.flatnonzero(first[:length] != second[:length])
    return int(differences[0]) if len(differences) else length


class Rows:
    """Holds a 64-bit hash of each row, and tracks which rows have been matched with others."""

    def __init__(self, hashes: Hashes) -> None:
        self.hashes = hashes
        self.is_matched = np.zeros(len(hashes), bool)

    def match_run(self, run: Hashes, start: int = 0, stop: int | None = None) -> int | None:
        """Match these rows where they stand together and in order; return where that is."""
        if not len(run) or not self.has(run).all():
            return None
        wanted, size = run.tobytes(), run.itemsize
        start = max(start, int(self._order[np.searchsorted(self._sorted, run[0])]))
        end = None if stop is None else stop * size
        while (offset := self._bytes.find(wanted, start * size, end)) >= 0:
            start = offset // size
            taken = np.flatnonzero(self.is_matched[start : start + len(run)])
            if not offset % size and not len(taken):
                self.is_matched[start : start + len(run)] = True
                return start
            start += 1 + int(taken.max(initial=0))
        return None

    def match_beginning(self, rows: Hashes) -> slice | None:
        """Match as many of the first rows as stand together, from the first free equal row."""
        equal = self._order[
            np.searchsorted(self._sorted, rows[0]) : np.searchsorted(self._sorted, rows[0], "right")
        ]
        if not len(free := equal[~self.is_matched[equal]]):
            return None
        start = int(free[0])
        length = common_prefix_length(rows, self.hashes[start:])
        taken = np.flatnonzero(self.is_matched[start : start + length])
        found = slice(start, start + int(taken.min(initial=length)))
        self.is_matched[found] = True
        return found

    def match_all(self, rows: Hashes) -> bool:
        """Match these rows in any order, each as often as it occurs, if all of them are here."""
        free, wanted = self._order[~self.is_matched[self._order]], np.sort(rows)
        repeats = np.arange(len(wanted)) - np.searchsorted(wanted, wanted)
        at = np.searchsorted(self.hashes[free], wanted) + repeats
        if (at >= len(free)).any() or (self.hashes[free[at]] != wanted).any():
            return False
        self.is_matched[free[at]] = True
        return True

    def has(self, rows: Hashes) -> NDArray[np.bool_]:
        """Tell for each of these hashes whether a row here has it."""
        return self._counts(rows) > 0

    def resembles(self, other: Hashes) -> bool:
        """Tell whether half of the smaller set of rows is in both.

        Rows that repeat anyway, as in a table with no ids, are no sign of that.
        """
        rows, counts = np.unique(other, return_counts=True)
        shared = rows[(counts == 1) & (self._counts(rows) == 1)]
        positions = self._order[np.searchsorted(self._sorted, shared)]
        count, free = int((~self.is_matched[positions]).sum()), int((~self.is_matched).sum())
        return count > 0 and 2 * count >= min(len(other), free)

    def _counts(self, rows: Hashes) -> NDArray[np.intp]:
        return np.searchsorted(self._sorted, rows, "right") - np.searchsorted(self._sorted, rows)

    @cached_property
    def _order(self) -> NDArray[np.intp]:
        return np.argsort(self.hashes, kind="stable")

    @cached_property
    def _sorted(self) -> Hashes:
        return self.hashes[self._order]

    @cached_property
    def _bytes(self) -> bytes:
        return self.hashes.tobytes()


class RowHasher:
    """Hashes rows by the columns that the dataset has already."""

    def __init__(self, stored: Schema) -> None:
        import duckdb

        self.schema = stored.to_arrow()
        self.method = f"{duckdb.__version__} {stored.types}"
        """Hashes can be compared only where this is the same."""
        self._database = duckdb.connect(config={"threads": 1})

    def hashes_of(self, row_ranges: Sequence[RowRange]) -> Hashes:
        """Return the hash of each row in these ranges."""
        return np.concatenate([np.zeros(0, np.uint64), *self.hashes_by_batch(row_ranges)])

    def hashes_by_batch(self, row_ranges: Sequence[RowRange]) -> Iterator[Hashes]:
        """Yield the hashes of the rows in these ranges, a batch at a time."""
        return map(self._hash, DatasetView.reader(row_ranges, self.schema))

    def hashes_at(self, file: str, positions: Sequence[int]) -> dict[int, int]:
        """Return the hashes of some rows of a Parquet file, which is read once."""
        if not positions:
            return {}
        wanted, hashes = np.unique(positions), list[int]()
        start = int(wanted[0])
        for batch in DatasetView.reader([RowRange(file, start, int(wanted[-1]) + 1)], self.schema):
            here = wanted[len(hashes) : np.searchsorted(wanted, start + len(batch))]
            if len(here):
                hashes += self._hash(batch.take(pa.array(here - start))).tolist()
            start += len(batch)
        return dict(zip(wanted.tolist(), hashes, strict=True))

    def _hash(self, batch: pa.RecordBatch) -> Hashes:
        names = [f"c{position}" for position in range(len(self.schema))]
        # DuckDB gives an empty list the hash of a null.
        terms = ", ".join(
            f"to_json({name})" if pa.types.is_nested(kind) else name
            for name, kind in zip(names, self.schema.types, strict=True)
        )
        rows = self._database.from_arrow(pa.table(batch.columns, names))
        return np.asarray(rows.select(f"hash({terms})").to_arrow_table()[0])


class StagedRows(Rows):
    """Holds the rows of an append, and can rewrite them without those that were matched."""

    def __init__(self, area: StagingArea, staged: Staged, hasher: RowHasher) -> None:
        self._area, self._staged, self._schema = area, staged, hasher.schema
        self._view, self.hashes_of = area.view(staged), hasher.hashes_of
        super().__init__(self.hashes_of(self._view.row_ranges))

    def without_matched(self) -> Staged:
        """Write the staged file again, with only the rows that are new."""
        if not self.is_matched.any():
            return self._staged
        [row_range] = self._view.row_ranges
        aside = Path(row_range.file).rename(Path(row_range.file).with_suffix(".all"))
        whole = replace(self._view, row_ranges=(row_range._replace(file=str(aside)),)).batches()
        staged = self._area.write_arrow(
            pa.RecordBatchReader.from_batches(whole.schema, self._unmatched(whole))
        )
        aside.unlink()
        return staged

    def _unmatched(self, whole: pa.RecordBatchReader) -> Iterator[pa.RecordBatch]:
        added, start = sorted(set(whole.schema.names) - set(self._schema.names)), 0
        for batch in whole:
            is_matched = self.is_matched[start : start + len(batch)]
            start += len(batch)
            held = batch.select(added).filter(is_matched)
            if filled := [name for name in added if held[name].null_count < len(held)]:
                raise CupolaError(
                    f"Cannot append: rows that the dataset holds have gained values in "
                    f"{listed(filled)}. Import without --append to replace the dataset."
                )
            yield batch.filter(~is_matched)
