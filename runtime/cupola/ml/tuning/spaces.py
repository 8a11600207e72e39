"""Search spaces, and how trials are drawn from them."""

import itertools
import math
import random
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol, cast

import numpy as np
from optuna import Study, Trial
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.trial import FrozenTrial, TrialState

from cupola.core.errors import CupolaError
from cupola.core.redaction import remember_secrets
from cupola.ml.tuning.secret_choices import SecretChoices, TrialWithSecrets

if TYPE_CHECKING:
    from cupola.ml.tuning.ledger import Ledger

MOST_GRID_POINTS = 100_000
REPEAT = "repeat"
"""Marks a draw that was never run, because it equalled an earlier one."""

Params = dict[str, Any]
Space = Mapping[str, Any] | Callable[[Trial], Params]


def uniform(low: float, high: float) -> FloatDistribution:
    return FloatDistribution(low, high)


def loguniform(low: float, high: float) -> FloatDistribution:
    return FloatDistribution(low, high, log=True)


def randint(low: int, high: int, log: bool = False) -> IntDistribution:
    """Both ends are included."""
    return IntDistribution(low, high, log=log)


def choice(*values: Any) -> CategoricalDistribution:
    """Takes the values, or one list of them."""
    is_list = len(values) == 1 and isinstance(values[0], list | tuple | range | np.ndarray)
    listed = values[0] if is_list else values
    return CategoricalDistribution([v.item() if isinstance(v, np.generic) else v for v in listed])


@dataclass(frozen=True)
class Draw:
    trial: Trial
    params: Params
    seconds: float = math.inf
    """After this long, a trial that can do so ends with what it has."""


class Proposer(Protocol):
    total: int | None
    """How many trials there are to be, if that is known."""
    learns: bool
    """Whether what it draws depends on the scores so far."""
    signature: str

    def draw(self, ledger: "Ledger") -> Draw | None:
        """None when there is nothing more to try."""

    def params_of(self, trial: Trial | FrozenTrial) -> Params:
        """Return the settings of a trial that was drawn, secrets included."""


def proposer_for(space: Space, trials: int | None, has_budget: bool, seed: int | None) -> Proposer:
    if callable(space):
        proposer: Proposer = _Defined(space, trials)
    else:
        if not isinstance(space, Mapping) or not space:
            raise CupolaError("A space maps each name to a list of values or a distribution.")
        choices = SecretChoices({name: _distribution(name, each) for name, each in space.items()})
        distributions = choices.distributions
        axes = {name: _values(distribution) for name, distribution in distributions.items()}
        size = math.prod(len(axis) if axis else math.inf for axis in axes.values())
        are_lists = all(isinstance(d, CategoricalDistribution) for d in distributions.values())
        if size <= (trials or 0) or (are_lists and trials is None):
            return _Grid(choices, axes, int(size))
        proposer = _Sampled(choices, axes, size, trials, seed)
    if trials is None and not has_budget:
        raise CupolaError("This space is not a grid, so say when to stop: trials= or time_budget=.")
    return proposer


class _Mapped:
    """A space that maps names to distributions."""

    def __init__(self, choices: SecretChoices) -> None:
        self._choices, self._distributions = choices, choices.distributions
        self.signature = repr(self._distributions)

    def params_of(self, trial: Trial | FrozenTrial) -> Params:
        return self._choices.revealed(trial.params)


class _Grid(_Mapped):
    learns = False

    def __init__(self, choices: SecretChoices, axes: dict[str, Any], size: int) -> None:
        if size > MOST_GRID_POINTS:
            raise CupolaError(
                f"The grid has {size:,} points, and the limit is {MOST_GRID_POINTS:,}. "
                "Pass trials= to sample it."
            )
        super().__init__(choices)
        self.total: int | None = size
        # Points that differ only in their rounds come together, so that one fit can serve them.
        names = sorted(axes, key=lambda name: name == "rounds")
        products = itertools.product(*(axes[name] for name in names))
        self._points = (dict(zip(names, values, strict=True)) for values in products)
        self._seen: set[str] | None = None

    def draw(self, ledger: "Ledger") -> Draw | None:
        study = ledger.study
        self._seen = _drawn(study) if self._seen is None else self._seen
        for point in self._points:
            if _key(point) not in self._seen:
                self._seen.add(_key(point))
                study.enqueue_trial(point)
                trial = study.ask(self._distributions)
                return Draw(trial, self.params_of(trial))
        return None


class _Sampled(_Mapped):
    learns = True

    def __init__(
        self,
        choices: SecretChoices,
        axes: dict[str, Any],
        size: float,
        trials: int | None,
        seed: int | None,
    ) -> None:
        super().__init__(choices)
        self.total, self._axes, self._size = trials, axes, size
        self._random = random.Random(seed)
        self._seen: set[str] | None = None

    def draw(self, ledger: "Ledger") -> Draw | None:
        study = ledger.study
        self._seen = seen = _drawn(study) if self._seen is None else self._seen
        if len(seen) >= self._size:
            return None
        trial = study.ask(self._distributions)
        if _key(point := trial.params) in seen and math.isfinite(self._size):
            trial.set_user_attr("state", REPEAT)
            study.tell(trial, state=TrialState.FAIL)
            while _key(point) in seen:
                point = {name: self._random.choice(axis) for name, axis in self._axes.items()}
            study.enqueue_trial(point)
            trial = study.ask(self._distributions)
        seen.add(_key(trial.params))
        return Draw(trial, self.params_of(trial))


class _Defined:
    """A function of an Optuna trial, for spaces in which one choice decides the others."""

    learns = True

    def __init__(self, define: Callable[[Trial], Params], trials: int | None) -> None:
        self._define, self.total = define, trials
        self.signature = getattr(define, "__qualname__", "")

    def draw(self, ledger: "Ledger") -> Draw | None:
        trial = ledger.study.ask()
        return Draw(trial, self.params_of(trial))

    def params_of(self, trial: Trial | FrozenTrial) -> Params:
        """Asked again, a trial suggests what it did before."""
        params = self._define(cast(Trial, TrialWithSecrets(trial)))
        remember_secrets(params)
        return params


def _distribution(name: str, values: Any) -> BaseDistribution:
    if isinstance(values, BaseDistribution):
        return values
    if isinstance(values, tuple) and len(values) == 2:
        raise CupolaError(
            f"{name}={values} could be a range or two values. Write uniform{values}, or a list."
        )
    listed = list(values) if isinstance(values, list | tuple | range | np.ndarray) else [values]
    if not listed:
        raise CupolaError(f"The space has no values for {name!r}. List at least one.")
    return choice(list({repr(value): value for value in listed}.values()))


def _values(distribution: BaseDistribution) -> Any:
    if isinstance(distribution, IntDistribution):
        return range(distribution.low, distribution.high + 1, distribution.step)
    return getattr(distribution, "choices", None)


def _drawn(study: Study) -> set[str]:
    trials: Iterable[Any] = study.get_trials(deepcopy=False)
    return {_key(t.params) for t in trials if t.user_attrs.get("state") != "cancelled"}


def _key(params: Params) -> str:
    return repr(sorted(params.items()))
