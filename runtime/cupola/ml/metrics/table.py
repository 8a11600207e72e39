"""Finds a metric by its name, and computes it from scored rows."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from cupola.core.errors import CupolaError, did_you_mean
from cupola.ml.metrics.definitions import DEFINITIONS, SPELLINGS, Definition, Direction
from cupola.ml.metrics.histograms import MAX_BINS_EACH, ratio
from cupola.ml.metrics.scored import Scored
from cupola.ml.metrics.sums import Sums, counts, decisions
from cupola_adapters.arrays import Floats

_RISING_IN_LIBRARIES = re.compile(r"(auc\w*|map|ndcg|pre|ams)(@.*|-)?")
_RENAMED = {"roc_auc": "auc", "log_loss": "logloss"}


@dataclass(frozen=True)
class Target:
    """Describes what a model predicts, which decides the metrics that suit it."""

    family: str
    """One of classification, regression, ranking and survival."""
    objective: str
    default: str | None
    """The name of the metric that suits the objective, if one is known."""
    levels: tuple[float, ...] = ()
    """The quantiles that are predicted."""
    variance_power: float = 1.5

    def no_default(self) -> CupolaError:
        """Return the error for an objective that has no default metric."""
        return CupolaError(
            f"No metric is known to suit the objective {self.objective!r}. Name one with metric=."
        )


@dataclass(frozen=True)
class Metric:
    """Represents a metric of the table, a library's own, or a user's function."""

    name: str
    """The name under which the metric is reported."""
    direction: Direction | None
    key: str | None = None
    """Its name in the table, if it is there."""
    arguments: tuple[Any, ...] = ()
    watched: str | None = None
    """The name of the metric that stands for it round by round, if another does."""
    function: Callable[..., float] | None = None

    @property
    def definition(self) -> Definition | None:
        """Return its definition, or None for a library's metric or a user's function."""
        return DEFINITIONS[self.key] if self.key else None

    @property
    def is_from_library(self) -> bool:
        """Tell whether only XGBoost or LightGBM can compute it."""
        return not (self.key or self.function)

    def is_same_as(self, other: Metric) -> bool:
        """Tell whether the two are one metric, however they are spelt."""
        return (self.key or self.name, self.arguments) == (other.key or other.name, other.arguments)

    def is_better(self, score: float, than: float) -> bool:
        """Tell whether one score is strictly better than another."""
        return score > than if self.direction == "maximize" else score < than

    def check_can_choose(self) -> None:
        """Raise if the metric has no direction, and so cannot choose between models."""
        if not self.direction:
            raise CupolaError(
                f"Neither a high nor a low {self.name} is better, so it cannot choose a model. "
                "Pass another metric."
            )

    @property
    def total_names(self) -> list[str]:
        """Return the names in `Sums.totals` of the terms whose means it needs."""
        names = self.definition.terms if self.definition else [self.name]
        return [f"total {name}{self.arguments or ''}" for name in names]

    @np.errstate(all="ignore")  # What is undefined on these rows is NaN.
    def values(self, sums: Sums) -> Floats:
        """Return the metric of each segment."""
        means = [ratio(sums.totals[name], sums.totals["weight"]) for name in self.total_names]
        if self.definition and self.definition.figure:
            return self.definition.figure(sums, *means, *self.arguments)
        return means[0]

    def sums_behind(self, mean: float, weight: float) -> Sums:
        """Return sums that give a value computed elsewhere, over rows of this weight."""
        [name] = self.total_names
        totals = {name: mean * weight if weight else 0.0, "weight": weight}
        return Sums(((),), {name: np.array([total], float) for name, total in totals.items()})

    def value(self, sums: Sums) -> float:
        """Return the metric of sums that have one segment."""
        return float(self.values(sums).item())


@np.errstate(all="ignore")
def sums_for(metrics: Iterable[Metric], rows: Scored, max_bins: int = MAX_BINS_EACH) -> Sums:
    """Return what these metrics of the table need to know of the rows."""
    totals = counts(rows)
    bins = segment_bins = None
    for metric in metrics:
        definition = metric.definition
        assert definition
        for name, term in zip(metric.total_names, definition.terms.values(), strict=True):
            if name not in totals:
                totals[name] = rows.total(term(rows, *metric.arguments))
        if definition.needs_decisions and "right" not in totals:
            totals |= decisions(rows)
        if definition.bins and not bins:
            bins, segment_bins = definition.bins(rows, max_bins)
    return Sums(rows.segment_names, totals, bins, segment_bins)


def find_metric(
    metric: str | Callable[..., float], target: Target, direction: Direction | None = None
) -> Metric:
    """Return the table's metric of this name, or wrap a function of labels and predictions."""
    if callable(metric):
        name = getattr(metric, "__name__", "score").replace("<lambda>", "score")
        direction = direction_for(None if direction else name, direction)
        return Metric(name, direction, watched=target.default, function=metric)
    key, text = _parsed(str(metric))
    suited = [name for name, each in DEFINITIONS.items() if each.family == target.family]
    if key not in suited:
        raise CupolaError(
            f"{metric!r} is not a metric for {target.family}.{did_you_mean(key, suited)} "
            f"Choose from {', '.join(suited)}."
        )
    definition, name = DEFINITIONS[key], _RENAMED.get(metric.lower(), metric.lower())
    arguments = _arguments(key, text, target)
    if not definition.direction:
        return Metric(name, None, key, arguments, target.default)
    return Metric(name, direction_for(name, direction), key, arguments, definition.watched)


def check_metric_name(name: str) -> None:
    """Refuse a name that the table has for no task."""
    if _parsed(name)[0] not in DEFINITIONS:
        raise CupolaError(
            f"There is no metric {name!r}.{did_you_mean(name, DEFINITIONS)} "
            f"Choose from {', '.join(DEFINITIONS)}."
        )


def library_metric(name: str, target: Target) -> Metric:
    """Return the table's metric that a learner's parameter names, or else the learner's own."""
    try:
        return find_metric(name, target)
    except CupolaError:
        return Metric(name, _known_direction(name) or "minimize")


def direction_for(metric: str | None, given: Direction | None) -> Direction:
    """Check a direction: a known metric has its own, and any other needs one.

    A nameless score, a loss and an error are minimised.
    """
    if given not in (None, "minimize", "maximize"):
        raise CupolaError(f"direction= is 'minimize' or 'maximize'; got {given!r}.")
    name = str(metric).lower()
    if known := _known_direction(name):
        if given not in (None, known):
            raise CupolaError(f"One must {known} {name}. Leave direction= out.")
        return known
    if metric and not given and not name.endswith(("loss", "error")):
        raise CupolaError(
            f"Is {metric} to be low or high? Pass direction='minimize' or 'maximize'."
        )
    return given or "minimize"


def _known_direction(name: str) -> Direction | None:
    if definition := DEFINITIONS.get(_parsed(name)[0]):
        return definition.direction
    return "maximize" if _RISING_IN_LIBRARIES.fullmatch(name) else None


def _parsed(name: str) -> tuple[str, str]:
    """Return a metric's name in the table, and what follows its `@`."""
    base, _, text = name.lower().partition("@")
    base = base.replace("-", "_")
    return SPELLINGS.get(base, base), text


def _arguments(key: str, text: str, target: Target) -> tuple[Any, ...]:
    if not (argument := DEFINITIONS[key].argument):
        if text:
            raise CupolaError(f"{key} takes nothing after an @. Leave @{text} out.")
        return ()
    value = argument.default
    if text:
        value = float(text) if re.fullmatch(r"\d*\.?\d+", text) else math.nan
        if not argument.is_valid(value):
            raise CupolaError(f"What follows {key}@ is {argument.meaning}; got {text!r}.")
    if key != "pinball":
        return (value or target.variance_power,)
    if not (value or target.levels):
        raise CupolaError(
            f"The objective {target.objective!r} predicts no quantile, so pinball has no level. "
            "Give one, as in 'pinball@0.9'."
        )
    return ((value,) if value else target.levels,)
