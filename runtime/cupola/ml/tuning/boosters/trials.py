"""Runs a booster's trials: their settings, their fits, and when to give one up."""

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
from cupola.ml.training.deadline import Deadline
from cupola.ml.training.params import FitParams, canonical
from cupola.ml.training.record import record_of_fit
from cupola.ml.training.round_metrics import curve_name
from cupola.ml.training.task import Problem
from cupola.ml.tuning.boosters.fits import Fit
from cupola.ml.tuning.boosters.trial_metric import TrialMetric
from cupola.ml.tuning.search.messages import ShouldPrune, TrialRequest, TrialResult, failure

_ROUNDS_BETWEEN_LOOKS = 10
_TRIALS_NEVER_PRUNED = 10


@dataclass(frozen=True)
class Settings:
    """Holds what all trials share."""

    problem: Problem
    trial_metric: TrialMetric
    learner: str
    fixed: Params

    @property
    def metric(self) -> Metric:
        """Return the metric that ranks the trials."""
        return self.trial_metric.metric

    def fit_params(self, drawn: Params) -> FitParams:
        """Return one trial's settings, checked and completed for the problem."""
        fit_params = read_fit_params(self.learner, self.fixed, drawn)
        return fit_params.for_problem(
            self.problem, self.trial_metric.metric_for(fit_params.target(self.problem))
        )


def read_fit_params(default_learner: str, fixed: Params, drawn: Params) -> FitParams:
    """Merge the fixed and the drawn parameters, of which the drawn ones win."""
    learner = find_learner(drawn.get("learner", default_learner))
    own = {name: value for name, value in drawn.items() if name != "learner"}
    params = canonical(learner, [*fixed.items()]) | canonical(learner, [*own.items()])
    return FitParams.read(learner, params)


@dataclass(frozen=True)
class BoosterTrials:
    """Evaluates a batch of trials by fitting boosters."""

    settings: Settings
    fit: Fit
    keeps_every_model: bool
    gives_up_early: bool

    def __call__(
        self, requests: list[TrialRequest], should_prune: ShouldPrune | None
    ) -> Iterator[TrialResult]:
        """Yield a result for each request, sharing fits among them where that is possible."""
        deadline = requests[0].deadline
        can_share = not should_prune and not self.gives_up_early
        for _, group in groupby(requests, _all_but_rounds if can_share else id):
            yield from self._fit_for(list(group), should_prune, deadline)

    def _fit_for(
        self, requests: list[TrialRequest], should_prune: ShouldPrune | None, deadline: Deadline
    ) -> Iterator[TrialResult]:
        """Run one fit for trials that differ only in their rounds, if that gives their scores."""
        started = time.time()
        try:
            all_fit_params = [self.settings.fit_params(request.params) for request in requests]
            longest = max(all_fit_params, key=lambda fit_params: fit_params.rounds)
            has_dropout = longest.learner.has_dropout(longest.params)
            if len(requests) > 1 and (longest.early_stopping or has_dropout):
                raise ValueError("These trials need a fit each.")
            pruner = _EarlyPruner(requests[0], longest, should_prune, self.gives_up_early)
            every = _ROUNDS_BETWEEN_LOOKS if should_prune or self.gives_up_early else None
            scored_at = {fit_params.rounds for fit_params in all_fit_params}
            schedule = EvalSchedule(every, None, scored_at, every if should_prune else None)
            booster, history = self.fit(replace(longest, deadline=deadline), schedule, pruner)
        except Exception as error:
            if len(requests) == 1:
                yield failure(requests[0].number, error, started)
            else:
                for request in requests:
                    yield from self._fit_for([request], should_prune, deadline)
            return
        seconds = time.time() - started
        for request, fit_params in zip(requests, all_fit_params, strict=True):
            rounds = min(fit_params.rounds, history.rounds)
            score, watched = (
                history.curves[curve_name("validation", metric)][rounds]
                for metric in (self.settings.metric, [*longest.curves, self.settings.metric][0])
            )
            result = TrialResult(
                request.number,
                "pruned" if pruner.has_pruned else "complete",
                score,
                watched=watched,
                found={"rounds": rounds},
                truncated=history.was_cut_short
                and rounds < fit_params.rounds
                and not pruner.has_pruned,
                started=started,
                seconds=seconds,
            )
            is_best = not request.best or self.settings.metric.is_better(
                score, request.best.score or 0
            )
            if booster and (self.keeps_every_model or (is_best and not pruner.has_pruned)):
                own = replace(history, rounds=rounds)
                result.model = LazyAdapter(
                    self.settings.problem,
                    partial(booster.with_rounds, rounds),
                    record_of_fit(fit_params, own, booster.workers, booster.threads),
                )
            yield result


def _all_but_rounds(request: TrialRequest) -> Params:
    return {name: value for name, value in request.params.items() if name != "rounds"}


@dataclass
class _EarlyPruner:
    """Ends a fit that cannot win."""

    request: TrialRequest
    fit_params: FitParams
    should_prune: ShouldPrune | None
    gives_up_early: bool
    has_pruned: bool = False
    _losses: list[float] = field(default_factory=list)

    def __call__(self, done: int, metrics: dict[str, float]) -> bool:
        if metrics and done % _ROUNDS_BETWEEN_LOOKS == 0 and done < self.fit_params.rounds:
            if self.should_prune and self.fit_params.metric:
                score = metrics[curve_name("validation", self.fit_params.metric)]
                self.has_pruned = self.should_prune(self.request.number, done, score)
            elif self.gives_up_early:
                watched = self.fit_params.curves[0]
                sign = -1 if watched.direction == "maximize" else 1
                self._losses.append(sign * metrics[curve_name("validation", watched)])
                self.has_pruned = self._cannot_catch_up(done, sign)
        return self.has_pruned

    def _cannot_catch_up(self, done: int, sign: int) -> bool:
        """Tell whether the remaining rounds are unlikely to beat the best trial.

        Gains shrink as boosting goes on, so half of the latest pace is a generous forecast.
        """
        best = self.request.best.watched if self.request.best else None
        if best is None or self.request.number < _TRIALS_NEVER_PRUNED or len(self._losses) < 3:
            return False
        pace = max(0, self._losses[-3] - self._losses[-1]) / (2 * _ROUNDS_BETWEEN_LOOKS)
        return min(self._losses) - pace / 2 * (self.fit_params.rounds - done) > sign * best


class LazyAdapter:
    """Builds a trial's model only when it is wanted or pickled, as copying a booster is slow."""

    def __init__(self, problem: Problem, booster: Callable[[], Any], record: RunRecord) -> None:
        self._problem, self._booster, self._record = problem, booster, record

    def __call__(self) -> Any:
        """Copy the booster, and return its adapter."""
        return _adapter(self._problem, self._booster(), self._record)

    def __reduce__(self) -> tuple[Any, ...]:
        return partial, (_adapter, self._problem, self._booster(), self._record)


def _adapter(problem: Problem, booster: Any, record: RunRecord) -> Any:
    adapter = problem.adapter(booster)
    adapter.training = record
    return adapter
