"""Cupola: Foundry-style transforms, boosted trees and batch scoring on Spark."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cupola.catalog.workspace import Workspace as Workspace
    from cupola.core.errors import CupolaError as CupolaError
    from cupola.ml.scoring import score as score
    from cupola_adapters import BoosterModelAdapter as BoosterModelAdapter

# Lazy, because `transforms` imports `cupola.core` and most of these import `transforms`.
_HOMES = {
    "BoosterModelAdapter": "cupola_adapters",
    "CupolaError": "cupola.core.errors",
    "Workspace": "cupola.catalog.workspace",
    "score": "cupola.ml.scoring",
}
__all__ = ["BoosterModelAdapter", "CupolaError", "Workspace", "score"]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'cupola' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
