"""Tells, without reading rows, whether a dataset was imported from a source as it is now."""

from collections import Counter

from cupola.catalog.catalog import Catalog
from cupola.catalog.formatting import counted
from cupola.catalog.records import Version
from cupola.fileio.appending.history import Entry, ImportHistory
from cupola.fileio.digest import digests_in_background, stat_key
from cupola.fileio.extensions import partition_folders
from cupola.fileio.read import FileReader


def is_unchanged(
    reader: FileReader, catalog: Catalog, current: Version, append: bool, notes: list[str]
) -> bool:
    """Tell whether a version holds all of a source, and no rows that have since left it.

    For an `append`, it may hold such rows. If it holds rows from elsewhere, `notes` is told.
    """
    history = ImportHistory(catalog, current)
    # The rows of a file that was removed are still there.
    entries = [entry for entry in history.entries.values() if entry.id not in history.continued]
    source = history.location_of(reader.path.resolve())
    own = [
        entry
        for entry in entries
        if f"{entry.location}/".startswith(f"{source.rstrip('/')}/")
        or history.version_of(entry).transaction != "APPEND"
    ]
    now = _identities_now(reader, history, entries)
    held, from_here = (
        Counter(_identity(e.delta_id, e.location, e.digest) for e in it) for it in (entries, own)
    )
    if not (now <= held and (append or from_here <= now)):
        return False
    if not append and (others := (held - now).total()):
        notes.append(
            f"The dataset also has the rows of {counted(others, 'file')} appended from elsewhere. "
            "To drop them, import this export alone."
        )
    return True


def _identities_now(
    reader: FileReader, history: ImportHistory, entries: list[Entry]
) -> Counter[tuple[str, ...]]:
    if table := reader.delta:
        return Counter([_identity(table.id, None, table.commit_digest(table.version))])
    digests = {entry.stat_key: entry.digest for entry in entries}
    known = {file: digest for file in reader.files if (digest := digests.get(stat_key(file)))}
    with digests_in_background([f for f in reader.files if f not in known], None) as hashing:
        return Counter(
            _identity(None, history.location_of(file.resolve()), digest)
            for file, digest in (known | hashing.result()).items()
        )


def _identity(delta_id: str | None, location: str | None, digest: str | None) -> tuple[str, ...]:
    """Identify a file by its contents, whichever sheet was read, and its partition values."""
    if delta_id:
        return delta_id, digest or ""
    return (digest or "").partition(":")[0], *partition_folders(location or "")
