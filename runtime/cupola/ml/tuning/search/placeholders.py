"""Replaces with stand-ins the choices that Optuna's study must not or cannot hold.

Those are secrets, values that Optuna takes for one another, such as 1 and 1.0, and, where
`storage=` writes the study to a file, values that JSON would change. Optuna chooses among the
stand-ins, and the trial gets the value in the same position.
"""

import json
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from optuna.distributions import BaseDistribution, CategoricalDistribution

from cupola.core.redaction import redact_setting, remember_secrets

_SCALARS = (type(None), str, int, float)


def categorical(choices: Sequence[Any]) -> CategoricalDistribution:
    """Make the distribution, without Optuna's warning that it could not store some choices."""
    with warnings.catch_warnings(action="ignore"):
        return CategoricalDistribution(choices)


def survives_json(value: object) -> bool:
    """Tell whether a value comes back the same from JSON."""
    if isinstance(value, list):
        return all(map(survives_json, value))
    if isinstance(value, dict):
        return all(isinstance(key, str) and survives_json(item) for key, item in value.items())
    return isinstance(value, _SCALARS)


def label_of(value: object) -> str:
    """Describe a value by text that is the same in every process."""
    return json.dumps(value, default=_name_of, skipkeys=True).strip('"')


def _name_of(value: object) -> str:
    return getattr(value, "__name__", type(value).__name__)


def stand_ins(name: str, choices: Sequence[Any], is_stored: bool) -> list[Any]:
    """Return the choices, with numbered text in place of each that needs a stand-in."""
    for value in choices:
        remember_secrets({name: value})
    shown = []
    scalars: dict[Any, Any] = {}
    for position, value in enumerate(choices):
        redacted = redact_setting(name, value)
        first_equal = scalars.setdefault(value, value) if isinstance(value, _SCALARS) else value
        if is_stored and not survives_json(value):
            shown.append(f"{label_of(redacted)} #{position}")
        elif repr(redacted) != repr(value) or type(first_equal) is not type(value):
            shown.append(f"{redacted} #{position}")
        else:
            shown.append(value)
    return shown


class StandIns:
    """Holds a space's distributions as Optuna may see them, and the way back to their values."""

    def __init__(self, distributions: Mapping[str, BaseDistribution], is_stored: bool) -> None:
        self.distributions = dict(distributions)
        self._values: dict[tuple[str, str], Any] = {}
        for name, distribution in distributions.items():
            if isinstance(distribution, CategoricalDistribution):
                shown = stand_ins(name, distribution.choices, is_stored)
                pairs = zip(shown, distribution.choices, strict=True)
                if hidden := {(name, text): value for text, value in pairs if text is not value}:
                    self._values |= hidden
                    self.distributions[name] = categorical(shown)

    def revealed(self, params: Mapping[str, Any]) -> dict[str, Any]:
        """Return settings with each stand-in replaced by its value."""
        return {
            name: self._values.get((name, value), value) if isinstance(value, str) else value
            for name, value in params.items()
        }


class TrialWithStandIns:
    """Wraps an Optuna trial for a space function, which names its choices only as it runs."""

    def __init__(self, trial: Any, is_stored: bool) -> None:
        self._trial, self._is_stored = trial, is_stored

    def __getattr__(self, name: str) -> Any:
        return getattr(self._trial, name)

    def suggest_categorical(self, name: str, choices: Sequence[Any]) -> Any:
        """Return one of the choices, showing Optuna only their stand-ins."""
        mapped = StandIns({name: categorical(choices)}, self._is_stored)
        shown: Any = mapped.distributions[name]
        return mapped.revealed({name: self._trial.suggest_categorical(name, shown.choices)})[name]
