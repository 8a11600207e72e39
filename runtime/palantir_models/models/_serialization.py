"""Provides a private path of Foundry's that users' code imports."""

from palantir_models._state import ModelStateReader, ModelStateWriter
from palantir_models.serializers import ModelSerializer

__all__ = ["ModelSerializer", "ModelStateReader", "ModelStateWriter"]
