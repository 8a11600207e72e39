"""The one table of metrics."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import numpy as np

from cupola.core.errors import CupolaError, did_you_mean
from cupola_adapters.native.base import Floats

Direction = Literal["minimize", "maximize"]
Formula = Callable[[Floats, Floats, Floats | None], float]
"""Of labels, predictions and weights. A classifier's are codes, and probabilities by class."""

_RISING = re.compile(
    r"(auc\w*|map|ndcg|pre|ams|average_precision|r2|accuracy|f1|precision|recall)(@.*|-)?"
)


@dataclass(frozen=True)
class Metric:
    name: str
    direction: Direction
    formula: Formula | None
    """None where the learner's own figure is used."""
    watched: str | None
    """What stands for it round by round, among the metrics that the learners compute."""

    def is_better(self, score: float, than: float) -> bool:
        return score > than if self.direction == "maximize" else score < than


def direction_of(name: str) -> Direction:
    """For our names and the learners' own."""
    return "maximize" if _RISING.fullmatch(name) else "minimize"


def direction_for(metric: str | None, given: Direction | None) -> Direction:
    """A known metric has its own, and any other needs one. A nameless score is minimised."""
    if given not in (None, "minimize", "maximize"):
        raise CupolaError(f"direction= is 'minimize' or 'maximize'; got {given!r}.")
    name = _SPELLINGS.get(str(metric).lower(), str(metric).lower())
    if name.partition("@")[0] in _METRICS or _RISING.fullmatch(name):
        if given not in (None, direction_of(name)):
            raise CupolaError(f"One must {direction_of(name)} {name}. Leave direction= out.")
        return direction_of(name)
    if metric and not given and not name.endswith(("loss", "error")):
        raise CupolaError(
            f"Is {metric} to be low or high? Pass direction='minimize' or 'maximize'."
        )
    return given or "minimize"


def find_metric(
    metric: str | Callable[..., float],
    family: str,
    direction: Direction | None = None,
    threshold: float | None = None,
) -> Metric:
    if callable(metric):
        name = getattr(metric, "__name__", "score").replace("<lambda>", "score")
        direction = direction_for(None if direction else name, direction)
        return Metric(name, direction, lambda y, p, _: float(metric(y, p)), None)
    name = _SPELLINGS.get(metric.lower(), metric.lower())
    suited = [known for known, (of, *_) in _METRICS.items() if of == family]
    base, _, depth = name.partition("@")
    if base not in suited or (depth and not (family == "ranking" and depth.isdecimal())):
        raise CupolaError(
            f"{metric!r} is not a metric for {family}.{did_you_mean(name, suited)} "
            f"Choose from {', '.join(suited)}, or pass a function."
        )
    _, formula, watched = _METRICS[base]
    if threshold and (decided := formula) and base in ("accuracy", "f1"):
        formula = partial(_at_threshold, decided, threshold)
    return Metric(name, direction_for(name, direction), formula, watched or name)


def _sklearn(function: str, **options: Any) -> Formula:
    def formula(labels: Floats, predictions: Floats, weights: Floats | None) -> float:
        from sklearn import metrics

        score = getattr(metrics, function)(labels, predictions, sample_weight=weights, **options)
        return float(score)

    return formula


def _at_threshold(
    formula: Formula,
    threshold: float,
    labels: Floats,
    probabilities: Floats,
    weights: Floats | None,
) -> float:
    second = probabilities if probabilities.ndim == 1 else probabilities[:, 1]
    return formula(labels, second > threshold, weights)


def _class_count(probabilities: Floats) -> int:
    return 2 if probabilities.ndim == 1 else int(probabilities.shape[1])


def _winners(probabilities: Floats) -> Floats:
    winners: Floats = probabilities > 0.5 if probabilities.ndim == 1 else probabilities.argmax(1)
    return winners.astype(np.int64)


def _auc(labels: Floats, probabilities: Floats, weights: Floats | None) -> float:
    """With several classes, the mean over those present of each against the rest."""
    present = np.unique(labels).astype(np.int64)
    if len(present) < 2:
        return math.nan
    area = _sklearn("roc_auc_score")
    if probabilities.ndim == 1:
        return area(labels, probabilities, weights)
    return float(np.mean([area(labels == k, probabilities[:, k], weights) for k in present]))


def _logloss(labels: Floats, probabilities: Floats, weights: Floats | None) -> float:
    loss = _sklearn("log_loss", labels=range(_class_count(probabilities)))
    return loss(labels, probabilities, weights)


def _accuracy(labels: Floats, probabilities: Floats, weights: Floats | None) -> float:
    return _sklearn("accuracy_score")(labels, _winners(probabilities), weights)


def _f1(labels: Floats, probabilities: Floats, weights: Floats | None) -> float:
    average = "binary" if probabilities.ndim == 1 else "macro"
    score = _sklearn("f1_score", average=average, zero_division=0)
    return score(labels, _winners(probabilities), weights)


_METRICS: dict[str, tuple[str, Formula | None, str | None]] = {
    "rmse": ("regression", _sklearn("root_mean_squared_error"), None),
    "mse": ("regression", _sklearn("mean_squared_error"), "rmse"),
    "r2": ("regression", _sklearn("r2_score"), "rmse"),
    "mae": ("regression", _sklearn("mean_absolute_error"), None),
    "mape": ("regression", _sklearn("mean_absolute_percentage_error"), None),
    "pinball": ("regression", None, None),
    "poisson": ("regression", None, None),
    "logloss": ("classification", _logloss, None),
    "auc": ("classification", _auc, None),
    # These two move in steps, so a fit that watched them would stop on a plateau.
    "accuracy": ("classification", _accuracy, "logloss"),
    "f1": ("classification", _f1, "logloss"),
    "ndcg": ("ranking", None, None),
    "map": ("ranking", None, None),
}
_SPELLINGS = {"roc_auc": "auc", "log_loss": "logloss"}
