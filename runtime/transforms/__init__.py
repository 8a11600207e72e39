"""Provides Foundry's transforms API outside Foundry."""

from transforms import api as api
