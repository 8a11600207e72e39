"""A stored model as an MLflow run, a logged model and a registered version."""

import re
from collections.abc import Mapping
from hashlib import sha256
from pathlib import Path
from typing import Any

from cupola.core.record import RunRecord
from cupola.tracking.runs import Runs

_IDENTITY = "cupola.id"


def register_folder(
    runs: Runs,
    name: str,
    experiment_name: str,
    identity: str,
    folder: Path,
    record: RunRecord,
    tags: Mapping[str, str],
) -> Any:
    """MLflow's `ModelVersion`. Calling it again for one identity adds nothing."""
    tagged = f"tags.`{_IDENTITY}` = '{identity}'"
    for version in runs.client.search_model_versions(tagged):
        return version

    experiment = runs.experiment(experiment_name)
    for unfinished in runs.client.search_runs([experiment], tagged, max_results=50_000):
        runs.client.delete_run(unfinished.info.run_id)
    for model in runs.client.search_logged_models([experiment], tagged):
        runs.client.delete_logged_model(model.model_id)
    tags = {**tags, _IDENTITY: identity}
    run_id = runs.start(experiment, record.name or name, tags)
    runs.log(run_id, record)
    for trial in record.trials:
        runs.log_trial(experiment, run_id, trial, {_IDENTITY: identity})
    model = runs.log_model(experiment, run_id, folder, {_IDENTITY: identity})
    runs.client.set_terminated(run_id)
    return runs.register(name, model, run_id, tags)


def registered_name(alias: str) -> str:
    """`/flights/model` is `flights.model`, since MLflow's names hold no slash or colon."""
    name = re.sub(r"[^\w.-]|^\.", "_", alias.removeprefix("/").replace("/", "."))[:200]
    is_reversible = "/" + name.replace(".", "/") == alias
    return name if is_reversible else f"{name}-{sha256(alias.encode()).hexdigest()[:8]}"
