"""Making XGBoost's `get_booster()` keep the settings that live on the estimator.

`missing` and the offset column decide what a model predicts, and a bare booster shows no sign of
them. By the time that an adapter is given the booster, its estimator may be gone.
"""

import sys
from collections.abc import Sequence
from functools import wraps
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

from cupola_adapters.native.xgboost_model import remember_fit

_ESTIMATORS = {"xgboost.sklearn": "XGBModel", "xgboost.spark.core": "_SparkXGBModel"}


def keep_settings_on_boosters() -> None:
    """Wrap `get_booster` now, or once XGBoost is imported, which scoring often does without."""
    for name in _ESTIMATORS.keys() & sys.modules.keys():
        _wrap_get_booster(sys.modules[name])
    sys.meta_path.insert(0, _WrapOnImport())


class _WrapOnImport:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in _ESTIMATORS or not (spec := PathFinder.find_spec(name, path)):
            return None
        loader: Any = spec.loader
        execute = loader.exec_module

        def execute_and_wrap(module: ModuleType) -> None:
            execute(module)
            _wrap_get_booster(module)

        loader.exec_module = execute_and_wrap
        return spec


def _wrap_get_booster(module: ModuleType) -> None:
    estimator = getattr(module, _ESTIMATORS[module.__name__])
    plain = estimator.get_booster

    @wraps(plain)
    def get_booster(fitted: Any) -> Any:
        booster = plain(fitted)
        remember_fit(fitted, booster)
        return booster

    estimator.get_booster = get_booster
