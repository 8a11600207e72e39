"""Cupola runs Foundry-style transforms, trains boosted trees and scores in batch on Spark."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from cupola.core.openmp import limit_spinning

if TYPE_CHECKING:
    from cupola.core.errors import ChecksFailedError as ChecksFailedError
    from cupola.core.errors import ConflictError as ConflictError
    from cupola.core.errors import CupolaError as CupolaError
    from cupola.core.errors import NotFoundError as NotFoundError
    from cupola.ml.evaluation.drift import drift as drift
    from cupola.ml.evaluation.evaluate import compare as compare
    from cupola.ml.evaluation.evaluate import evaluate as evaluate
    from cupola.ml.scoring import score as score
    from cupola.ml.splitting import split as split
    from cupola.ml.training.train import train as train
    from cupola.ml.tuning.boosters.tune import tune as tune
    from cupola.ml.tuning.search.search import search as search
    from cupola.ml.tuning.search.spaces import choice as choice
    from cupola.ml.tuning.search.spaces import loguniform as loguniform
    from cupola.ml.tuning.search.spaces import randint as randint
    from cupola.ml.tuning.search.spaces import uniform as uniform
    from cupola.project.listener import BuildListener as BuildListener
    from cupola.project.project import Project as Project
    from cupola.tracking.run_logger import register as register
    from cupola.workspace import Workspace as Workspace
    from cupola_adapters import BoosterModelAdapter as BoosterModelAdapter

# Lazy, because `transforms` imports `cupola.core` and most of these import `transforms`.
_MODULE_OF = {
    "BoosterModelAdapter": "cupola_adapters",
    "BuildListener": "cupola.project.listener",
    "Project": "cupola.project.project",
    "Workspace": "cupola.workspace",
    "compare": "cupola.ml.evaluation.evaluate",
    "drift": "cupola.ml.evaluation.drift",
    "evaluate": "cupola.ml.evaluation.evaluate",
    "register": "cupola.tracking.run_logger",
    "score": "cupola.ml.scoring",
    "search": "cupola.ml.tuning.search.search",
    "split": "cupola.ml.splitting",
    "train": "cupola.ml.training.train",
    "tune": "cupola.ml.tuning.boosters.tune",
    **dict.fromkeys(
        ["ChecksFailedError", "ConflictError", "CupolaError", "NotFoundError"], "cupola.core.errors"
    ),
    **dict.fromkeys(
        ["choice", "loguniform", "randint", "uniform"], "cupola.ml.tuning.search.spaces"
    ),
}
__all__ = list(_MODULE_OF)

limit_spinning()


def __getattr__(name: str) -> Any:
    """Import a public name from its module when it is used."""
    if name == "__version__":
        return import_module("importlib.metadata").version("cupola")
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'cupola' has no attribute {name!r}")
    return getattr(import_module(_MODULE_OF[name]), name)
