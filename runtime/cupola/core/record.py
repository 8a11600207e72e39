"""Defines the record of how a model was made."""

from __future__ import annotations

import math
import re
from ast import literal_eval
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from cupola.core.redaction import redact, redact_data, redact_settings

# Evaluation reads these back. They name columns, even where a password has the same spelling.
_STRUCTURAL_PARAMS = {"task", "label", "weight", "offset", "group", "time", "validation"}

Direction = Literal["minimize", "maximize"]
TrialState = Literal["complete", "pruned", "failed", "cancelled"]


@dataclass
class RunRecord:
    """Holds the parameters, metrics, notes and trials of the run that made a model.

    It is stored with the model's version in the catalog, and mirrored from there to MLflow. Making
    one hides the secrets in it, so `dataclasses.replace` gives a copy that is safe to store.
    """

    name: str | None = None
    params: dict[str, str] = field(default_factory=dict)
    metrics: dict[str, list[tuple[int, float]]] = field(default_factory=dict)
    """A series of (step, value) for each name."""
    notes: list[str] = field(default_factory=list)
    """What was decided or noticed on the user's behalf."""
    documents: dict[str, Any] = field(default_factory=dict)
    """Values too large for a parameter, such as importances. They must suit JSON."""
    images: dict[str, str] = field(default_factory=dict)
    """PNG files, in Base64."""
    trials: list[RunRecord] = field(default_factory=list)
    error: str | None = None
    model_params: dict[str, Any] = field(default_factory=dict)
    """The values, not as text, of the parameters that continuing the model must keep."""
    search_metric: str | None = None
    """For a search, the metric that ranked its trials."""
    direction: Direction | None = None
    """For a search, which way that metric is better."""
    number: int | None = None
    """For a trial, its number in the search."""
    state: TrialState | None = None
    """For a trial, how it ended."""

    def __post_init__(self) -> None:
        self.name = self.name and redact(self.name)
        structural = {name: self.params[name] for name in _STRUCTURAL_PARAMS & self.params.keys()}
        self.params = redact_settings(self.params) | structural
        self.notes = redact_data(self.notes)
        self.documents = redact_data(self.documents)
        self.error = self.error and redact(self.error)

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> RunRecord:
        """Rebuild a record, with its trials, from its stored JSON form."""
        metrics = {name: list(map(tuple, series)) for name, series in stored["metrics"].items()}
        trials = [cls.from_dict(trial) for trial in stored["trials"]]
        return cls(**_upgraded({**stored, "metrics": metrics, "trials": trials}))

    def __setstate__(self, stored: dict[str, Any]) -> None:
        vars(self).update(_upgraded(stored))

    @property
    def last_metrics(self) -> dict[str, float]:
        """Return the last value of each metric."""
        return {name: series[-1][1] for name, series in self.metrics.items()}

    def updated_by(self, other: RunRecord) -> RunRecord:
        """Merge two records into a new one. Where both have a key, `other` wins."""
        return RunRecord(
            other.name or self.name,
            self.params | other.params,
            self.metrics | other.metrics,
            self.notes + other.notes,
            self.documents | other.documents,
            self.images | other.images,
            [replace(trial) for trial in self.trials + other.trials],
            model_params=self.model_params | other.model_params,
            search_metric=other.search_metric or self.search_metric,
            direction=other.direction or self.direction,
        )


def _upgraded(stored: dict[str, Any]) -> dict[str, Any]:
    """Return a record's fields, with those that earlier releases kept only as text read from it."""
    if "model_params" in stored:
        return stored
    model_params = {}
    for name in ("alpha", "quantile_alpha", "monotone_constraints", "tweedie_variance_power"):
        with suppress(KeyError, ValueError, SyntaxError):  # An experiment may log anything.
            model_params[name] = literal_eval(stored["params"][name])
    upgraded = stored | {"model_params": model_params}

    measured = sorted({name for trial in stored["trials"] for name in trial.metrics})
    metric = next((name for name in measured if f"best_{name}" in stored["metrics"]), None)
    if not metric:
        return upgraded
    trials = [_upgraded_trial(trial, place, metric) for place, trial in enumerate(stored["trials"])]
    # The winner's score is at one end of the others.
    best = stored["metrics"][f"best_{metric}"][-1][1]
    is_rising = any(t.state == "complete" and t.last_metrics[metric] < best for t in trials)
    direction = "maximize" if is_rising else "minimize"
    return upgraded | {"trials": trials, "search_metric": metric, "direction": direction}


def _upgraded_trial(trial: RunRecord, place: int, metric: str) -> RunRecord:
    state: TrialState = "complete"
    if "Pruned." in trial.notes:
        state = "pruned"
    elif trial.error or not math.isfinite(trial.last_metrics.get(metric, math.nan)):
        state = "cancelled" if (trial.error or "").startswith("Cancelled") else "failed"
    numbered = re.fullmatch(r"trial (\d+)", trial.name or "")
    return replace(trial, number=int(numbered[1]) if numbered else place, state=state)
