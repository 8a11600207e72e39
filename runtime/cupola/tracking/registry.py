"""A stored model as an MLflow run, a logged model and a registered version."""

import logging
import os
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryDirectory

import mlflow.pyfunc
from mlflow import MlflowClient, MlflowException
from mlflow.entities import Metric, Param
from mlflow.utils.validation import MAX_PARAM_VAL_LENGTH

from cupola.core.record import RunRecord
from cupola.tracking import pyfunc
from cupola.tracking.store import TrackingStore
from palantir_models._storage import read_manifest

_IDENTITY = "cupola.id"


class Registry:
    """Goes through a client of its own, so the caller's active run and settings are untouched."""

    def __init__(self, store: TrackingStore) -> None:
        logging.getLogger("mlflow").setLevel(logging.WARNING)
        # MLflow would retry a dead server for minutes, and the next build catches up anyway.
        os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "1")
        self._store = store
        self._client = MlflowClient(store.uri, os.environ.get("MLFLOW_REGISTRY_URI") or store.uri)

    def register(
        self, alias: str, identity: str, folder: Path, record: RunRecord, tags: Mapping[str, str]
    ) -> str:
        """Return the version's `models:/` URI. Calling it again for one identity adds nothing."""
        name = registered_name(alias)
        tagged = f"tags.`{_IDENTITY}` = '{identity}'"
        for version in self._client.search_model_versions(tagged):
            return f"models:/{version.name}/{version.version}"

        experiment = self._experiment(os.environ.get("MLFLOW_EXPERIMENT_NAME") or alias)
        for unfinished in self._client.search_runs([experiment], tagged):
            self._client.delete_run(unfinished.info.run_id)
        tags = {**tags, _IDENTITY: identity}
        run = self._client.create_run(experiment, tags=tags, run_name=record.name or name)
        run_id = run.info.run_id
        self._log_record(run_id, record)
        model = self._client.create_logged_model(experiment, "model", source_run_id=run_id)
        with TemporaryDirectory() as scratch:
            _save_as_pyfunc(folder, Path(scratch) / "model")
            self._client.log_model_artifacts(model.model_id, f"{scratch}/model")
        self._client.finalize_logged_model(model.model_id, "READY")
        self._client.set_terminated(run_id)

        with suppress(MlflowException):  # It exists; any other trouble shows in the next call.
            self._client.create_registered_model(name)
        version = self._client.create_model_version(
            name, model.artifact_location, run_id, tags, model_id=model.model_id
        )
        return f"models:/{name}/{version.version}"

    def _experiment(self, name: str) -> str:
        if existing := self._client.get_experiment_by_name(name):
            if existing.lifecycle_stage == "deleted":
                self._client.restore_experiment(existing.experiment_id)
            return str(existing.experiment_id)
        artifacts = self._store.artifacts
        return self._client.create_experiment(name, artifacts.as_uri() if artifacts else None)

    def _log_record(self, run_id: str, record: RunRecord) -> None:
        now = int(time.time() * 1000)
        metrics = [
            Metric(_key(name), value, now, step)
            for name, series in record.metrics.items()
            for step, value in series
        ]
        params = []
        for name, value in record.params.items():
            if len(value) > MAX_PARAM_VAL_LENGTH:  # MLflow would cut it short.
                file = f"params/{_key(name)}.txt"
                self._client.log_text(run_id, value, file)
                value = f"see the artifact {file}"
            params.append(Param(_key(name), value))
        self._client.log_batch(run_id, metrics, params)


def registered_name(alias: str) -> str:
    """`/flights/model` is `flights.model`, since MLflow's names hold no slash or colon."""
    name = re.sub(r"[^\w.-]", "_", alias.removeprefix("/").replace("/", "."))
    is_reversible = "/" + name.replace(".", "/") == alias
    return name if is_reversible else f"{name}-{sha256(alias.encode()).hexdigest()[:8]}"


def _key(name: str) -> str:
    return re.sub(r"[^\w .-]", "_", name)


def _save_as_pyfunc(folder: Path, target: Path) -> None:
    libraries = read_manifest(folder)["libraries"]
    # Stating the requirements spares the seconds that MLflow takes to infer them.
    requirements = [
        f"{name.replace('sklearn', 'scikit-learn')}=={v}" for name, v in libraries.items()
    ]
    mlflow.pyfunc.save_model(
        str(target),
        loader_module=pyfunc.__name__,
        data_path=str(folder),
        pip_requirements=requirements,
    )
