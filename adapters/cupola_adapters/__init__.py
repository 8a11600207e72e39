"""Provides the model adapter for boosted trees."""

from cupola_adapters.adapter import BoosterModelAdapter

__all__ = ["BoosterModelAdapter"]
