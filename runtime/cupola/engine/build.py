"""Running a plan: each stale job in turn, then one commit of all its outputs."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from cupola.catalog.commit import commit
from cupola.catalog.entries import Change, Head, JobRecord, Version
from cupola.catalog.workspace import Workspace
from cupola.core.errors import CupolaError
from cupola.engine.orders import Order, Runner
from cupola.engine.plan import Job
from cupola.engine.staleness import why_stale

Status = Literal["built", "fresh", "failed", "skipped"]


@dataclass(frozen=True)
class JobResult:
    transform: str
    outputs: list[str]
    status: Status
    reason: str
    versions: dict[str, Version] = field(default_factory=dict)
    metrics: dict[str, float | None] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    """Profiles that were capped or not applied."""
    error: str | None = None
    seconds: float = 0.0


@dataclass
class Build:
    """With no runner it is a dry run, and stale jobs are reported as skipped."""

    workspace: Workspace
    runner: Runner | None
    force: bool = False
    on_start: Callable[[Job, str], None] = lambda job, reason: None

    def run(self, jobs: Sequence[Job]) -> Iterator[JobResult]:
        unbuilt: set[str] = set()
        for job in jobs:
            if blocked := [alias for alias in job.inputs if alias in unbuilt]:
                state = "was not built" if self.runner else "is stale"
                result = self._result(job, "skipped", f"its input {blocked[0]} {state}")
            else:
                result = self._bring_up_to_date(job)
            if result.status in ("failed", "skipped"):
                unbuilt.update(job.outputs)
            yield result

    def _bring_up_to_date(self, job: Job) -> JobResult:
        catalog = self.workspace.catalog
        started, reason = time.monotonic(), "its inputs could not be read"
        try:
            inputs = {
                name: catalog.version(str(param.alias), param.version, param.kind)
                for name, param in job.transform.inputs.items()
            }
            heads = catalog.heads(job.outputs)
            stale = why_stale(job, list(inputs.values()), heads, catalog)
            reason = stale or ("forced" if self.force and job.is_target else "")
            if not reason:
                return self._result(job, "fresh", "up to date")
            if not self.runner:
                return self._result(job, "skipped", reason)
            self.on_start(job, reason)
            self._run_and_commit(self.runner, job, reason, inputs, heads)
        except CupolaError as error:
            return self._result(job, "failed", reason, time.monotonic() - started, str(error))
        return self._result(job, "built", reason, time.monotonic() - started)

    def _run_and_commit(
        self,
        runner: Runner,
        job: Job,
        reason: str,
        inputs: Mapping[str, Version],
        heads: Mapping[str, Head],
    ) -> None:
        catalog, outputs = self.workspace.catalog, job.transform.outputs
        started = time.monotonic()
        with self.workspace.staging(len(outputs)) as areas:
            order = Order(
                inputs={
                    name: catalog.view(v) if v.kind == "dataset" else catalog.folder(v)
                    for name, v in inputs.items()
                },
                outputs=dict(zip(outputs, areas, strict=True)),
                session=job.settings.session,
            )
            outcome = runner.run(job, order)
            changes = [
                Change(alias, param.kind, _version(heads, alias), outcome.staged[name])
                for alias, (name, param) in zip(job.outputs, outputs.items(), strict=True)
            ]
            record = JobRecord(
                transform=job.name,
                reason=reason,
                fingerprint=job.fingerprint,
                profiles=list(job.transform.profiles),
                metrics=outcome.metrics,
                seconds=time.monotonic() - started,
                inputs=list(inputs.values()),
            )
            commit(catalog, changes, record)

    def _result(
        self, job: Job, status: Status, reason: str, seconds: float = 0, error: str | None = None
    ) -> JobResult:
        catalog = self.workspace.catalog
        heads = catalog.heads(job.outputs) if status in ("built", "fresh") else {}
        job_id = heads[job.outputs[0]].job_id if heads else None
        notes = job.settings.notes
        if job.transform.allowed_run_duration:
            notes += ("allowed_run_duration is not enforced",)
        return JobResult(
            transform=job.name,
            outputs=job.outputs,
            status=status,
            reason=reason,
            versions={alias: head.version for alias, head in heads.items() if head.version},
            metrics=catalog.job(job_id).metrics if job_id else {},
            notes=notes,
            error=error,
            seconds=seconds,
        )


def _version(heads: Mapping[str, Head], alias: str) -> Version | None:
    return heads[alias].version if alias in heads else None
