"""Declares models as inputs and outputs of a transform."""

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
    """Declares a model that a transform reads. The function receives the loaded adapter.

    Args:
        alias: The model's path or resource id.
        model_version: A version number, or "champion" for the promoted one. By default it is the
            newest.
        use_sidecar: Has no effect outside Foundry: the model runs in the job's process.
        sidecar_resources: Has no effect either.
        branch: The branch to read, if it is not the build's.
        path: Another name for `alias`.

    Raises:
        ValueError: `sidecar_resources` is given without `use_sidecar`.

    Example:
        @transform(model=ModelInput("/delay"), rows=Input("/flights"), out=Output("/scored"))
        def score(model, rows, out):
            model.transform_write(rows, out)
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
    """Declares a model that a transform publishes. The function receives a `WritableModel`.

    Args:
        alias: The model's path or resource id.
        path: Another name for `alias`.
        registered_name: The model's name in MLflow's registry.

    Raises:
        CupolaError: MLflow cannot use `registered_name`.

    Example:
        @transform(rows=Input("/flights"), model=ModelOutput("/delay"))
        def fit(rows, model):
            model.publish(DelayAdapter(fit_regression(rows.pandas())))
    """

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
    """Publishes versions of a model. A transform's function receives one for a `ModelOutput`."""

    @property
    def champion(self) -> Any:
        """Return the promoted version's adapter, or None."""

    def publish(
        self,
        model_adapter: ModelAdapter,
        experiment: Experiment | None = None,
        promote: bool = False,
        **notes: Any,
    ) -> None:
        """Stage a new version. It is committed with the job's other outputs, or not at all.

        Args:
            model_adapter: The model.
            experiment: What `create_experiment` returned, to keep with this version.
            promote: Whether this version becomes the champion.
            **notes: Values to record as text among the version's parameters.

        Raises:
            CupolaError: The job has already published this model, or the model cannot be stored.

        Example:
            model.publish(adapter, promote=True)
        """

    def create_experiment(
        self, name: str, error_handler_type: ErrorHandlerType = ErrorHandlerType.WARN
    ) -> Experiment:
        """Start an `Experiment`, in which to log parameters and metrics for `publish`.

        Args:
            name: The run's name.
            error_handler_type: What a logging call does when it fails.

        Example:
            experiment = model.create_experiment("baseline")
        """


def copy_model_to_driver(filesystem: FileSystem) -> str:
    """Copy a dataset's files to a local folder, which lasts until the process ends.

    Args:
        filesystem: The files of a transform's input.

    Example:
        folder = copy_model_to_driver(weights.filesystem())
    """
    folder = mkdtemp(prefix="cupola-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    for file in filesystem.ls(show_hidden=True):
        Path(folder, file.path).parent.mkdir(parents=True, exist_ok=True)
        with filesystem.open(file.path, "rb") as source, Path(folder, file.path).open("wb") as copy:
            shutil.copyfileobj(source, copy)
    return folder


def __getattr__(name: str) -> Any:
    """Return a placeholder for `evaluation`, or for the input of a hosted language model."""
    if (
        name == "evaluation"
        or name.endswith("LanguageModelInput")
        or name.endswith("EmbeddingModelInput")
    ):
        return placeholder(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
