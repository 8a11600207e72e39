"""Puts XGBoost and LightGBM behind one interface, for local, distributed and trial fits alike."""

from cupola.core.errors import CupolaError, did_you_mean
from cupola.ml.learners.base import Learner
from cupola.ml.learners.lightgbm_learner import LightGBM
from cupola.ml.learners.xgboost_learner import XGBoost

LEARNERS: dict[str, Learner] = {learner.name: learner for learner in (XGBoost(), LightGBM())}


def find_learner(name: str) -> Learner:
    """Return the learner of this name, or raise if there is none."""
    if name not in LEARNERS:
        raise CupolaError(
            f"learner= is 'xgboost' or 'lightgbm'; got {name!r}.{did_you_mean(str(name), LEARNERS)}"
        )
    return LEARNERS[name]
