"""What is known about how a model was made."""

from dataclasses import dataclass, field


@dataclass
class RunRecord:
    """Stored with the model's version in the catalog, and mirrored from there to MLflow."""

    name: str | None = None
    params: dict[str, str] = field(default_factory=dict)
    metrics: dict[str, list[tuple[int, float]]] = field(default_factory=dict)
    """A series of (step, value) for each name."""

    @property
    def last_metrics(self) -> dict[str, float]:
        return {name: series[-1][1] for name, series in self.metrics.items()}

    def updated_by(self, other: "RunRecord") -> "RunRecord":
        return RunRecord(
            other.name or self.name, self.params | other.params, self.metrics | other.metrics
        )
