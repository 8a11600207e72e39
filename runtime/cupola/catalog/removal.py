"""Removes a dataset or model from a branch, and restores it."""

from datetime import UTC, datetime

from sqlalchemy import select

from cupola.catalog.catalog import Catalog, read_heads, read_versions
from cupola.catalog.commit import set_head
from cupola.catalog.leases import Lease
from cupola.catalog.removed_heads import IS_REMOVED, name_of_removed, read_removed_heads
from cupola.catalog.tables import aliases, heads, versions
from cupola.core.errors import CupolaError, NotFoundError


def remove_head(catalog: Catalog, alias: str, lease: Lease) -> None:
    """Set aside an alias's head on the catalog's first branch."""
    branch = catalog.branches[0]
    with catalog.database.writing() as connection:
        lease.check(connection)
        resource = connection.scalar(select(aliases.c.resource_id).filter_by(alias=alias))
        row = heads.update().filter_by(resource_id=resource, branch=branch)
        connection.execute(row.values(branch=name_of_removed(branch, datetime.now(UTC))))


def restore_head(catalog: Catalog, alias: str, lease: Lease) -> None:
    """Bring back the head that was last removed from the catalog's first branch."""
    branch = catalog.branches[0]
    with catalog.database.writing() as connection:
        lease.check(connection)
        removed = [head for head in read_removed_heads(connection, alias) if head.branch == branch]
        if not removed:
            raise NotFoundError(f"{alias} was not removed from {branch}, so nothing is restored.")
        last = removed[-1]
        pointers = versions.c.id.in_([last.version_id or 0, last.champion_id or 0])
        kept = {v.id: v for v in read_versions(connection, pointers) if not v.expired}
        if last.version_id and last.version_id not in kept:
            raise NotFoundError(f"`cupola gc` has freed {alias}. Import or build it again.")
        if read_heads(connection, [alias], [branch]):
            raise CupolaError(
                f"{alias} was written again after it was removed. To return to a version from "
                "before, find it with `cupola log`, and use `cupola rollback`."
            )
        name = name_of_removed(branch, last.removed)
        connection.execute(heads.delete().filter_by(resource_id=last.resource_id, branch=name))
        champion = last.champion_id if last.champion_id in kept else None
        set_head(connection, catalog, last.resource_id, last.version_id, last.job_id, champion)


def branches_with(catalog: Catalog, alias: str | None = None) -> list[str]:
    """List the branches that have a head of their own, of this alias or of any."""
    query = select(heads.c.branch).where(~IS_REMOVED).distinct()
    if alias is not None:
        query = query.where(heads.c.resource_id == aliases.c.resource_id, aliases.c.alias == alias)
    with catalog.database.reading() as connection:
        return sorted(connection.scalars(query))
