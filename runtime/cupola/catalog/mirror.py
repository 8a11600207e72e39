"""Bringing MLflow up to date with the catalog, which is the truth about models."""

import logging
import os
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from typing import TYPE_CHECKING

from filelock import FileLock
from sqlalchemy import ColumnElement, select

from cupola.catalog.catalog import read_versions
from cupola.catalog.entries import BRANCH, CHAMPION, Version
from cupola.catalog.tables import heads, registrations, resources, versions
from cupola.catalog.workspace import Workspace
from cupola.core.errors import CupolaError
from cupola.core.redaction import first_line, redact_setting, remember_secrets
from cupola.tracking.store import TrackingStore

if TYPE_CHECKING:
    from cupola.tracking.runs import Runs

_MAX_FAILURES_SHOWN = 5


def try_to_mirror(workspace: Workspace) -> str | None:
    """What went wrong, if anything did. Whatever it was, the models are safe in the catalog."""
    try:
        with redirect_stdout(sys.stderr):
            mirror_models(workspace)
    except Exception as error:
        return f"MLflow was not updated, and the next build will try again: {first_line(error)}"
    return None


def mirror_models(workspace: Workspace) -> None:
    """Register each model version that MLflow lacks, and move its `champion` aliases.

    A model that fails holds up no other; the error names each. MLflow is imported only if needed.
    """
    store = TrackingStore.for_workspace(workspace.path)
    store.follow_move()
    if not _unregistered(workspace, store) and not _champions_to_set(workspace, store, []):
        return
    from cupola.tracking.runs import Runs

    logging.getLogger("mlflow").setLevel(logging.WARNING)
    failures: dict[str, str] = {}
    with FileLock(workspace.folder("mlflow") / "lock"):
        runs, new = Runs(store), _unregistered(workspace, store)
        work: list[tuple[Version, Callable[..., object]]] = [(v, _register) for v in new]
        work += [(version, _set_champion) for version in _champions_to_set(workspace, store, new)]
        for version, update in work:
            try:
                update(workspace, store, runs, version)
            except Exception as error:
                failures[str(version)] = first_line(error)
                runs.client.search_registered_models(max_results=1)  # Stop if the store is down.
    if failures:
        causes = [f"{version}: {cause}" for version, cause in failures.items()]
        if (more := len(causes) - _MAX_FAILURES_SHOWN) > 0:
            causes[_MAX_FAILURES_SHOWN:] = [f"and {more} more"]
        raise CupolaError("; ".join(causes))


def _register(
    workspace: Workspace,
    store: TrackingStore,
    runs: "Runs",
    version: Version,
    branch: str | None = None,
) -> tuple[str, str]:
    """Find or add the version under a branch's name, and return MLflow's name and number."""
    from cupola.tracking.registry import register_folder, registered_name

    branch = branch or version.branch
    tags = _tags(workspace, version)
    registered = register_folder(
        runs,
        registered_name(version.alias if branch == BRANCH else f"{version.alias}@{branch}"),
        os.environ.get("MLFLOW_EXPERIMENT_NAME") or version.alias,
        identity=version.folder,
        folder=workspace.catalog.folder(version),
        record=workspace.catalog.run_record(version),
        tags=tags,
    )
    uri = f"models:/{registered.name}/{registered.version}"
    _record(workspace, version, store.key, uri, replacing=versions.c.id == version.id)
    return registered.name, registered.version


def _set_champion(
    workspace: Workspace, store: TrackingStore, runs: "Runs", champion: Version
) -> None:
    """Point the alias of master's name at the champion, on whichever branch it was trained."""
    name, number = _register(workspace, store, runs, champion, BRANCH)
    runs.client.set_registered_model_alias(name, CHAMPION, number)
    siblings = versions.c.resource_id == champion.resource_id
    _record(workspace, champion, f"{store.key}:{CHAMPION}", f"models:/{name}@{CHAMPION}", siblings)


def _record(
    workspace: Workspace, version: Version, key: str, uri: str, replacing: ColumnElement[bool]
) -> None:
    replaced = registrations.c.version_id.in_(select(versions.c.id).where(replacing))
    with workspace.catalog.database.writing() as connection:
        connection.execute(registrations.delete().filter_by(store=key).where(replaced))
        connection.execute(
            registrations.insert().values(version_id=version.id, store=key, model_uri=uri)
        )


def model_uri(workspace: Workspace, version: Version) -> str | None:
    """Where `mlflow.pyfunc.load_model` finds this version, once it is registered."""
    store = TrackingStore.for_workspace(workspace.path)
    query = select(registrations.c.model_uri).filter_by(version_id=version.id, store=store.key)
    with workspace.catalog.database.reading() as connection:
        uri: str | None = connection.scalar(query)
    return uri


def _unregistered(workspace: Workspace, store: TrackingStore) -> list[Version]:
    done = select(registrations.c.version_id).where(registrations.c.store == store.key)
    with workspace.catalog.database.reading() as connection:
        return read_versions(
            connection, resources.c.kind == "model", ~versions.c.expired, versions.c.id.not_in(done)
        )


def _champions_to_set(
    workspace: Workspace, store: TrackingStore, new: list[Version]
) -> list[Version]:
    """Return the champions that moved, and those of models with new versions, to check them."""
    done = select(registrations.c.version_id).filter_by(store=f"{store.key}:{CHAMPION}")
    champions = select(heads.c.champion_id).filter_by(branch=BRANCH)
    with workspace.catalog.database.reading() as connection:
        is_due = versions.c.id.not_in(done) | resources.c.id.in_({v.resource_id for v in new})
        return read_versions(connection, versions.c.id.in_(champions), is_due)


def _tags(workspace: Workspace, version: Version) -> dict[str, str]:
    from cupola.tracking.registry import VERSION_TAG

    tags = {"cupola.alias": version.alias, VERSION_TAG: str(version.number)}
    if version.job_id:
        job = workspace.catalog.job(version.job_id)
        tags["cupola.transform"] = job.transform
        tags["cupola.profiles"] = ", ".join(job.profiles)
        parameters = job.details.get("parameters", {})
        remember_secrets(parameters)  # Earlier releases stored them in clear.
        for name, value in parameters.items():
            tags[f"cupola.parameter.{name}"] = str(redact_setting(name, value))
        tags["cupola.inputs"] = ", ".join(map(str, job.inputs))
    return tags
