"""Reads the versions of a linked table, whose files are outside the workspace.

The catalog holds what each version did to the list of files. A compaction changes that list and
no row, so the files that hold a version's rows need not be those in which the rows were appended.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from sqlalchemy import select

from cupola.catalog.records import LinkedFile, Version
from cupola.catalog.tables import linked_files, versions
from cupola.data import storage
from cupola.data.dataset_view import DatasetView, RowRange
from cupola.data.schema import Schema

if TYPE_CHECKING:
    from cupola.catalog.catalog import Catalog


def live_files(catalog: Catalog, version: Version) -> list[LinkedFile]:
    """Return the outside files that hold a version's rows."""
    return _replayed(file for _, file in _actions(catalog, version))


def linked_view(catalog: Catalog, version: Version) -> DatasetView:
    """Return a view that reads a version's rows in place."""
    return _view(catalog, version, live_files(catalog, version))


def incremental_views(
    catalog: Catalog, version: Version, seen: Version
) -> tuple[DatasetView, DatasetView]:
    """Return views of a version and of an earlier one, which differ by just the appended files."""
    actions = _actions(catalog, version)
    appended = [file for id_, file in actions if id_ > seen.id and file.action == "append"]
    is_new = {file.location for file in appended}
    live = _replayed(file for _, file in actions)
    if is_new <= {file.location for file in live}:
        earlier = [file for file in live if file.location not in is_new]
    else:  # A compaction mixed new rows with old ones, which only the files before it keep apart.
        earlier = _replayed(file for id_, file in actions if id_ <= seen.id)
    return _view(catalog, version, earlier + appended), _view(catalog, seen, earlier)


def can_be_read(catalog: Catalog, version: Version, seen: Version | None, newest: Version) -> bool:
    """Tell whether the files remain for a run that goes from `seen` to `version`.

    The table's owner may delete any file that its newest version does not need.
    """
    view = incremental_views(catalog, version, seen)[0] if seen else linked_view(catalog, version)
    replaced = set(view.files) - {file.location for file in live_files(catalog, newest)}
    return all(storage.in_parallel(storage.exists, replaced))


def _actions(catalog: Catalog, version: Version) -> list[tuple[int, LinkedFile]]:
    """Return, in order, what the transactions of a version did, each with its version's id."""
    ids = {entry.id for entry in catalog.chain(version)}
    query = (
        select(linked_files.c.version_id, linked_files.c.details)
        .join(versions)
        .where(versions.c.resource_id == version.resource_id)
        .where(versions.c.id.between(min(ids), version.id))
        .order_by(linked_files.c.version_id, linked_files.c.position)
    )
    with catalog.database.reading() as connection:
        rows = connection.execute(query).all()
    return [
        (id_, LinkedFile(**stored | {"constants": tuple(map(tuple, stored["constants"]))}))
        for id_, stored in rows
        if id_ in ids
    ]


def _replayed(actions: Iterable[LinkedFile]) -> list[LinkedFile]:
    live: dict[str, LinkedFile] = {}
    for file in actions:
        if file.action == "remove":
            del live[file.location]
        else:
            live[file.location] = file
    return list(live.values())


def _view(catalog: Catalog, version: Version, files: list[LinkedFile]) -> DatasetView:
    assert version.metadata.link
    table = version.metadata.link["uri"]

    def path_in_dataset(location: str) -> str:
        if location == table:
            return storage.name_of(location)
        return location.removeprefix(f"{table}/").rpartition("://")[2].lstrip("/")

    return DatasetView(
        tuple(RowRange(file.location, 0, file.rows, file.constants) for file in files),
        version.schema or Schema(),
        tuple((path_in_dataset(file.location), file.location) for file in files),
        catalog.version_by_id(catalog.chain(version)[0].id).folder,
        checksums={file.location: file.checksum for file in files},
        sizes={file.location: file.size for file in files},
        modified={file.location: file.modified for file in files},
        cache=catalog.storage.cache,
    )
