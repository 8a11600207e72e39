"""Foundry's model API, as Cupola provides it."""

from palantir_models import transforms
from palantir_models._adapter import ModelAdapter
from palantir_models._api import Pandas, Parameter, Spark
from palantir_models._auto_serialize import auto_serialize
from palantir_models._state import ModelStateReader, ModelStateWriter
from palantir_models.serializers import ModelSerializer

__all__ = [
    "ModelAdapter",
    "ModelSerializer",
    "ModelStateReader",
    "ModelStateWriter",
    "Pandas",
    "Parameter",
    "Spark",
    "auto_serialize",
    "transforms",
]
