"""Turns the winning trial into the model that `tune` returns."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from cupola.ml import log
from cupola.ml.learners import find_learner
from cupola.ml.training.boosting import EvalSchedule, History
from cupola.ml.training.deadline import Deadline
from cupola.ml.training.record import record_of
from cupola.ml.training.train import fit
from cupola.ml.tuning.boosters.trial_plan import TrialPlan
from cupola.ml.tuning.boosters.trials import Settings, read_fit_params
from cupola.ml.tuning.search.trial_log import TrialRecord
from cupola_adapters import BoosterModelAdapter

_SECONDS_OF_GRACE = 1
_VALUES_BINNED_PER_SECOND = 8e6
_SHARE_FOR_THE_ADAPTER = 0.1


@dataclass(frozen=True)
class FinalFit:
    """Trains the winner's final model, and estimates the time to leave for that."""

    plan: TrialPlan
    settings: Settings
    refit: bool
    end: float

    def seconds_after(self, trial: TrialRecord | None) -> float:
        """Return the seconds that finishing would take if this trial won."""
        folds = self.plan.folds
        if not trial:
            return 0
        if folds:
            share = 1 / (folds - 1)
        elif self.refit:
            # It has a quarter more rows, which the other trials' cores make up for.
            share = 1.25 if self.plan.at_once == 1 else 1
        else:
            share = 0
        binning = self.plan.data.values / _VALUES_BINNED_PER_SECOND if share else 0
        return binning + trial.result.seconds * (share + _SHARE_FOR_THE_ADAPTER)

    def max_trial_seconds(self) -> float:
        """Return how long a trial that starts now may take.

        Folds leave no model of their own, so the final fit must still have time after them.
        """
        if not (folds := self.plan.folds):
            return math.inf
        return (self.end - time.monotonic()) / (1 + 1 / (folds - 1) + _SHARE_FOR_THE_ADAPTER)

    def params(self, best: TrialRecord) -> dict[str, Any]:
        """Return all the winner's settings, with the rounds it kept in place of early stopping."""
        learner = find_learner(best.drawn.get("learner", self.settings.learner))
        drawn, length = set(map(learner.canonical, best.drawn)), ("rounds", "early_stopping")
        fixed = {k: v for k, v in self.settings.fixed.items() if learner.canonical(k) not in drawn}
        given = {"learner": learner.info.name, **fixed, **best.drawn}
        kept = {
            name: value for name, value in given.items() if learner.canonical(name) not in length
        }
        problem = self.settings.problem
        if problem.family == "regression" and "objective" not in map(learner.canonical, kept):
            kept["objective"] = learner.objectives[problem.task]  # The label does not show it.
        fit_params = read_fit_params(self.settings.learner, self.settings.fixed, best.drawn)
        return kept | fit_params.level_from(self.settings.metric, problem) | best.result.found

    def adapter(self, best: TrialRecord) -> BoosterModelAdapter:
        """Return a model with all of the winner's rounds.

        A final fit that would overrun the budget gives way to the winning trial's own model.
        Cross-validated and resumed trials have none, so after them it runs to its end.
        """
        own: Callable[[], BoosterModelAdapter] | None = best.result.model
        if own is None:
            adapter, _ = self._final_fit(best, Deadline())
            if self._is_late():
                _note(adapter, "The final fit ran past time_budget, as there was no other model.")
            return adapter
        if self.refit and not self._is_late():
            adapter, history = self._final_fit(best, Deadline(self.end + _SECONDS_OF_GRACE))
            if not history.was_cut_short:
                return adapter
        adapter = own()
        adapter.training = record_of(adapter, self.plan.data, adapter.training)
        if self.refit:
            _note(adapter, "The time ran out for the final fit. The winning trial's model is kept.")
        return adapter

    def _final_fit(
        self, best: TrialRecord, deadline: Deadline
    ) -> tuple[BoosterModelAdapter, History]:
        data = self.plan.data
        fit_params = replace(self.settings, fixed={}).fit_params(self.params(best))
        fit_params = replace(fit_params, deadline=deadline)
        if not (self.refit or self.plan.folds):
            return fit(data, fit_params, False, None, False, EvalSchedule())
        adapter, history = fit(
            replace(data, holdout=None), fit_params, False, None, False, EvalSchedule()
        )
        adapter.training.notes.append(
            f"best_{self.settings.metric.name} is the winning trial's, on "
            f"{self.plan.judged_on}. This model was then trained on all the rows."
        )
        return adapter, history

    def _is_late(self) -> bool:
        return time.monotonic() > self.end + _SECONDS_OF_GRACE


def _note(adapter: BoosterModelAdapter, note: str) -> None:
    adapter.training.notes.append(note)
    log.warning(note)
