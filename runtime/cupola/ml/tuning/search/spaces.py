"""Defines search spaces, and draws trials from them."""

import itertools
import math
import random
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any, Protocol, cast

import numpy as np
from optuna import Study, Trial, create_study
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.samplers import RandomSampler
from optuna.trial import FrozenTrial, TrialState

from cupola.core.errors import CupolaError
from cupola.core.redaction import remember_secrets
from cupola.ml.tuning.search.options import SearchOptions
from cupola.ml.tuning.search.placeholders import (
    StandIns,
    TrialWithStandIns,
    categorical,
    stand_ins,
    survives_json,
)
from cupola.ml.tuning.search.samplers import fixed_params, grid_of, is_exhaustive, quiet_optuna
from cupola.ml.tuning.search.trial_log import Proposal, TrialLog

MAX_GRID_POINTS = 100_000
REPEAT = "repeat"
"""Marks a draw that was never run, because it equalled an earlier one."""
_EXAMPLES = 8
_NEVER_SCORED = ("cancelled", REPEAT)

Params = dict[str, Any]
Space = Mapping[str, Any] | Callable[[Trial], Params]


def uniform(low: float, high: float) -> FloatDistribution:
    """Return a distribution of floats that is even from `low` to `high`.

    Raises:
        ValueError: `low` is above `high`.

    Example:
        >>> space = {"subsample": uniform(0.5, 1)}
    """
    return FloatDistribution(low, high)


def loguniform(low: float, high: float) -> FloatDistribution:
    """Return a distribution of floats from `low` to `high` that is even in their logarithm.

    Raises:
        ValueError: `low` is not above 0, or is above `high`.

    Example:
        >>> space = {"learning_rate": loguniform(0.01, 0.3)}
    """
    return FloatDistribution(low, high, log=True)


def randint(low: int, high: int, log: bool = False) -> IntDistribution:
    """Return a distribution of whole numbers from `low` to `high`, both included.

    Args:
        log: Draw evenly in the logarithm, which favours small numbers.

    Raises:
        ValueError: `low` is above `high`, or is below 1 with `log`.

    Example:
        >>> space = {"num_leaves": randint(4, 256, log=True)}
    """
    return IntDistribution(low, high, log=log)


def choice(*values: Any) -> CategoricalDistribution:
    """Return a distribution over these values, which may also be given as one list.

    Raises:
        ValueError: There are no values.

    Example:
        >>> space = {"max_depth": choice(4, 6, 8)}
    """
    is_list = len(values) == 1 and isinstance(values[0], list | tuple | range | np.ndarray)
    listed = values[0] if is_list else values
    return categorical([v.item() if isinstance(v, np.generic) else v for v in listed])


class Proposer(Protocol):
    """Draws the settings of a search's trials."""

    total: int | None
    """How many trials there are to be, if that is known."""
    is_adaptive: bool
    """Whether what it draws depends on the scores so far."""
    signature: str

    def draw(self, trial_log: TrialLog) -> Proposal | None:
        """Return the next trial, or None when there is nothing more to try."""

    def params_of(self, trial: Trial | FrozenTrial) -> Params:
        """Return the settings of a trial that was drawn, secrets included."""


def proposer_for(space: Space, options: SearchOptions) -> Proposer:
    """Return the proposer that suits a space: a full grid, or draws from a sampler."""
    trials, sampler, is_stored = options.trials, options.sampler, bool(options.storage)
    _check_sampler_values(sampler, is_stored)
    if callable(space):
        proposer: _Defined | _Sampled = _Defined(space, trials, is_stored)
    else:
        choices = StandIns(_distributions(space), is_stored)
        distributions = choices.distributions
        axes = {name: _values(distribution) for name, distribution in distributions.items()}
        axes |= {name: [value] for name, value in fixed_params(sampler).items() if name in axes}
        size = math.prod(len(axis) if axis else math.inf for axis in axes.values())
        are_lists = all(isinstance(d, CategoricalDistribution) for d in distributions.values())
        if (size <= (trials or 0) or (are_lists and trials is None)) and not grid_of(sampler):
            return _Grid(choices, axes, int(size))
        proposer = _Sampled(choices, axes, size, trials, options.seed)
    if is_exhaustive(sampler):
        return _Exhaustive(proposer)
    if trials is None and not options.time_budget:
        raise CupolaError("This space is not a grid, so say when to stop: trials= or time_budget=.")
    return proposer


def examples_of(define: Callable[[Trial], Params]) -> list[Params]:
    """Return a few draws from a space that is a function, the same ones on every call."""
    space, examples = _Defined(define, None, False), []
    with quiet_optuna():
        study = create_study(sampler=RandomSampler(seed=0))
        for _ in range(_EXAMPLES):
            with suppress(Exception):  # The search meets the same error, and reports it.
                examples.append(space.ask(study).params)
    return examples


def objects_in(space: Space | None) -> object:
    """Return what a proposer's signature cannot tell: a function, or choices that are objects."""
    if not isinstance(space, Mapping):
        return space
    return [
        [value for value in getattr(distribution, "choices", ()) if not survives_json(value)]
        for distribution in _distributions(space).values()
    ]


def _check_sampler_values(sampler: Any, is_stored: bool) -> None:
    fixed = {name: [value] for name, value in fixed_params(sampler).items()}
    for name, values in (grid_of(sampler) | fixed).items():
        shown = stand_ins(name, values, is_stored)
        if any(text is not value for text, value in zip(shown, values, strict=True)):
            raise CupolaError(
                f"{type(sampler).__name__} cannot hold the values of {name!r}: secrets, values "
                "that equal each other or, with storage=, objects such as tuples. List them in "
                "the space and leave sampler= out, since lists alone are a grid."
            )


class _Mapped:
    """Draws from a space that maps names to distributions."""

    def __init__(self, choices: StandIns) -> None:
        self._choices, self._distributions = choices, choices.distributions
        self.signature = repr(self._distributions)

    def ask(self, study: Study) -> Proposal:
        trial = study.ask(self._distributions)
        return Proposal(trial, self.params_of(trial))

    def params_of(self, trial: Trial | FrozenTrial) -> Params:
        return self._choices.revealed(trial.params)


class _Grid(_Mapped):
    """Visits each point of a finite space once."""

    is_adaptive = False

    def __init__(self, choices: StandIns, axes: dict[str, Any], size: int) -> None:
        if size > MAX_GRID_POINTS:
            raise CupolaError(
                f"The grid has {size:,} points, and the limit is {MAX_GRID_POINTS:,}. "
                "Pass trials= to sample it."
            )
        super().__init__(choices)
        self.total: int | None = size
        # Points that differ only in their rounds come together, so that one fit can serve them.
        names = sorted(axes, key=lambda name: name == "rounds")
        products = itertools.product(*(axes[name] for name in names))
        self._points = (dict(zip(names, values, strict=True)) for values in products)
        self._seen: set[str] | None = None

    def draw(self, trial_log: TrialLog) -> Proposal | None:
        study = trial_log.study
        self._seen = _drawn(study) if self._seen is None else self._seen
        for point in self._points:
            if _key(point) not in self._seen:
                self._seen.add(_key(point))
                study.enqueue_trial(point)
                return self.ask(study)
        return None


class _Sampled(_Mapped):
    """Draws from the study's sampler, and never repeats a point of a finite space."""

    is_adaptive = True

    def __init__(
        self,
        choices: StandIns,
        axes: dict[str, Any],
        size: float,
        trials: int | None,
        seed: int | None,
    ) -> None:
        super().__init__(choices)
        self.total, self._axes, self._size = trials, axes, size
        self._random = random.Random(seed)
        self._seen: set[str] | None = None

    def draw(self, trial_log: TrialLog) -> Proposal | None:
        study = trial_log.study
        self._seen = seen = _drawn(study) if self._seen is None else self._seen
        if len(seen) >= self._size:
            return None
        proposal = self.ask(study)
        if _key(point := proposal.trial.params) in seen and math.isfinite(self._size):
            _discard(study, proposal.trial)
            while _key(point) in seen:
                point = {name: self._random.choice(axis) for name, axis in self._axes.items()}
            study.enqueue_trial(point)
            proposal = self.ask(study)
        seen.add(_key(proposal.trial.params))
        return proposal


class _Defined:
    """Draws from a function of an Optuna trial, in which one choice may decide the others."""

    is_adaptive = True

    def __init__(
        self, define: Callable[[Trial], Params], trials: int | None, is_stored: bool
    ) -> None:
        self._define, self.total, self._is_stored = define, trials, is_stored
        self.signature = getattr(define, "__qualname__", "")

    def draw(self, trial_log: TrialLog) -> Proposal | None:
        return self.ask(trial_log.study)

    def ask(self, study: Study) -> Proposal:
        trial = study.ask()
        return Proposal(trial, self.params_of(trial))

    def params_of(self, trial: Trial | FrozenTrial) -> Params:
        """Call the space's function. Asked again, a trial suggests what it did before."""
        params = self._define(cast(Trial, TrialWithStandIns(trial, self._is_stored)))
        if not isinstance(params, Mapping):
            raise CupolaError(f"The space returned {params!r}. Return a dict of settings.")
        remember_secrets(params)
        return params


class _Exhaustive:
    """Draws from a sampler that visits every point, until that stops the study.

    Such a sampler repeats a point while the last trials run, and takes a cancelled one for done.
    """

    is_adaptive = False

    def __init__(self, space: _Defined | _Sampled) -> None:
        self._space, self.total, self.signature = space, space.total, space.signature
        self._seen: set[str] | None = None
        self._cancelled: list[Params] = []

    def draw(self, trial_log: TrialLog) -> Proposal | None:
        study = trial_log.study
        if self._seen is None:
            self._seen = _drawn(study)
            points = {_key(t.params): t.params for t in study.get_trials(deepcopy=False)}
            self._cancelled = [point for key, point in points.items() if key not in self._seen]
        while self._cancelled or not study.is_stopped:
            if self._cancelled:
                study.enqueue_trial(self._cancelled.pop())
            proposal = self._space.ask(study)
            if (key := _key(proposal.trial.params)) not in self._seen:
                self._seen.add(key)
                return proposal
            _discard(study, proposal.trial)
        return None

    def params_of(self, trial: Trial | FrozenTrial) -> Params:
        return self._space.params_of(trial)


def _discard(study: Study, trial: Trial) -> None:
    trial.set_user_attr("state", REPEAT)
    study.tell(trial, state=TrialState.FAIL)


def _distributions(space: Mapping[str, Any]) -> dict[str, BaseDistribution]:
    if not isinstance(space, Mapping) or not space:
        raise CupolaError("A space maps each name to a list of values or a distribution.")
    return {name: _distribution(name, values) for name, values in space.items()}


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
    return {_key(t.params) for t in trials if t.user_attrs.get("state") not in _NEVER_SCORED}


def _key(params: Params) -> str:
    """Identify a point. A sampler may give 2 for a float, which the study then holds as 2.0."""
    whole = {name: int(v) for name, v in params.items() if isinstance(v, float) and v.is_integer()}
    return repr(sorted((params | whole).items()))
