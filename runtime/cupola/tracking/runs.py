"""Records and stored models as MLflow runs and logged models."""

import os
import re
import time
from base64 import b64decode
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from mlflow import MlflowClient, MlflowException
from mlflow.entities import Metric, Param
from mlflow.utils.validation import MAX_PARAM_VAL_LENGTH
from sqlalchemy import NullPool, create_engine

from cupola.core.record import RunRecord
from cupola.core.redaction import redact, redact_settings, remember_secrets
from cupola.tracking import pyfunc
from cupola.tracking.saving import save_pyfunc
from cupola.tracking.sqlite_store import create_whole
from cupola.tracking.store import TrackingStore
from palantir_models._storage import read_manifest

PARENT = "mlflow.parentRunId"
_LONGEST_KEY = 240


class Runs:
    """Goes through a client of its own, so the caller's active run and settings are untouched."""

    def __init__(self, store: TrackingStore) -> None:
        # MLflow would retry a dead server for minutes.
        os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "1")
        os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "20")
        remember_secrets(os.environ)
        self._store = store
        if store.file:
            create_whole(store.file, lambda draft: MlflowClient(draft, draft))
        elif store.uri.startswith(("postgresql", "mysql", "mssql")):  # And a dead database.
            create_engine(store.uri, poolclass=NullPool).connect().close()
        store.follow_move()
        self.client = MlflowClient(store.uri, store.registry_uri or store.uri)

    def experiment(self, name: str) -> str:
        if not (found := self.client.get_experiment_by_name(name)):
            artifacts = self._store.artifacts
            try:
                return self.client.create_experiment(
                    name, artifacts.as_uri() if artifacts else None
                )
            except MlflowException:
                if not (found := self.client.get_experiment_by_name(name)):  # Or another made it.
                    raise
        if found.lifecycle_stage == "deleted":
            self.client.restore_experiment(found.experiment_id)
        return str(found.experiment_id)

    def start(
        self, experiment: str, name: str | None, tags: Mapping[str, str], ago: float = 0
    ) -> str:
        started = int((time.time() - ago) * 1000)
        run = self.client.create_run(
            experiment, started, redact_settings(tags), name and redact(name)
        )
        return str(run.info.run_id)

    def log(self, run_id: str, record: RunRecord) -> None:
        record = replace(record)  # It may have been added to since its secrets were hidden.
        now = int(time.time() * 1000)
        keys = _keys([*record.metrics, *record.params, *record.documents, *record.images])
        metrics = [
            Metric(keys[name], value, now, step)
            for name, series in record.metrics.items()
            for step, value in series
        ]
        params = []
        for name, value in record.params.items():
            if len(value) > MAX_PARAM_VAL_LENGTH:  # MLflow would cut it short.
                file = f"params/{keys[name]}.txt"
                self.client.log_text(run_id, value, file)
                value = f"see the artifact {file}"
            params.append(Param(keys[name], value))
        self.client.log_batch(run_id, metrics, params, synchronous=True)
        for name, document in record.documents.items():
            self.client.log_dict(run_id, document, f"{keys[name]}.json")
        for name, image in record.images.items():
            with TemporaryDirectory() as folder:
                (png := Path(folder, f"{keys[name]}.png")).write_bytes(b64decode(image))
                self.client.log_artifact(run_id, str(png), "images")
        if notes := [*filter(None, [record.error]), *record.notes]:
            # The note is shown as Markdown, and an indented block stays text.
            text = re.sub("(?m)^", "    ", "\n".join(notes))
            self.client.set_tag(run_id, "mlflow.note.content", text[:5000], synchronous=True)

    def log_trial(
        self, experiment: str, parent: str, trial: RunRecord, tags: Mapping[str, str]
    ) -> str:
        """Written whole once it has ended, so that a killed search leaves none running."""
        seconds = trial.last_metrics.get("seconds", 0)
        run_id = self.start(experiment, trial.name, {**tags, PARENT: parent}, ago=seconds)
        self.log(run_id, trial)
        self.client.set_terminated(run_id, "FAILED" if trial.error else "FINISHED")
        return run_id

    def log_model(
        self, experiment: str, run_id: str, folder: Path, tags: dict[str, str] | None = None
    ) -> Any:
        with TemporaryDirectory() as scratch:
            _save_as_pyfunc(folder, Path(scratch) / "model")
            model = self.client.create_logged_model(experiment, "model", run_id, tags)
            self.client.log_model_artifacts(model.model_id, f"{scratch}/model")
        self.client.finalize_logged_model(model.model_id, "READY")
        return model

    def register(self, name: str, model: Any, run_id: str, tags: Mapping[str, str]) -> Any:
        with suppress(MlflowException):  # It exists; any other trouble shows in the next call.
            self.client.create_registered_model(name)
        return self.client.create_model_version(
            name, model.artifact_location, run_id, redact_settings(tags), model_id=model.model_id
        )


def _keys(names: Iterable[str]) -> dict[str, str]:
    """Distinct, and fit to be file names: one that MLflow refused would hold up every model."""
    names_by_key: dict[str, str] = {}
    for name in names:
        key = re.sub(r"[^\w .-]|^\.|^$", "_", redact(name))
        if len(key.encode()) > _LONGEST_KEY or names_by_key.get(key, name) != name:
            key = f"{key[:50]}-{sha256(ascii(name).encode()).hexdigest()[:8]}"
        names_by_key[key] = name
    return {name: key for key, name in names_by_key.items()}


def _save_as_pyfunc(folder: Path, target: Path) -> None:
    libraries = read_manifest(folder)["libraries"]
    # Stating the requirements spares the seconds that MLflow takes to infer them.
    requirements = [
        f"{name.replace('sklearn', 'scikit-learn')}=={v}" for name, v in libraries.items()
    ]
    save_pyfunc(target, pyfunc, folder, pip_requirements=requirements)
