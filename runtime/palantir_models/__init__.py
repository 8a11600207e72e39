"""Provides Foundry's model API outside Foundry. By convention it is imported as `pm`.

A model is published as a `ModelAdapter`, which says how to store it and how to predict with it.
"""

from palantir_models import transforms
from palantir_models._adapter import ModelAdapter
from palantir_models._api import FileSystem, ModelApi, NDArray, Pandas, Parameter, Spark
from palantir_models._auto_serialize import auto_serialize
from palantir_models._state import ModelStateReader, ModelStateWriter
from palantir_models.serializers import ModelSerializer
from transforms.api._platform import placeholder

MediaReference = placeholder("palantir_models.MediaReference")
Object = placeholder("palantir_models.Object")
ObjectSet = placeholder("palantir_models.ObjectSet")

__all__ = [
    "FileSystem",
    "ModelAdapter",
    "ModelApi",
    "ModelSerializer",
    "ModelStateReader",
    "ModelStateWriter",
    "NDArray",
    "Pandas",
    "Parameter",
    "Spark",
    "auto_serialize",
    "transforms",
]
