"""Defines the record of how a model was made."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from cupola.core.redaction import redact, redact_data, redact_settings

# Evaluation reads these back. They name columns, even where a password has the same spelling.
_STRUCTURAL_PARAMS = {"task", "label", "weight", "offset", "group", "time", "validation"}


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
        return cls(**{**stored, "metrics": metrics, "trials": trials})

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
        )
