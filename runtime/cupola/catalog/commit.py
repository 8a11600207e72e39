"""The one way that anything enters the catalog: all outputs together, or none."""

from collections.abc import Sequence
from dataclasses import asdict
from datetime import UTC, datetime
from uuid import uuid4

from sqlalchemy import Connection, Table, func, select

from cupola.catalog.catalog import Catalog, check_kind, read_heads, read_versions
from cupola.catalog.entries import BRANCH, Change, JobRecord, Staged, Version
from cupola.catalog.tables import aliases, files, heads, job_inputs, jobs, resources, versions
from cupola.core.errors import CupolaError


def commit(
    catalog: Catalog, changes: Sequence[Change], job: JobRecord | None = None
) -> list[Version]:
    """Apply the changes if every head is still the expected one; return the new versions."""
    with catalog.database.writing() as connection:
        current = read_heads(connection, [change.alias for change in changes])
        for change in changes:
            if head := current.get(change.alias):
                check_kind(change.alias, head, change.kind)
                if head.version != change.expected:
                    raise CupolaError(
                        f"Another process committed {head.version} meanwhile, so nothing was "
                        "committed here. Run this again."
                    )
        job_id = _add_job(connection, job) if job else None
        added = [_apply(connection, change, job_id) for change in changes]
        return read_versions(connection, versions.c.id.in_(list(filter(None, added))))


def _add_job(connection: Connection, job: JobRecord) -> int:
    fields = {name: value for name, value in vars(job).items() if name != "inputs"}
    job_id = _insert(connection, jobs, **fields)
    for version_id in {version.id for version in job.inputs}:
        connection.execute(job_inputs.insert().values(job_id=job_id, version_id=version_id))
    return job_id


def _apply(connection: Connection, change: Change, job_id: int | None) -> int | None:
    resource = _resource_id(connection, change)
    staged = change.staged
    added = _add_version(connection, resource, change, staged, job_id) if staged else None
    connection.execute(
        heads.update()
        .where(heads.c.resource_id == resource, heads.c.branch == BRANCH)
        .values(job_id=job_id, **({"version_id": added} if added else {}))
    )
    return added


def _resource_id(connection: Connection, change: Change) -> str:
    known = select(aliases.c.resource_id).where(aliases.c.alias == change.alias)
    if resource := connection.scalar(known):
        return str(resource)
    resource = str(uuid4())
    connection.execute(resources.insert().values(id=resource, kind=change.kind))
    connection.execute(aliases.insert().values(alias=change.alias, resource_id=resource))
    connection.execute(heads.insert().values(resource_id=resource, branch=BRANCH))
    return resource


def _add_version(
    connection: Connection, resource: str, change: Change, staged: Staged, job_id: int | None
) -> int:
    parent, schema = change.expected, staged.schema
    rows = sum(file.rows or 0 for file in staged.files)
    if change.transaction == "APPEND" and parent and parent.schema and schema:
        schema, rows = parent.schema.extended_by(schema), rows + (parent.rows or 0)
    last = select(func.max(versions.c.number)).where(versions.c.resource_id == resource)
    version_id = _insert(
        connection,
        versions,
        resource_id=resource,
        number=(connection.scalar(last) or 0) + 1,
        branch=BRANCH,
        parent_id=parent and parent.id,
        transaction=change.transaction,
        folder=staged.folder,
        schema=schema and schema.json,
        rows=rows if schema else None,
        details=staged.details,
        job_id=job_id,
        created=datetime.now(UTC).isoformat(timespec="microseconds"),
    )
    if staged.files:
        connection.execute(
            files.insert().values(version_id=version_id), [*map(asdict, staged.files)]
        )
    return version_id


def _insert(connection: Connection, table: Table, **fields: object) -> int:
    return int(connection.execute(table.insert().values(fields).returning(table.c.id)).scalar_one())
