"""Loading a stored model so that it knows which version it is."""

from pathlib import Path
from typing import Any

from cupola.catalog.records import Version


def load_version(version: Version, folder: Path) -> Any:
    from palantir_models import ModelAdapter

    adapter = ModelAdapter.load_from(folder)
    adapter.stored_version = version.number
    return adapter
