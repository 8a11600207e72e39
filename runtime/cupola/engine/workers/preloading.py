"""Imports in a worker what its earlier jobs imported, so that later jobs inherit it ready."""

import sys
import warnings
from collections.abc import Iterable
from contextlib import suppress
from importlib import import_module

from cupola.core.user_modules import OWN_PACKAGES

# Importing these starts nothing that a fork would break.
_LIBRARIES = {
    *("duckdb", "lightgbm", "llvmlite", "numpy", "optuna", "pandas", "polars", "pyarrow"),
    *("pyspark", "scipy", "sklearn", "xgboost"),
}
# Cupola imports these for some jobs, which would give `pyarrow.csv`, say, only to later ones.
_FOR_EVERY_JOB = (
    "cupola.engine.workers.job_process",
    *("pyarrow.csv", "pyarrow.dataset", "pyarrow.json"),
)


def preload(imported_by_a_job: Iterable[str]) -> None:
    """Import what every job needs, and those of these modules that a job can do no more with."""
    for name in _FOR_EVERY_JOB:
        import_module(name)
    for name in sorted(imported_by_a_job):  # A package comes before its modules.
        if _is_harmless(name):
            with suppress(Exception), warnings.catch_warnings(action="ignore"):
                import_module(name)


def _is_harmless(name: str) -> bool:
    """Tell whether a module is Cupola's, a known library, or one that its package offers anyway.

    `sklearn.tree` works after `import sklearn`. `pyarrow.feather` needs an import of its own, and
    `sklearn.experimental.enable_iterative_imputer` changes another module.
    """
    library = name.partition(".")[0]
    if library in OWN_PACKAGES or name in _LIBRARIES:
        return True
    package, _, last = name.rpartition(".")
    return library in _LIBRARIES and package in sys.modules and last in dir(sys.modules[package])
