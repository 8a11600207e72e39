"""Registers a stored model in MLflow, as a run, a logged model and a model version."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from mlflow import MlflowException

from cupola.core.errors import CupolaError
from cupola.core.record import RunRecord
from cupola.core.redaction import redact_settings
from cupola.tracking.runs import PARENT, Runs
from cupola.tracking.saving import save_mlflow_model

IDENTITY_TAG = "cupola.id"
VERSION_TAG = "cupola.version"
# Models that release 0.1.0 logged lack it. They need Cupola, so they are not registered again.
_SELF_CONTAINED = "cupola.self_contained"
_NOT_FOUND = ("RESOURCE_DOES_NOT_EXIST", "NOT_FOUND")
_MAX_UNITY_CATALOG_TAG_LENGTH = 255


def register_folder(
    runs: Runs,
    name: str,
    experiment_name: str,
    identity: str,
    folder: Path,
    record: RunRecord,
    tags: Mapping[str, str],
) -> Any:
    """Return MLflow's `ModelVersion` of this model under this name, and add it if it is absent.

    It is found by its identity, since MLflow's numbers start again when a name is deleted.
    """
    if runs.store.is_unity_catalog and not re.fullmatch(r"[^. ]+(\.[^. ]+){2}", name):
        raise CupolaError(
            f"Unity Catalog needs a name of three levels, and this model's is {name!r}. "
            'Choose one, as in ModelOutput(path, registered_name="catalog.schema.model").'
        )
    number = tags.get(VERSION_TAG)
    for version in _versions_named(runs, name):
        if is_copy_of(version, identity, number):
            return runs.client.get_model_version(name, version.version)

    tags = {**tags, IDENTITY_TAG: identity}
    model = _logged_model(runs, runs.experiment(experiment_name), folder, record, tags, name)
    try:
        runs.client.create_registered_model(name)
    except MlflowException:
        if not _exists(runs, name):
            raise
    tags = redact_settings(tags)
    if runs.store.is_unity_catalog:  # It allows no dot in a tag's name.
        limit = _MAX_UNITY_CATALOG_TAG_LENGTH
        tags = {re.sub(r"\W", "_", key)[:limit]: value[:limit] for key, value in tags.items()}
    return runs.client.create_model_version(
        name,
        model.artifact_location,
        model.source_run_id,
        tags,
        description=_description(identity, number),
        model_id=model.model_id,
    )


def is_copy_of(version: Any, identity: str, number: str | None) -> bool:
    """Recognise a `ModelVersion` by its tags or, as Unity Catalog lists none, its description."""
    tags = version.tags if isinstance(version.tags, dict) else {}
    is_tagged = (tags.get(IDENTITY_TAG), tags.get(VERSION_TAG)) == (identity, number)
    is_ready = version.status == "READY"
    return is_ready and (is_tagged or _description(identity, number) in (version.description or ""))


def aliased_version(runs: Runs, name: str, alias: str) -> Any:
    """Return the `ModelVersion` that has an alias, or None."""
    with suppress(MlflowException):  # Stores differ in the error that they give for none.
        return runs.client.get_model_version_by_alias(name, alias)
    return None


def _description(identity: str, number: str | None) -> str:
    return f"Cupola model {identity}, version {number}." if number else f"Cupola model {identity}."


def _exists(runs: Runs, name: str) -> bool:
    with suppress(MlflowException):
        return bool(runs.client.get_registered_model(name))
    return False


def _versions_named(runs: Runs, name: str) -> Iterator[Any]:
    """List a name's versions. Unity Catalog has no other filter."""
    quoted = f'"{name}"' if "'" in name else f"'{name}'"
    return search_versions(runs, f"name = {quoted}")


def search_versions(runs: Runs, condition: str) -> Iterator[Any]:
    """List the model versions that meet a condition in MLflow's search syntax."""
    token = None
    try:
        while page := runs.client.search_model_versions(condition, page_token=token):
            yield from page
            if not (token := page.token):
                return
    except MlflowException as error:
        if error.error_code not in _NOT_FOUND:
            raise


def _logged_model(
    runs: Runs,
    experiment: str,
    folder: Path,
    record: RunRecord,
    tags: Mapping[str, str],
    name: str,
) -> Any:
    """Find or log the model and its run. A rollback shares those of its original."""
    identity = {IDENTITY_TAG: tags[IDENTITY_TAG]}
    tagged = f"tags.`{IDENTITY_TAG}` = '{tags[IDENTITY_TAG]}'"
    earlier = runs.client.search_runs([experiment], tagged, max_results=50_000)
    finished = [
        run.info.run_id
        for run in earlier
        if run.info.status == "FINISHED" and PARENT not in run.data.tags
    ]
    for model in runs.client.search_logged_models([experiment], tagged):
        if model.status != "READY":
            runs.client.delete_logged_model(model.model_id)
        elif model.source_run_id in finished and _SELF_CONTAINED in model.tags:
            return model
    with TemporaryDirectory() as scratch:
        save_mlflow_model(folder, saved := Path(scratch, "model"))  # A refused one leaves no run.
        if finished:
            run_id = finished[0]
        else:
            for unfinished in earlier:
                runs.client.delete_run(unfinished.info.run_id)
            run_id = runs.start(experiment, record.name or name, tags)
            runs.log(run_id, record)
            for trial in record.trials:
                runs.log_trial(experiment, run_id, trial, identity)
            runs.client.set_terminated(run_id)
        return runs.log_mlflow_model(experiment, run_id, saved, identity | {_SELF_CONTAINED: "yes"})
