"""Commits a job's outputs to the catalog, all together or not at all."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from datetime import UTC, datetime
from typing import Any
from uuid import uuid4

from sqlalchemy import Connection, Table, func, select

from cupola.catalog.catalog import Catalog, check_kind, read_heads, read_versions
from cupola.catalog.details import GitRecord
from cupola.catalog.early_cutoff import has_same_data
from cupola.catalog.leases import Lease
from cupola.catalog.records import Change, JobRecord, Staged, Version
from cupola.catalog.removed_heads import IS_REMOVED
from cupola.catalog.tables import (
    aliases,
    files,
    heads,
    job_inputs,
    jobs,
    linked_files,
    resources,
    versions,
)
from cupola.core.errors import ConflictError, CupolaError


def commit(
    catalog: Catalog,
    changes: Sequence[Change],
    job: JobRecord | None = None,
    lease: Lease | None = None,
    git: GitRecord | None = None,
) -> list[Version]:
    """Apply the changes, and return the new versions.

    It raises `ConflictError` unless every head is still the expected one, and the lease under
    which the files were staged still holds.
    """
    branch = catalog.branches[0]
    changes = [_compared(catalog, change) for change in changes]  # Before any writer must wait.
    changes = [_with_git(change, git) for change in changes]
    with catalog.database.writing() as connection:
        if lease:
            lease.check(connection)
        current = read_heads(connection, [change.alias for change in changes], [branch])
        for change in changes:
            if (head := current.get(change.alias)) and head.version != change.expected:
                raise ConflictError(
                    f"Another process committed {head.version} meanwhile, so nothing was "
                    "committed here. Run this again."
                )
        job_id = _add_job(connection, job) if job else None
        added = [_apply(connection, catalog, change, job_id) for change in changes]
        return read_versions(connection, versions.c.id.in_(list(filter(None, added))))


def replace_fingerprint(catalog: Catalog, job_id: int, fingerprint: dict[str, Any]) -> None:
    """Overwrite the stored fingerprint of a job."""
    with catalog.database.writing() as connection:
        connection.execute(jobs.update().filter_by(id=job_id).values(fingerprint=fingerprint))


def _compared(catalog: Catalog, change: Change) -> Change:
    """Compare a change with its parent version, to find identical data and replaced files.

    The parent never changes, so this needs no lock.
    """
    staged, parent = change.staged, change.expected
    if not staged or not parent or staged.metadata.link:
        return change
    if has_same_data(catalog, staged, parent):
        staged = replace(staged, metadata=replace(staged.metadata, same_as=parent.content))
    paths = {file.path for file in staged.files}
    if staged.transaction != "SNAPSHOT" and parent.schema and catalog.may_hold_any(paths):
        hidden = [file for file in catalog.files(parent) if file.path in paths]
        staged = replace(staged, hides=tuple(hidden))
    return replace(change, staged=staged)


def _with_git(change: Change, git: GitRecord | None) -> Change:
    if not (staged := change.staged):
        return change
    return replace(change, staged=replace(staged, metadata=replace(staged.metadata, git=git)))


def _add_job(connection: Connection, job: JobRecord) -> int:
    fields = {
        name: value for name, value in vars(job).items() if name not in ("inputs", "metadata")
    }
    job_id = _insert(connection, jobs, **fields, details=job.metadata.to_json())
    for version_id in {version.id for version in job.inputs}:
        connection.execute(job_inputs.insert().values(job_id=job_id, version_id=version_id))
    return job_id


def _apply(
    connection: Connection, catalog: Catalog, change: Change, job_id: int | None
) -> int | None:
    """Apply one change, and return the id of the version that it added, if any.

    A branch that lacks the dataset is forked here, from the version that was expected.
    """
    resource = _resource_id(connection, change)
    place = {"resource_id": resource, "branch": catalog.branches[0], "job_id": job_id}
    staged, parent = change.staged, change.expected
    head = read_heads(connection, [change.alias], catalog.branches).get(change.alias)
    champion = head.champion.id if head and head.champion else None
    added = _add_version(connection, place, parent, staged) if staged else None
    champion = added if staged and staged.promotes else champion
    set_head(connection, catalog, resource, added or (parent and parent.id), job_id, champion)
    return added


def set_head(
    connection: Connection,
    catalog: Catalog,
    resource: str,
    version_id: Any,
    job_id: int | None,
    champion_id: Any,
) -> None:
    """Point a resource's head on the catalog's first branch at a version, job and champion."""
    place = {"resource_id": resource, "branch": catalog.branches[0]}
    connection.execute(heads.delete().filter_by(**place))
    pointers = {"version_id": version_id, "job_id": job_id, "champion_id": champion_id}
    connection.execute(heads.insert().values(place | pointers))


def _resource_id(connection: Connection, change: Change) -> str:
    known = select(resources).join(aliases).where(aliases.c.alias == change.alias)
    if resource := connection.execute(known).first():
        in_use = select(heads).filter_by(resource_id=resource.id).where(~IS_REMOVED)
        if resource.kind != change.kind and not connection.execute(in_use).first():
            raise CupolaError(
                f"{change.alias} was a {resource.kind} until it was removed, and a path keeps its "
                f"history. Give the {change.kind} another path."
            )
        check_kind(change.alias, resource.kind, change.kind)
        return str(resource.id)
    new = str(uuid4())
    connection.execute(resources.insert().values(id=new, kind=change.kind))
    connection.execute(aliases.insert().values(alias=change.alias, resource_id=new))
    return new


def _add_version(
    connection: Connection, place: dict[str, Any], parent: Version | None, staged: Staged
) -> int:
    schema, rows = staged.schema, sum(file.rows or 0 for file in staged.files)
    transaction = "SNAPSHOT"
    if staged.metadata.link:
        transaction, rows = staged.transaction, staged.metadata.link["rows"]
    elif staged.transaction != "SNAPSHOT" and parent and parent.is_read_in_place:
        raise CupolaError(
            f"{parent} is read from a linked table, so nothing can be appended to it here. "
            "Replace it, or use another path."
        )
    elif staged.transaction != "SNAPSHOT" and parent and parent.schema and schema:
        schema, rows = parent.schema.extended_by(schema), rows + (parent.rows or 0)
        rows -= sum(file.rows or 0 for file in staged.hides)
        transaction = "UPDATE" if staged.hides else "APPEND"
    version_id = insert_version(
        connection,
        **place,
        parent_id=parent and parent.id,
        transaction=transaction,
        folder=staged.folder,
        schema=schema and schema.json,
        rows=rows if schema else None,
        details=staged.metadata.to_json(),
    )
    if staged.files:
        connection.execute(
            files.insert().values(version_id=version_id), [*map(asdict, staged.files)]
        )
    if staged.linked_files:
        connection.execute(
            linked_files.insert().values(version_id=version_id),
            [{"position": n, "details": vars(file)} for n, file in enumerate(staged.linked_files)],
        )
    return version_id


def insert_version(connection: Connection, **fields: Any) -> int:
    """Insert a version with its resource's next number and the time now; return its id."""
    last = select(func.max(versions.c.number)).filter_by(resource_id=fields["resource_id"])
    fields["number"] = (connection.scalar(last) or 0) + 1
    fields["created"] = datetime.now(UTC).isoformat(timespec="microseconds")
    return _insert(connection, versions, **fields)


def _insert(connection: Connection, table: Table, **fields: object) -> int:
    return int(connection.execute(table.insert().values(fields).returning(table.c.id)).scalar_one())
