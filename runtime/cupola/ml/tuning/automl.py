"""What `tune` tries when it is given no space. It is the same for every table.

Shapes of tree are compared at a high learning rate, where trials are cheap. The best are then
tried at a low one, which is what gains the last of the accuracy.
"""

import math
import time
from collections.abc import Sequence
from statistics import median
from typing import Any

from optuna import Study
from optuna.distributions import BaseDistribution

from cupola.ml.learners import LEARNERS
from cupola.ml.tuning.finish import Finish
from cupola.ml.tuning.ledger import Entry, Ledger
from cupola.ml.tuning.spaces import Draw, Params, choice, loguniform, randint, uniform

_SPACES: dict[str, dict[str, BaseDistribution]] = {
    "lightgbm": {
        "num_leaves": randint(4, 256, log=True),
        "min_data_in_leaf": randint(2, 300, log=True),
        "feature_fraction": uniform(0.3, 1),
        "bagging_fraction": choice(1.0, 0.8),
        "lambda_l2": loguniform(0.01, 100),
        "max_bin": choice(255, 1023),
    },
    "xgboost": {
        "max_depth": randint(2, 12),
        "min_child_weight": loguniform(0.1, 100),
        "colsample_bytree": uniform(0.3, 1),
        "subsample": uniform(0.6, 1),
        "reg_lambda": loguniform(0.01, 100),
        "max_bin": choice(255, 1023),
    },
}
# Tried first, cheapest first, with values in the order of the space.
_OPENINGS: list[tuple[str, tuple[Any, ...]]] = [
    ("lightgbm", (24, 20, 0.6, 1.0, 1.0, 255)),
    ("xgboost", (5, 1.0, 0.6, 0.9, 1.0, 255)),
    ("lightgbm", (8, 5, 0.5, 1.0, 0.1, 1023)),
    ("lightgbm", (64, 20, 0.5, 1.0, 10.0, 1023)),
    ("xgboost", (8, 5.0, 0.6, 0.9, 10.0, 1023)),
    ("lightgbm", (128, 100, 0.8, 0.8, 1.0, 255)),
]
OPENINGS = len(_OPENINGS)
_LOWEST_RATE, _USUAL_RATE, _HIGHEST_RATE = 0.02, 0.1, 0.4
_SHARE_FOR_ONE_TRIAL = 0.12
_SHARE_FOR_THE_FINISH = 0.6
_VALUES_PER_SECOND = 1.5e6
"""Of a table, for one trial at the usual rate on one core. Only its order of size matters."""


class AutoML:
    learns = True

    def __init__(
        self,
        learners: Sequence[str],
        fixed: Params,
        trials: int | None,
        finish: Finish,
    ) -> None:
        self.total = trials
        self._spaces = {name: _without(_SPACES[name], name, fixed) for name in learners}
        self._given = {LEARNERS[name].canonical(key) for name in learners for key in fixed}
        self.signature = repr(self._spaces)
        self._end, self._budget = finish.end, max(0.1, finish.end - time.monotonic())
        self._concurrency, values = finish.arrangement.at_once, finish.arrangement.work
        self._seconds_after = finish.seconds_after
        affordable = (
            _USUAL_RATE * values / _VALUES_PER_SECOND / (_SHARE_FOR_ONE_TRIAL * self._budget)
        )
        self._rate = round(min(_HIGHEST_RATE, max(_USUAL_RATE, affordable)), 2)
        self._finished: set[int] = set()

    def draw(self, ledger: Ledger) -> Draw | None:
        study = ledger.study
        asked = len(study.get_trials(deepcopy=False))
        rough = [e for e in ledger.ranked() if e.drawn.get("learning_rate") == self._rate]
        if rough and (self._finished or self._is_time_to_finish(rough, asked)):
            return self._finish(study, rough)
        openings = [opening for opening in _OPENINGS if opening[0] in self._spaces]
        if asked < len(openings):
            learner, values = openings[asked]
            study.enqueue_trial(
                {"learner": learner, **dict(zip(_SPACES[learner], values, strict=True))}
            )
        return self._ask(study, self._rate, 2 * _SHARE_FOR_ONE_TRIAL * self._budget)

    def _is_time_to_finish(self, rough: list[Entry], asked: int) -> bool:
        if self.total and self.total > 2 * OPENINGS and asked >= self.total - self._concurrency:
            return True
        wanted = self._cost(rough[0]) * self._rate / _LOWEST_RATE
        left = self._end - time.monotonic() - median(e.outcome.seconds for e in rough)
        return left < min(wanted, _SHARE_FOR_THE_FINISH * self._budget)

    def _finish(self, study: Study, rough: list[Entry]) -> Draw | None:
        """The best shape not yet tried slowly, at the lowest rate that the time allows."""
        for entry in (
            e for e in rough[: 2 * self._concurrency] if e.outcome.number not in self._finished
        ):
            self._finished.add(entry.outcome.number)
            slowing = (self._end - time.monotonic()) / self._cost(entry)
            if slowing > 1.25:
                study.enqueue_trial(
                    {k: v for k, v in entry.drawn.items() if k in self._names(entry)}
                )
                rate = max(_LOWEST_RATE, round(self._rate / slowing, 3))
                return self._ask(study, rate, math.inf)
        return None

    def _names(self, entry: Entry) -> set[str]:
        return {"learner", *self._spaces[entry.drawn["learner"]]}

    def _cost(self, entry: Entry) -> float:
        """Of a trial like this one, and then of the final fit."""
        return 1.1 * (entry.outcome.seconds + self._seconds_after(entry))

    def _ask(self, study: Study, rate: float, seconds: float) -> Draw:
        trial = study.ask({"learner": choice(list(self._spaces))})
        for name, distribution in self._spaces[trial.params["learner"]].items():
            trial._suggest(name, distribution)
        pace = {"learning_rate": rate, "rounds": 10_000, "early_stopping": max(10, round(2 / rate))}
        if "rounds" in self._given:
            del pace["early_stopping"]
        return Draw(
            trial, trial.params | {k: v for k, v in pace.items() if k not in self._given}, seconds
        )


def _without(space: dict[str, Any], learner: str, fixed: Params) -> dict[str, Any]:
    given = set(map(LEARNERS[learner].canonical, fixed))
    return {name: distribution for name, distribution in space.items() if name not in given}
