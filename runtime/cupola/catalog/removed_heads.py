"""Reads the heads that `cupola rm` set aside.

Such a head keeps its row, under a branch name that no user can have, which says when it was removed
and from which branch. So no reader finds it, and an earlier release spares its files.
"""

from dataclasses import dataclass
from datetime import UTC, datetime

from sqlalchemy import Connection, select

from cupola.catalog.tables import aliases, heads, resources

REMOVED_PREFIX = "(removed) "
IS_REMOVED = heads.c.branch.regexp_match(r"^\(removed\) ")  # SQLite's LIKE would ignore case.


@dataclass(frozen=True)
class RemovedHead:
    """Describes what a dataset or model pointed at when it was removed from a branch."""

    alias: str
    resource_id: str
    branch: str
    removed: datetime
    version_id: int | None
    champion_id: int | None
    job_id: int | None


def name_of_removed(branch: str, removed: datetime) -> str:
    """Return the branch name under which a removed head is kept."""
    return f"{REMOVED_PREFIX}{removed.astimezone(UTC).isoformat()} {branch}"


def read_removed_heads(connection: Connection, alias: str | None = None) -> list[RemovedHead]:
    """Read the removed heads of one alias, or of all, in the order of their versions."""
    query = select(aliases.c.alias, heads).select_from(aliases.join(resources).join(heads))
    if alias is not None:
        query = query.where(aliases.c.alias == alias)
    found = []
    for row in connection.execute(query.where(IS_REMOVED)):
        time, branch = row.branch.removeprefix(REMOVED_PREFIX).split(" ", 1)
        fields = row._asdict() | {"branch": branch}
        found.append(RemovedHead(**fields, removed=datetime.fromisoformat(time)))
    return sorted(found, key=lambda head: (head.version_id or 0, head.removed))
