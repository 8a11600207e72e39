"""Helpers that Foundry ships beside its API."""
