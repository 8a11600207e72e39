"""Bringing MLflow up to date with the catalog, which is the truth about models."""

import logging
import os
import sys
from contextlib import redirect_stdout

from filelock import FileLock
from sqlalchemy import select

from cupola.catalog.catalog import read_versions
from cupola.catalog.entries import BRANCH, CHAMPION, Version
from cupola.catalog.tables import heads, registrations, resources, versions
from cupola.catalog.workspace import Workspace
from cupola.core.redaction import first_line
from cupola.tracking.store import TrackingStore


def try_to_mirror(workspace: Workspace) -> str | None:
    """What went wrong, if anything did. Whatever it was, the models are safe in the catalog."""
    try:
        with redirect_stdout(sys.stderr):
            mirror_models(workspace)
    except Exception as error:
        return f"MLflow was not updated, and the next build will try again: {first_line(error)}"
    return None


def mirror_models(workspace: Workspace) -> None:
    """Register each model version that MLflow lacks. MLflow is imported only if there is one."""
    store = TrackingStore.for_workspace(workspace.path)
    store.follow_move()
    if not _unregistered(workspace, store) and not _new_champions(workspace, store):
        return
    from cupola.tracking.registry import register_folder, registered_name
    from cupola.tracking.runs import Runs

    logging.getLogger("mlflow").setLevel(logging.WARNING)
    with FileLock(workspace.folder("mlflow") / "lock"):
        runs = Runs(store)
        for version in _unregistered(workspace, store):
            registered = register_folder(
                runs,
                registered_name(version.alias + f"@{version.branch}" * (version.branch != BRANCH)),
                os.environ.get("MLFLOW_EXPERIMENT_NAME") or version.alias,
                identity=version.folder,
                folder=workspace.catalog.folder(version),
                record=workspace.catalog.run_record(version),
                tags=_tags(workspace, version),
            )
            uri = f"models:/{registered.name}/{registered.version}"
            with workspace.catalog.database.writing() as connection:
                row = {"version_id": version.id, "store": store.key, "model_uri": uri}
                connection.execute(registrations.insert().values(row))
        for champion in _new_champions(workspace, store):
            _, name, number = str(model_uri(workspace, champion)).split("/")
            runs.client.set_registered_model_alias(name, CHAMPION, number)
            key = f"{store.key}:{CHAMPION}"
            siblings = select(versions.c.id).filter_by(resource_id=champion.resource_id)
            with workspace.catalog.database.writing() as connection:
                moved_from = registrations.c.version_id.in_(siblings)
                connection.execute(registrations.delete().filter_by(store=key).where(moved_from))
                row = {
                    "version_id": champion.id,
                    "store": key,
                    "model_uri": f"models:/{name}@{CHAMPION}",
                }
                connection.execute(registrations.insert().values(row))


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


def _new_champions(workspace: Workspace, store: TrackingStore) -> list[Version]:
    done = select(registrations.c.version_id).filter_by(store=f"{store.key}:{CHAMPION}")
    champions = select(heads.c.champion_id).filter_by(branch=BRANCH)
    with workspace.catalog.database.reading() as connection:
        return read_versions(connection, versions.c.id.in_(champions), versions.c.id.not_in(done))


def _tags(workspace: Workspace, version: Version) -> dict[str, str]:
    tags = {"cupola.alias": version.alias, "cupola.version": str(version.number)}
    if version.job_id:
        job = workspace.catalog.job(version.job_id)
        tags["cupola.transform"] = job.transform
        tags["cupola.profiles"] = ", ".join(job.profiles)
        for name, value in job.details.get("parameters", {}).items():
            tags[f"cupola.parameter.{name}"] = str(value)
        tags["cupola.inputs"] = ", ".join(map(str, job.inputs))
    return tags
