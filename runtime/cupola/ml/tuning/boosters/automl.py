"""Proposes what `tune` tries when it is given no space. It is the same for every table.

Shapes of tree are compared at a high learning rate, where trials are cheap. The best are then
tried at a low one, which is what gains the last of the accuracy.
"""

import time
from collections.abc import Sequence
from statistics import median
from typing import Any

from optuna import Study, Trial
from optuna.distributions import BaseDistribution
from optuna.trial import FrozenTrial

from cupola.ml.learners import find_learner
from cupola.ml.learners.base import Learner, Range
from cupola.ml.tuning.boosters.final_fit import FinalFit
from cupola.ml.tuning.search.spaces import choice, loguniform, randint, uniform
from cupola.ml.tuning.search.trial_log import Proposal, TrialLog, TrialRecord
from cupola_adapters.learners import LEARNERS

OPENINGS = sum(len(find_learner(name).automl_openings) for name in LEARNERS)
_LOWEST_RATE, _DEFAULT_RATE, _MAX_RATE = 0.02, 0.1, 0.4
_ROWS_THAT_FILL_LARGE_TREES = 100_000
_SHARE_FOR_ONE_TRIAL = 0.12
_SHARE_FOR_THE_FINISH = 0.65
_WORK_PER_SECOND = 1e6
"""One trial's pace at the default rate on one core. Only its order of size matters."""


class AutoML:
    """Draws trials from the built-in spaces, at learning rates that suit the time left."""

    is_adaptive = True

    def __init__(self, learners: Sequence[str], trials: int | None, final_fit: FinalFit) -> None:
        self.total, self._final_fit = trials, final_fit
        fixed = final_fit.settings.fixed
        chosen = [find_learner(name) for name in dict.fromkeys(learners)]
        self._given = {learner.canonical(key) for learner in chosen for key in fixed}
        self._spaces = {
            learner.info.name: {
                name: _distribution(values)
                for name, values in learner.automl_space.items()
                if name not in self._given
            }
            for learner in chosen
        }
        self._openings = _openings(chosen)
        if final_fit.plan.data.stats.rows > _ROWS_THAT_FILL_LARGE_TREES:
            self._openings.reverse()
        self.signature = repr(self._spaces)
        self._budget = max(0.1, self._seconds_left())
        too_slow = final_fit.plan.work / _WORK_PER_SECOND / (_SHARE_FOR_ONE_TRIAL * self._budget)
        self._rate = round(min(_MAX_RATE, _DEFAULT_RATE * max(1, too_slow)), 2)
        self._slowed: set[int] = set()

    def draw(self, trial_log: TrialLog) -> Proposal | None:
        """Return the next trial: an opening, a sampled shape, or a good shape at a lower rate."""
        study, asked = trial_log.study, len(trial_log.study.get_trials(deepcopy=False))
        rough = [e for e in trial_log.ranked() if e.drawn.get("learning_rate") == self._rate]
        if (
            rough
            and self._is_time_to_slow(rough, asked)
            and (proposal := self._slow(trial_log, rough))
        ):
            return proposal
        if asked < len(self._openings):
            study.enqueue_trial(self._openings[asked])
        return self._ask(study, self._rate, 2 * _SHARE_FOR_ONE_TRIAL * self._budget)

    def params_of(self, trial: Trial | FrozenTrial) -> dict[str, Any]:
        """Return the settings that were stored with a trial."""
        return dict(trial.user_attrs["params"])

    def _is_time_to_slow(self, rough: list[TrialRecord], asked: int) -> bool:
        last_wave = self.total and self.total - self._final_fit.plan.at_once
        if self._slowed or (last_wave and asked >= last_wave >= OPENINGS):
            return True
        wanted = self._with_final_fit(rough[0]) * self._rate / _LOWEST_RATE
        left = self._seconds_left() - median(record.result.seconds for record in rough)
        return left < min(wanted, _SHARE_FOR_THE_FINISH * self._budget)

    def _slow(self, trial_log: TrialLog, rough: list[TrialRecord]) -> Proposal | None:
        """Propose the best shape not yet tried slowly, at the lowest rate that the time allows."""
        left = self._seconds_left()
        for record in rough[: 2 * self._final_fit.plan.at_once]:
            own_share = record.result.seconds / self._with_final_fit(record)
            seconds = min(left * own_share, left - self._final_fit.seconds_after(trial_log.best))
            slowing = 0.9 * seconds / record.result.seconds
            if (
                slowing > 1.25
                and not record.result.truncated
                and record.result.number not in self._slowed
            ):
                self._slowed.add(record.result.number)
                trial_log.study.enqueue_trial(record.drawn)
                rate = max(_LOWEST_RATE, round(self._rate / slowing, 3))
                return self._ask(trial_log.study, rate, seconds)
        return None

    def _seconds_left(self) -> float:
        return self._final_fit.end - time.monotonic()

    def _with_final_fit(self, record: TrialRecord) -> float:
        return record.result.seconds + self._final_fit.seconds_after(record)

    def _ask(self, study: Study, rate: float, seconds: float) -> Proposal:
        trial = study.ask({"learner": choice(list(self._spaces))})
        for name, distribution in self._spaces[trial.params["learner"]].items():
            trial._suggest(name, distribution)
        pace = {"learning_rate": rate, "rounds": 10_000, "early_stopping": max(10, round(2 / rate))}
        if "rounds" in self._given:
            del pace["early_stopping"]
        params = trial.params | {name: v for name, v in pace.items() if name not in self._given}
        return Proposal(trial, params, seconds)


def _openings(learners: Sequence[Learner]) -> list[dict[str, Any]]:
    """Return the settings of these learners' first trials, from small trees to large."""
    placed = [
        (place, dict(zip(learner.automl_space, values, strict=True), learner=learner.info.name))
        for learner in learners
        for place, values in learner.automl_openings.items()
    ]
    return [settings for _, settings in sorted(placed, key=lambda pair: pair[0])]


def _distribution(values: Range | list[Any]) -> BaseDistribution:
    if not isinstance(values, Range):
        return choice(values)
    if isinstance(values.low, int) and isinstance(values.high, int):
        return randint(values.low, values.high, values.log)
    return (loguniform if values.log else uniform)(values.low, values.high)
