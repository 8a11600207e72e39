"""Chooses the metrics and the positive class by which stored models are evaluated."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from cupola.core.errors import CupolaError, listed
from cupola.core.positive_class import choose_positive
from cupola.ml.learners import find_learner
from cupola.ml.metrics import Metric, Target, find_metric, library_metric
from cupola.ml.metrics.sums import Sums
from cupola_adapters import BoosterModelAdapter

_DEFAULT_METRICS = {
    "classification": "auc logloss accuracy precision recall f1 average_precision brier lift",
    "regression": "rmse mse r2 mae mape bias",
    "ranking": "ndcg map",
    "survival": "cox",
}
_MIN_AT_THE_MEAN = {"rmse", "poisson", "gamma", "tweedie", "cross_entropy"}


def target_of(model: BoosterModelAdapter, is_ranked: bool) -> Target:
    """Return what a model predicts, or raise if it cannot be evaluated in this way."""
    spec = model.scorer.spec
    learner = find_learner(spec.learner)
    params = learner.objective_params(model.scorer.model_file) | {"objective": spec.objective.name}
    family = "ranking" if is_ranked else "classification" if spec.classes else "regression"
    target = learner.target(params, family)
    if learner.task_of(spec.objective.name) == "ranking" and not is_ranked:
        raise CupolaError("A ranking is judged query by query. Pass group.")
    if is_ranked and spec.classes:
        raise CupolaError("A classifier is not judged by query. Leave group= out.")
    if not spec.classes and spec.objective.margins > max(1, len(target.levels)):
        raise CupolaError("A model of several targets cannot be evaluated. Measure its scores.")
    return target


def usual_metrics(target: Target) -> list[Metric]:
    """Return what `evaluate` reports. A regression's first is the one that suits its objective."""
    names = _DEFAULT_METRICS[target.family].split()
    if target.levels:
        names = ["pinball", "coverage", *(names if len(target.levels) == 1 else ())]
    elif target.family == "regression" and target.default:
        names = [target.default, *names]
    found = (library_metric(name, target) for name in dict.fromkeys(names))
    return [metric for metric in found if metric.key]


def shared_metric(name: str | None, challenger: Target, champion: Target) -> Metric:
    """Return the metric for comparing two models, or refuse if they predict different things."""
    if challenger.family != champion.family:
        raise CupolaError(
            f"The challenger is a model for {challenger.family} and the champion for "
            f"{champion.family}, so no metric compares them."
        )
    if challenger.levels and champion.levels and challenger.levels != champion.levels:
        raise CupolaError(
            f"The challenger predicts the quantile {listed(challenger.levels)} and the champion "
            f"{listed(champion.levels)}, so they do not compare. Train both at one level."
        )
    if max(1, len(challenger.levels)) != max(1, len(champion.levels)):
        raise CupolaError("Only one of these models predicts several quantiles. Evaluate each.")
    target = replace(champion, levels=champion.levels or challenger.levels)
    metric = find_metric(name or _shared_default(challenger, champion), target)
    metric.check_can_choose()
    if metric.function:
        raise CupolaError("compare takes a metric's name. For a function, measure score's output.")
    check_suits(metric, target)
    return metric


def check_suits(metric: Metric, target: Target) -> None:
    """Raise if a model of several quantiles cannot be measured by this metric."""
    if len(target.levels) > 1 and metric not in usual_metrics(target):
        raise CupolaError(f"Several quantiles are judged by pinball, and not by {metric.name}.")


def _shared_default(challenger: Target, champion: Target) -> str:
    for target in (challenger, champion):
        if not (target.default and library_metric(target.default, target).key):
            raise target.no_default()
    of_challenger, of_champion = usual_metrics(challenger)[0], usual_metrics(champion)[0]
    if of_challenger == of_champion:
        return of_challenger.name
    if {of_challenger.key, of_champion.key} <= _MIN_AT_THE_MEAN:
        return "rmse"
    raise CupolaError(
        f"The challenger was trained for {of_challenger.name} and the champion for "
        f"{of_champion.name}. Say which matters with metric=."
    )


def positive_class(models: Sequence[BoosterModelAdapter], sums: Sums) -> Any:
    """Return the positive one of two classes. The sums are those of the first model.

    A model from `train` keeps its own, as does one whose classes were put out of sorted order.
    Sorted order says nothing of which is the event, so there the rule of `train` decides.
    """
    for model in models:
        if "task" in model.training.params or model.classes != sorted(model.classes):
            return model.classes[1]
    counts = sums.totals["labelled"].sum(axis=0)
    return choose_positive(dict(zip(models[0].classes, counts, strict=True)))[0]


def booster_of(model: object) -> BoosterModelAdapter:
    """Return the model if it is a `BoosterModelAdapter`, and raise otherwise."""
    if not isinstance(model, BoosterModelAdapter):
        raise CupolaError(f"This takes a BoosterModelAdapter; got a {type(model).__name__}.")
    return model
