"""Making XGBoost note on a booster what decides its predictions and would otherwise be lost.

A bare booster shows no sign of its missing marker, of its offset column, of having been fitted on
sparse rows, or of having been trained further after an early stop. By the time that an adapter is
given the booster, its estimator and its data may be gone.
"""

import sys
from collections.abc import Callable, Sequence
from functools import wraps
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

from cupola_adapters.native.versions import parse_version
from cupola_adapters.native.xgboost_notes import missing_marker, remember_fit, write_notes
from cupola_adapters.spark_fits import watch_fits

_FIRST_TO_KEEP_UNICODE = (3, 4, 1)


def _after_get_booster(booster: Any, fitted: Any) -> None:
    remember_fit(fitted, booster)


def _after_making_matrix(_: None, matrix: Any, data: Any = None, *args: Any, **kwargs: Any) -> None:
    from scipy.sparse import issparse

    # Where the matrix stores zeros too, a zero was a number, and only NaN can mean missing.
    if issparse(data) and data.tocsr().data.all():
        matrix._cupola_is_sparse = True
    elif hasattr(data, "columns"):
        version = parse_version(sys.modules["xgboost"].__version__)
        if version >= _FIRST_TO_KEEP_UNICODE and "c" in (matrix.feature_types or ()):
            matrix._cupola_keeps_unicode = True


def _after_update(_: None, booster: Any, dtrain: Any, *args: Any, **kwargs: Any) -> None:
    write_notes(
        booster,
        missing=missing_marker(getattr(dtrain, "missing", None)),
        is_sparse=getattr(dtrain, "_cupola_is_sparse", None),
        keeps_unicode=getattr(dtrain, "_cupola_keeps_unicode", None),
    )


def _after_early_stopping(booster: Any, *args: Any, **kwargs: Any) -> None:
    if hasattr(booster, "num_boosted_rounds"):  # xgboost.cv passes all its folds as one object.
        write_notes(booster, stopped_at=booster.num_boosted_rounds())


# By module: a class, its method, and what to call with that method's result and arguments.
_HOOKS: dict[str, list[tuple[str, str, Callable[..., None]]]] = {
    "xgboost.core": [
        ("DMatrix", "__init__", _after_making_matrix),
        ("QuantileDMatrix", "__init__", _after_making_matrix),
        ("Booster", "update", _after_update),
    ],
    "xgboost.callback": [("EarlyStopping", "after_training", _after_early_stopping)],
    "xgboost.sklearn": [("XGBModel", "get_booster", _after_get_booster)],
    "xgboost.spark.core": [("_SparkXGBModel", "get_booster", _after_get_booster)],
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
