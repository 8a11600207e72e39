"""Commits a dataset's current version to an outside table, exactly once.

The table alone says which version it holds, in the commit that wrote the rows. Nothing is noted
here afterwards, so a process may die at any moment, and the next one does what is left.
"""

from contextlib import suppress
from datetime import UTC, datetime, timedelta

from cupola.catalog.catalog import Catalog
from cupola.catalog.formatting import counted
from cupola.catalog.leases import Lease
from cupola.catalog.records import BRANCH, Version
from cupola.core.errors import ConflictError, CupolaError
from cupola.data.schema import Schema
from cupola.links.destination import HOW_TO_FORCE, Destination
from cupola.links.formats import open_destination
from cupola.links.replaced_files import unreplaced_batches
from cupola.links.settings import Link
from cupola.workspace import Workspace

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MAX_ATTEMPTS = 3


def publish(workspace: Workspace, link: Link, dry_run: bool = False) -> str | None:
    """Bring a table up to master's version, and say what that took, or None if it was there."""
    catalog = workspace.catalog.on_branch(BRANCH)
    if dry_run:
        return _attempt(catalog, link, None)
    # The lock only spares work. Each commit is conditional on the table that was looked at.
    with workspace.lock(f"publish {link.uri}") as lease:
        for _ in range(_MAX_ATTEMPTS - 1):
            with suppress(ConflictError):  # A compaction may have come in between.
                return _attempt(catalog, link, lease)
        return _attempt(catalog, link, lease)


def check_destination(workspace: Workspace, link: Link) -> None:
    """Refuse a table that a dataset could not be published to, before the link is stored."""
    catalog = workspace.catalog.on_branch(BRANCH)
    if catalog.current(link.alias):
        _attempt(catalog, link, None)
    elif not open_destination(link.uri, "").is_empty() and not link.overwrite:
        raise _holds_other_rows(link)


def _attempt(catalog: Catalog, link: Link, lease: Lease | None) -> str | None:
    """Publish once. With no lease, only say what that would do."""
    resource = catalog.version(link.alias, kind="dataset").resource_id
    table = open_destination(link.uri, f"cupola.{resource}")
    # The head is read after the table, so that the table never goes back to an earlier version.
    head = catalog.version(link.alias)
    if not head.schema or not head.schema.types:
        raise CupolaError(f"{head} has no columns, so it cannot be published as a table.")
    held, is_ours = _held_version(catalog, table, head)
    if held and held.content == head.content:
        return None
    base = held if held and _only_appended(catalog, held, head) else None
    if not (base or is_ours or link.overwrite or table.is_empty()):
        raise _holds_other_rows(link)
    view = catalog.view(head).without(catalog.view(base)) if base else catalog.view(head)
    if lease:
        lease.protect([], [head.id])
        rows = unreplaced_batches(catalog, head, view)
        if base:
            table.append(rows, _stamp(head))
        else:
            table.replace(rows, _stamp(head), link.overwrite)
    return f"{head}, by {'appending' if base else 'writing all'} {counted(view.rows, 'row')}"


def _held_version(
    catalog: Catalog, table: Destination, head: Version
) -> tuple[Version | None, bool]:
    """Return the version that a table holds, and whether it is proved to hold nothing else."""
    if not (publication := table.publication()):
        return None, False
    versions = [head] if _stamp(head) == publication.stamp else catalog.history(head.alias)
    held = next((each for each in versions if _stamp(each) == publication.stamp), None)
    return held if held and held.rows == table.rows() else None, publication.is_last_change


def _only_appended(catalog: Catalog, earlier: Version, head: Version) -> bool:
    before, now = ((each.schema or Schema()).types for each in (earlier, head))
    chain = catalog.chain(head)
    return (
        any(entry.id == earlier.id for entry in chain)
        and all(entry.transaction != "UPDATE" for entry in chain if entry.id > earlier.id)
        and before.items() <= now.items()
        and not head.is_read_in_place
    )


def _stamp(version: Version) -> int:
    """Identify a version by its time, since a catalog that was restored uses numbers again."""
    return (datetime.fromisoformat(version.created) - _EPOCH) // timedelta(microseconds=1)


def _holds_other_rows(link: Link) -> CupolaError:
    return CupolaError(
        f"{link.uri} may hold rows or changes that did not come from {link.alias} in this "
        f"workspace, so it was left as it is. Publish to another table, or {HOW_TO_FORCE}."
    )
