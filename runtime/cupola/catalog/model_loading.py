"""Loads a stored model so that it knows which version it is."""

from pathlib import Path
from typing import Any

from cupola.catalog.records import Version


def load_version(version: Version, folder: Path) -> Any:
    """Load the adapter in a version's folder, and set its `stored_version`."""
    from palantir_models import ModelAdapter

    adapter = ModelAdapter.load_from(folder)
    adapter.stored_version = version.number
    return adapter
