"""Provides a transform's model outputs."""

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
    """Stages the one model version that a job publishes to an output."""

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
        """Return the promoted adapter, or None.

        It is not an input, so promoting another version does not make this job stale.
        """
        return self._champion and load_version(*self._champion)

    def create_experiment(
        self, name: str, error_handler_type: ErrorHandlerType = ErrorHandlerType.WARN
    ) -> Experiment:
        """Create an experiment that collects parameters and metrics, to pass to `publish`."""
        return _Experiment(name, error_handler_type)

    def publish(
        self,
        model_adapter: ModelAdapter,
        experiment: Experiment | None = None,
        promote: bool = False,
        **notes: Any,
    ) -> None:
        """Save a model, which becomes a new version when the job commits.

        Args:
            model_adapter: The adapter that wraps the trained model.
            experiment: An experiment whose record is stored with the version.
            promote: Whether the version also becomes the champion.
            **notes: Values to record as parameters of the run.

        Raises:
            CupolaError: The model is not a `ModelAdapter`, or one is already published.

        Example:
            model.publish(adapter, promote=True)
        """
        if self._staged:
            raise CupolaError(f"{self.path} is already published. A job publishes one version.")
        record = RunRecord(
            params={name: str(note) for name, note in redact_settings(notes).items()}
        )
        record = record.updated_by(experiment.record) if experiment else record
        staged = replace(self._area.write_model(model_adapter, record), promotes=bool(promote))
        self._staged = with_registered_name(staged, self._registered_name)

    def finish(self) -> Staged | None:
        """Return the staged model, or None if the job did not publish and so keeps the version."""
        return self._staged


class _Experiment(Experiment):
    @contextmanager
    def as_mlflow_run(self) -> Iterator[Any]:
        from cupola.tracking.capture import captured_into

        with captured_into(self.record) as run:
            yield run
