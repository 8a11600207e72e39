"""Reads the catalog as one branch sees it."""

import json
import shlex
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any

from sqlalchemy import CTE, ColumnElement, Connection, func, literal, or_, select

from cupola.catalog.database import Database
from cupola.catalog.details import JobDetails, VersionDetails
from cupola.catalog.linked_files import linked_view
from cupola.catalog.records import (
    BRANCH,
    CHAMPION,
    ChainEntry,
    Head,
    JobRecord,
    Kind,
    LocatedFile,
    Version,
)
from cupola.catalog.removed_heads import RemovedHead, read_removed_heads
from cupola.catalog.staging import RUN_FILE
from cupola.catalog.tables import aliases, files, heads, job_inputs, jobs, resources, versions
from cupola.core.errors import CupolaError, NotFoundError, did_you_mean
from cupola.core.record import RunRecord
from cupola.data.checksums import damaged, is_intact
from cupola.data.dataset_view import DatasetView, RowRange
from cupola.data.schema import Schema
from cupola.data.storage import Storage, download, in_parallel, open_input
from cupola.data.storage.cache import cached_folder

_IDS_PER_QUERY = 5000


@dataclass(frozen=True)
class Catalog:
    """Looks up versions, jobs and files on a branch and on those that it falls back to."""

    database: Database
    storage: Storage
    branches: tuple[str, ...] = (BRANCH,)
    """Commits go to the first. Reads take the first that has the dataset."""

    def on_branch(self, branch: str | None) -> "Catalog":
        """Return the catalog of that branch alone, or this catalog if no branch is named."""
        return Catalog(self.database, self.storage, (branch,)) if branch else self

    def snapshot(self, outputs: Iterable[str]) -> "Catalog":
        """Return a catalog that caches the present heads and these outputs' last jobs."""
        known = self.heads()
        last_jobs = self.jobs(known[alias].job_id for alias in outputs if alias in known)
        return _Snapshot(self.database, self.storage, self.branches, known, last_jobs)

    def heads(self, only: Collection[str] | None = None) -> dict[str, Head]:
        """Return the heads by alias, of everything or of `only` these."""
        with self.database.reading() as connection:
            return read_heads(connection, only, self.branches)

    def head_rows(self) -> list[list[object]]:
        """Return the heads' rows on all branches. A commit, promotion or rollback changes them."""
        with self.database.reading() as connection:
            query = select(heads).order_by(heads.c.resource_id, heads.c.branch)
            return [list(row) for row in connection.execute(query)]

    def current(self, alias: str) -> Version | None:
        """Return the current version of a dataset or model, or None if it has none."""
        head = self.heads([alias]).get(alias)
        return head.version if head else None

    def version(
        self, alias: str, number: int | str | None = None, kind: Kind | None = None
    ) -> Version:
        """Return the current version, a numbered one or the champion, or raise `NotFoundError`."""
        head = self.heads([alias]).get(alias)
        if not head or not head.version:
            self._check_not_removed(alias)
            branch = f" on the branch {self.branches[0]}" if self.branches != (BRANCH,) else ""
            raise NotFoundError(
                f"There is no {kind or 'dataset or model'} {alias!r}{branch} "
                + f"in {self.storage.workspace}."
                + (did_you_mean(alias, self.heads().keys() - {alias}) or " Build or import it.")
            )
        check_kind(alias, head.kind, kind or head.kind)
        if number == CHAMPION:
            if not head.champion:
                raise NotFoundError(f"{alias} has no champion yet. Run: cupola promote {alias}")
            return head.champion
        if number is None:
            return head.version
        found = []
        if str(number).isdecimal() and int(number) < 2**31:
            with self.database.reading() as connection:
                is_it = versions.c.number == int(number)
                found = read_versions(connection, aliases.c.alias == alias, is_it)
        if not found:
            raise NotFoundError(f"{alias} has no version {number}. `cupola log` lists its numbers.")
        return found[0]

    def removed_heads(self, alias: str | None = None) -> list[RemovedHead]:
        """Return what `cupola rm` removed, of one alias or of all, on every branch."""
        with self.database.reading() as connection:
            return read_removed_heads(connection, alias)

    def _check_not_removed(self, alias: str) -> None:
        for head in reversed(self.removed_heads(alias)):
            if head.branch in self.branches and head.version_id:
                on_branch = [] if head.branch == BRANCH else ["--branch", head.branch]
                step = "To restore it: " + shlex.join(["cupola", "rm", "--undo", alias, *on_branch])
                if self.version_by_id(head.version_id).expired:
                    step = "`cupola gc` has freed it, so import or build it again."
                raise NotFoundError(f"{alias} was removed. {step}")

    def version_before(self, version: Version) -> Version | None:
        """Return the version that this one followed on its branch, or that it was forked from."""
        earlier = select(func.max(versions.c.id)).where(versions.c.id < version.id)
        earlier = earlier.filter_by(resource_id=version.resource_id, branch=version.branch)
        with self.database.reading() as connection:
            parent = connection.scalar(select(versions.c.parent_id).filter_by(id=version.id))
            if not parent or version.transaction == "ROLLBACK":  # Its parent is what it restored.
                parent = connection.scalar(earlier) or parent
        return self.version_by_id(parent) if parent else None

    def version_by_id(self, version_id: int) -> Version:
        """Return the version with this id, on whichever branch it is."""
        with self.database.reading() as connection:
            return read_versions(connection, versions.c.id == version_id)[0]

    def history(self, alias: str | None = None) -> list[Version]:
        """Return the versions of one dataset or model, or of all, on every branch, oldest first."""
        if alias is not None and not self.removed_heads(alias):
            self.version(alias)  # It raises if there is none.
        conditions = [] if alias is None else [aliases.c.alias == alias]
        with self.database.reading() as connection:
            return read_versions(connection, *conditions)

    def recent_versions(self, limit: int) -> list[tuple[Version, str | None]]:
        """Return each resource's last `limit` versions, oldest first, with their jobs' reasons."""
        age = func.row_number().over(
            partition_by=versions.c.resource_id, order_by=versions.c.id.desc()
        )
        ranked = select(versions.c.id, age.label("age")).where(versions.c.branch.in_(self.branches))
        aged = ranked.subquery()
        is_recent = versions.c.id.in_(select(aged.c.id).where(aged.c.age <= limit))
        made_by = select(versions.c.id, jobs.c.reason).join(jobs).where(is_recent)
        with self.database.reading() as connection:
            found = read_versions(connection, is_recent)
            reasons = {row.id: row.reason for row in connection.execute(made_by)}
        return [(version, reasons.get(version.id)) for version in found]

    def version_counts(self) -> dict[str, int]:
        """Count the versions on this catalog's branches, by resource id."""
        query = select(versions.c.resource_id, func.count()).group_by(versions.c.resource_id)
        with self.database.reading() as connection:
            rows = connection.execute(query.where(versions.c.branch.in_(self.branches)))
            return {row[0]: row[1] for row in rows}

    def written_by_last_jobs(self) -> set[tuple[str, int]]:
        """Return the resource id and job id of each version that some head's last job wrote."""
        query = select(versions.c.resource_id, versions.c.job_id).where(
            versions.c.job_id.in_(select(heads.c.job_id))
        )
        with self.database.reading() as connection:
            return {(row[0], row[1]) for row in connection.execute(query)}

    def job(self, job_id: int) -> JobRecord:
        """Return the job with this id."""
        return self.jobs([job_id])[job_id]

    def jobs(self, job_ids: Iterable[int | None]) -> dict[int | None, JobRecord]:
        """Return these jobs by id, ignoring any id that is None."""
        wanted, found = sorted(set(filter(None, job_ids))), dict[int | None, JobRecord]()
        with self.database.reading() as connection:
            for start in range(0, len(wanted), _IDS_PER_QUERY):
                some = wanted[start : start + _IDS_PER_QUERY]
                for row in connection.execute(select(jobs).where(jobs.c.id.in_(some))):
                    fields = row._asdict()
                    del fields["id"]
                    metadata = JobDetails.from_json(fields.pop("details"))
                    found[row.id] = JobRecord(**fields, inputs=[], metadata=metadata)
                read = select(job_inputs).where(job_inputs.c.job_id.in_(some))
                is_read = versions.c.id.in_(read.with_only_columns(job_inputs.c.version_id))
                by_id = {version.id: version for version in read_versions(connection, is_read)}
                for job_id, version_id in connection.execute(read.order_by("version_id")):
                    found[job_id].inputs.append(by_id[version_id])
        return found

    def chain(self, version: Version) -> list[ChainEntry]:
        """Return the transactions that make up a version, from its snapshot on."""
        chain = _chain(version.id)
        query = select(chain.c.id, chain.c.transaction).order_by(chain.c.id)
        with self.database.reading() as connection:
            return [ChainEntry(*row) for row in connection.execute(query)]

    def transactions(self, version: Version) -> list[Version]:
        """Return the versions that wrote this one's files, oldest first. A rollback wrote none."""
        parts = versions.c.id.in_(select(_chain(version.id).c.id))
        with self.database.reading() as connection:
            return read_versions(connection, parts, versions.c.transaction != "ROLLBACK")

    def view(self, version: Version) -> DatasetView:
        """Return a view that reads a version's rows and files."""
        if version.is_read_in_place:
            check_present(version)
            return linked_view(self, version)
        stored = self.files(version)
        row_ranges = tuple(
            RowRange(file.location, 0, file.rows) for file in stored if file.rows is not None
        )
        entries = tuple((file.path, file.location) for file in stored)
        first = stored[0].folder if stored else version.folder
        created = {
            folder: int(datetime.fromisoformat(time).timestamp() * 1000)
            for folder, time in self._creation_times(version)
        }
        return DatasetView(
            row_ranges,
            version.schema or Schema(),
            entries,
            first,
            checksums={file.location: file.checksum for file in stored},
            sizes={file.location: file.size for file in stored},
            modified={file.location: created[file.folder] for file in stored},
            cache=self.storage.cache,
        )

    def _creation_times(self, version: Version) -> list[tuple[str, str]]:
        """Return the folder and the time of each transaction of a version, the newest first."""
        parts = versions.c.id.in_(select(_chain(version.id).c.id))
        query = select(versions.c.folder, versions.c.created).where(parts)
        with self.database.reading() as connection:
            return [
                (row[0], row[1]) for row in connection.execute(query.order_by(versions.c.id.desc()))
            ]

    def files(self, version: Version) -> list[LocatedFile]:
        """Return a version's files in row order. A file hides an earlier one with its path."""
        check_present(version)
        chain = _chain(version.id)
        facts = (
            chain.c.id,
            files.c.path,
            files.c.size,
            files.c.rows,
            files.c.checksum,
            files.c.digest,
        )
        query = select(*facts, chain.c.folder).join(files, files.c.version_id == chain.c.id)
        with self.database.reading() as connection:
            found = sorted(connection.execute(query))  # A server would use its locale.
        root = self.storage.root
        by_path = {
            path: LocatedFile(
                path, size, rows, checksum, folder, f"{root}/{folder}/{path}", digest=digest
            )
            for _, path, size, rows, checksum, digest, folder in found
        }
        return list(by_path.values())

    def may_hold_any(self, paths: Collection[str]) -> bool:
        """Tell whether any version may have a file with one of these paths.

        Most paths are random, and this spares listing a long history to learn that.
        """
        if len(paths) > _IDS_PER_QUERY:
            return True
        query = select(files.c.version_id).where(files.c.path.in_(paths)).limit(1)
        with self.database.reading() as connection:
            return connection.scalar(query) is not None

    def folder(self, version: Version) -> Path:
        """Return a local folder with the files that a version wrote, such as a model's.

        For an object store it is a verified copy in the cache.
        """
        check_present(version)
        location = self.storage.location(version.folder)
        if not self.storage.is_remote:
            return Path(location)
        own = [file for file in self.files(version) if file.folder == version.folder]

        def fill(folder: Path) -> None:
            try:
                in_parallel(lambda file: download(file.location, folder / file.path), own)
            except FileNotFoundError as error:
                raise damaged(error.filename) from None

        def verify(folder: Path) -> None:
            for file in own:
                if not is_intact(folder / file.path, file.rows is not None, file.checksum):
                    raise damaged(file.location)

        return cached_folder(location, fill, self.storage.cache, verify)

    def run_record(self, model: Version) -> RunRecord:
        """Read the record of how a model version was trained."""
        check_present(model)
        file = self.storage.location(model.folder, RUN_FILE)
        try:
            with open_input(file) as stream:
                return RunRecord.from_dict(json.load(stream))
        except (OSError, ValueError, LookupError, TypeError) as error:
            raise CupolaError(f"{file}, of {model}, is missing or damaged. Restore it.") from error

    def committed_folders(self, among: Collection[str]) -> set[str]:
        """Return those of these folders that a version names.

        It takes the write lock, and so waits out a commit whose reply was lost.
        """
        query = select(versions.c.folder).where(versions.c.folder.in_(among))
        with self.database.writing() as connection:
            return set(connection.scalars(query))


@dataclass(frozen=True)
class _Snapshot(Catalog):
    known: dict[str, Head] = field(default_factory=dict)
    last_jobs: dict[int | None, JobRecord] = field(default_factory=dict)

    def heads(self, only: Collection[str] | None = None) -> dict[str, Head]:
        wanted = self.known if only is None else sorted(only)
        return {alias: self.known[alias] for alias in wanted if alias in self.known}

    def job(self, job_id: int) -> JobRecord:
        return self.last_jobs.get(job_id) or super().job(job_id)


def check_kind(alias: str, kind: Kind, wanted: Kind) -> None:
    """Refuse a model where a dataset is wanted, or the reverse."""
    if kind != wanted:
        raise CupolaError(f"{alias} is a {kind}, not a {wanted}. Check the path.")


def check_present(version: Version) -> None:
    """Refuse a version whose files `gc` has removed."""
    if version.expired:
        raise NotFoundError(f"`cupola gc` removed the files of {version}. Use another version.")


def read_heads(
    connection: Connection, only: Collection[str] | None, branches: Sequence[str]
) -> dict[str, Head]:
    """Read the heads by alias, each from the first of the branches that has it."""
    query = (
        select(aliases.c.alias, resources.c.kind, heads)
        .select_from(aliases.join(resources).join(heads))
        .where(
            heads.c.branch.in_(branches),
            literal(True) if only is None else aliases.c.alias.in_(only),
        )
    )
    current = or_(
        *(
            versions.c.id.in_(query.with_only_columns(pointer).correlate(None))
            for pointer in (heads.c.version_id, heads.c.champion_id)
        )
    )
    by_id = {version.id: version for version in read_versions(connection, current)}
    rows = sorted(connection.execute(query), key=lambda r: (r.alias, -branches.index(r.branch)))
    return {
        r.alias: Head(r.kind, r.branch, by_id.get(r.version_id), r.job_id, by_id.get(r.champion_id))
        for r in rows
    }


def read_versions(connection: Connection, *conditions: ColumnElement[Any]) -> list[Version]:
    """Read the versions that meet all the conditions, oldest first."""
    query = (
        select(versions, aliases.c.alias, resources.c.kind)
        .select_from(versions.join(resources).join(aliases))
        .where(*conditions)
        .order_by(versions.c.id)
    )
    found = []
    for row in connection.execute(query):
        fields: dict[str, Any] = row._asdict() | {"schema": row.schema and Schema(row.schema)}
        del fields["parent_id"]
        metadata = VersionDetails.from_json(fields.pop("details"))
        found.append(Version(**fields, metadata=metadata))
    return found


def _chain(version_id: int) -> CTE:
    entry = select(versions.c.id, versions.c.parent_id, versions.c.transaction, versions.c.folder)
    chain = entry.where(versions.c.id == version_id).cte(recursive=True)
    return chain.union_all(
        entry.where(versions.c.id == chain.c.parent_id, chain.c.transaction != "SNAPSHOT")
    )
