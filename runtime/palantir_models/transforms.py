"""Models as inputs and outputs of a transform."""

import atexit
import re
import shutil
from pathlib import Path
from tempfile import mkdtemp
from typing import Any, Protocol

from cupola.core.errors import CupolaError
from palantir_models._adapter import ModelAdapter
from palantir_models._distributed import DistributedInferenceWrapper
from palantir_models.experiments import ErrorHandlerType, Experiment
from transforms.api import FileSystem, Param
from transforms.api._platform import placeholder

__all__ = [
    "DistributedInferenceWrapper",
    "ModelAdapter",
    "ModelInput",
    "ModelOutput",
    "WritableModel",
    "copy_model_to_driver",
]

_MAX_NAME_LENGTH = 255


class ModelInput(Param):
    """The function receives the loaded adapter: the newest version, or `model_version`:
    a number or "champion".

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
        branch: str | None = None,
        path: str | None = None,
    ) -> None:
        super().__init__(alias, path, branch=branch)
        if sidecar_resources and not use_sidecar:
            raise ValueError("sidecar_resources needs use_sidecar=True.")
        self.version = int(str(model_version)) if str(model_version).isdecimal() else model_version


class ModelOutput(Param):
    """The function receives a `WritableModel`. `registered_name` is its name in MLflow."""

    kind = "model"
    is_output = True
    registered_name: str | None = None

    def __init__(
        self,
        alias: str | None = None,
        *,
        path: str | None = None,
        registered_name: str | None = None,
    ) -> None:
        super().__init__(alias, path)
        if registered_name is not None:
            check_registered_name(registered_name)
            self.registered_name = registered_name


def check_registered_name(name: object) -> None:
    """Refuse a name that MLflow's registry cannot hold, or that `models:/` cannot address."""
    is_valid = isinstance(name, str) and name.isprintable() and 0 < len(name) <= _MAX_NAME_LENGTH
    if not is_valid or re.search(r"""[/:@?#"]|^[\s.]|\s$""", str(name)):
        raise CupolaError(
            f"MLflow cannot name a model {name!r}. Give up to {_MAX_NAME_LENGTH} characters, such "
            'as "catalog.schema.model". Leave out slashes, colons and the signs @ ? # ".'
        )


class WritableModel(Protocol):
    @property
    def champion(self) -> Any:
        """The promoted adapter, or None."""

    def publish(
        self,
        model_adapter: ModelAdapter,
        experiment: Experiment | None = None,
        promote: bool = False,
        **notes: Any,
    ) -> None:
        """Stage a new version. It is committed with the job's other outputs, or not at all."""

    def create_experiment(
        self, name: str, error_handler_type: ErrorHandlerType = ErrorHandlerType.WARN
    ) -> Experiment: ...


def copy_model_to_driver(filesystem: FileSystem) -> str:
    """Copy a dataset's files to a local folder, which lasts until the process ends."""
    folder = mkdtemp(prefix="cupola-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    for file in filesystem.ls(show_hidden=True):
        Path(folder, file.path).parent.mkdir(parents=True, exist_ok=True)
        with filesystem.open(file.path, "rb") as source, Path(folder, file.path).open("wb") as copy:
            shutil.copyfileobj(source, copy)
    return folder


def __getattr__(name: str) -> Any:
    """`evaluation`, and the inputs for hosted language models."""
    if (
        name == "evaluation"
        or name.endswith("LanguageModelInput")
        or name.endswith("EmbeddingModelInput")
    ):
        return placeholder(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
