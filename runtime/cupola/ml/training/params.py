"""Checks the user's settings, and puts them in the learner's own terms."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, Self

import numpy as np

from cupola.core.errors import CupolaError, did_you_mean, listed
from cupola.core.names import as_names
from cupola.ml.learners.base import Learner, Params, ParamsRefusedError, Part, Task
from cupola.ml.metrics import Metric, Target, library_metric
from cupola.ml.training.deadline import Deadline
from cupola.ml.training.task import Problem, family_of
from cupola_adapters.learners import LEARNERS

_BY_POSITION = (
    "monotone_constraints",
    "interaction_constraints",
    "feature_contri",
    "max_bin_by_feature",
    "cegb_penalty_feature_lazy",
    "cegb_penalty_feature_coupled",
    "forcedsplits_filename",
    "forcedbins_filename",
)
_KEYWORDS = {
    "missing": "Replace that value with null in the data.",
    "class_weight": "Put the weights in a column, and pass weight=.",
    "callbacks": "Pass on_round= or early_stopping=.",
    "feature_types": "Pass categorical=.",
}
_NO_DEADLINE = Deadline()
_ROUNDS = 100
_ROUNDS_WITH_EARLY_STOPPING = 1000


@dataclass(frozen=True)
class FitParams:
    """Holds the settings of one fit: the learner, its parameters, the rounds and the metrics."""

    learner: Learner
    params: Params
    rounds: int
    early_stopping: int | None
    seed: int
    on_gpu: bool
    metric: Metric | None = None
    """What the finished fit is judged by."""
    curves: tuple[Metric, ...] = ()
    """What is measured round by round. Early stopping watches the first."""
    left_to_library: tuple[Metric, ...] = ()
    """The curves' metrics that the library computes, in the order of its params."""
    threshold: float = 0.5
    init_booster: Any = None
    """A booster to go on from."""
    deadline: Deadline = _NO_DEADLINE
    """The fit ends with the round in which this passes."""
    threads: int | None = None
    """The user's own number for each worker. Otherwise the session decides."""

    @classmethod
    def read(cls, learner: Learner, params: Mapping[str, Any] | None, **keywords: Any) -> Self:
        """Check the user's parameters, and put them under their canonical names.

        The keywords are `rounds`, `early_stopping` and `seed`, which `params` may also hold.
        """
        given = [*(params or {}).items(), *keywords.items()]
        named = canonical(learner, [pair for pair in given if _is_set(*pair)])
        stopping = _count("early_stopping", named.pop("early_stopping", None) or None)
        rounds = _count("rounds", named.pop("rounds", None))
        device = str(named.pop(learner.device_key, "cpu"))
        if device not in ("cpu", "gpu", "cuda"):
            raise CupolaError(f"The device is 'cpu', 'gpu' or 'cuda'; got {device!r}.")
        if device != "cpu" and not learner.info.supports_gpu:
            able = " or ".join(info.title for info in LEARNERS.values() if info.supports_gpu)
            raise CupolaError(f"Only {able} trains on a GPU here. Use it, or device='cpu'.")
        if stopping and learner.has_dropout(named):
            raise CupolaError("Dart rescales earlier trees, so it takes no early_stopping=.")
        threads = named.pop("threads", None)  # To both libraries, 0 and -1 mean all.
        threads = _count("The thread count", None if threads in (0, -1) else threads)
        if not isinstance(seed := named.pop("seed", 0), Integral):
            raise CupolaError(f"seed must be a whole number; got {seed!r}.")
        rounds = rounds or (_ROUNDS_WITH_EARLY_STOPPING if stopping else _ROUNDS)
        return cls(learner, named, rounds, stopping, int(seed), device != "cpu", threads=threads)

    def task(self, asked: str | None) -> str | None:
        """Return the task that an objective in the params implies, or else the one asked for."""
        if "objective" not in self.params:
            return asked
        if not isinstance(objective := self.params["objective"], str):
            raise CupolaError("The objective must be the name of one of the learner's own.")
        implied: Task = self.learner.task_of(objective)
        if asked and family_of(asked) != family_of(implied):
            raise CupolaError(
                f"The objective {objective!r} is not for {asked}. Change one of them."
            )
        return implied

    def target(self, problem: Problem) -> Target:
        """Return what a model with these settings predicts for this problem."""
        params = {"objective": self.learner.objectives[problem.task]} | self.params
        return self.learner.target(params, problem.family)

    def named_metrics(self, target: Target) -> list[Metric]:
        """Return the metrics that the params name."""
        names = dict.fromkeys(self.learner.metric_names(self.params))
        return [library_metric(name, target) for name in names]

    def metrics_of(self, part: Part, is_scored: bool) -> tuple[Metric, ...]:
        """Return the curves' metrics, and for scored validation rows the fit's own too."""
        if is_scored and part == "validation" and self.metric and self.metric not in self.curves:
            return *self.curves, self.metric
        return self.curves

    def level_from(self, metric: Metric | None, problem: Problem) -> Params:
        """Return the level that a metric such as pinball@0.9 names, if the params leave it open."""
        key = self.learner.quantile_key
        if key in self.params or not (metric and metric.key == "pinball" and "@" in metric.name):
            return {}
        [[level]] = metric.arguments
        return {key: level} if self.target(problem).levels else {}

    def for_problem(self, problem: Problem, metric: Metric | None) -> Self:
        """Return the settings completed for this problem, once the library has accepted them."""
        self._check_objective(problem)
        if level := self.level_from(metric, problem):
            return replace(self, params=self.params | level).for_problem(problem, metric)
        learner, features = self.learner, problem.columns.features
        params = {"objective": learner.objectives[problem.task], "seed": self.seed} | self.params
        by_position = set(_BY_POSITION)
        if _names_features(groups := params.get("interaction_constraints")):
            params["interaction_constraints"] = _positions_of(groups, features)
            by_position.remove("interaction_constraints")
        elif groups is not None:
            _check_positions(groups, len(features))
        for name in sorted(by_position):
            if problem.left_out and not isinstance(params.get(name, {}), Mapping):
                raise CupolaError(
                    f"{name!r} counts the features by position, and ids are left out of them: "
                    f"{listed(sorted(problem.left_out))}. List the features in features=."
                )
        if isinstance(signs := params.get("monotone_constraints"), Mapping):
            ordered = set(features) - set(problem.categories)
            if unknown := [name for name in signs if name not in ordered]:
                name = unknown[0]
                raise CupolaError(
                    f"A monotone constraint names {name!r}, which is not a numeric feature."
                    + did_you_mean(name, ordered)
                )
            if wrong := [sign for sign in signs.values() if sign not in (-1, 0, 1)]:
                raise CupolaError(f"A monotone constraint is 1, -1 or 0; got {wrong[0]!r}.")
            params["monotone_constraints"] = [int(signs.get(name, 0)) for name in features]
        categorical = {i: name for i, name in enumerate(features) if name in problem.categories}
        learner.check_constraints(params, categorical)
        params = learner.with_task_defaults(params, problem.task, len(problem.classes))
        curves = self._curves(self.target(problem), metric)
        left = {each.name: each for each in curves if each.is_from_library}
        own_logloss = learner.logloss_names.get(str(params["objective"]))
        if own_logloss and [each.key for each in curves] == ["logloss"]:
            left = {own_logloss: curves[0]}  # The library takes the logarithms on all its threads.
        params = learner.with_metrics(params, list(left))
        try:
            learner.validate_params(params, len(features))
        except ParamsRefusedError as error:
            causes = ", ".join(
                f"{name}={self.params[name]!r}" for name in self._refused(params, len(features))
            )
            raise CupolaError(f"{learner.info.title} refuses {causes}: {error}") from None
        return replace(
            self,
            params=params,
            metric=metric,
            curves=curves,
            left_to_library=(*left.values(),),
            threshold=problem.threshold or 0.5,
        )

    def _check_objective(self, problem: Problem) -> None:
        """Refuse an objective of another task, which a search draws after the task is settled."""
        if "objective" not in self.params:
            return
        implied, objective = family_of(str(self.task(None))), self.params["objective"]
        is_pointwise_ranker = implied == "regression" and problem.task == "ranking"
        if implied != problem.family and not is_pointwise_ranker:
            raise CupolaError(
                f"The objective {objective!r} is not for {problem.family}. Take it out of the "
                "space, or pass task=."
            )

    def _curves(self, target: Target, metric: Metric | None) -> tuple[Metric, ...]:
        stand_in = metric.watched if metric else target.default
        watched = library_metric(stand_in, target) if stand_in else metric
        curves = self.named_metrics(target)
        # A function, like a metric with no direction, goes with whatever the params watch.
        allowed = (metric, watched) if metric and metric.key and metric.direction else ()
        if curves and allowed and not any(each and curves[0].is_same_as(each) for each in allowed):
            key = self.learner.metric_key
            raise CupolaError(f"metric= and the params' {key} differ. Keep one.")
        if not curves and watched and not watched.function:
            curves = [watched]
        if self.early_stopping:
            if not curves:
                raise target.no_default()
            curves[0].check_can_choose()
        return tuple(curves)

    def _refused(self, params: Params, width: int) -> list[str]:
        """Return the user's parameters without which the library trains, or else all of them."""

        def is_cause(name: str) -> bool:
            try:
                self.learner.validate_params({k: v for k, v in params.items() if k != name}, width)
            except CupolaError:
                return False
            return True

        return list(filter(is_cause, self.params)) or list(self.params)


def _is_set(name: str, value: Any) -> bool:
    """Tell a setting from a default that a scikit-learn wrapper's `get_params` lists."""
    if value is None or name in ("enable_categorical", "importance_type"):
        return False
    if isinstance(value, float) and math.isnan(value):
        if name == "missing":
            return False
        raise CupolaError(f"The parameter {name} is NaN. Give it a number, or leave it out.")
    if name in _KEYWORDS:
        raise CupolaError(f"{name!r} is not taken in params. {_KEYWORDS[name]}")
    return True


def _names_features(groups: Any) -> bool:
    return isinstance(groups, list | tuple) and any(
        isinstance(group, list | tuple | set) and any(isinstance(each, str) for each in group)
        for group in groups
    )


def _check_positions(groups: Any, width: int) -> None:
    """Refuse a position past the features, with which LightGBM writes outside its memory."""
    for position in map(int, re.findall(r"(?<![\w.])-?\d+", str(groups))):
        if not 0 <= position < width:
            raise CupolaError(
                f"interaction_constraints holds the position {position}, and the features are 0 "
                f"to {width - 1}. List the features by name."
            )


def _positions_of(groups: Any, features: Sequence[str]) -> list[list[int]]:
    positions = {name: position for position, name in enumerate(features)}
    try:
        return [sorted(positions[name] for name in as_names(group)) for group in groups]
    except KeyError as error:
        raise CupolaError(
            f"interaction_constraints names {error.args[0]!r}, which is not a feature."
            + did_you_mean(str(error.args[0]), features)
        ) from None


def canonical(learner: Learner, given: list[tuple[str, Any]]) -> Params:
    """Return parameters under their main names, refusing aliases whose values differ."""
    named: Params = {}
    spelt: dict[str, str] = {}
    for name, value in given:
        value = value.tolist() if isinstance(value, np.generic | np.ndarray) else value
        main = learner.canonical(name)
        if main in named and named[main] != value:
            raise CupolaError(
                f"{spelt[main]}={named[main]!r} and {name}={value!r} are one setting. Keep one."
            )
        named[main], spelt[main] = value, name
    return named


def _count(name: str, value: Any) -> int | None:
    if value is not None and (not isinstance(value, Integral) or int(value) < 1):
        raise CupolaError(f"{name} must be a whole number above 0; got {value!r}.")
    return None if value is None else int(value)
