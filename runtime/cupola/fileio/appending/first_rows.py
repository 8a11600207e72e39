"""Finds the earlier files that begin as a new one does, without reading all their rows."""

from collections import defaultdict
from collections.abc import Sequence
from hashlib import sha256

import numpy as np

from cupola.data.dataset_view import RowRange
from cupola.fileio.appending.history import Entry, ImportHistory
from cupola.fileio.appending.staged_rows import RowHasher


class FirstRows:
    """Indexes the earlier files by the hash of their first row.

    Each append records the hashes that it had to work out, so the next need not read those rows.
    """

    def __init__(self, history: ImportHistory, hasher: RowHasher) -> None:
        self._hasher = hasher
        method = sha256(hasher.method.encode()).hexdigest()[:16]
        known, found = history.first_rows[method], dict[str, str]()
        firsts = {
            entry.id: row_ranges[0]
            for entry in history.entries.values()
            if entry.id not in history.continued and (row_ranges := history.row_ranges(entry))
        }
        unknown = defaultdict[str, dict[str, int]](dict)
        for id_, row_range in firsts.items():
            if id_ not in known:
                unknown[row_range.file][id_] = row_range.start
        for file, starts in unknown.items():
            hashes = hasher.hashes_at(file, list(starts.values()))
            found |= {id_: str(hashes[start]) for id_, start in starts.items()}
        self.to_record = {method: found}
        self._entries = defaultdict[int, list[Entry]](list)
        for id_ in firsts:
            self._entries[int(found.get(id_) or known[id_])].append(history.entries[id_])

    def entries_starting_with(self, row_hash: int) -> list[Entry]:
        """Return the entries with this first row, oldest first."""
        return self._entries.get(row_hash, [])

    def found_in(self, row_ranges: Sequence[RowRange], entries: list[Entry]) -> list[Entry]:
        """Return those of the entries whose first row is anywhere among these rows."""
        if not entries:
            return []
        firsts, found = np.fromiter(self._entries, np.uint64), set[int]()
        for hashes in self._hasher.hashes_by_batch(row_ranges):
            found.update(firsts[np.isin(firsts, hashes)].tolist())
        ids = {entry.id for first in found for entry in self._entries[first]}
        return [entry for entry in entries if entry.id in ids]

    def has_any(self, file: str, positions: list[int]) -> bool:
        """Tell whether one of these rows of a Parquet file is the first of an earlier file."""
        return any(row in self._entries for row in self._hasher.hashes_at(file, positions).values())
