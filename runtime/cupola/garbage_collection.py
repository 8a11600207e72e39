"""Frees what dead writers left behind, what was removed, and all that a retention rule lets go."""

import os
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from sqlalchemy import Connection, select

from cupola.catalog.catalog import Catalog, read_versions
from cupola.catalog.leases import MOVE_LOCK, LeaseRecord, read_leases, revoke
from cupola.catalog.ownership import check_owner, marker_of
from cupola.catalog.records import Version
from cupola.catalog.removed_heads import IS_REMOVED, read_removed_heads
from cupola.catalog.retention import HeadIds, Retention, VersionGraph, needed_versions
from cupola.catalog.tables import heads, identity, job_inputs, leases, versions
from cupola.core.errors import ConflictError
from cupola.core.notebook import ShowsFields
from cupola.data import storage
from cupola.data.checksums import is_intact
from cupola.mlflow_sync import FreedCopies, free_mlflow_copies, unregistered_models
from cupola.workspace import Workspace

# A writer that was only paused may write more before it ends, so its folders are swept again.
_SECONDS_TO_WATCH_A_SILENT_WRITER = 7 * 86_400


@dataclass(frozen=True)
class Garbage(ShowsFields):
    """Lists what `gc` freed, or in a dry run would free."""

    expired: list[Version] = field(default_factory=list)
    aborted: list[str] = field(default_factory=list)
    """These are the locations of the folders that dead writers left."""
    size: int = 0
    """It counts the bytes of all that is listed here."""
    logs: list[Path] = field(default_factory=list)
    build_records: list[Path] = field(default_factory=list)
    mlflow_models: list[str] = field(default_factory=list)
    """These are the URIs of MLflow's copies of expired models."""
    mlflow_problem: str | None = None
    """This says why some of MLflow's copies remain. The next `gc` with a rule tries again."""


def collect(
    workspace: Workspace, retention: Retention, pins: Collection[tuple[str, int]], dry_run: bool
) -> Garbage:
    """Remove the files that nothing needs, and return what went, or in a dry run would go.

    `pins` are the model versions that today's code names, built or not. Only folders that the
    catalog names, in a version or a lease, are ever removed from the storage.
    """
    catalog, database = workspace.catalog, workspace.catalog.database
    if not database.exists():
        return Garbage()
    with database.reading() as connection:
        prefix, marker = (
            connection.scalar(select(identity.c.storage)),
            marker_of(database, connection),
        )
    if prefix:
        check_owner(prefix, marker)
    # Files are read before the write lock is taken. What is listed here has its lease by then.
    has_rule = retention != Retention()
    damaged = _damaged_models(workspace) if has_rule else set()
    uploads = (
        sorted(catalog.storage.staging_path("").glob("*")) if catalog.storage.is_remote else []
    )

    with database.writing() as connection:
        found = read_leases(database, connection)
        alive = [lease for lease in found if lease.is_alive]
        dead = [lease for lease in found if not lease.is_alive]
        if any(MOVE_LOCK in lease.locks for lease in alive):
            raise ConflictError("The workspace is being moved. Run this again afterwards.")
        graph = _read_graph(connection)
        in_use = {version_id for lease in alive for version_id in lease.version_ids}
        in_use |= {model.id for model in unregistered_models(workspace, connection)} - damaged
        needed = needed_versions(graph, retention, pins, in_use)
        expired = [v for v in graph.versions if v.id not in needed and not v.expired]
        if not dry_run:
            # Those that have ended cost no write, so a full disk can still be freed.
            revoke(connection, [lease for lease in dead if not lease.has_ended])
            for version in expired:
                connection.execute(versions.update().filter_by(id=version.id).values(expired=True))

    # The catalog has let go first, so a crash from here on only leaves files for the next run.
    named = {version.folder for version in graph.versions}
    unwanted = named - {version.folder for version in graph.versions if version.id in needed}
    abandoned = {folder for lease in dead for folder in lease.folders} - named
    being_written = {folder for lease in alive for folder in lease.folders}
    unsent = [str(folder) for folder in uploads if folder.name not in being_written]
    sizes = _folder_sizes(catalog.storage, unwanted | abandoned)
    aborted = sorted({*map(catalog.storage.location, abandoned)} & sizes.keys()) + unsent
    sizes |= {folder: _size_of(folder) for folder in unsent}
    logs = [f for f in _old_files(workspace.path / "logs", retention) if not _is_open(f, alive)]
    records = _old_files(workspace.path / "builds", retention)
    size = sum(sizes.values()) + sum(_file_sizes([*logs, *records]))
    if not dry_run:
        storage.in_parallel(storage.delete_tree, sizes)
        for file in [*logs, *records]:
            file.unlink(missing_ok=True)
        _forget(catalog, dead)
    copies = FreedCopies()
    if has_rule or graph.removed:
        models = [v for v in graph.versions if v.kind == "model" and v.folder in unwanted]
        copies = free_mlflow_copies(workspace, models, dry_run)
    return Garbage(expired, aborted, size + copies.size, logs, records, copies.uris, copies.problem)


def _read_graph(connection: Connection) -> VersionGraph:
    inputs: dict[int | None, list[int]] = defaultdict(list)
    for job_id, version_id in connection.execute(select(job_inputs)):
        inputs[job_id].append(version_id)
    pointers = select(heads.c.version_id, heads.c.champion_id, heads.c.job_id).where(~IS_REMOVED)
    current = [HeadIds(*row) for row in connection.execute(pointers)]
    lineage = connection.execute(select(versions.c.id, versions.c.parent_id))
    parents = {row.id: row.parent_id for row in lineage}
    removed = read_removed_heads(connection)
    return VersionGraph(read_versions(connection), current, parents, inputs, removed)


def _damaged_models(workspace: Workspace) -> set[int]:
    """Return the ids of the models that MLflow lacks and, being damaged, can never be given."""
    with workspace.catalog.database.reading() as connection:
        models = unregistered_models(workspace, connection)
    return {
        model.id
        for model in models
        if not all(is_intact(f.location, False, f.checksum) for f in workspace.catalog.files(model))
    }


def _folder_sizes(where: storage.Storage, folders: set[str]) -> dict[str, int]:
    """Return the size of each of these folders that exists, by its location."""
    if not where.is_remote:
        locations = map(where.location, folders)
        return {folder: _size_of(folder) for folder in locations if Path(folder).is_dir()}
    # Most went in earlier runs, and one listing costs less than asking for each.
    sizes = Counter[str]()
    for file in storage.list_files(where.root) if folders else ():
        if (folder := file.path.partition("/")[0]) in folders:
            sizes[where.location(folder)] += file.size
    return dict(sizes)


def _size_of(local_folder: str) -> int:
    """Add up a folder's own bytes, without those that its links point at."""
    walk = os.walk(local_folder)
    return sum(_file_sizes([Path(folder, name) for folder, _, names in walk for name in names]))


def _file_sizes(files: list[Path]) -> Iterator[int]:
    for file in files:
        with suppress(FileNotFoundError):  # Another `gc` may be at work.
            yield file.lstat().st_size


def _old_files(folder: Path, retention: Retention) -> list[Path]:
    """Return the logs or build records that the rules let go."""
    written = {}
    for file in [*folder.glob("*.log"), *folder.glob("*.json")]:
        with suppress(FileNotFoundError):
            written[file] = datetime.fromtimestamp(file.stat().st_mtime, UTC)
    history = sorted(written, key=lambda file: (written[file], file))
    return sorted(written.keys() - retention.keeps(history, written.__getitem__))


def _is_open(log: Path, alive: list[LeaseRecord]) -> bool:
    """Tell whether the build whose process id ends a log's name may still be running."""
    import psutil

    pid = log.stem.rpartition("-")[2]
    is_holder = any(str(lease.holder.pid) == pid for lease in alive)
    return is_holder or (pid.isdecimal() and psutil.pid_exists(int(pid)))


def _forget(catalog: Catalog, dead: list[LeaseRecord]) -> None:
    """Delete the leases whose holders will write no more."""
    ids = [
        lease.id
        for lease in dead
        if lease.has_ended or -lease.seconds_left > _SECONDS_TO_WATCH_A_SILENT_WRITER
    ]
    if ids:
        with catalog.database.writing() as connection:
            connection.execute(leases.delete().where(leases.c.id.in_(ids)))
