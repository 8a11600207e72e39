"""Models as inputs and outputs of a transform."""

from typing import Any, Protocol

from palantir_models._adapter import ModelAdapter
from palantir_models._distributed import DistributedInferenceWrapper
from palantir_models.experiments import Experiment
from transforms.api import Param

__all__ = [
    "DistributedInferenceWrapper",
    "ModelAdapter",
    "ModelInput",
    "ModelOutput",
    "WritableModel",
]


class ModelInput(Param):
    """The function receives the loaded adapter: the newest version, or `model_version`.

    The sidecar arguments are accepted for Foundry's sake; the model runs in the job's process.
    """

    kind = "model"

    def __init__(
        self,
        alias: str | None = None,
        model_version: int | str | None = None,
        use_sidecar: bool = False,
        sidecar_resources: Any = None,
        *,
        path: str | None = None,
    ) -> None:
        super().__init__(alias, path, description=None)
        if model_version is not None:
            if not str(model_version).isdecimal():
                raise ValueError(
                    f"model_version={model_version!r} is not a version here. "
                    f"Use a number from `cupola log {self.alias}`."
                )
            self.version = int(model_version)


class ModelOutput(Param):
    """The function receives a `WritableModel`."""

    kind = "model"
    is_output = True

    def __init__(self, alias: str | None = None, *, path: str | None = None) -> None:
        super().__init__(alias, path, description=None)


class WritableModel(Protocol):
    def publish(
        self, model_adapter: ModelAdapter, experiment: Experiment | None = None, **notes: Any
    ) -> None:
        """Stage a new version. It is committed with the job's other outputs, or not at all."""

    def create_experiment(self, name: str) -> Experiment: ...
