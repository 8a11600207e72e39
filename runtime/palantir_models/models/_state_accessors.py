"""Provides a private path of Foundry's that users' code imports."""

from palantir_models._state import ModelStateReader, ModelStateWriter

__all__ = ["ModelStateReader", "ModelStateWriter"]
