"""Keeping secret choices out of Optuna's study, which `storage=` writes to a file.

Optuna chooses among stand-ins, and the trial gets the value in the same position.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from optuna.distributions import BaseDistribution, CategoricalDistribution

from cupola.core.redaction import redact_setting, remember_secrets


def stand_ins(name: str, choices: Sequence[Any]) -> list[Any]:
    """Return the choices, with redacted and numbered text in place of each secret one."""
    for value in choices:
        remember_secrets({name: value})
    stored = [redact_setting(name, value) for value in choices]
    return [
        value if repr(redacted) == repr(value) else f"{redacted} #{position}"
        for position, (value, redacted) in enumerate(zip(choices, stored, strict=True))
    ]


class SecretChoices:
    """A space's distributions as Optuna may see them, and the way back to their values."""

    def __init__(self, distributions: Mapping[str, BaseDistribution]) -> None:
        self.distributions = dict(distributions)
        self._values: dict[tuple[str, str], Any] = {}
        for name, distribution in distributions.items():
            if isinstance(distribution, CategoricalDistribution):
                shown = stand_ins(name, distribution.choices)
                pairs = zip(shown, distribution.choices, strict=True)
                if hidden := {(name, text): value for text, value in pairs if text is not value}:
                    self._values |= hidden
                    self.distributions[name] = CategoricalDistribution(shown)

    def revealed(self, params: Mapping[str, Any]) -> dict[str, Any]:
        return {
            name: self._values.get((name, value), value) if isinstance(value, str) else value
            for name, value in params.items()
        }


class TrialWithSecrets:
    """An Optuna trial for a space that is a function, which names its choices only as it runs."""

    def __init__(self, trial: Any) -> None:
        self._trial = trial

    def __getattr__(self, name: str) -> Any:
        return getattr(self._trial, name)

    def suggest_categorical(self, name: str, choices: Sequence[Any]) -> Any:
        secrets = SecretChoices({name: CategoricalDistribution(choices)})
        shown: Any = secrets.distributions[name]
        return secrets.revealed({name: self._trial.suggest_categorical(name, shown.choices)})[name]
