"""Makes XGBoost note on a booster what decides its predictions and would otherwise be lost.

A bare booster shows no sign of its missing marker, of its offset column, of the form of its
training data, or of having been trained further after an early stop. By the time that an adapter is
given the booster, its estimator and its data may be gone.
"""

import sys
from types import ModuleType
from typing import Any

import numpy as np

from cupola_adapters.native.hooks import call_after, on_import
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


def _after_slicing_matrix(part: Any, matrix: Any, *args: Any, **kwargs: Any) -> None:
    part._cupola_notes = _notes_of(matrix)


def _notes_of(matrix: Any) -> dict[str, Any]:
    missing = missing_marker(getattr(matrix, "missing", None))
    return {"missing": missing, **getattr(matrix, "_cupola_notes", {})}


def _after_update(_: None, booster: Any, dtrain: Any, *args: Any, **kwargs: Any) -> None:
    """Note what the training data was like, in place of what earlier data was like."""
    notes = dict.fromkeys(("is_sparse", "trained_on_codes", "keeps_unicode"))
    write_notes(booster, **(notes | _notes_of(dtrain)))


def _after_early_stopping(booster: Any, *args: Any, **kwargs: Any) -> None:
    if hasattr(booster, "num_boosted_rounds"):  # xgboost.cv passes all its folds as one object.
        write_notes(booster, stopped_at=booster.num_boosted_rounds())


def _hook_core(module: ModuleType) -> None:
    call_after(module.DMatrix, "__init__", _after_making_matrix)
    call_after(module.QuantileDMatrix, "__init__", _after_making_matrix)
    call_after(module.DMatrix, "slice", _after_slicing_matrix)
    call_after(module.Booster, "update", _after_update)
    call_after(module.Booster, "boost", _after_update)


def _hook_callbacks(module: ModuleType) -> None:
    call_after(module.EarlyStopping, "after_training", _after_early_stopping)


def _hook_sklearn(module: ModuleType) -> None:
    call_after(module.XGBModel, "get_booster", _after_get_booster)


def _hook_spark(module: ModuleType) -> None:
    call_after(module._SparkXGBModel, "get_booster", _after_get_booster)
    watch_fits(module)


def keep_settings_on_boosters() -> None:
    """Add the hooks now, or once XGBoost is imported, which scoring often does without."""
    on_import(
        {
            "xgboost.core": _hook_core,
            "xgboost.callback": _hook_callbacks,
            "xgboost.sklearn": _hook_sklearn,
            "xgboost.spark.core": _hook_spark,
        }
    )
