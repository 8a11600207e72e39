"""Logs to MLflow from a notebook or a script. MLflow is imported only when it is needed."""

from __future__ import annotations

import json
import os
import platform
import sys
import time
import warnings
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Lock
from typing import Any, Self

import psutil

from cupola.core.errors import CupolaError
from cupola.core.record import RunRecord
from cupola.core.redaction import first_line
from cupola.tracking.store import TrackingStore
from palantir_models import ModelAdapter
from palantir_models._storage import read_manifest
from palantir_models.transforms import check_registered_name

_HOST, _PROCESS = "cupola.host", "cupola.pid"
_pausing = Lock()

LaterModel = Callable[[], ModelAdapter]


class RunLogger:
    """Logs one run and its trials on a background thread, so that no fit waits for MLflow.

    It logs to `experiment`, or under the caller's active run; with neither, it does nothing.
    """

    def __init__(self, experiment: str | None, name: str) -> None:
        mlflow = sys.modules.get("mlflow")
        self._outer = mlflow.active_run() if mlflow else None
        self._name, self._experiment_name = name, experiment
        self._writer = ThreadPoolExecutor(1) if experiment or self._outer else None
        self._stack = ExitStack()
        # Autologging would open a run for each trial. An inner pause would end the outer one.
        if mlflow and _pausing.acquire(blocking=False):
            self._stack.callback(_pausing.release)
            self._stack.enter_context(mlflow.utils.autologging_utils.disable_autologging())
        self.run_id: str | None = None
        self.seconds = 0.0
        self.error: str | None = None
        self._waiting: deque[None] = deque()
        self._last_seconds = 0.0
        self._is_unreachable = False

    @property
    def backlog(self) -> float:
        """Estimate how many seconds of writing are still queued."""
        return len(self._waiting) * min(self._last_seconds, 0.5)

    def __enter__(self) -> Self:
        self._later(self._open)
        return self

    def __exit__(self, kind: type[BaseException] | None, error: object, _: object) -> None:
        if kind:
            self.log(RunRecord(error=f"{kind.__name__}: {error}"))
        status = "FINISHED" if not kind else "KILLED" if kind is KeyboardInterrupt else "FAILED"
        self._later(lambda: self._runs.client.set_terminated(str(self.run_id), status))
        with self._stack:
            if self._writer:
                self._writer.shutdown()
        if self.error:
            warnings.warn(f"MLflow was not fully updated: {self.error}", stacklevel=3)

    def log(self, record: RunRecord) -> None:
        """Queue a record for this run, without its trials."""
        self._later(lambda: self._runs.log(str(self.run_id), replace(record, trials=[])))

    def log_trial(self, trial: RunRecord, model: LaterModel | None = None) -> None:
        """Queue a trial as a child run, with the adapter that `model` returns if it is given."""

        def write() -> None:
            run_id = self._runs.log_trial(self._experiment, str(self.run_id), trial, {})
            if model:
                with TemporaryDirectory() as folder:
                    model().save_to(folder)
                    self._runs.log_model(self._experiment, run_id, Path(folder))

        self._later(write)

    def _open(self) -> None:
        from cupola.tracking.runs import PARENT, Runs

        self._runs = runs = Runs(TrackingStore.of_caller())
        outer, name = self._outer and self._outer.info, self._experiment_name
        self._experiment = outer.experiment_id if outer and not name else runs.experiment(str(name))
        tags = {_HOST: platform.node(), _PROCESS: str(os.getpid())}
        running_here = f"attributes.status = 'RUNNING' and tags.`{_HOST}` = '{tags[_HOST]}'"
        for run in runs.client.search_runs([self._experiment], running_here):
            if not psutil.pid_exists(int(run.data.tags[_PROCESS])):
                runs.client.set_terminated(run.info.run_id, "KILLED")
        if outer and outer.experiment_id == self._experiment:
            tags[PARENT] = outer.run_id
        self.run_id = runs.start(self._experiment, self._name, tags)

    def _later(self, write: Callable[[], object]) -> None:
        def attempt() -> None:
            started = time.monotonic()
            try:
                if not self._is_unreachable:
                    write()
            except Exception as error:  # Whatever went wrong, the caller keeps the model.
                self.error = self.error or first_line(error)
                self._is_unreachable = not self.run_id or not self._runs.is_reachable()
            self._last_seconds = time.monotonic() - started
            self.seconds += self._last_seconds
            self._waiting.pop()

        if self._writer:
            self._waiting.append(None)
            self._writer.submit(attempt)


def register(adapter: ModelAdapter, name: str, experiment: str | None = None) -> Any:
    """Add a model to MLflow's registry, with its training record, and return the `ModelVersion`.

    Registering the same model under the same name again returns the version that it has. The store
    is the one that MLflow was given, or else that of `CUPOLA_WORKSPACE`, or else MLflow's default.

    Args:
        adapter: The model, such as `train` returns.
        name: The registered model's name. Unity Catalog needs "catalog.schema.model".
        experiment: The MLflow experiment for its run. By default it is `name`.

    Raises:
        CupolaError: `adapter` is not a `ModelAdapter` or cannot be stored, or MLflow cannot use the
            name.

    Example:
        >>> version = register(model, "churn")
        >>> uri = f"models:/churn/{version.version}"
    """
    from cupola.tracking.registry import register_folder
    from cupola.tracking.runs import Runs

    if not isinstance(adapter, ModelAdapter):
        raise CupolaError(f"register takes a model adapter; got a {type(adapter).__name__}.")
    check_registered_name(name)
    with TemporaryDirectory() as scratch:
        adapter.save_to(scratch)
        files = read_manifest(Path(scratch))["files"]
        identity = sha256(json.dumps([name, files]).encode()).hexdigest()
        runs, record = Runs(TrackingStore.of_caller()), adapter.run_record()
        if "run_id" in record.params:  # Its trials are in MLflow already.
            record = replace(record, trials=[])
        return register_folder(runs, name, experiment or name, identity, Path(scratch), record, {})
