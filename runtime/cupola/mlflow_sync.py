"""Brings MLflow up to date with the catalog, which is the source of truth about models."""

import gc
import logging
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout, suppress
from dataclasses import dataclass, field
from pathlib import Path
from threading import Event, Thread
from typing import TYPE_CHECKING, Protocol, Self
from uuid import uuid4

from sqlalchemy import ColumnElement, Connection, select

from cupola.catalog.catalog import Catalog, read_versions
from cupola.catalog.database import ServerDatabase
from cupola.catalog.leases import hold_lease
from cupola.catalog.records import BRANCH, CHAMPION, Version
from cupola.catalog.registered_names import RegisteredNames
from cupola.catalog.tables import heads, registrations, resources, versions
from cupola.core.atomic import write_durably
from cupola.core.errors import CupolaError
from cupola.core.redaction import first_line, redact_setting, remember_secrets
from cupola.tracking.sqlite_store import aliased_versions, sqlite_file
from cupola.tracking.store import TrackingStore

if TYPE_CHECKING:
    from cupola.tracking.runs import Runs

_MAX_FAILURES_SHOWN = 5
_LOCK = "mlflow"
_STORE_ID_FILE, _NO_STORE_YET = "store.id", "-none"
_CHAMPION_IDS = select(heads.c.champion_id).filter_by(branch=BRANCH)


class WorkspaceLike(Protocol):
    """Names the parts of `Workspace` that syncing uses, since that class imports this module."""

    path: Path
    catalog: Catalog

    def folder(self, name: str) -> Path:
        """Return a folder inside the workspace, creating it if it is new."""


@dataclass
class FreedCopies:
    """Lists MLflow's copies of expired models that were deleted, with their size in bytes."""

    uris: list[str] = field(default_factory=list)
    size: int = 0
    problem: str | None = None


class MlflowHeadStart:
    """Imports MLflow and opens its SQLite store on a thread, while a job trains the model.

    Together they take longer than a small fit. Call `begin` when a job that writes a model starts,
    and leave the block before syncing. It pauses the garbage collector, so use it only in a
    process of Cupola's own.
    """

    def __init__(self, workspace: WorkspaceLike) -> None:
        self._workspace = workspace
        self._is_over = Event()
        self._thread = Thread(target=self._prepare)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._is_over.set()  # If the job failed, the step in progress is the last.
        if self._thread.ident:
            self._thread.join()

    def begin(self) -> None:
        """Start, unless it has started. Any thread may call this."""
        with suppress(RuntimeError):
            self._thread.start()

    def _prepare(self) -> None:
        gc.disable()  # Modules leave no garbage, and looking for it is a third of the time.
        with suppress(Exception), _mlflow_warnings_only():  # The sync that follows reports it.
            from cupola.tracking import registry, runs  # noqa: F401

            if not self._is_over.is_set():
                self._workspace.folder("mlflow")
                runs.open_sqlite_stores(_store_of(self._workspace))
        gc.freeze()
        gc.enable()


def try_to_sync_mlflow(workspace: WorkspaceLike) -> str | None:
    """Update MLflow, and return a description of what went wrong, if anything did.

    Whatever it was, the models are safe in the catalog.
    """
    try:
        with redirect_stdout(sys.stderr):
            sync_models(workspace)
    except Exception as error:
        return f"MLflow was not updated, and the next build will try again: {first_line(error)}"
    return None


def sync_models(workspace: WorkspaceLike) -> None:
    """Register each model version that MLflow lacks, and move its `champion` aliases.

    A model that fails holds up no other; the error names each. MLflow is imported only if needed.
    """
    store = _store_of(workspace)
    store.follow_move()
    with workspace.catalog.database.reading() as connection:
        has_new_models = bool(unregistered_models(workspace, connection))
    if not has_new_models and not _has_champion_to_set(workspace, store):
        return
    from cupola.tracking.runs import Runs

    failures: dict[str, str] = {}
    folder = workspace.folder("mlflow")
    with hold_lease(workspace.catalog.database, [_LOCK]) as lease, _mlflow_warnings_only():
        if _own_store_id(workspace) == _NO_STORE_YET:
            write_durably(folder / _STORE_ID_FILE, f"-{uuid4().hex}")
        runs = Runs(_store_of(workspace))
        with workspace.catalog.database.reading() as connection:
            champions = read_versions(connection, versions.c.id.in_(_CHAMPION_IDS))
            work: list[tuple[Version, Callable[..., None]]] = [
                (model, _register_on_its_branch)
                for model in unregistered_models(workspace, connection)
            ]
        # Every champion is checked, since something may have been deleted in MLflow.
        work += [(version, _set_champion) for version in champions]
        names = RegisteredNames(workspace.catalog)
        for version, update in work:
            lease.check()
            try:
                update(workspace, runs, names, version)
            except (Exception, SystemExit) as error:  # An adapter's own code is imported.
                failures[str(version)] = first_line(error)
                runs.check_reachable()
    if failures:
        causes = [f"{version}: {cause}" for version, cause in failures.items()]
        if (more := len(causes) - _MAX_FAILURES_SHOWN) > 0:
            causes[_MAX_FAILURES_SHOWN:] = [f"and {more} more"]
        raise CupolaError("; ".join(causes))


def free_mlflow_copies(
    workspace: WorkspaceLike, expired: Sequence[Version], dry_run: bool
) -> FreedCopies:
    """Delete MLflow's copies of these models, except those that someone uses in MLflow.

    `expired` has every version of each stored folder, since a rollback shares its original's copy.
    """
    database, store, freed = workspace.catalog.database, _store_of(workspace), FreedCopies()
    has_copy = select(registrations.c.version_id).filter_by(store=store.key)
    with database.reading() as connection:
        registered = set(connection.scalars(has_copy.where(registrations.c.model_uri != "")))
    models = {model.folder: model for model in expired if model.id in registered}
    if not models:
        return freed
    from cupola.tracking.deletion import find_copy
    from cupola.tracking.runs import Runs

    try:
        with hold_lease(database, [_LOCK]), _mlflow_warnings_only(), redirect_stdout(sys.stderr):
            runs = Runs(store)
            for folder, model in models.items():
                copy = find_copy(runs, folder, _experiment_name(model))
                if copy.is_in_use:
                    continue
                size = copy.size()
                if not dry_run:
                    copy.delete()
                    _record_deletion(workspace, store, folder)
                freed.uris += copy.uris
                freed.size += size
    except Exception as error:
        freed.problem = f"MLflow still has copies of expired models: {first_line(error)}"
    return freed


def _record_deletion(workspace: WorkspaceLike, store: TrackingStore, folder: str) -> None:
    in_folder = registrations.c.version_id.in_(select(versions.c.id).filter_by(folder=folder))
    rows = registrations.update().filter_by(store=store.key).where(in_folder)
    with workspace.catalog.database.writing() as connection:
        connection.execute(rows.values(model_uri=""))


def _store_of(workspace: WorkspaceLike) -> TrackingStore:
    return TrackingStore.for_workspace(workspace.path, _own_store_id(workspace))


def _own_store_id(workspace: WorkspaceLike) -> str:
    """Return what tells this folder's MLflow store from those of the catalog's other folders.

    It is empty for the store of the folder that the catalog began in.
    """
    database, folder = workspace.catalog.database, workspace.path / "mlflow"
    if not (isinstance(database, ServerDatabase) and database.storage):
        return ""
    if (folder / _STORE_ID_FILE).exists():
        return (folder / _STORE_ID_FILE).read_text()
    return _NO_STORE_YET


def keep_own_store(workspace: Path) -> None:
    """Let a folder's MLflow store keep its registrations when other folders join the catalog."""
    if not (file := workspace / "mlflow" / _STORE_ID_FILE).exists():
        write_durably(file, "")


def _experiment_name(version: Version) -> str:
    return os.environ.get("MLFLOW_EXPERIMENT_NAME") or version.alias


@contextmanager
def _mlflow_warnings_only() -> Iterator[None]:
    # A level would not last: older versions of MLflow reset logging when they open a SQL store.
    disabled = logging.root.manager.disable
    logging.disable(max(disabled, logging.INFO))
    try:
        yield
    finally:
        logging.disable(disabled)


def _register_on_its_branch(
    workspace: WorkspaceLike, runs: "Runs", names: RegisteredNames, version: Version
) -> None:
    name = names.on_branch(version, version.branch)
    uri = f"models:/{name}/{_register(workspace, runs, name, version)}"
    _record(workspace, version, runs.store.key, uri, replacing=versions.c.id == version.id)


def _register(workspace: WorkspaceLike, runs: "Runs", name: str, version: Version) -> str:
    """Find or add the version under a name, and return MLflow's number for it."""
    from cupola.tracking.registry import register_folder

    registered = register_folder(
        runs,
        name,
        _experiment_name(version),
        identity=version.folder,
        folder=workspace.catalog.folder(version),
        record=workspace.catalog.run_record(version),
        tags=_tags(workspace, version),
    )
    return str(registered.version)


def _set_champion(
    workspace: WorkspaceLike, runs: "Runs", names: RegisteredNames, champion: Version
) -> None:
    """Point the alias of master's name at the champion, on whichever branch it was trained."""
    from cupola.tracking.registry import aliased_version, is_copy_of

    name, key = names.on_branch(champion, BRANCH), runs.store.key
    present = aliased_version(runs, name, CHAMPION)
    if present and is_copy_of(present, champion.folder, str(champion.number)):
        number = present.version
    else:
        number = _register(workspace, runs, name, champion)
        runs.client.set_registered_model_alias(name, CHAMPION, number)
    for former in names.former(champion):
        # Left there, the alias would go on serving an old model after the next promotion.
        old = aliased_version(runs, former, CHAMPION)
        if old and any(is_copy_of(old, v.folder, str(v.number)) for v in names.versions(champion)):
            runs.client.delete_registered_model_alias(former, CHAMPION)
    uri, siblings = f"models:/{name}/{number}", versions.c.resource_id == champion.resource_id
    _record(workspace, champion, key, uri, replacing=versions.c.id == champion.id)
    _record(workspace, champion, f"{key}:{CHAMPION}", uri, replacing=siblings)


def _record(
    workspace: WorkspaceLike, version: Version, key: str, uri: str, replacing: ColumnElement[bool]
) -> None:
    row = {"version_id": version.id, "store": key, "model_uri": uri}
    with workspace.catalog.database.reading() as connection:
        if connection.execute(select(registrations).filter_by(**row)).first():
            return
    replaced = registrations.c.version_id.in_(select(versions.c.id).where(replacing))
    with workspace.catalog.database.writing() as connection:
        connection.execute(registrations.delete().filter_by(store=key).where(replaced))
        # MLflow's numbers start again when a name is deleted. The version that had this address
        # keeps its row, so that it stays deleted.
        reused = registrations.update().filter_by(store=key, model_uri=uri)
        connection.execute(reused.values(model_uri=""))
        connection.execute(registrations.insert().values(row))


def model_uri(workspace: WorkspaceLike, version: Version) -> str | None:
    """Return the URI at which MLflow loads this version, or None if it is not registered."""
    store = _store_of(workspace)
    query = select(registrations.c.model_uri).filter_by(version_id=version.id, store=store.key)
    with workspace.catalog.database.reading() as connection:
        uri: str | None = connection.scalar(query)
    return uri or None


def unregistered_models(workspace: WorkspaceLike, connection: Connection) -> list[Version]:
    """Return the model versions that MLflow has yet to be given."""
    done = select(registrations.c.version_id).filter_by(store=_store_of(workspace).key)
    return read_versions(
        connection, resources.c.kind == "model", ~versions.c.expired, versions.c.id.not_in(done)
    )


def _has_champion_to_set(workspace: WorkspaceLike, store: TrackingStore) -> bool:
    """Tell whether a champion has moved, or has lost its alias in a SQLite registry."""
    done = select(registrations.c.version_id, registrations.c.model_uri)
    with workspace.catalog.database.reading() as connection:
        champions = set(connection.scalars(_CHAMPION_IDS)) - {None}
        rows = connection.execute(done.filter_by(store=f"{store.key}:{CHAMPION}"))
        uris = {version_id: uri for version_id, uri in rows if version_id in champions}
    if champions - uris.keys():
        return True
    file = sqlite_file(store.registry)
    return bool(uris and file and set(uris.values()) - aliased_versions(file, CHAMPION))


def _tags(workspace: WorkspaceLike, version: Version) -> dict[str, str]:
    from cupola.tracking.registry import VERSION_TAG

    tags = {"cupola.alias": version.alias, VERSION_TAG: str(version.number)}
    if version.job_id:
        job = workspace.catalog.job(version.job_id)
        tags["cupola.transform"] = job.transform
        tags["cupola.profiles"] = ", ".join(job.profiles)
        parameters = job.metadata.parameters
        remember_secrets(parameters)  # Earlier releases stored them in clear.
        for name, value in parameters.items():
            tags[f"cupola.parameter.{name}"] = str(redact_setting(name, value))
        tags["cupola.inputs"] = ", ".join(map(str, job.inputs))
    return tags
