"""Defines what a build reports of each job."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

from cupola.catalog.catalog import Catalog
from cupola.catalog.records import Head, Version
from cupola.engine.messages import CheckResult
from cupola.engine.planning.obstacles import Obstacles

Status = Literal["built", "fresh", "failed", "skipped"]


@dataclass(frozen=True)
class JobResult:
    """Says whether a job was built, fresh, failed or skipped, and why."""

    transform: str
    inputs: list[str]
    outputs: list[str]
    status: Status
    reason: str
    mode: str | None = None
    """Says which kind of run an incremental transform had, and why."""
    versions: dict[str, Version] = field(default_factory=dict)
    metrics: dict[str, float | None] = field(default_factory=dict)
    checks: list[CheckResult] = field(default_factory=list)
    notes: tuple[str, ...] = ()
    """Lists what was capped, not applied or not written."""
    error: str | None = None
    started: float = 0.0
    """It is in seconds after the build began."""
    seconds: float = 0.0
    was_killed: bool = False
    is_retryable: bool = False
    """Tells whether it failed only because another process got there first."""
    obstacles: Obstacles = field(default_factory=Obstacles)
    """Holds what kept it from starting: `missing_inputs`, `load_failures` and `problems`."""
    names: dict[str, str] = field(default_factory=dict)
    """Gives the name to show for each of its inputs and outputs that is stored under another."""

    @property
    def output_names(self) -> list[str]:
        """Return the outputs as they are shown."""
        return [self.names.get(alias, alias) for alias in self.outputs]

    def with_outputs_in(self, catalog: Catalog, heads: Mapping[str, Head] | None = None) -> Self:
        """Return a copy with the outputs' current versions and their last job's metrics."""
        heads = heads or catalog.heads(self.outputs)
        job_id = heads[self.outputs[0]].job_id
        versions = {alias: head.version for alias, head in heads.items() if head.version}
        return replace(
            self, versions=versions, metrics=catalog.job(job_id).metrics if job_id else {}
        )

    def as_json(self) -> dict[str, Any]:
        """Return the result as `cupola build --json` prints it."""
        versions, hidden = self.versions.items(), ("was_killed", "obstacles")
        facts = {name: value for name, value in vars(self).items() if name not in hidden}
        return facts | {
            "missing_inputs": [each.alias for each in self.obstacles.missing_inputs],
            "load_failures": [each.module for each in self.obstacles.load_failures],
            "versions": {alias: version.number for alias, version in versions},
            "rows": {alias: v.rows for alias, v in versions if v.rows is not None},
            "checks": list(map(vars, self.checks)),
            "started": round(self.started, 3),
            "seconds": round(self.seconds, 3),
        }
