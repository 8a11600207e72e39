"""Defines each metric: the tasks that it suits, the sums that it needs, and its formula."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from cupola.core.record import Direction as Direction
from cupola.ml.metrics import terms
from cupola.ml.metrics.histograms import Histograms, ratio
from cupola.ml.metrics.scored import Scored
from cupola.ml.metrics.sums import Sums, probability_bins, time_bins
from cupola_adapters.arrays import Floats

Term = Callable[..., Floats]
"""Takes scored rows and any argument of the metric, and gives a value for each row or query."""


@dataclass(frozen=True)
class Argument:
    """Describes what may follow an `@` in a metric's name."""

    meaning: str
    is_valid: Callable[[float], bool]
    default: float | None = None
    """The value when none is given, or None to take the model's own."""


@dataclass(frozen=True)
class Definition:
    """Says which sums a metric needs, and how its value follows from them."""

    family: str
    direction: Direction | None
    """None where neither high nor low is better, so that it cannot choose a model."""
    terms: Mapping[str, Term] = field(default_factory=dict)
    """The terms whose weighted means the metric needs."""
    figure: Callable[..., Floats] | None = None
    """Computes each segment's value from the sums, means and argument. None gives the one mean."""
    needs_decisions: bool = False
    bins: Callable[[Scored, int], tuple[Histograms, Histograms | None]] | None = None
    argument: Argument | None = None
    watched: str | None = None
    """The metric that stands for it round by round."""
    is_of_positive_class: bool = False


def _of_bins(figure: Callable[..., Floats]) -> Callable[..., Floats]:
    """Average a figure of each class's histogram over the classes for which it is defined."""

    def averaged(sums: Sums, *argument: Any) -> Floats:
        by_class = figure(sums.bins_by_segment, *argument).reshape(len(sums.segments), -1)
        return ratio(np.nansum(by_class, axis=1), (~np.isnan(by_class)).sum(axis=1))

    return averaged


def _ranked(figure: Callable[..., Floats], **options: Any) -> Definition:
    return Definition(
        "classification", "maximize", figure=_of_bins(figure), bins=probability_bins, **options
    )


def _decided(direction: Direction, figure: Callable[[Sums], Floats], **options: Any) -> Definition:
    """Define a metric of predicted classes, for which early stopping watches log loss.

    These metrics move in steps, so a fit that watched them would stop on a plateau.
    """
    return Definition(
        "classification", direction, {}, figure, needs_decisions=True, watched="logloss", **options
    )


def _accuracy(sums: Sums) -> Floats:
    return ratio(sums.totals["right"].sum(axis=1), sums.totals["actual"].sum(axis=1))


def _right_among(*names: str) -> Definition:
    """Define the share of right decisions: the positive class's, or the mean over several."""

    def figure(sums: Sums) -> Floats:
        among = np.mean([sums.totals[name] for name in names], axis=0)
        shares = ratio(sums.totals["right"], among, 0)
        occurs = sums.totals["labelled"] + sums.totals["chosen"] > 0
        if shares.shape[1] == 2:
            return shares[:, 1]
        return ratio(shares.sum(axis=1, where=occurs), occurs.sum(axis=1))

    return _decided("maximize", figure, is_of_positive_class=True)


def _r2(_: Sums, squared_error: Floats, label: Floats, label_squared: Floats) -> Floats:
    return 1 - ratio(squared_error, label_squared - label**2)


def _cox(sums: Sums, log_hazard: Floats) -> Floats:
    """Return the negative log partial likelihood for each event, with Breslow's rule for ties."""
    bins = sums.bins_by_segment
    assert bins
    hazard, events = bins.sums
    at_risk = np.where(events > 0, bins.from_the_top(hazard), 1)
    loss = bins.totals(events * np.log(at_risk)) - log_hazard * sums.totals["weight"]
    return ratio(loss, bins.totals(events))


def _root(_: Sums, mean: Floats) -> Floats:
    return np.sqrt(mean)


_SQUARED = {"squared_error": lambda rows: rows.error**2}
_SPREAD = {
    "label": lambda rows: rows.label - rows.centre,
    "label_squared": lambda rows: (rows.label - rows.centre) ** 2,
}
_LOG_HAZARD = {"log_hazard": lambda rows: np.where(rows.label > 0, np.log(rows.predicted), 0)}
_DEPTH = Argument("a number of rows", lambda depth: depth >= 1 and depth % 1 == 0, math.inf)

DEFINITIONS: dict[str, Definition] = {
    "rmse": Definition("regression", "minimize", _SQUARED, _root),
    "mse": Definition("regression", "minimize", _SQUARED, watched="rmse"),
    "r2": Definition("regression", "maximize", _SQUARED | _SPREAD, _r2, watched="rmse"),
    "mae": Definition("regression", "minimize", {"mae": lambda rows: np.abs(rows.error)}),
    "mape": Definition(
        "regression",
        "minimize",
        {"mape": terms.relative_error},
        argument=Argument("the least divisor, above 0", lambda floor: floor > 0, terms.EPSILON),
    ),
    "bias": Definition("regression", None, {"bias": lambda rows: rows.error}),
    "rmsle": Definition("regression", "minimize", {"msle": terms.squared_log_error}, _root),
    "pinball": Definition(
        "regression",
        "minimize",
        {"pinball": terms.pinball},
        argument=Argument("a level between 0 and 1", lambda level: 0 < level < 1),
    ),
    "coverage": Definition("regression", None, {"coverage": terms.is_covered}),
    "poisson": Definition("regression", "minimize", {"poisson": partial(terms.deviance, power=1)}),
    "gamma": Definition("regression", "minimize", {"gamma": partial(terms.deviance, power=2)}),
    "tweedie": Definition(
        "regression",
        "minimize",
        {"tweedie": terms.deviance},
        argument=Argument("a variance power from 1 to 2", lambda power: 1 <= power <= 2),
    ),
    "cross_entropy": Definition("regression", "minimize", {"cross_entropy": terms.cross_entropy}),
    "cox": Definition("survival", "minimize", _LOG_HAZARD, _cox, bins=time_bins),
    "auc": _ranked(Histograms.areas),
    "logloss": Definition("classification", "minimize", {"logloss": terms.log_loss}),
    "accuracy": _decided("maximize", _accuracy),
    "error": _decided("minimize", lambda sums: 1 - _accuracy(sums)),
    "precision": _right_among("predicted"),
    "recall": _right_among("actual"),
    "f1": _right_among("actual", "predicted"),
    "average_precision": _ranked(Histograms.average_precisions, is_of_positive_class=True),
    "brier": Definition("classification", "minimize", {"brier": terms.brier}),
    "lift": _ranked(
        Histograms.lifts,
        argument=Argument("a share of the rows, up to 1", lambda share: 0 < share <= 1, 0.1),
        watched="logloss",
        is_of_positive_class=True,
    ),
    "ndcg": Definition("ranking", "maximize", {"ndcg": terms.ndcg}, argument=_DEPTH),
    "map": Definition(
        "ranking", "maximize", {"map": terms.average_precision_of_queries}, argument=_DEPTH
    ),
}

SPELLINGS = {
    spelling: name
    for name, spellings in {
        "rmse": "root_mean_squared_error l2_root",
        "mse": "mean_squared_error l2 regression regression_l2",
        "r2": "r2_score",
        "mae": "mean_absolute_error l1 regression_l1",
        "mape": "mean_absolute_percentage_error",
        "rmsle": "root_mean_squared_log_error",
        "pinball": "quantile pinball_loss mean_pinball_loss",
        "poisson": "poisson_deviance mean_poisson_deviance",
        "gamma": "gamma_deviance mean_gamma_deviance",
        "tweedie": "tweedie_deviance mean_tweedie_deviance",
        "cross_entropy": "xentropy",
        "cox": "cox_nloglik",
        "auc": "roc_auc roc_auc_score auroc areaunderroc",
        "logloss": "log_loss mlogloss binary_logloss multi_logloss binary multiclass softmax",
        "accuracy": "accuracy_score",
        "error": "merror binary_error multi_error",
        "precision": "precision_score",
        "recall": "recall_score",
        "f1": "f1_score",
        "average_precision": "ap aucpr auc_pr pr_auc auprc average_precision_score areaunderpr",
        "brier": "brier_score brier_score_loss",
        "ndcg": "lambdarank",
        "map": "mean_average_precision",
    }.items()
    for spelling in spellings.split()
}
"""XGBoost's, LightGBM's, scikit-learn's and Spark's names, in lower case and without hyphens."""
