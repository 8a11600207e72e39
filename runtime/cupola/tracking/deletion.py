"""Finds and deletes MLflow's copy of a stored model. Its run stays, with the metrics."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository
from mlflow.store.artifact.mlflow_artifacts_repo import MlflowArtifactsRepository

from cupola.core.errors import CupolaError
from cupola.tracking.registry import IDENTITY_TAG, search_versions
from cupola.tracking.runs import Runs


@dataclass(frozen=True)
class ModelCopy:
    """Lists the registered versions and the logged models that MLflow has of one stored model."""

    runs: Runs
    versions: list[Any]
    logged_models: list[Any]
    is_in_use: bool
    """Tells whether someone gave it an alias or a stage in MLflow, or registered it again."""

    @property
    def uris(self) -> list[str]:
        """Return the URIs that load it."""
        registered = [f"models:/{version.name}/{version.version}" for version in self.versions]
        return sorted(registered) or [f"models:/{model.model_id}" for model in self.logged_models]

    def size(self) -> int:
        """Add up the bytes of its files."""
        return sum(size for model in self.logged_models for size in _sizes(self._files(model)))

    def delete(self) -> None:
        """Delete it, in such an order that after a kill the rest is found again."""
        for model in self.logged_models:
            self._files(model).delete_artifacts()
            self.runs.client.delete_logged_model(model.model_id)
        for version in self.versions:
            self.runs.client.delete_model_version(version.name, version.version)

    def _files(self, model: Any) -> Any:
        location = model.artifact_location
        if location.startswith("mlflow-artifacts:"):  # MLflow would ask the global tracking URI.
            location = MlflowArtifactsRepository.resolve_uri(location, self.runs.store.uri)
        return get_artifact_repository(location)


def find_copy(runs: Runs, identity: str, experiment_name: str) -> ModelCopy:
    """Find MLflow's copy of the stored model with this identity."""
    if runs.store.is_unity_catalog:
        raise CupolaError("Unity Catalog cannot search by tag, so delete its versions there")
    client, tagged = runs.client, f"tags.`{IDENTITY_TAG}` = '{identity}'"
    # A search leaves out the aliases.
    found = search_versions(runs, tagged)
    ours: list[Any] = [client.get_model_version(each.name, each.version) for each in found]
    experiments = {client.get_run(version.run_id).info.experiment_id for version in ours}
    if usual := client.get_experiment_by_name(experiment_name):
        experiments.add(usual.experiment_id)
    logged = list(client.search_logged_models(sorted(experiments), tagged)) if experiments else []
    of_its_runs = [
        version
        for run_id in {model.source_run_id for model in logged}
        for version in search_versions(runs, f"run_id = '{run_id}'")
    ]
    is_in_use = any(
        version.aliases or version.current_stage in ("Staging", "Production") for version in ours
    ) or any(version.tags.get(IDENTITY_TAG) != identity for version in of_its_runs)
    # MLflow's `copy_model_version` copies the tags too, but gives the copy another source.
    is_in_use = is_in_use or any(version.source.startswith("models:/") for version in ours)
    return ModelCopy(runs, ours, logged, is_in_use)


def _sizes(files: Any, folder: str | None = None) -> Iterator[int]:
    for entry in files.list_artifacts(folder):
        if entry.is_dir:
            yield from _sizes(files, entry.path)
        else:
            yield entry.file_size or 0
