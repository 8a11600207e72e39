"""Writes run records and stored models as MLflow runs and logged models."""

import os
import re
import time
from base64 import b64decode
from collections.abc import Iterable, Mapping
from dataclasses import replace
from hashlib import sha256
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from mlflow import MlflowClient, MlflowException
from mlflow.entities import Metric, Param
from mlflow.environment_variables import (
    MLFLOW_HTTP_REQUEST_MAX_RETRIES,
    MLFLOW_HTTP_REQUEST_TIMEOUT,
)
from mlflow.utils.credentials import get_default_host_creds
from mlflow.utils.rest_utils import http_request
from mlflow.utils.validation import MAX_PARAM_VAL_LENGTH
from sqlalchemy import NullPool, create_engine
from sqlalchemy.exc import SQLAlchemyError

from cupola.core.record import RunRecord
from cupola.core.redaction import redact, redact_settings, remember_secrets
from cupola.tracking.saving import save_mlflow_model
from cupola.tracking.sqlite_store import create_whole, sqlite_file
from cupola.tracking.store import TrackingStore, is_database

PARENT = "mlflow.parentRunId"
_MAX_KEY_LENGTH = 240
_PROBE_RETRIES, _PROBE_SECONDS = 1, 20


def open_sqlite_stores(store: TrackingStore) -> None:
    """Open the store's databases that are SQLite files, and create those that are new."""
    for uri in {store.uri, store.registry}:
        if file := sqlite_file(uri):
            create_whole(file, lambda draft: MlflowClient(draft, draft))
            MlflowClient(uri, uri)  # MLflow keeps it open for the next client.


class Runs:
    """Writes runs and models to one MLflow store.

    It has a client of its own, so the caller's active run and settings are untouched.
    """

    def __init__(self, store: TrackingStore) -> None:
        remember_secrets(os.environ)
        self.store = store
        open_sqlite_stores(store)
        self.check_reachable()
        store.follow_move()
        self.client = MlflowClient(store.uri, store.registry)

    def check_reachable(self) -> None:
        """Fail quickly on a dead server or database, which MLflow would retry for minutes."""
        retries, seconds = MLFLOW_HTTP_REQUEST_MAX_RETRIES, MLFLOW_HTTP_REQUEST_TIMEOUT
        for uri in {self.store.uri, self.store.registry}:
            if uri.startswith(("http:", "https:")):
                http_request(
                    get_default_host_creds(uri),
                    "/health",
                    "GET",
                    max_retries=None if retries.defined else _PROBE_RETRIES,
                    timeout=None if seconds.defined else _PROBE_SECONDS,
                )
            elif is_database(uri) and not sqlite_file(uri):
                create_engine(uri, poolclass=NullPool).connect().close()

    def is_reachable(self) -> bool:
        """Tell whether the tracking store and the registry answer."""
        try:
            self.check_reachable()
        except (MlflowException, SQLAlchemyError):
            return False
        return True

    def experiment(self, name: str) -> str:
        """Return an experiment's id. One that was deleted is followed by "NAME (2)", and so on.

        MLflow keeps a deleted experiment's name, and restoring it would restore all of its runs.
        """
        names = (f"{name} ({number})" if number > 1 else name for number in count(1))
        found = map(self._find_or_create_experiment, names)
        return str(next(each for each in found if each.lifecycle_stage != "deleted").experiment_id)

    def _find_or_create_experiment(self, name: str) -> Any:
        if found := self.client.get_experiment_by_name(name):
            return found
        artifacts = self.store.artifacts
        try:
            created = self.client.create_experiment(name, artifacts.as_uri() if artifacts else None)
        except MlflowException:
            if found := self.client.get_experiment_by_name(name):  # Another process made it.
                return found
            raise
        return self.client.get_experiment(created)

    def start(
        self, experiment: str, name: str | None, tags: Mapping[str, str], ago: float = 0
    ) -> str:
        """Create a run that started `ago` seconds before now, and return its id."""
        started = int((time.time() - ago) * 1000)
        run = self.client.create_run(
            experiment, started, redact_settings(tags), name and redact(name)
        )
        return str(run.info.run_id)

    def log(self, run_id: str, record: RunRecord) -> None:
        """Log a record's parameters, metrics, documents, images and notes, with secrets hidden."""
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
        """Log a finished trial as a child run, and return its id.

        A trial is written whole once it has ended, so that a killed search leaves none running.
        """
        seconds = trial.last_metrics.get("seconds", 0)
        run_id = self.start(experiment, trial.name, {**tags, PARENT: parent}, ago=seconds)
        self.log(run_id, trial)
        self.client.set_terminated(run_id, "FAILED" if trial.error else "FINISHED")
        return run_id

    def log_model(self, experiment: str, run_id: str, folder: Path) -> Any:
        """Log the folder that `save_to` wrote."""
        with TemporaryDirectory() as scratch:
            save_mlflow_model(folder, Path(scratch, "model"))
            return self.log_mlflow_model(experiment, run_id, Path(scratch, "model"), {})

    def log_mlflow_model(
        self, experiment: str, run_id: str, folder: Path, tags: dict[str, str]
    ) -> Any:
        """Upload a folder in MLflow's format, and return the `LoggedModel`."""
        model = self.client.create_logged_model(experiment, "model", run_id, tags)
        self.client.log_model_artifacts(model.model_id, str(folder))
        self.client.finalize_logged_model(model.model_id, "READY")
        return model


def _keys(names: Iterable[str]) -> dict[str, str]:
    """Map names to MLflow keys that are distinct and fit to be file names.

    One key that MLflow refused would hold up every model.
    """
    names_by_key: dict[str, str] = {}
    for name in names:
        key = re.sub(r"[^\w .-]|^\.|^$", "_", redact(name))
        if len(key.encode()) > _MAX_KEY_LENGTH or names_by_key.get(key, name) != name:
            key = f"{key[:50]}-{sha256(ascii(name).encode()).hexdigest()[:8]}"
        names_by_key[key] = name
    return {name: key for key, name in names_by_key.items()}
