"""Makes sure that only one catalog writes and deletes under a storage prefix.

A marker under the prefix names that catalog. A copy of a catalog lists the same files as its
original, so the marker also tells the two apart.
"""

import json
from pathlib import Path

from sqlalchemy import Connection, select

from cupola.catalog.database import Database, marker_location, owned_by_another
from cupola.catalog.tables import identity
from cupola.core.atomic import sync, write_durably
from cupola.core.errors import CupolaError, check_format
from cupola.data import storage

FORMAT = 1

Marker = dict[str, str | int]


def versions_root(workspace: Path, prefix: str) -> str:
    """Return the location that holds the versions' folders. An empty prefix is the workspace."""
    return storage.join(prefix or workspace, "data")


def storage_prefix(workspace: Path, given: str | None) -> str:
    """Return a user's storage setting as the catalog records it."""
    if not given:
        return ""
    prefix = storage.as_location(given)
    if not storage.is_remote(given) and not Path(given).expanduser().is_absolute():
        raise CupolaError(
            "The storage must be a URI such as s3://BUCKET/PREFIX, or an absolute path."
        )
    return "" if not storage.is_remote(prefix) and Path(prefix).resolve() == workspace else prefix


def check_not_stored(where: storage.Storage, prefix: str, location: str) -> None:
    """Refuse to write a user's file over the marker, or among the versions' files."""
    is_marker = prefix and location == marker_location(prefix)
    if is_marker or f"{location}/".startswith(f"{where.root}/"):
        raise CupolaError(f"{location} is where the workspace keeps its files. Choose another.")


def bind_storage(database: Database) -> None:
    """Bind a new catalog to its storage, or check that it is still the owner, before a write."""
    with database.reading() as connection:
        is_bound = connection.scalar(select(identity.c.storage)) is not None
        ours = marker_of(database, connection)
    if database.storage:
        (check_owner if is_bound else claim)(database.storage, ours)
    if not is_bound or not database.is_folder_marked():
        database.bind()


def marker_of(database: Database, connection: Connection) -> Marker:
    """Return the marker that names this catalog."""
    catalog_id = connection.execute(select(identity.c.id)).scalar_one()
    return {"format": FORMAT, "catalog": catalog_id, "instance": database.instance(connection)}


def claim(prefix: str, ours: Marker) -> None:
    """Mark a prefix as this catalog's, unless it is another's."""
    if read_marker(prefix) is None:
        write_marker(prefix, ours)
    check_owner(prefix, ours)


def check_owner(prefix: str, ours: Marker) -> None:
    """Raise `CupolaError` unless the prefix has this marker."""
    found = read_marker(prefix)
    if found is None:
        raise CupolaError(
            f"{marker_location(prefix)} is missing, so this may not be the store that holds the "
            "catalog's files. Check the endpoint. If it is right, run `cupola move --take-over`."
        )
    if found.get("catalog") != ours["catalog"]:
        raise owned_by_another(prefix)
    if found != ours:
        raise CupolaError(
            f"{prefix} belongs to another copy of this catalog, so this one can only read. Give "
            "it files of its own with `cupola move --storage NEW_PREFIX` or, if the other is no "
            "longer used, run `cupola move --take-over`."
        )


def read_marker(prefix: str) -> Marker | None:
    """Return a prefix's marker, or None if it has none. An unreadable one names no catalog."""
    try:
        with storage.open_input(marker_location(prefix)) as stream:
            found = dict(json.load(stream))
    except FileNotFoundError:
        return None
    except (ValueError, TypeError):
        return {}
    check_format(marker_location(prefix), found.get("format", FORMAT), FORMAT)
    return found


def write_marker(prefix: str, marker: Marker) -> None:
    """Replace a prefix's marker."""
    location, text = marker_location(prefix), json.dumps(marker)
    if storage.is_remote(location):
        with storage.open_output(location) as stream:
            stream.write(text.encode())
    else:
        write_durably(Path(location), text)
        Path(prefix, "data").mkdir(exist_ok=True)
        sync(Path(prefix))
