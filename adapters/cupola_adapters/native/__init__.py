"""Puts XGBoost and LightGBM behind one interface. Neither is imported until it is used."""

from typing import Any

from cupola.core.errors import CupolaError
from cupola_adapters.learners import LEARNERS
from cupola_adapters.native.base import BoosterInfo

_PREDICTING_METHODS = (
    "predict",
    "predict_proba",
    "transform",
    "_transform",
    "_get_predict_func",
    "_post_transform",
)

for _learner in LEARNERS.values():
    _learner.model.install_hooks()


def recover(booster: Any, as_classifier: bool = False) -> BoosterInfo:
    """Read all that can be known from a booster, or from the estimator that holds one.

    Args:
        as_classifier: Whether the user gave classes or a threshold. A classifying objective then
            gives labels and probabilities, even where the object itself predicts a number.
    """
    for kind in type(booster).__mro__:
        if learner := LEARNERS.get(_package(kind)):
            _refuse_overrides(booster)
            return learner.model.recover(booster, as_classifier)
    titles = " or ".join(learner.title for learner in LEARNERS.values())
    raise CupolaError(
        f"BoosterModelAdapter cannot use a {type(booster).__name__}. Give it an {titles} "
        "booster, its fitted scikit-learn wrapper, or a fitted SparkXGB model."
    )


def _refuse_overrides(fitted: Any) -> None:
    """Refuse a user's own way to predict: no sample of rows shows that it changes nothing."""
    for method in _PREDICTING_METHODS:
        owner = next((kind for kind in type(fitted).__mro__ if method in vars(kind)), None)
        if method in vars(fitted) or (owner and _package(owner) not in {*LEARNERS, "pyspark"}):
            raise CupolaError(
                f"This {type(fitted).__name__} has its own {method}(), which BoosterModelAdapter "
                "would skip. Wrap it in a ModelAdapter of your own, or pass its booster to score "
                "the trees alone."
            )


def _package(kind: type) -> str:
    return kind.__module__.partition(".")[0]
