"""Imports a file, a folder or a Delta table as rows, each of them once.

A file is known by its digest. Rows are compared only where a known file has changed or gone, or a
new one has the first row of a known one, to learn whether it was extended, compressed or compacted.
"""

from dataclasses import replace
from functools import cached_property, partial
from itertools import accumulate, pairwise

from cupola.catalog.catalog import Catalog
from cupola.catalog.formatting import counted
from cupola.catalog.records import Staged, Version
from cupola.catalog.staging import StagingArea
from cupola.data.schema import Schema
from cupola.fileio.appending.evidence import (
    identity_of,
    is_conclusive,
    may_repeat,
    older_delta_digests,
)
from cupola.fileio.appending.first_rows import FirstRows
from cupola.fileio.appending.history import (
    Entry,
    FirstRowHashes,
    ImportHistory,
    NothingNew,
    cannot_append,
    details_of,
)
from cupola.fileio.appending.rewritten_files import RewrittenFiles
from cupola.fileio.appending.staged_rows import Hashes, RowHasher, StagedRows
from cupola.fileio.digest import digests_in_background, is_settled, stat_key
from cupola.fileio.extensions import partition_folders
from cupola.fileio.formats.delta import DeltaSnapshot
from cupola.fileio.read import FileReader
from cupola.fileio.user_paths import UserPath, download_all


def stage_table(
    reader: FileReader, area: StagingArea, catalog: Catalog, current: Version | None, force: bool
) -> Staged:
    """Stage what `current` does not hold yet; or all, with `force` or with nothing to append to."""
    if reader.delta:
        return _DeltaImport(reader, area, catalog, current, force).stage(reader.delta)
    return _FileImport(reader, area, catalog, current, force).stage()


class _Import:
    def __init__(
        self,
        reader: FileReader,
        area: StagingArea,
        catalog: Catalog,
        current: Version | None,
        force: bool,
    ) -> None:
        self._reader, self._area, self._current = reader, area, current
        self._schema = current.schema if current else None
        self._adds_all = force or not current
        self._history = ImportHistory(catalog, current)
        # A link to a file is known by its own name, which stays when it is pointed at a newer file.
        path = reader.path
        self._path = path.resolve() if path.is_dir() else path.parent.resolve() / path.name
        self._source = self._history.location_of(self._path)
        self._removed: set[str] = set()
        self._first_rows: FirstRowHashes = {}

    @cached_property
    def _hasher(self) -> RowHasher:
        return RowHasher(self._schema or Schema())

    @cached_property
    def _index(self) -> FirstRows:
        index = FirstRows(self._history, self._hasher)
        self._first_rows = index.to_record
        return index

    def _gone(self, staged: Staged, present: set[str]) -> list[Entry]:
        """Return the earlier imports whose rows may have moved into the staged ones."""
        history, row_ranges = self._history, self._area.view(staged).row_ranges
        missing = history.missing(self._path, present, partial(self._index.found_in, row_ranges))
        return [*missing, *history.unlocated(self._source)]

    def _rows_of(self, staged: Staged) -> StagedRows:
        return StagedRows(self._area, staged, self._hasher)

    def _new_rows(self, rows: StagedRows) -> Staged:
        staged = rows.without_matched()
        if held := int(rows.is_matched.sum()):
            if held == len(rows.hashes):
                raise NothingNew(self._current)
            self._reader.notes.add(f"Left out {counted(held, 'row')} that the dataset holds.")
        return staged

    def _recorded(self, staged: Staged, entries: list[Entry]) -> Staged:
        details = details_of(self._source, entries, self._removed, self._first_rows)
        return replace(staged, metadata=details)


class _DeltaImport(_Import):
    def stage(self, table: DeltaSnapshot) -> Staged:
        entry = Entry(self._source, table.commit_digest(table.version), delta_id=table.id)
        known = [each for each in self._history.entries.values() if each.delta_id == table.id]
        if self._adds_all:
            staged, held = self._reader.stage(self._area, self._schema), []
        elif known and (added := self._stage_added(table, known[-1])):
            staged, held = added, known[-1:]
        else:
            staged, held = self._stage_difference(known[-1] if known else None)
        rows = sum(file.rows or 0 for file in staged.files)
        entry = replace(entry, delta_version=table.version, stop=rows)
        return self._recorded(staged, [replace(entry, continues=[each.id for each in held])])

    def _stage_added(self, table: DeltaSnapshot, last: Entry) -> Staged | None:
        """Read only the new files, if the log shows that the table has done nothing but grow."""
        if not last.digest or table.commit_digest(last.delta_version) != last.digest:
            return None
        with table.added_since(last.delta_version) as added:
            if not added:
                return None
            staged = self._reader.stage(self._area, self._schema, delta=added)
        if not any(file.rows for file in staged.files):
            raise NothingNew(self._current)
        return staged

    def _stage_difference(self, last: Entry | None) -> tuple[Staged, list[Entry]]:
        """Read the whole table, and leave out the rows that are held."""
        history, staged = self._history, self._reader.stage(self._area, self._schema)
        others = [] if last else self._gone(staged, set())
        if not (last or others):
            return staged, []
        rows, held = self._rows_of(staged), []
        for entry in [last] if last else others:
            hashes = rows.hashes_of(history.row_ranges(entry))
            if rows.match_all(hashes):
                if not (last or self._is_repeat(entry, hashes)):
                    raise may_repeat(self._reader.path, history.origin_of(entry))
                held.append(entry)
            elif last or rows.resembles(hashes):
                raise cannot_append(
                    f"rows of {self._reader.path} have been deleted or changed since "
                    f"{history.version_of(entry)} imported them",
                    "If all the table's rows are new, pass --force.",
                )
            elif entry.location:
                self._removed.add(entry.id)
        return self._new_rows(rows), held

    def _is_repeat(self, entry: Entry, hashes: Hashes) -> bool:
        """Tell whether the entry's rows, which are all in the table, are not there by chance."""
        if not len(hashes) or is_conclusive(hashes, is_related=entry.location == self._source):
            return True
        return not entry.location and entry.digest in set(older_delta_digests(self._path))


class _FileImport(_Import):
    def stage(self) -> Staged:
        reader, sheet = self._reader, self._reader.options.sheet
        self._locations = {
            file: self._history.location_of(self._path / file.relative_to(reader.path))
            for file in reader.files
        }
        self._last_at = {
            entry.location: entry
            for entry in self._history.entries.values()
            if entry.sheet == sheet or not (entry.sheet and sheet)
        }
        settled = set(filter(is_settled, reader.files))
        keys = {file: stat_key(file) for file in reader.files}
        unchanged = {
            file: last.digest
            for file, key in keys.items()
            if (last := self._last_at.get(self._locations[file])) and last.digest
            if (last.stat_key, last.sheet) == (key, sheet)
        }
        others = [file for file in reader.files if file not in unchanged]
        download_all(others)
        with digests_in_background(others, sheet) as hashing:
            held = {} if self._adds_all else self._held_files(unchanged | hashing.result(), keys)
            new = [file for file in reader.files if file not in held]
            if not new:
                holders = map(self._history.version_of, held.values())
                raise NothingNew(max(holders, key=lambda version: version.id))
            staged, entries = self._stage_new(new, {entry.id for entry in held.values()})
            digests = unchanged | hashing.result()
        if held:
            reader.notes.add(f"Left out {counted(len(held), 'file')} that the dataset holds.")
        # Record where a renamed or touched file is now, so that it need not be hashed again.
        for file, entry in held.items():
            if file not in unchanged and entry.id not in self._history.continued:
                entries[file] = Entry(self._locations[file], continues=[entry.id])
        for file, entry in entries.items():
            if file.exists() and stat_key(file) == keys[file]:
                key = keys[file] if file in settled else identity_of(keys[file])
                entry = replace(entry, digest=digests[file], stat_key=key)
            entries[file] = replace(entry, sheet=sheet)
        return self._recorded(staged, list(entries.values()))

    def _held_files(
        self, digests: dict[UserPath, str], keys: dict[UserPath, str]
    ) -> dict[UserPath, Entry]:
        """Find the files that are unchanged or renamed. Other equal files are judged by rows."""
        entries, sheet = self._history.entries.values(), self._reader.options.sheet
        latest = {entry.location: entry for entry in entries if entry.sheet == sheet}
        held = {
            file: entry
            for file, location in self._locations.items()
            if (entry := latest.get(location)) and entry.digest == digests[file]
        }
        older = {entry.digest: entry for entry in entries if not entry.location}
        by_identity = {
            (entry.digest, identity_of(entry.stat_key), partition_folders(entry.location)): entry
            for entry in entries
            if entry.location and entry.stat_key
        }
        for file, location in self._locations.items():
            identity = (digests[file], identity_of(keys[file]), partition_folders(location))
            if file not in held and (same := by_identity.get(identity)):
                held[file] = same
        for digest in (entry.digest for entry in held.values()):
            older.pop(digest, None)  # An older import stands for one file.
        for file in self._locations:
            if file not in held and (same := older.pop(digests[file], None)):
                held[file] = same
        return held

    def _stage_new(
        self, files: list[UserPath], taken: set[str]
    ) -> tuple[Staged, dict[UserPath, Entry]]:
        """Stage these files' new rows, and return them with an entry for each file.

        `taken` are the entries that other files of this import have matched.
        """
        history, locations = self._history, self._locations
        staged = self._reader.stage(self._area, self._schema, files=files)
        counts = [self._reader.row_counts[file] for file in files]
        entries = [Entry(locations[file]) for file in files]
        changed = {file: last for file in files if (last := self._last_at.get(locations[file]))}
        if self._adds_all:
            self._removed |= {entry.id for entry in changed.values()}
        else:
            gone = [e for e in self._gone(staged, set(locations.values())) if e.id not in taken]
            ranges = dict(zip(files, _ranges(counts), strict=True))
            index, row_ranges = self._index, self._area.view(staged).row_ranges
            starts = [each.start for each in ranges.values() if each.stop > each.start]
            if changed or gone or (starts and index.has_any(row_ranges[0].file, starts)):
                rows = self._rows_of(staged)
                rewritten = RewrittenFiles(rows, ranges, locations, history, taken)
                self._compare(rewritten, files, index, changed, gone, taken)
                entries = [rewritten.entry_for(file) for file in files]
                counts = [int((~rows.is_matched[within]).sum()) for within in ranges.values()]
                staged = self._new_rows(rows)
        return staged, {
            file: replace(entry, start=new.start, stop=new.stop)
            for file, entry, new in zip(files, entries, _ranges(counts), strict=True)
        }

    def _compare(
        self,
        rewritten: RewrittenFiles,
        files: list[UserPath],
        index: FirstRows,
        changed: dict[UserPath, Entry],
        gone: list[Entry],
        taken: set[str],
    ) -> None:
        for file in files:
            rewritten.check_beginning(file, index)
        for file, entry in changed.items():
            if entry.id in rewritten.matched:
                continue
            if entry.id in taken or not self._history.is_current(entry):
                rewritten.check_gone(entry)  # It was renamed or removed, which freed its name.
            elif not rewritten.check_changed(file, entry, self._path.is_dir()):
                self._reader.notes.add(
                    f"{file} has none of the rows that {self._history.version_of(entry)} imported "
                    "under that name, so all its rows were added."
                )
        for entry in gone:
            if entry.id in rewritten.matched:
                continue
            if entry.location:
                rewritten.check_gone(entry)
            else:
                rewritten.check_unlocated(entry)
        for file in files:
            rewritten.check_partial_beginning(file, index)
        self._removed |= rewritten.removed


def _ranges(counts: list[int]) -> list[slice]:
    return [slice(*bounds) for bounds in pairwise(accumulate(counts, initial=0))]
