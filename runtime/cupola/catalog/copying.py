"""Copies a catalog's files and rows to a new place, and verifies each copy."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from hashlib import file_digest, sha256
from io import RawIOBase
from pathlib import Path
from typing import Any, cast

from sqlalchemy import Connection, Table, func, select

from cupola.catalog import tables
from cupola.catalog.tables import aliases, files, resources, versions
from cupola.core.atomic import sync
from cupola.core.errors import CupolaError
from cupola.core.strict_json import strict_json
from cupola.data import storage
from cupola.data.checksums import is_intact

_ROWS_AT_ONCE = 2000
# The identity is the mover's to write.
_TABLES = [table for table in tables.metadata.sorted_tables if table is not tables.identity]


@dataclass(frozen=True)
class FileToCopy:
    """Describes a stored file by its path under the storage root."""

    path: str
    size: int
    is_table: bool
    checksum: int | None
    version: str

    def is_under(self, root: str) -> bool:
        """Tell whether a root holds the file, with the size and checksum that it should have."""
        location = storage.join(root, self.path)
        try:
            has_size = storage.size(location) == self.size
        except FileNotFoundError:
            return False
        return has_size and is_intact(location, self.is_table, self.checksum)


def stored_files(connection: Connection) -> list[FileToCopy]:
    """List the files of every version that has not expired."""
    query = (
        select(files, versions.c.folder, versions.c.number, aliases.c.alias)
        .select_from(files.join(versions).join(resources).join(aliases))
        .where(~versions.c.expired)
    )
    return [
        FileToCopy(
            f"{r.folder}/{r.path}", r.size, r.rows is not None, r.checksum, f"{r.alias}@{r.number}"
        )
        for r in connection.execute(query)
    ]


def copy_file(file: FileToCopy, source_root: str, target_root: str) -> bool:
    """Make sure that the target has every byte of a file, and tell whether that took a copy."""
    source, target = storage.join(source_root, file.path), storage.join(target_root, file.path)
    if not file.is_under(source_root):
        if source != target and file.is_under(target_root):  # Someone moved it there already.
            return False
        raise CupolaError(
            f"{source}, of {file.version}, is missing or damaged, so the workspace was not moved. "
            "Restore it, or replace that version and expire it with `cupola gc --keep`."
        )
    if source == target:
        return False
    digest = _file_digest(source)
    if file.is_under(target_root) and _file_digest(target) == digest:
        return False
    if storage.is_remote(target):
        storage.upload(source, target)
    else:
        storage.download(source, Path(target))
        for folder in Path(target).parents[: file.path.count("/") + 2]:
            sync(folder)
    if _file_digest(target) != digest:
        raise CupolaError(
            f"{target} differs from the file that was copied there, so the workspace was not "
            "moved. Check the store, and run this again."
        )
    return True


def is_empty(connection: Connection) -> bool:
    """Tell whether a catalog records nothing."""
    return not any(connection.execute(select(table).limit(1)).first() for table in _TABLES)


def copy_rows(source: Connection, target: Connection) -> int:
    """Replace a PostgreSQL catalog's rows with another catalog's, and return their number."""
    for table in reversed(_TABLES):
        target.execute(table.delete())
    count = 0
    for table in _TABLES:
        for rows in _batches(source, table):
            target.execute(table.insert(), rows)
            count += len(rows)
        if _rows_digest(_batches(source, table)) != _rows_digest(_batches(target, table)):
            raise CupolaError(
                f"The new catalog's table {table.name} differs from the one that was copied, so "
                "the workspace was not moved. Check that the database's encoding is UTF8."
            )
        if (column := table.autoincrement_column) is not None:
            sequence = func.pg_get_serial_sequence(table.name, column.name)
            following = func.coalesce(func.max(column), 0) + 1
            target.execute(select(func.setval(sequence, following, False)))
    return count


def _batches(connection: Connection, table: Table) -> Iterator[list[dict[str, Any]]]:
    """Yield a table's rows in the order of its key, which puts a version after its parent."""
    query = select(table).order_by(*table.primary_key).execution_options(yield_per=_ROWS_AT_ONCE)
    with connection.execute(query) as result:
        for rows in result.partitions():
            yield [row._asdict() for row in rows]


def _rows_digest(batches: Iterable[list[dict[str, Any]]]) -> int:
    """Digest rows in any order, since databases sort text differently."""
    digests = (sha256(strict_json(row).encode()).digest() for rows in batches for row in rows)
    return sum(map(int.from_bytes, digests))


def _file_digest(location: str) -> bytes:
    with storage.open_input(location) as stream:
        return file_digest(cast("RawIOBase", stream), "sha256").digest()
