"""Finds which rows of the files being appended come from files that were imported before."""

from bisect import bisect_right
from collections import defaultdict
from pathlib import PurePath

import numpy as np

from cupola.core.errors import CupolaError
from cupola.fileio.appending.evidence import inode_of, is_conclusive, may_repeat
from cupola.fileio.appending.first_rows import FirstRows
from cupola.fileio.appending.history import Entry, ImportHistory, cannot_append
from cupola.fileio.appending.staged_rows import (
    Hashes,
    Rows,
    StagedRows,
    common_prefix_length,
)
from cupola.fileio.digest import stat_key
from cupola.fileio.extensions import is_compressed, partition_folders
from cupola.fileio.user_paths import UserPath


class RewrittenFiles:
    """Matches earlier files' rows with those of the files being appended, or refuses the append.

    Rows count as held only where all of a file's stand together and in order, and chance cannot
    explain that. `ranges` tells which of the staged rows each file gave. `taken` are the ids of
    the entries whose files are in the source, unchanged.
    """

    def __init__(
        self,
        rows: StagedRows,
        ranges: dict[UserPath, slice],
        locations: dict[UserPath, str],
        history: ImportHistory,
        taken: set[str],
    ) -> None:
        self._rows, self._ranges, self._history = rows, ranges, history
        self._locations, self._taken = locations, taken
        self._files, self._starts = list(ranges), [each.start for each in ranges.values()]
        self._runs = defaultdict[UserPath, list[tuple[int, str]]](list)
        self._older_rows: dict[UserPath, tuple[int, int, int]] = {}
        self._hashes: dict[str, Hashes] = {}
        self.matched: set[str] = set()
        self.removed: set[str] = set()

    def entry_for(self, file: UserPath) -> Entry:
        """Return the file's entry, with those of its rows that the dataset holds."""
        return Entry(
            self._locations[file],
            older_rows=self._older_rows.get(file, ()),
            continues=[id_ for _, id_ in sorted(self._runs[file])],
        )

    def check_beginning(self, file: UserPath, index: FirstRows) -> None:
        """Match the earlier files that the file begins with, one after another."""
        start, stop = self._ranges[file].start, self._ranges[file].stop
        used = set[str]()
        while start < stop:
            rest = self._rows.hashes[start:stop]
            lengths = {
                entry.id: (len(held), entry.location == self._locations[file])
                for entry in index.entries_starting_with(int(rest[0]))[::-1]
                if entry.id not in used
                if np.array_equal(held := self._hashes_of(entry), rest[: len(held)])
            }
            if not lengths:
                return
            longest = max(lengths, key=lengths.__getitem__)
            self._accept(file, start, self._history.entries[longest])
            used.add(longest)
            end = start + lengths[longest][0]
            self._rows.is_matched[start:end] = True
            start = end

    def check_partial_beginning(self, file: UserPath, index: FirstRows) -> None:
        """Refuse a file that may be a shorter, or a corrected, export of an earlier one."""
        within = self._ranges[file]
        hashes = self._rows.hashes[within]
        for entry in index.entries_starting_with(int(hashes[0])) if len(hashes) else ():
            shared = common_prefix_length(hashes, self._hashes_of(entry))
            if self._rows.is_matched[within][:shared].all():
                continue
            first = self._history.row_ranges(entry)[0]  # What that file had before it grew.
            is_whole = shared >= min(len(hashes), first.stop - first.start)
            if is_whole or is_conclusive(hashes[:shared]):
                raise may_repeat(file, self._history.origin_of(entry))

    def check_changed(self, file: UserPath, entry: Entry, is_in_folder: bool) -> bool:
        """Check a file with new contents. Return False if only its name is used again."""
        held, within = self._hashes_of(entry), self._ranges[file]
        if not len(held) or self._match(entry, held, within) or self._match(entry, held):
            return True
        if is_in_folder or self._rows.has(held).any():
            remedy = "give it a new name" if is_in_folder else "pass --force"
            problem = f"{file} has changed since {self._history.version_of(entry)} imported it"
            raise cannot_append(problem, f"If all its rows are new, {remedy}.")
        self.removed.add(entry.id)
        return False

    def check_gone(self, entry: Entry) -> None:
        """Check a file that is no longer where it was. Its rows stay in the dataset."""
        held = self._hashes_of(entry)
        if self._match(entry, held):
            return
        if self._rows.resembles(held):
            raise self._rewritten(entry)
        self.removed.add(entry.id)

    def check_unlocated(self, entry: Entry) -> None:
        """Check an import that did not record its files. It may hold several of these."""
        held = Rows(self._hashes_of(entry))
        for part in self._history.parts_of(entry):
            held.is_matched[part] = True
        files, found = self._unmatched_files(), dict[UserPath, slice]()
        for file, hashes in files.items():
            if (start := held.match_run(hashes)) is not None:
                found[file] = slice(start, start + len(hashes))
        for file, hashes in files.items():
            if file not in found and (beginning := held.match_beginning(hashes)):
                found[file] = beginning
        # Files that account for all the rows of that import are the ones that it read.
        is_complete = held.is_matched.all() and is_conclusive(held.hashes, is_related=True)
        for file, part in found.items():
            is_longer = part.stop - part.start < len(files[file])
            if is_longer and not held.is_matched[part.stop : part.stop + 1].all():
                raise self._rewritten(entry)  # It has not just grown: its next row is another.
        for file, part in found.items():
            if not (is_complete or is_conclusive(held.hashes[part])):
                raise may_repeat(file, self._history.origin_of(entry))
            self._rows.is_matched[self._ranges[file]][: part.stop - part.start] = True
            self._older_rows[file] = (entry.stored_in, part.start, part.stop)
        if not held.is_matched.any() and self._match(entry, held.hashes):
            return
        if any(map(held.resembles, self._unmatched_files().values())):
            raise self._rewritten(entry)

    def _hashes_of(self, entry: Entry) -> Hashes:
        if entry.id not in self._hashes:
            self._hashes[entry.id] = self._rows.hashes_of(self._history.row_ranges(entry))
        return self._hashes[entry.id]

    def _match(self, entry: Entry, held: Hashes, within: slice = slice(0, None)) -> bool:
        if (start := self._rows.match_run(held, within.start, within.stop)) is None:
            return False
        file = self._files[bisect_right(self._starts, start) - 1]
        if start + len(held) > self._ranges[file].stop:
            raise self._rewritten(entry)
        self._accept(file, start, entry)
        return True

    def _accept(self, file: UserPath, start: int, entry: Entry) -> None:
        """Record that the entry's rows are in the file, or refuse if they may be new there."""
        is_used = entry.id in self._taken or entry.id in self.matched
        if is_used or not self._is_repeat(file, entry, start == self._ranges[file].start):
            raise may_repeat(file, self._history.origin_of(entry))
        self._runs[file].append((start, entry.id))
        self.matched.add(entry.id)

    def _is_repeat(self, file: UserPath, entry: Entry, is_at_beginning: bool) -> bool:
        location, held = self._locations[file], self._hashes_of(entry)
        if not entry.location:
            return is_conclusive(held, is_related=is_at_beginning)
        if partition_folders(location) != partition_folders(entry.location):
            return False
        if not is_at_beginning:
            return is_conclusive(held)
        old, new = _uncompressed(entry.location), _uncompressed(location)
        if old == new:
            is_reused = entry.location in self._history.vacated
            return not is_reused or is_conclusive(held, is_related=True)
        if not self._history.path_at(entry.location).exists():
            return is_conclusive(held, is_related=old.name == new.name)
        # A log is rotated by renaming it. Had it been deleted, its inode might just be reused.
        is_rotated = entry.stat_key and inode_of(entry.stat_key) == inode_of(stat_key(file))
        return is_conclusive(held, is_related=bool(is_rotated))

    def _unmatched_files(self) -> dict[UserPath, Hashes]:
        return {
            file: self._rows.hashes[within]
            for file, within in self._ranges.items()
            if within.stop > within.start and not self._rows.is_matched[within].any()
        }

    def _rewritten(self, entry: Entry) -> CupolaError:
        origin = self._history.origin_of(entry)
        return cannot_append(
            f"some rows that {origin} have been rewritten into the new files",
            "To add a file whatever it repeats, append it alone with --force.",
        )


def _uncompressed(location: str) -> PurePath:
    path = PurePath(location)
    return path.with_suffix("") if is_compressed(path) else path
