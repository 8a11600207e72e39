"""Provides the helpers that Foundry ships beside its API."""
