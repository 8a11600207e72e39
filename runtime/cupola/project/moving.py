"""Moves a workspace's files to other storage, its catalog to PostgreSQL, or both.

The files are copied first, while a lease keeps writers out. A new catalog is then filled but
closed, the old one is closed, and only then is the new one opened. So a kill never leaves two
catalogs open, and running the move again finishes it.
"""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from uuid import uuid4

from sqlalchemy import Connection, Row, select

from cupola.catalog import copying, ownership
from cupola.catalog.database import ARRIVING, LEFT, URL_VARIABLE, Database, ServerDatabase
from cupola.catalog.leases import MOVE_LOCK, Lease, hold_lease
from cupola.catalog.tables import identity, leases
from cupola.core.errors import CupolaError
from cupola.data.storage import in_parallel
from cupola.mlflow_sync import keep_own_store


@dataclass(frozen=True)
class MoveResult:
    """Says where a workspace is now, and what was verified on the way."""

    storage: str | None
    """This is the value for CUPOLA_STORAGE, or None if the files are in the workspace's folder."""
    catalog: str | None
    """This is CUPOLA_CATALOG_URL with its password hidden, or None for the folder's own catalog."""
    files: int
    copied_files: int
    """The other files were there already."""
    size: int
    rows: int
    """It counts the catalog's rows that were copied."""
    old_files: str | None
    """This is where the files were before. They are still there."""


def move(
    folder: Path,
    storage: str | None,
    catalog_url: str | None,
    take_over: bool,
    on_wait: Callable[[], None],
) -> MoveResult:
    """Move the workspace in a folder, and return where it is now."""
    if "" in (storage, catalog_url) or not (storage or catalog_url or take_over):
        raise CupolaError("Name the new storage, the new catalog's URL, or both.")
    wanted = ownership.storage_prefix(folder, storage) if storage else None
    target = ServerDatabase(folder, catalog_url, storage=None) if catalog_url else None
    source = _open_catalog(folder, target)
    if target and _is_same_catalog(source, target):
        target = None
    with hold_lease(source, [MOVE_LOCK], lambda locks: on_wait()) as lease:
        with source.reading() as connection:
            before, marker = _identity(connection), ownership.marker_of(source, connection)
            files = copying.stored_files(connection)
        if before.move:
            raise CupolaError(f"Another process has moved {source} meanwhile.")
        if source.marked_id() not in (None, before.id):
            raise CupolaError(f"{folder} goes with another catalog than {source}.")
        if target:
            with target.reading() as connection:
                _check_is_unused(target, connection, before.id)
        prefix = before.storage if wanted is None else wanted
        if prefix and not take_over:
            is_new = prefix != before.storage
            (ownership.claim if is_new else ownership.check_owner)(prefix, marker)
        elif prefix and (ownership.read_marker(prefix) or marker).get("catalog") != before.id:
            raise CupolaError(f"{prefix} belongs to another catalog, not to a copy of this one.")

        old, new = (
            ownership.versions_root(folder, each or "") for each in (before.storage, prefix)
        )
        copied = sum(in_parallel(lambda file: copying.copy_file(file, old, new), files))
        if prefix and take_over:
            ownership.write_marker(prefix, marker)
        if not (isinstance(source, ServerDatabase) and before.storage):
            keep_own_store(folder)
        rows = _switch(source, target, lease, prefix)
    if target:
        _open_new_catalog(target)
    final = target or source
    return MoveResult(
        prefix or None,
        str(final) if isinstance(final, ServerDatabase) else None,
        len(files),
        copied,
        sum(file.size for file in files),
        rows,
        old if old != new else None,
    )


def _open_catalog(folder: Path, target: ServerDatabase | None) -> Database:
    """Return the catalog that is in use, after finishing a move that closed the old one.

    The environment may name the old catalog or the new one already.
    """
    known = [local] if (local := Database(folder, storage=None)).has_file() else []
    if url := os.environ.get(URL_VARIABLE):
        known.append(ServerDatabase(folder, url, storage=None))
    if not known:
        raise CupolaError(
            f"There is no catalog in {folder} to move. If it is on a server, set {URL_VARIABLE}."
        )
    for database in known:
        old = _read_identity(database)
        if not old.move:
            return database
        if target and old.move.startswith(LEFT) and (new := _read_identity(target)).id == old.id:
            if new.move == old.move.replace(LEFT, ARRIVING):
                _open_new_catalog(target)
            if not _read_identity(target).move:
                return target
    raise CupolaError(
        f"The catalog {known[-1]} was moved, or is being moved to. Run the same move again, with "
        f"the settings that it had, or set {URL_VARIABLE} to the catalog that is in use."
    )


def _switch(source: Database, target: Database | None, lease: Lease, prefix: str | None) -> int:
    """Record the new storage, or fill the new catalog and close the old; return the rows copied."""
    with source.writing() as connection:
        source.allow_idling(connection)
        lease.check(connection)  # Then no writer has added a file since they were listed.
        if not target:
            if isinstance(source, ServerDatabase):
                source.mark_folder(_identity(connection).id)
            connection.execute(identity.update().values(storage=prefix))
            return 0
        connection.execute(leases.delete().filter_by(id=lease.id))
        attempt = uuid4().hex  # It tells this target from one that an earlier move gave up on.
        rows = _fill_new_catalog(connection, target, prefix, f"{ARRIVING} {attempt}")
        connection.execute(identity.update().values(move=f"{LEFT} {attempt}"))
    return rows


def _fill_new_catalog(old: Connection, target: Database, prefix: str | None, state: str) -> int:
    catalog_id = _identity(old).id
    with target.writing() as connection:
        target.allow_idling(connection)
        _check_is_unused(target, connection, catalog_id)
        connection.execute(identity.update().values(id=catalog_id, storage=prefix, move=state))
        return copying.copy_rows(old, connection)


def _open_new_catalog(target: ServerDatabase) -> None:
    with target.reading() as connection:
        now, marker = _identity(connection), ownership.marker_of(target, connection)
    if now.storage:
        ownership.write_marker(now.storage, marker)
    target.mark_folder(now.id)
    with target.writing() as connection:
        connection.execute(identity.update().filter_by(move=now.move).values(move=None))


def _check_is_unused(target: Database, connection: Connection, catalog_id: str) -> None:
    """Refuse a target, unless it is new or holds only an unfinished copy of this catalog."""
    found = _identity(connection)
    is_unfinished = found.id == catalog_id and (found.move or "").startswith(ARRIVING)
    is_new = found.storage is None and not found.move and copying.is_empty(connection)
    if not (is_unfinished or is_new):
        raise CupolaError(
            f"{target} holds a catalog already, so nothing was moved. Give an empty database."
        )


def _is_same_catalog(first: Database, second: Database) -> bool:
    with first.reading() as one, second.reading() as other:
        is_alike = ownership.marker_of(first, one) == ownership.marker_of(second, other)
        return is_alike and _identity(one) == _identity(other)


def _read_identity(database: Database) -> Row[Any]:
    with database.reading() as connection:
        return _identity(connection)


def _identity(connection: Connection) -> Row[Any]:
    return connection.execute(select(identity)).one()
