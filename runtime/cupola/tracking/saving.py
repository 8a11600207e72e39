"""Writes a model in MLflow's format, with no file of the project that it is written from."""

import inspect
import warnings
from pathlib import Path
from types import ModuleType
from typing import Any

import mlflow.pyfunc


def save_pyfunc(target: Path, loader: ModuleType, data: Path, **options: Any) -> None:
    """Save `data` as a model that `loader` opens. The options are `mlflow.pyfunc.save_model`'s."""
    if "uv_project_path" in inspect.signature(mlflow.pyfunc.save_model).parameters:
        # MLflow would copy pyproject.toml and uv.lock from the current folder. It finds none here.
        options["uv_project_path"] = data
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*An input example was not provided")
        mlflow.pyfunc.save_model(
            str(target), loader_module=loader.__name__, data_path=str(data), **options
        )
