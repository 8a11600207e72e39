"""Keeps what a booster would forget about its training, as JSON in one of its attributes."""

import json
import math
from typing import Any

_ATTRIBUTE = "cupola_fit"


def read_notes(booster: Any) -> dict[str, Any]:
    """Return the notes that `write_notes` left on a booster."""
    return dict(json.loads(booster.attr(_ATTRIBUTE) or "{}"))


def write_notes(booster: Any, **notes: Any) -> None:
    """Add notes to a booster, and remove those that are given as None."""
    before = read_notes(booster)
    after = {name: value for name, value in (before | notes).items() if value is not None}
    if after != before:
        booster.set_attr(**{_ATTRIBUTE: json.dumps(after) if after else None})


def remember_fit(fitted: Any, booster: Any) -> None:
    """Note on an estimator's booster the settings that it would otherwise lose."""
    notes = {name: value for name, value in fit_settings(fitted).items() if value is not None}
    stopped_early = sklearn_model(fitted).early_stopping_rounds and booster.attr("best_iteration")
    if stopped_early and "stopped_at" not in read_notes(booster):
        notes["stopped_at"] = booster.num_boosted_rounds()
    write_notes(booster, **notes)


def fit_settings(fitted: Any) -> dict[str, Any]:
    """Return the settings that live on an estimator and not in its booster."""
    settings: dict[str, Any] = {"missing": missing_marker(sklearn_model(fitted).missing)}
    if is_spark_model(fitted):
        params = {param.name: value for param, value in fitted.extractParamMap().items()}
        if columns := params["features_cols"]:
            settings["features"] = columns
        else:
            settings["vector"] = params["featuresCol"]
        settings["offset"] = params.get("base_margin_col") or None
        settings["is_sparse"] = params["enable_sparse_data_optim"] or None
        settings["trained_on_codes"] = True  # Spark hands over only numbers.
    return settings


def missing_marker(missing: float | None) -> float | None:
    """Return the number that stands for missing, or None if only NaN does."""
    return None if missing is None or math.isnan(missing) else float(missing)


def is_spark_model(fitted: Any) -> bool:
    """Tell whether this is a fitted SparkXGB model."""
    return hasattr(fitted, "_xgb_sklearn_model")


def sklearn_model(fitted: Any) -> Any:
    """Return the scikit-learn wrapper through which an estimator predicts."""
    return fitted._xgb_sklearn_model if is_spark_model(fitted) else fitted
