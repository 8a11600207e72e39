"""Making XGBoost note on a booster what decides its predictions and would otherwise be lost.

A bare booster shows no sign of its missing marker, of its offset column, of the form of its
training data, or of having been trained further after an early stop. By the time that an adapter is
given the booster, its estimator and its data may be gone.
"""

import sys
from collections.abc import Callable, Sequence
from functools import wraps
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from cupola_adapters.native.versions import parse_version
from cupola_adapters.native.xgboost_notes import missing_marker, remember_fit, write_notes
from cupola_adapters.spark_fits import watch_fits

_FIRST_TO_KEEP_UNICODE = (3, 4, 1)


def _after_get_booster(booster: Any, fitted: Any) -> None:
    remember_fit(fitted, booster)


def _after_making_matrix(_: None, matrix: Any, data: Any = None, *args: Any, **kwargs: Any) -> None:
    from scipy.sparse import issparse

    notes: dict[str, bool] = {}
    # Where the matrix stores zeros too, a zero was a number, and only NaN can mean missing.
    if issparse(data) and data.tocsr().data.all():
        notes["is_sparse"] = True
    if data is not None and "c" in (matrix.feature_types or ()) and matrix.feature_names:
        dtypes = getattr(data, "dtypes", [getattr(data, "dtype", None)])
        if all(isinstance(dtype, np.dtype) for dtype in dtypes):
            notes["trained_on_codes"] = True
        elif parse_version(sys.modules["xgboost"].__version__) >= _FIRST_TO_KEEP_UNICODE:
            notes["keeps_unicode"] = True
    matrix._cupola_notes = notes


def _after_update(_: None, booster: Any, dtrain: Any, *args: Any, **kwargs: Any) -> None:
    """Note what the training data was like, in place of what earlier data was like."""
    notes = dict.fromkeys(("is_sparse", "trained_on_codes", "keeps_unicode"))
    notes |= getattr(dtrain, "_cupola_notes", {})
    write_notes(booster, missing=missing_marker(getattr(dtrain, "missing", None)), **notes)


def _after_early_stopping(booster: Any, *args: Any, **kwargs: Any) -> None:
    if hasattr(booster, "num_boosted_rounds"):  # xgboost.cv passes all its folds as one object.
        write_notes(booster, stopped_at=booster.num_boosted_rounds())


class _Hook(NamedTuple):
    class_name: str
    method: str
    call: Callable[..., None]
    """Is given the method's result, then its arguments."""


_HOOKS = {
    "xgboost.core": [
        _Hook("DMatrix", "__init__", _after_making_matrix),
        _Hook("QuantileDMatrix", "__init__", _after_making_matrix),
        _Hook("Booster", "update", _after_update),
    ],
    "xgboost.callback": [_Hook("EarlyStopping", "after_training", _after_early_stopping)],
    "xgboost.sklearn": [_Hook("XGBModel", "get_booster", _after_get_booster)],
    "xgboost.spark.core": [_Hook("_SparkXGBModel", "get_booster", _after_get_booster)],
}


def keep_settings_on_boosters() -> None:
    """Add the hooks now, or once XGBoost is imported, which scoring often does without."""
    for name in _HOOKS.keys() & sys.modules.keys():
        _add_hooks(sys.modules[name])
    sys.meta_path.insert(0, _HookOnImport())


class _HookOnImport:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in _HOOKS or not (spec := PathFinder.find_spec(name, path)):
            return None
        loader: Any = spec.loader
        execute = loader.exec_module

        def execute_and_hook(module: ModuleType) -> None:
            execute(module)
            _add_hooks(module)

        loader.exec_module = execute_and_hook
        return spec


def _add_hooks(module: ModuleType) -> None:
    for class_name, method, hook in _HOOKS[module.__name__]:
        owner = getattr(module, class_name)
        setattr(owner, method, _followed_by(getattr(owner, method), hook))
    if module.__name__ == "xgboost.spark.core":
        watch_fits(module)


def _followed_by(method: Callable[..., Any], hook: Callable[..., None]) -> Callable[..., Any]:
    @wraps(method)
    def hooked(*args: Any, **kwargs: Any) -> Any:
        result = method(*args, **kwargs)
        hook(result, *args, **kwargs)
        return result

    return hooked
