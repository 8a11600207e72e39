"""Promotes models, rolls versions back, and finds what that makes stale."""

from collections import defaultdict
from dataclasses import replace

from sqlalchemy import Connection, select

from cupola.catalog.catalog import Catalog, check_present, read_heads, read_versions
from cupola.catalog.commit import insert_version, set_head
from cupola.catalog.early_cutoff import has_input_changed
from cupola.catalog.records import CHAMPION, Head, Version
from cupola.catalog.tables import registrations, versions
from cupola.core.errors import ConflictError


def promote(catalog: Catalog, model: Version, instead_of: Version | None) -> None:
    """Make a model version the champion, unless the champion is no longer `instead_of`."""
    with catalog.database.writing() as connection:
        head = _head(connection, catalog, model)
        if head.champion != instead_of:
            raise ConflictError(
                f"Another process promoted {head.champion} meanwhile. Run this again."
            )
        set_head(
            connection,
            catalog,
            model.resource_id,
            head.version and head.version.id,
            head.job_id,
            model.id,
        )
        # The next mirroring then checks MLflow's alias, even if this was the champion already.
        connection.execute(
            registrations.delete()
            .filter_by(version_id=model.id)
            .where(registrations.c.store.endswith(f":{CHAMPION}"))
        )


def roll_back(catalog: Catalog, to: Version) -> Version:
    """Add and return a version with an older one's contents.

    The head keeps its job, and so stays fresh.
    """
    with catalog.database.writing() as connection:
        head = _head(connection, catalog, to)
        old = connection.execute(select(versions).filter_by(id=to.id)).one()._asdict()
        del old["id"]
        metadata = replace(to.metadata, rolled_back_to=to.number)
        if to.kind == "dataset":
            metadata = replace(metadata, same_as=to.content)
        new = old | {
            "branch": catalog.branches[0],
            "parent_id": to.id,
            "transaction": "ROLLBACK",
            "details": metadata.to_json(),
        }
        version_id = insert_version(connection, **new)
        champion = head.champion and min(head.champion, to, key=lambda version: version.number)
        set_head(
            connection, catalog, to.resource_id, version_id, head.job_id, champion and champion.id
        )
    return catalog.version_by_id(version_id)


def stale_after(catalog: Catalog, alias: str) -> list[str]:
    """List what was built from an outdated version of `alias`, and all that is downstream."""
    heads, stale = catalog.heads(), []
    readers: dict[str, list[str]] = defaultdict(list)
    jobs = catalog.jobs(head.job_id for head in heads.values())
    outputs = defaultdict(list)
    for head in heads.values():
        outputs[head.job_id].append(head)
    for name, head in heads.items():
        job = jobs.get(head.job_id)
        for read in job.inputs if job else ():
            pin = job.metadata.pins.get(read.alias) if job else None
            if pin is None:
                readers[read.alias].append(name)
            now = heads[alias].champion if pin == CHAMPION else heads[alias].version
            has_moved = not now or has_input_changed(now, read, outputs[head.job_id])
            if read.alias == alias and pin in (None, CHAMPION) and has_moved:
                stale.append(name)
    for name in stale:
        stale += [reader for reader in readers[name] if reader not in stale]
    return list(dict.fromkeys(stale))


def _head(connection: Connection, catalog: Catalog, version: Version) -> Head:
    """Return a version's head, after checking that `gc` has not removed the version.

    `gc` cannot remove it while this transaction lasts.
    """
    check_present(read_versions(connection, versions.c.id == version.id)[0])
    return read_heads(connection, [version.alias], catalog.branches)[version.alias]
