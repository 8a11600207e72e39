"""Writes and reads the record of what each import read, which is kept with its version."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, fields
from functools import cache, cached_property
from pathlib import Path
from typing import Any, TypeAlias

from cupola.catalog.catalog import Catalog
from cupola.catalog.details import ImportRecord, VersionDetails
from cupola.catalog.records import Version
from cupola.core.errors import CupolaError
from cupola.data.dataset_view import RowRange
from cupola.data.storage import is_remote
from cupola.fileio.user_paths import ObjectPath, UserPath

FirstRowHashes: TypeAlias = dict[str, dict[str, str]]
"""The hash of each entry's first row, by the method of hashing and then the entry's id."""


class NothingNew(Exception):
    """Reports that the dataset holds all of the source, so no version is added."""

    def __init__(self, holder: Version | None) -> None:
        super().__init__(holder)
        self.holder = holder


def cannot_append(problem: str, other_remedy: str) -> CupolaError:
    """Return the error for a source that has changed in another way than by growing."""
    return CupolaError(
        f"Cannot append: {problem}, and an append can only add rows. "
        f"Import without --append to replace the dataset. {other_remedy}"
    )


@dataclass(frozen=True)
class Entry:
    """Describes a file or a Delta table as one import saw it. The fields' names are stored."""

    location: str | None
    """It is a URI, or relative to the workspace. Older imports have none, and a single entry."""
    digest: str | None = None
    """Covers the file or the table's last commit. It is None if the file changed while read."""
    stat_key: str | None = None
    """It is cut to the file's identity, if a write so soon after might not have changed it."""
    sheet: str | None = None
    delta_id: str | None = None
    delta_version: int = 0
    start: int = 0
    stop: int = 0
    """The range of its rows among those that the import added."""
    older_rows: Sequence[int] = ()
    """The version id, start and stop of its first rows, if an import with no locations has them."""
    continues: Sequence[str] = ()
    """The entries that hold the rest of its rows, from before it grew or was renamed."""
    stored_in: int = field(default=0, metadata={"is_derived": True})
    """The id of the version that added the rows from `start` to `stop`."""
    id: str = field(default="", metadata={"is_derived": True})
    source: str | None = field(default=None, metadata={"is_derived": True})
    """The file or folder that the import was given."""


def details_of(
    source: str, entries: Iterable[Entry], removed: Iterable[str], first_rows: FirstRowHashes
) -> VersionDetails:
    """Build the details of an import's version.

    `removed` are the earlier entries whose files were found to be gone.
    """
    names = [each.name for each in fields(Entry) if not each.metadata]
    files = [{name: value for name in names if (value := getattr(e, name))} for e in entries]
    record = ImportRecord(
        source=source, files=files, removed=sorted(removed), first_rows=first_rows
    )
    return VersionDetails(import_record=record)


class ImportHistory:
    """Knows what the imports that make up a version have read."""

    def __init__(self, catalog: Catalog, version: Version | None) -> None:
        self._catalog, self._version = catalog, version
        self._root = catalog.storage.workspace
        self._transactions = {v.id: v for v in catalog.transactions(version)} if version else {}
        self.entries: dict[str, Entry] = {}
        """Holds the entries by id, oldest first."""
        self.removed: set[str] = set()
        self.first_rows: FirstRowHashes = defaultdict(dict)
        self._located = defaultdict[int, list[slice]](list)
        for each in self._transactions.values():
            if record := each.metadata.import_record:
                self.removed.update(record.get("removed", ()))
                for method, hashes in record.get("first_rows", {}).items():
                    self.first_rows[method] |= hashes
                for index, stored in enumerate(record.get("files", ())):
                    known = {"id": f"{each.id}:{index}", "source": record["source"]}
                    values: dict[str, Any] = {"stored_in": each.id} | stored | known
                    self._add(Entry(**values))
            elif (digest := each.metadata.source_digest) and each.id in self._stored_rows:
                rows = self._stored_rows[each.id].stop
                self._add(Entry(None, digest, stop=rows, stored_in=each.id, id=str(each.id)))
        self.continued = {id_ for entry in self.entries.values() for id_ in entry.continues}
        self.vacated = {self.entries[id_].location for id_ in self.removed}
        """The locations whose file has been removed or replaced at some time."""

    def location_of(self, path: UserPath) -> str:
        """Return a path relative to the workspace, which stays true when both move together."""
        if isinstance(path, ObjectPath):
            return path.uri
        return os.path.relpath(path, self._root)

    def path_at(self, location: str) -> UserPath:
        """Return the path of a recorded location."""
        if is_remote(location):
            return ObjectPath.at(location)
        return Path(os.path.normpath(self._root / location))

    def version_of(self, entry: Entry) -> Version:
        """Return the version whose import recorded an entry."""
        return self._transactions[int(entry.id.partition(":")[0])]

    def origin_of(self, entry: Entry) -> str:
        """Say which version imported an entry and from where, for an error message."""
        file = f" from {self.path_at(entry.location)}" if entry.location else ""
        return f"{self.version_of(entry)} imported{file}"

    def is_current(self, entry: Entry) -> bool:
        """Tell whether an entry has been neither continued by a later one nor removed."""
        return entry.id not in self.continued and entry.id not in self.removed

    def row_ranges(self, entry: Entry) -> list[RowRange]:
        """Return where the entry's rows are stored, those that it continues first."""
        waiting, row_ranges = [entry], []
        while waiting:
            entry = waiting.pop()
            waiting += [self.entries[id_] for id_ in entry.continues]
            if entry.stop > entry.start:
                row_ranges.append(
                    RowRange(self._stored_rows[entry.stored_in].file, entry.start, entry.stop)
                )
            if entry.older_rows:
                version_id, start, stop = entry.older_rows
                row_ranges.append(RowRange(self._stored_rows[version_id].file, start, stop))
        return row_ranges[::-1]

    def unlocated(self, source: str) -> list[Entry]:
        """Return the older imports that may hold rows of this source, the newest first."""
        if any(entry.source == source for entry in self.entries.values()):
            return []  # An earlier append has compared them with it.
        return [
            entry
            for entry in reversed(self.entries.values())
            if entry.location is None and self.is_current(entry)
            if sum(part.stop - part.start for part in self.parts_of(entry)) < entry.stop
        ]

    def parts_of(self, unlocated: Entry) -> list[slice]:
        """Return the files that later appends found among the rows of an older import."""
        return self._located[unlocated.stored_in]

    def missing(
        self, source: UserPath, present: set[str], suspects: Callable[[list[Entry]], list[Entry]]
    ) -> list[Entry]:
        """Return the entries whose files are gone, and whose rows the source may now have.

        Those are the files that have left this folder or whose whole source is gone, as far as
        one listing shows. To ask about every other object would take a request for each, so
        `suspects` first picks those that left a trace in the new rows.
        """

        @cache
        def neighbours(folder: ObjectPath) -> set[str]:
            return {str(folder / name) for names in folder.children() for name in names}

        @cache
        def exists(location: str) -> bool:
            if not isinstance(path := self.path_at(location), ObjectPath):
                return path.exists()
            if not isinstance(source, ObjectPath) or path == source or path.parent != source.parent:
                return True
            # An empty listing was refused, since the source itself is there.
            return not neighbours(source.parent) or location in neighbours(source.parent)

        def is_in_source(location: str) -> bool:
            return f"{self.path_at(location)}/".startswith(f"{str(source).rstrip('/')}/")

        gone, unsure = list[Entry](), dict[str, UserPath]()
        for entry in self.entries.values():
            if not entry.location or entry.location in present or not self.is_current(entry):
                continue
            if is_in_source(entry.location) or not exists(entry.source):
                gone.append(entry)
            elif isinstance(path := self.path_at(entry.location), ObjectPath) or not path.exists():
                unsure[entry.id] = path
        traced = suspects([self.entries[id_] for id_ in unsure])
        return gone + [entry for entry in traced if not unsure[entry.id].exists()]

    def _add(self, entry: Entry) -> None:
        self.entries[entry.id] = entry
        if entry.older_rows:
            version_id, start, stop = entry.older_rows
            self._located[version_id].append(slice(start, stop))

    @cached_property
    def _stored_rows(self) -> dict[int, RowRange]:
        """Map each version's id to its rows, which an import writes as one Parquet file."""
        files = self._catalog.files(self._version) if self._version else []
        by_folder = {f.folder: RowRange(f.location, 0, f.rows) for f in files if f.rows is not None}
        versions = self._transactions.values()
        return {each.id: by_folder[each.folder] for each in versions if each.folder in by_folder}
