"""A stored model as an MLflow run, a logged model and a registered version."""

import re
from collections.abc import Mapping
from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from cupola.core.record import RunRecord
from cupola.tracking.runs import Runs
from palantir_models._storage import copy_model

_IDENTITY = "cupola.id"
VERSION_TAG = "cupola.version"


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

    It is found by its tags, since MLflow's numbers start again when a name is deleted. Versions
    with one identity, such as a rollback and its original, share a run and a logged model.
    """
    tagged, tags = f"tags.`{_IDENTITY}` = '{identity}'", {**tags, _IDENTITY: identity}
    for version in runs.client.search_model_versions(tagged):
        if (version.name, version.tags.get(VERSION_TAG)) == (name, tags.get(VERSION_TAG)):
            return version

    experiment = runs.experiment(experiment_name)
    earlier_runs = runs.client.search_runs([experiment], tagged, max_results=50_000)
    earlier_models = runs.client.search_logged_models([experiment], tagged)
    finished = {run.info.run_id for run in earlier_runs if run.info.status == "FINISHED"}
    for model in earlier_models:
        if model.source_run_id in finished:
            return runs.register(name, model, str(model.source_run_id), tags)
    for unfinished in earlier_runs:
        runs.client.delete_run(unfinished.info.run_id)
    for model in earlier_models:
        runs.client.delete_logged_model(model.model_id)
    with TemporaryDirectory() as scratch:
        copy_model(folder, Path(scratch, "model"))  # First, so that a refused model leaves no run.
        run_id = runs.start(experiment, record.name or name, tags)
        runs.log(run_id, record)
        for trial in record.trials:
            runs.log_trial(experiment, run_id, trial, {_IDENTITY: identity})
        model = runs.log_model(experiment, run_id, Path(scratch, "model"), {_IDENTITY: identity})
    runs.client.set_terminated(run_id)
    return runs.register(name, model, run_id, tags)


def registered_name(alias: str) -> str:
    """`/flights/model` is `flights.model`, since MLflow's names hold no slash or colon."""
    name = re.sub(r"[^\w.-]|^\.", "_", alias.removeprefix("/").replace("/", "."))[:200]
    is_reversible = "/" + name.replace(".", "/") == alias
    return name if is_reversible else f"{name}-{sha256(alias.encode()).hexdigest()[:8]}"
