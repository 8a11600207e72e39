"""Defines a link, and reads links from the catalog and from `cupola.toml`."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cupola.catalog.tables import links
from cupola.core.errors import CupolaError, did_you_mean
from cupola.data import storage
from cupola.workspace import Workspace

ICEBERG_SCHEME = "iceberg://"

_ICEBERG_URI = re.compile(r"iceberg://[\w-]+/[^/.?@:]+(\.[^/.?@:]+)+")
_TOML_KEYS = {"uri": str, "publish": bool, "overwrite": bool}


@dataclass(frozen=True)
class Link:
    """Ties an alias to an outside table."""

    alias: str
    uri: str
    publish: bool = False
    """Tells whether the alias is copied to the table. Otherwise it is read from the table."""
    overwrite: bool = False
    """Tells whether publishing may replace rows and columns that others wrote."""
    is_in_toml: bool = False


def new_link(
    workspace: Workspace,
    alias: str,
    uri: str,
    publish: bool = False,
    overwrite: bool = False,
    toml_folder: Path | None = None,
) -> Link:
    """Check what a user gave, and return it as a link, with an absolute location."""
    if not alias.strip() or not uri.strip():
        raise CupolaError("A link needs an alias, such as /shop/orders, and a table's location.")
    if overwrite and not publish:
        raise CupolaError(f"The link of {alias} has overwrite, which only goes with publish.")
    if not uri.startswith(ICEBERG_SCHEME):
        uri = _checked_location(workspace, uri, toml_folder or Path())
    elif not _ICEBERG_URI.fullmatch(uri):
        raise CupolaError(
            "An Iceberg table is named as iceberg://CATALOG/NAMESPACE.TABLE. The catalog's address "
            "and credentials belong in PyIceberg's own configuration."
        )
    return Link(workspace.names.path_of(alias), uri, publish, overwrite, bool(toml_folder))


def all_links(workspace: Workspace, repo: Path, declared: Mapping[str, Any]) -> dict[str, Link]:
    """Return the links by alias. One that `cupola.toml` declares hides a stored one."""
    with workspace.catalog.database.reading() as connection:
        rows = connection.execute(links.select()).all()
    stored = [Link(r.alias, publish=r.direction == "publish", **r.settings) for r in rows]
    in_toml = [_declared_link(workspace, repo, *entry) for entry in declared.items()]
    found = dict(sorted({link.alias: link for link in [*stored, *in_toml]}.items()))
    check_destinations_apart(found)
    return found


def check_destinations_apart(found: Mapping[str, Link]) -> None:
    """Refuse a publisher that would replace the rows of another alias's table."""
    readers = {link.uri: link.alias for link in found.values() if not link.publish}
    publishers: dict[str, str] = {}
    for link in found.values():
        if link.overwrite and link.uri in readers:
            raise CupolaError(
                f"{readers[link.uri]} is read from {link.uri}, whose rows {link.alias} would "
                "overwrite. Publish to another table."
            )
        if link.publish and (other := publishers.setdefault(link.uri, link.alias)) != link.alias:
            raise CupolaError(
                f"Both {other} and {link.alias} would be published to {link.uri}. Give each its "
                "own table."
            )


def store_link(workspace: Workspace, link: Link) -> None:
    """Keep a link in the catalog, in place of any that its alias had."""
    settings = {"uri": link.uri, "overwrite": link.overwrite}
    direction = "publish" if link.publish else "input"
    workspace.folder("")  # This makes a new workspace, and hides it from Git.
    with workspace.catalog.database.writing() as connection:
        connection.execute(links.delete().filter_by(alias=link.alias))
        connection.execute(
            links.insert().values(alias=link.alias, direction=direction, settings=settings)
        )


def delete_link(workspace: Workspace, alias: str) -> None:
    """Remove an alias's link from the catalog. Its versions and the table stay as they are."""
    with workspace.catalog.database.writing() as connection:
        connection.execute(links.delete().filter_by(alias=alias))


def _declared_link(workspace: Workspace, repo: Path, alias: str, entry: Any) -> Link:
    options = entry if isinstance(entry, dict) else {"uri": entry}
    for key, value in {"uri": None, **options}.items():
        if key not in _TOML_KEYS:
            raise CupolaError(
                f"cupola.toml: the link of {alias} has no setting {key!r}."
                + did_you_mean(key, _TOML_KEYS)
            )
        if not isinstance(value, _TOML_KEYS[key]):
            raise CupolaError(
                f'cupola.toml: write the link of {alias} as "{alias}" = "URI", or as '
                f'"{alias}" = {{ uri = "URI", publish = true }}.'
            )
    return new_link(workspace, alias, **options, toml_folder=repo)


def _checked_location(workspace: Workspace, given: str, base: Path) -> str:
    """Refuse a table that overlaps the workspace, whose files `gc` may delete."""
    is_uri = storage.is_remote(given)
    location = storage.as_location(given if is_uri else base / Path(given).expanduser())
    if not storage.is_remote(location):
        location = str(Path(location).resolve())
    table = f"{location.rstrip('/')}/"
    for own in (f"{workspace.path}/", f"{workspace.catalog.storage.root}/"):
        if table.startswith(own) or own.startswith(table):
            raise CupolaError(f"{location} overlaps the workspace. Link a table that lies apart.")
    return location
