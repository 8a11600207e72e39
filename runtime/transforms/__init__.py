"""Foundry's transforms API, as Cupola provides it."""

from transforms import api as api
