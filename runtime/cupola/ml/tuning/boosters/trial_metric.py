"""Chooses the one metric that judges all the trials of a search."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from cupola.core.errors import CupolaError, listed
from cupola.ml.learners import find_learner
from cupola.ml.metrics import Direction, Metric, Target, direction_for, find_metric, library_metric
from cupola.ml.training.params import FitParams
from cupola.ml.training.task import Problem
from cupola.ml.tuning.search.spaces import Space, examples_of


@dataclass(frozen=True)
class TrialMetric:
    """Holds the metric of a search, and keeps it comparable from one trial to the next."""

    metric: Metric
    target: Target
    """What the trials predict, as far as it is known before any is drawn."""
    is_default: bool

    @classmethod
    def of(
        cls, asked: Any, direction: Direction | None, fit_params: FitParams, problem: Problem
    ) -> Self:
        """Take the metric that is asked for, or the one in the params, or the objective's."""
        target = fit_params.target(problem)
        named = fit_params.named_metrics(target)
        if asked:
            metric = find_metric(asked, target, direction)
        elif named or target.default:
            metric = named[0] if named else library_metric(str(target.default), target)
            if direction not in (None, metric.direction):
                direction_for(metric.name, direction)
                metric = replace(metric, direction=direction)
        else:
            raise target.no_default()
        metric.check_can_choose()
        return cls(metric, target, not (asked or named))

    @property
    def follows_level(self) -> bool:
        """Tell whether the metric is pinball at each trial's own level."""
        return self.metric.key == "pinball" and "@" not in self.metric.name

    def metric_for(self, trial: Target) -> Metric:
        """Return the metric for a trial, whose drawn settings may have changed its target."""
        is_other_kind = bool(trial.levels) != bool(self.target.levels)
        needs_same_kind = self.is_default or self.follows_level
        if trial.family != self.target.family or (is_other_kind and needs_same_kind):
            raise CupolaError(
                f"{self.metric.name} cannot judge the objective {trial.objective!r}. Move the "
                "objective from the space to params=."
            )
        return (
            replace(self.metric, arguments=(trial.levels,)) if self.follows_level else self.metric
        )

    def at_one_power(self, powers: list[Any]) -> Self:
        """Name the variance power that judges all trials, where they may differ in their own."""
        if self.metric.key != "tweedie" or "@" in self.metric.name or len(powers) < 2:
            return self
        name = f"{self.metric.name}@{self.metric.arguments[0]:g}"
        return replace(self, metric=replace(self.metric, name=name))

    def check_levels(self, levels: Iterable[Any]) -> None:
        """Refuse to compare pinball losses at different levels."""
        if self.follows_level and len(distinct := set(map(str, levels))) > 1:
            raise CupolaError(
                f"The trials predict different quantiles ({listed(sorted(distinct))}), whose "
                "pinball losses do not compare. Fix the level in params=, or judge all at one "
                "level, as with metric='pinball@0.9'."
            )


def outline_of(space: Space | None, default_learner: str) -> dict[str, list[Any]]:
    """Return a space's values for the settings that say what trials predict and measure.

    A space that is a function is asked for a few trials, which are never run.
    """
    if callable(space):
        pairs = [pair for drawn in examples_of(space) for pair in drawn.items()]
    else:
        pairs = [(name, value) for name in space or () for value in values_in(space, name)]
    learners = {value for name, value in pairs if name == "learner"} or {default_learner}
    if len(learners) > 1:
        return {}  # Their names and objectives differ.
    learner = find_learner(*learners)
    wanted = {"objective", "tweedie_variance_power", "eval_at", "learner"}
    wanted |= {learner.quantile_key, learner.metric_key}
    by_text: dict[str, dict[str, Any]] = {}
    for name, value in pairs:
        if (main := learner.canonical(name)) in wanted:
            by_text.setdefault(main, {})[repr(value)] = value
    return {name: list(values.values()) for name, values in by_text.items()}


def values_in(space: Any, name: str) -> list[Any]:
    """Return the values that a space lists for a setting, or the ends of their range."""
    values: Any = space.get(name, ()) if isinstance(space, Mapping) else ()
    if hasattr(values, "low"):
        return [values.low, values.high]
    values = getattr(values, "choices", values)
    return list(values) if isinstance(values, list | tuple | range | np.ndarray) else [values]


def constants_in(space: Any) -> dict[str, Any]:
    """Return the settings for which a space has only one value."""
    each = {name: values_in(space, name) for name in space} if isinstance(space, Mapping) else {}
    return {name: values[0] for name, values in each.items() if len(values) == 1}
