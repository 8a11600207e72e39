"""Foundry's transforms API, as Cupola provides it."""
