"""Tells, without reading rows, whether a dataset was imported from a source as it is now."""

from collections import Counter

from cupola.catalog.catalog import Catalog
from cupola.catalog.records import Version
from cupola.fileio.appending.history import ImportHistory
from cupola.fileio.digest import digests_in_background, stat_key
from cupola.fileio.extensions import partition_folders
from cupola.fileio.read import FileReader


def is_unchanged(reader: FileReader, catalog: Catalog, current: Version) -> bool:
    """Tell whether a version holds all of a source, and no file that has since left it.

    It may also hold rows that were appended from elsewhere.
    """
    if not (current.schema and reader.declared.agree_with(current.schema)):
        return False
    history = ImportHistory(catalog, current)
    entries = list(filter(history.is_current, history.entries.values()))
    if table := reader.delta:
        state = (table.id, table.commit_digest(table.version))
        return any((entry.delta_id, entry.digest) == state for entry in entries)
    digests = {entry.stat_key: entry.digest for entry in entries}
    known = {file: digest for file in reader.files if (digest := digests.get(stat_key(file)))}
    with digests_in_background([f for f in reader.files if f not in known], None) as hashing:
        now = Counter(
            _identity(history.location_of(file.resolve()), digest)
            for file, digest in (known | hashing.result()).items()
        )
    source = history.location_of(reader.path.resolve())
    own = [
        e for e in entries if e.source == source or history.version_of(e).transaction != "APPEND"
    ]
    held, from_here = (
        Counter(_identity(e.location, e.digest) for e in it) for it in (entries, own)
    )
    return from_here <= now <= held


def _identity(location: str | None, digest: str | None) -> tuple[str, ...]:
    """Identify a file by its contents, whichever sheet was read, and its partition values."""
    return (digest or "").partition(":")[0], *partition_folders(location or "")
