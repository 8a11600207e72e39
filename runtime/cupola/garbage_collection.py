"""Frees what killed builds left behind, and the versions that a retention rule lets go."""

import shutil
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

from sqlalchemy import Connection, select

from cupola.catalog.catalog import read_versions
from cupola.catalog.records import Version
from cupola.catalog.tables import files, heads, job_inputs, registrations, versions
from cupola.data.checksums import is_intact
from cupola.tracking.store import TrackingStore
from cupola.workspace import Workspace


@dataclass(frozen=True)
class Retention:
    """Decides which versions to keep.

    A version may go only if every given rule lets it. With no rule, none goes.
    """

    newest: int | None = None
    age: timedelta | None = None

    def keeps(self, history: list[Version]) -> list[Version]:
        """Return the versions to keep, given one alias's history on one branch, oldest first."""
        if self.newest is None and self.age is None:
            return history
        since = datetime.now(UTC) - (self.age or timedelta())
        young = [v for v in history if self.age and datetime.fromisoformat(v.created) > since]
        return young + history[::-1][: self.newest or 0]


@dataclass(frozen=True)
class Garbage:
    """Lists the expired versions and the folders of killed builds, with their `size` in bytes."""

    expired: list[Version]
    aborted: list[Path]
    size: int


def collect(
    workspace: Workspace, retention: Retention, pins: Collection[tuple[str, int]], dry_run: bool
) -> Garbage:
    """Remove the files that nothing needs, and return what went, or in a dry run would go.

    `pins` are the model versions that today's code names, built or not.
    """
    if not workspace.path.exists():
        return Garbage([], [], 0)
    catalog, leases = workspace.catalog, workspace.leases()
    # Leases are read first: one that is dead by then has committed all that it ever will.
    with leases.frozen, catalog.database.writing() as connection:
        found = list(leases.all())
        stored = read_versions(connection)
        in_use = [number for lease in found if lease.is_alive for number in lease.version_ids]
        store = TrackingStore.for_workspace(workspace.path)
        awaited = _awaited_by_mlflow(connection, stored, store, catalog.storage)
        needed = _needed(connection, stored, retention, pins, [*in_use, *awaited])
        expired = [v for v in stored if v.id not in needed and not v.expired]
        if not dry_run:
            for version in expired:
                connection.execute(versions.update().filter_by(id=version.id).values(expired=True))

    # The catalog has let go first, so a crash from here on only leaves files for the next run.
    named = {version.folder for version in stored}
    unwanted = named - {v.folder for v in stored if v.id in needed and not v.expired}
    dead = [lease for lease in found if not lease.is_alive]
    aborted = _existing(catalog.storage, {f for lease in dead for f in lease.folders} - named)
    folders = [*aborted, *_existing(catalog.storage, unwanted)]
    size = sum(file.lstat().st_size for f in folders for file in f.rglob("*") if not file.is_dir())
    if not dry_run:
        for folder in folders:
            shutil.rmtree(folder)
        for lease in dead:
            lease.file.unlink(missing_ok=True)
    return Garbage(expired, aborted, size)


def _awaited_by_mlflow(
    connection: Connection, stored: list[Version], store: TrackingStore, storage: Path
) -> Iterator[int]:
    """Yield the models that MLflow lacks, except damaged ones, which it can never be given."""
    query = select(registrations.c.version_id).filter_by(store=store.key)
    registered = set(connection.scalars(query))
    for version in stored:
        if version.kind == "model" and not version.expired and version.id not in registered:
            # A rollback has no files of its own, and shares the folder of the version that has.
            owners = select(versions.c.id).filter_by(folder=version.folder)
            listed = select(files.c.path, files.c.checksum).where(files.c.version_id.in_(owners))
            if all(
                is_intact(str(storage / version.folder / path), False, checksum)
                for path, checksum in connection.execute(listed).all()
            ):
                yield version.id


def _needed(
    connection: Connection,
    stored: list[Version],
    retention: Retention,
    pins: Collection[tuple[str, int]],
    in_use: Iterable[int],
) -> set[int]:
    """Return the ids of the versions whose files must stay."""
    histories, inputs = defaultdict(list), defaultdict(list)
    for version in stored:
        histories[version.resource_id, version.branch].append(version)
    for job_id, version_id in connection.execute(select(job_inputs)):
        inputs[job_id].append(version_id)
    by_id = {version.id: version for version in stored}

    current = connection.execute(select(heads)).all()
    needed = {*in_use, *(v.id for each in histories.values() for v in retention.keeps(each))}
    needed |= {head.version_id for head in current} | {head.champion_id for head in current}
    needed |= {version.id for version in stored if (version.alias, version.number) in pins}
    # What the last job read is what an incremental one goes on from, and has its pinned models.
    last_jobs = {head.job_id for head in current}
    last_jobs |= {by_id[head.version_id].job_id for head in current if head.version_id}
    needed |= {version_id for job_id in last_jobs for version_id in inputs[job_id]}

    # A model needs its training data, and an append the versions under it: always earlier ones.
    lineage = select(versions.c.id, versions.c.parent_id)
    parents = {row.id: row.parent_id for row in connection.execute(lineage)}
    for version in reversed(stored):
        if version.id in needed and not version.expired:
            if version.kind == "model":
                needed.update(inputs[version.job_id])
            if version.transaction != "SNAPSHOT":
                needed.add(parents[version.id])
    return needed


def _existing(storage: Path, folders: Iterable[str]) -> list[Path]:
    return [storage / folder for folder in sorted(folders) if (storage / folder).is_dir()]
