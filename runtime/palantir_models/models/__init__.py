"""Exports the adapter classes under the second path at which Foundry has them."""

from palantir_models._adapter import ModelAdapter
from palantir_models._state import ModelStateReader, ModelStateWriter
from palantir_models.models._types import CondaDependency, ModelVersionChangeType, PythonEnvironment
from palantir_models.transforms import WritableModel

__all__ = [
    "CondaDependency",
    "ModelAdapter",
    "ModelStateReader",
    "ModelStateWriter",
    "ModelVersionChangeType",
    "PythonEnvironment",
    "WritableModel",
]
