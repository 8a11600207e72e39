"""Gathers MLflow's own logging calls, autologging included, into a run record."""

from base64 import b64encode
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import mlflow

from cupola.core.record import RunRecord
from cupola.core.redaction import redact_settings
from cupola.tracking.sqlite_store import sqlite_uri


@contextmanager
def captured_into(record: RunRecord) -> Iterator[Any]:
    """Start an MLflow run, and copy its parameters, metrics and images to `record` at the end.

    The run is in a temporary store, so that a job that fails leaves no run behind.
    """
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory()))
        before: Any = mlflow.get_tracking_uri() if mlflow.is_tracking_uri_set() else None
        stack.callback(mlflow.set_tracking_uri, before)
        mlflow.set_tracking_uri(sqlite_uri(folder / "mlflow.db"))
        experiment = mlflow.create_experiment("captured", (folder / "files").as_uri())
        with mlflow.start_run(experiment_id=experiment) as run:
            yield run
        client, run_id = mlflow.MlflowClient(), run.info.run_id
        logged = client.get_run(run_id).data
        record.params |= redact_settings(logged.params)
        for name in logged.metrics:
            history = client.get_metric_history(run_id, name)
            record.metrics[name] = sorted((point.step, point.value) for point in history)
        for image in (artifacts := folder / "files" / run_id / "artifacts").rglob("*.png"):
            name = image.relative_to(artifacts).with_suffix("")
            record.images[name.as_posix()] = b64encode(image.read_bytes()).decode()
