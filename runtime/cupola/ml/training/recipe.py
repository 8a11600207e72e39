"""The user's settings, checked and put in the learner's own terms."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, Self

import numpy as np

from cupola.core.errors import CupolaError, did_you_mean, listed
from cupola.ml.learners.base import Learner, Params, Task
from cupola.ml.metrics import Metric
from cupola.ml.training.problem import Problem, family_of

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
_ROUNDS = 100
_ROUNDS_WITH_EARLY_STOPPING = 1000


@dataclass(frozen=True)
class Recipe:
    learner: Learner
    params: Params
    rounds: int
    early_stopping: int | None
    seed: int
    on_gpu: bool
    metric: Metric | None = None
    earlier: Any = None
    """A booster to go on from."""
    notes: tuple[str, ...] = ()

    @classmethod
    def read(cls, learner: Learner, params: Mapping[str, Any] | None, **keywords: Any) -> Self:
        """The keywords are `rounds`, `early_stopping` and `seed`, which `params` may also hold."""
        given = [*(params or {}).items(), *keywords.items()]
        named = canonical(learner, [pair for pair in given if pair[1] is not None])
        stopping = _count("early_stopping", named.pop("early_stopping", None) or None)
        rounds = _count("rounds", named.pop("rounds", None))
        device = str(named.pop(learner.device_key, "cpu"))
        if device not in ("cpu", "gpu", "cuda"):
            raise CupolaError(f"The device is 'cpu', 'gpu' or 'cuda'; got {device!r}.")
        if device != "cpu" and learner.name != "xgboost":
            raise CupolaError("Only XGBoost trains on a GPU here. Use it, or device='cpu'.")
        if stopping and "dart" in (named.get("booster"), named.get("boosting")):
            raise CupolaError("Dart rescales earlier trees, so it takes no early_stopping=.")
        ignored = "The thread count in params is not applied; threads come from the session."
        notes = (ignored,) if named.pop("threads", None) is not None else ()
        seed = int(named.pop("seed", 0))
        rounds = rounds or (_ROUNDS_WITH_EARLY_STOPPING if stopping else _ROUNDS)
        return cls(learner, named, rounds, stopping, seed, device != "cpu", notes=notes)

    def task(self, asked: str | None) -> str | None:
        """An objective among the params says what the task is."""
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

    def for_problem(self, problem: Problem, metric: Metric | None) -> Self:
        learner, features = self.learner, problem.columns.features
        params = {"objective": learner.objectives[problem.task], "seed": self.seed} | self.params
        if metric and metric.watched:
            watched = learner.metric_name(metric.watched, problem.task)
            if params.setdefault(learner.metric_key, watched) != watched:
                raise CupolaError(f"metric= and the params' {learner.metric_key} differ. Keep one.")
        for name in _BY_POSITION:
            if problem.left_out and not isinstance(params.get(name, {}), Mapping):
                raise CupolaError(
                    f"{name!r} counts the features by position, and ids are left out of them: "
                    f"{listed(sorted(problem.left_out))}. List the features in features=."
                )
        if isinstance(signs := params.get("monotone_constraints"), Mapping):
            ordered = set(features) - set(problem.categories)
            for name in signs.keys() - ordered:
                raise CupolaError(
                    f"A monotone constraint names {name!r}, which is not a numeric feature."
                    + did_you_mean(name, ordered)
                )
            params["monotone_constraints"] = [int(signs.get(name, 0)) for name in features]
        params = learner.completed(params, problem.task, len(problem.classes))
        learner.rehearse(params, len(features))
        return replace(self, params=params, metric=metric)


def canonical(learner: Learner, given: list[tuple[str, Any]]) -> Params:
    named: Params = {}
    spelt: dict[str, str] = {}
    for name, value in given:
        value = value.tolist() if isinstance(value, np.generic | np.ndarray) else value
        main = learner.canonical(name)
        if named.setdefault(main, value) != value:
            raise CupolaError(
                f"{spelt[main]}={named[main]!r} and {name}={value!r} are one setting. Keep one."
            )
        spelt[main] = name
    return named


def _count(name: str, value: Any) -> int | None:
    if value is not None and (not isinstance(value, Integral) or int(value) < 1):
        raise CupolaError(f"{name} must be a whole number above 0; got {value!r}.")
    return None if value is None else int(value)
