"""XGBoost and LightGBM behind one interface. Neither is imported until it is used."""

from typing import Any

from cupola.core.errors import CupolaError
from cupola_adapters.native.base import NativeModel, Recovered
from cupola_adapters.native.lightgbm_model import LightGBMModel
from cupola_adapters.native.xgboost_hooks import keep_settings_on_boosters
from cupola_adapters.native.xgboost_model import XGBoostModel

LEARNERS: dict[str, type[NativeModel]] = {"xgboost": XGBoostModel, "lightgbm": LightGBMModel}

keep_settings_on_boosters()


def recover(booster: Any, as_classifier: bool = False) -> Recovered:
    """Read all that can be known from a booster, or from the estimator that holds one."""
    for kind in type(booster).__mro__:
        if learner := LEARNERS.get(kind.__module__.partition(".")[0]):
            return learner.recover(booster)
    raise CupolaError(
        f"BoosterModelAdapter cannot use a {type(booster).__name__}. Give it an XGBoost or "
        "LightGBM booster, its fitted scikit-learn wrapper, or a fitted SparkXGB model."
    )
