"""Exports the adapter classes under the second path at which Foundry has them."""

from typing import Any

from palantir_models._adapter import ModelAdapter
from palantir_models._state import ModelStateReader, ModelStateWriter
from palantir_models.models._types import CondaDependency, ModelVersionChangeType, PythonEnvironment
from palantir_models.transforms import WritableModel
from transforms.api._platform import placeholder

__all__ = [
    "CondaDependency",
    "ModelAdapter",
    "ModelStateReader",
    "ModelStateWriter",
    "ModelVersionChangeType",
    "PythonEnvironment",
    "WritableModel",
]


def __getattr__(name: str) -> Any:
    """Return a placeholder for the class of a hosted language model."""
    if name.endswith(("LanguageModel", "EmbeddingModel")):
        return placeholder(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
