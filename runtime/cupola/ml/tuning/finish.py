"""From the winning trial to the model that `tune` returns."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from cupola.ml.learners import find_learner
from cupola.ml.training.api import fit
from cupola.ml.training.boosting import Watch
from cupola.ml.training.summary import say
from cupola.ml.tuning.arrangement import Arrangement
from cupola.ml.tuning.ledger import Entry
from cupola.ml.tuning.trials import Settings
from cupola_adapters import BoosterModelAdapter

_SECONDS_OF_GRACE = 1
_VALUES_BINNED_PER_SECOND = 8e6
_SHARE_FOR_THE_ADAPTER = 0.1


@dataclass(frozen=True)
class Finish:
    arrangement: Arrangement
    settings: Settings
    refit: bool
    end: float

    def seconds_after(self, trial: Entry | None) -> float:
        """What finishing would take if this trial won."""
        folds = self.arrangement.folds
        # It has a quarter more rows, which the other trials' cores make up for.
        share = (
            1 / (folds - 1)
            if folds
            else self.refit * (1.25 if self.arrangement.at_once == 1 else 1)
        )
        binning = bool(share) * self.arrangement.data.values / _VALUES_BINNED_PER_SECOND
        return binning + trial.outcome.seconds * (share + _SHARE_FOR_THE_ADAPTER) if trial else 0

    def params(self, best: Entry) -> dict[str, Any]:
        """All of the winner's settings, with the rounds that it kept in place of early stopping."""
        learner = find_learner(best.drawn.get("learner", self.settings.learner))
        drawn, length = set(map(learner.canonical, best.drawn)), ("rounds", "early_stopping")
        fixed = {k: v for k, v in self.settings.fixed.items() if learner.canonical(k) not in drawn}
        given = {"learner": learner.name, **fixed, **best.drawn}
        kept = {
            name: value for name, value in given.items() if learner.canonical(name) not in length
        }
        problem = self.settings.problem
        if problem.family == "regression" and "objective" not in map(learner.canonical, kept):
            kept["objective"] = learner.objectives[problem.task]  # The label does not show it.
        return kept | best.outcome.found

    def adapter(self, best: Entry) -> BoosterModelAdapter:
        """A final fit that would overrun the budget gives way to the winning trial's own model."""
        own: Callable[[], BoosterModelAdapter] | None = best.outcome.model
        if own and not self.refit:
            return own()
        data = self.arrangement.data
        recipe = replace(self.settings, fixed={}).recipe(self.params(best))
        rows = replace(data, holdout=None) if self.refit or self.arrangement.folds else data
        done = []

        def is_late(rounds: int, _: object) -> bool:
            done.append(rounds)
            return time.monotonic() > self.end + _SECONDS_OF_GRACE

        adapter = fit(rows, recipe, False, is_late, False, Watch())
        if done and done[-1] < recipe.rounds:
            adapter = own() if own else adapter
            note = f"The time ran out at round {done[-1]} of {recipe.rounds} of the final fit."
            adapter.training.notes.append(note + " The winning trial's model is kept." * bool(own))
            say(adapter.training.notes[-1:])
        return adapter
