"""A model as an output."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from cupola.catalog.model_loading import load_version
from cupola.catalog.records import Staged, Version
from cupola.catalog.registered_names import with_registered_name
from cupola.catalog.staging import StagingArea
from cupola.core.errors import CupolaError
from cupola.core.record import RunRecord
from cupola.core.redaction import redact_settings
from palantir_models import ModelAdapter
from palantir_models.experiments import ErrorHandlerType, Experiment


class PublishableModel:
    def __init__(
        self,
        path: str,
        area: StagingArea,
        champion: tuple[Version, Path] | None,
        registered_name: str | None = None,
    ) -> None:
        self._registered_name = registered_name
        self._champion = champion
        self.path = path
        self._area = area
        self._staged: Staged | None = None

    @cached_property
    def champion(self) -> Any:
        """The promoted adapter, or None. It is no input, so its moving does not make this stale."""
        return self._champion and load_version(*self._champion)

    def create_experiment(
        self, name: str, error_handler_type: ErrorHandlerType = ErrorHandlerType.WARN
    ) -> Experiment:
        return _Experiment(name, error_handler_type)

    def publish(
        self,
        model_adapter: ModelAdapter,
        experiment: Experiment | None = None,
        promote: bool = False,
        **notes: Any,
    ) -> None:
        if self._staged:
            raise CupolaError(f"{self.path} is already published. A job publishes one version.")
        record = RunRecord(
            params={name: str(note) for name, note in redact_settings(notes).items()}
        )
        record = record.updated_by(experiment.record) if experiment else record
        staged = replace(self._area.write_model(model_adapter, record), promotes=bool(promote))
        self._staged = with_registered_name(staged, self._registered_name)

    def finish(self) -> Staged | None:
        """A job may decide not to publish; the model then keeps its version."""
        return self._staged


class _Experiment(Experiment):
    @contextmanager
    def as_mlflow_run(self) -> Iterator[Any]:
        from cupola.tracking.capture import captured_into

        with captured_into(self.record) as run:
            yield run
