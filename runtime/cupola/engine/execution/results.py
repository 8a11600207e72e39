"""Defines what a build reports of each job."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

from cupola.catalog.catalog import Catalog
from cupola.catalog.records import Head, Version
from cupola.engine.messages import CheckResult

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
        versions = self.versions.items()
        facts = {name: value for name, value in vars(self).items() if name != "was_killed"}
        return facts | {
            "versions": {alias: version.number for alias, version in versions},
            "rows": {alias: v.rows for alias, v in versions if v.rows is not None},
            "checks": list(map(vars, self.checks)),
            "started": round(self.started, 3),
            "seconds": round(self.seconds, 3),
        }
