"""Reading the catalog."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

from sqlalchemy import ColumnElement, Connection, select

from cupola.catalog.database import Database
from cupola.catalog.entries import BRANCH, Head, JobRecord, Kind, Version
from cupola.catalog.tables import aliases, files, heads, job_inputs, jobs, resources, versions
from cupola.core.errors import CupolaError, did_you_mean
from cupola.core.schema import Schema
from cupola.core.view import DatasetView, Span


class Catalog:
    def __init__(self, database: Database, storage: Path) -> None:
        self.database = database
        self.storage = storage

    def heads(self, only: Collection[str] | None = None) -> dict[str, Head]:
        with self.database.reading() as connection:
            return read_heads(connection, only)

    def current(self, alias: str) -> Version | None:
        head = self.heads([alias]).get(alias)
        return head.version if head else None

    def version(self, alias: str, number: int | None = None, kind: Kind | None = None) -> Version:
        """The current version, or a numbered one."""
        head = self.heads([alias]).get(alias)
        if not head or not head.version:
            raise CupolaError(
                f"There is no {kind or 'dataset or model'} {alias!r} in {self.storage.parent}."
                + (did_you_mean(alias, self.heads().keys() - {alias}) or " Build or import it.")
            )
        check_kind(alias, head, kind or head.kind)
        if number is None:
            return head.version
        with self.database.reading() as connection:
            found = read_versions(connection, aliases.c.alias == alias, versions.c.number == number)
        if not found:
            raise CupolaError(
                f"{alias} has no version {number}; its versions are 1 to {head.version.number}."
            )
        return found[0]

    def history(self, alias: str | None = None) -> list[Version]:
        """The versions of one dataset or model, or of all, oldest first."""
        conditions = [] if alias is None else [aliases.c.alias == self.version(alias).alias]
        with self.database.reading() as connection:
            return read_versions(connection, *conditions)

    def job(self, job_id: int) -> JobRecord:
        read = select(job_inputs.c.version_id).where(job_inputs.c.job_id == job_id)
        with self.database.reading() as connection:
            row = connection.execute(select(jobs).where(jobs.c.id == job_id)).one()._asdict()
            del row["id"]
            return JobRecord(**row, inputs=read_versions(connection, versions.c.id.in_(read)))

    def view(self, version: Version) -> DatasetView:
        """The files of this version and of its ancestors back to the last snapshot."""
        link = select(
            versions.c.id, versions.c.parent_id, versions.c.transaction, versions.c.folder
        )
        chain = link.where(versions.c.id == version.id).cte(recursive=True)
        chain = chain.union_all(
            link.where(versions.c.id == chain.c.parent_id, chain.c.transaction != "SNAPSHOT")
        )
        query = select(chain.c.folder, files.c.path, files.c.rows).join(
            files, files.c.version_id == chain.c.id
        )
        with self.database.reading() as connection:
            rows = connection.execute(query.order_by(chain.c.id, files.c.path)).all()
        spans = tuple(Span(f"{self.storage}/{folder}/{path}", 0, n) for folder, path, n in rows)
        return DatasetView(spans, version.schema or Schema())

    def folder(self, version: Version) -> Path:
        return self.storage / version.folder

    def committed_folders(self, among: Collection[str]) -> set[str]:
        query = select(versions.c.folder).where(versions.c.folder.in_(among))
        with self.database.reading() as connection:
            return set(connection.scalars(query))


def check_kind(alias: str, head: Head, wanted: Kind) -> None:
    if head.kind != wanted:
        raise CupolaError(f"{alias} is a {head.kind}, not a {wanted}. Check the path.")


def read_heads(connection: Connection, only: Collection[str] | None) -> dict[str, Head]:
    query = (
        select(aliases.c.alias, resources.c.kind, heads.c.version_id, heads.c.job_id)
        .select_from(aliases.join(resources).join(heads))
        .where(heads.c.branch == BRANCH, *([] if only is None else [aliases.c.alias.in_(only)]))
    )
    current = versions.c.id.in_(query.with_only_columns(heads.c.version_id).correlate(None))
    by_id = {version.id: version for version in read_versions(connection, current)}
    return {
        row.alias: Head(row.kind, by_id.get(row.version_id), row.job_id)
        for row in connection.execute(query.order_by(aliases.c.alias))
    }


def read_versions(connection: Connection, *conditions: ColumnElement[Any]) -> list[Version]:
    query = (
        select(versions, aliases.c.alias, resources.c.kind)
        .select_from(versions.join(resources).join(aliases))
        .where(*conditions)
        .order_by(versions.c.id)
    )
    found = []
    for row in connection.execute(query):
        fields: dict[str, Any] = row._asdict() | {"schema": row.schema and Schema(row.schema)}
        del fields["branch"], fields["parent_id"]
        found.append(Version(**fields))
    return found
