"""A booster's trial: its settings, its fit, and when to give it up."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import groupby
from typing import Any

from cupola.core.record import RunRecord
from cupola.ml.learners import find_learner
from cupola.ml.learners.base import Params
from cupola.ml.metrics import Metric
from cupola.ml.training.boosting import EvalSchedule
from cupola.ml.training.params import FitParams, canonical
from cupola.ml.training.record import record_of_fit
from cupola.ml.training.round_metrics import curve_name
from cupola.ml.training.task import Problem
from cupola.ml.tuning.boosters.fits import Fit
from cupola.ml.tuning.boosters.trial_metric import Judge
from cupola.ml.tuning.search.messages import ShouldPrune, TrialRequest, TrialResult, failure

_ROUNDS_BETWEEN_LOOKS = 10
_TRIALS_NEVER_PRUNED = 10


@dataclass(frozen=True)
class Settings:
    """What all trials share."""

    problem: Problem
    judge: Judge
    learner: str
    fixed: Params

    @property
    def metric(self) -> Metric:
        return self.judge.metric

    def recipe(self, drawn: Params) -> FitParams:
        recipe = read_recipe(self.learner, self.fixed, drawn)
        return recipe.for_problem(self.problem, self.judge.metric_for(recipe.target(self.problem)))


def read_recipe(default_learner: str, fixed: Params, drawn: Params) -> FitParams:
    learner = find_learner(drawn.get("learner", default_learner))
    own = {name: value for name, value in drawn.items() if name != "learner"}
    params = canonical(learner, [*fixed.items()]) | canonical(learner, [*own.items()])
    return FitParams.read(learner, params)


@dataclass(frozen=True)
class BoosterTrials:
    settings: Settings
    fit: Fit
    keeps_every_model: bool
    gives_up_early: bool

    def __call__(
        self, orders: list[TrialRequest], should_prune: ShouldPrune | None
    ) -> Iterator[TrialResult]:
        deadline = time.monotonic() + orders[0].seconds
        can_share = not should_prune and not self.gives_up_early
        for _, group in groupby(orders, _all_but_rounds if can_share else id):
            yield from self._fit_for(list(group), should_prune, deadline)

    def _fit_for(
        self, orders: list[TrialRequest], should_prune: ShouldPrune | None, deadline: float
    ) -> Iterator[TrialResult]:
        """One fit serves trials that differ only in their rounds, where that gives their scores."""
        started = time.time()
        try:
            recipes = [self.settings.recipe(order.params) for order in orders]
            longest = max(recipes, key=lambda recipe: recipe.rounds)
            has_dropout = longest.learner.has_dropout(longest.params)
            if len(orders) > 1 and (longest.early_stopping or has_dropout):
                raise ValueError("These trials need a fit each.")
            referee = _EarlyPruner(orders[0], longest, deadline, should_prune, self.gives_up_early)
            every = _ROUNDS_BETWEEN_LOOKS if should_prune or self.gives_up_early else None
            scored_at = {recipe.rounds for recipe in recipes}
            watch = EvalSchedule(every, None, scored_at, every if should_prune else None)
            booster, history = self.fit(longest, watch, referee)
        except Exception as error:
            if len(orders) == 1:
                yield failure(orders[0].number, error, started)
            for order in orders if len(orders) > 1 else ():
                yield from self._fit_for([order], should_prune, deadline)
            return
        seconds = time.time() - started
        for order, recipe in zip(orders, recipes, strict=True):
            rounds = min(recipe.rounds, history.rounds)
            score, watched = (
                history.curves[curve_name("validation", metric)][rounds]
                for metric in (self.settings.metric, [*longest.curves, self.settings.metric][0])
            )
            outcome = TrialResult(
                order.number,
                "pruned" if referee.has_pruned else "complete",
                score,
                watched=watched,
                found={"rounds": rounds},
                truncated=history.was_cut_short
                and rounds < recipe.rounds
                and not referee.has_pruned,
                started=started,
                seconds=seconds,
            )
            is_best = not order.best or self.settings.metric.is_better(score, order.best.score or 0)
            if booster and (self.keeps_every_model or (is_best and not referee.has_pruned)):
                own = replace(history, rounds=rounds)
                outcome.model = LazyAdapter(
                    self.settings.problem,
                    partial(booster.with_rounds, rounds),
                    record_of_fit(recipe, own, booster.workers, booster.threads),
                )
            yield outcome


def _all_but_rounds(order: TrialRequest) -> Params:
    return {name: value for name, value in order.params.items() if name != "rounds"}


@dataclass
class _EarlyPruner:
    """Ends a fit that is out of time, or that cannot win."""

    order: TrialRequest
    recipe: FitParams
    deadline: float
    should_prune: ShouldPrune | None
    gives_up_early: bool
    has_pruned: bool = False
    _losses: list[float] = field(default_factory=list)

    def __call__(self, done: int, metrics: dict[str, float]) -> bool:
        if metrics and done % _ROUNDS_BETWEEN_LOOKS == 0 and done < self.recipe.rounds:
            if self.should_prune and self.recipe.metric:
                score = metrics[curve_name("validation", self.recipe.metric)]
                self.has_pruned = self.should_prune(self.order.number, done, score)
            elif self.gives_up_early:
                watched = self.recipe.curves[0]
                sign = -1 if watched.direction == "maximize" else 1
                self._losses.append(sign * metrics[curve_name("validation", watched)])
                self.has_pruned = self._cannot_catch_up(done, sign)
        return self.has_pruned or time.monotonic() > self.deadline

    def _cannot_catch_up(self, done: int, sign: int) -> bool:
        """Gains shrink as boosting goes on, so half of the latest pace is a generous forecast."""
        best = self.order.best.watched if self.order.best else None
        if best is None or self.order.number < _TRIALS_NEVER_PRUNED or len(self._losses) < 3:
            return False
        pace = max(0, self._losses[-3] - self._losses[-1]) / (2 * _ROUNDS_BETWEEN_LOOKS)
        return min(self._losses) - pace / 2 * (self.recipe.rounds - done) > sign * best


class LazyAdapter:
    """Copying a booster takes time, so it waits until the model is wanted or must travel."""

    def __init__(self, problem: Problem, booster: Callable[[], Any], record: RunRecord) -> None:
        self._problem, self._booster, self._record = problem, booster, record

    def __call__(self) -> Any:
        return _adapter(self._problem, self._booster(), self._record)

    def __reduce__(self) -> tuple[Any, ...]:
        return partial, (_adapter, self._problem, self._booster(), self._record)


def _adapter(problem: Problem, booster: Any, record: RunRecord) -> Any:
    adapter = problem.adapter(booster)
    adapter.training = record
    return adapter
