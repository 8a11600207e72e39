"""Running a plan: each stale job in turn, then one commit of all its outputs."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, replace
from typing import Any

from filelock import Timeout

from cupola.catalog.commit import commit
from cupola.catalog.entries import Change, Head, JobRecord, Version
from cupola.catalog.workspace import Workspace
from cupola.core.errors import CupolaError
from cupola.core.view import DatasetView
from cupola.engine.incremental import Continuation, continuation
from cupola.engine.orders import DatasetState, Order, Outcome, Runner
from cupola.engine.plan import Job
from cupola.engine.results import JobResult, Status
from cupola.engine.staleness import why_stale


@dataclass
class Build:
    """With no runner it is a dry run, and stale jobs are reported as skipped."""

    workspace: Workspace
    runner: Runner | None
    force: bool = False
    on_start: Callable[[Job, str], None] = lambda job, reason: None
    on_wait: Callable[[str], None] = lambda alias: None

    def run(self, jobs: Sequence[Job]) -> Iterator[JobResult]:
        unbuilt: set[str] = set()
        for job in jobs:
            if blocked := [alias for alias in job.essential_inputs if alias in unbuilt]:
                state = "was not built" if self.runner else "is stale"
                result = _result(job, "skipped", f"its input {blocked[0]} {state}")
            else:
                with self._turn(job):
                    result = self._bring_up_to_date(job)
            if result.status in ("failed", "skipped"):
                unbuilt.update(job.outputs)
            yield result

    @contextmanager
    def _turn(self, job: Job) -> Iterator[None]:
        """Another build of these outputs goes first, and this one then finds them fresh."""
        with ExitStack() as locks:
            for alias in sorted(job.outputs) if self.runner else ():
                lock = self.workspace.lock(f"{self.workspace.catalog.branches[0]} {alias}")
                try:
                    locks.enter_context(lock.acquire(timeout=0))
                except Timeout:
                    self.on_wait(alias)
                    locks.enter_context(lock.acquire())
            yield

    def _bring_up_to_date(self, job: Job) -> JobResult:
        catalog, transform = self.workspace.catalog, job.transform
        started, reason, mode = time.monotonic(), "it cannot start", None
        try:
            if transform.unavailable:
                raise CupolaError(f"{transform.unavailable} Import its outputs to build the rest.")
            inputs = {
                name: catalog.on(param.branch).version(str(param.alias), param.version, param.kind)
                for name, param in transform.inputs.items()
            }
            heads = catalog.heads(job.outputs)
            stale = why_stale(job, inputs, heads, catalog)
            reason = stale or ("forced" if self.force and job.is_target else "")
            if not reason:
                return _result(job, "fresh", "up to date").with_outputs_in(catalog)
            run = Continuation(inputs, {}, "it is not incremental")
            if transform.incremental:
                run = continuation(transform, inputs, heads, catalog)
                mode = run.mode
            if not self.runner:
                return _result(job, "skipped", reason, mode=mode)
            self.on_start(job, reason)
            outcome = self._run_and_commit(self.runner, job, reason, run, heads)
        except CupolaError as error:
            seconds = time.monotonic() - started
            return _result(job, "failed", reason, mode=mode, error=str(error), seconds=seconds)
        result = _result(
            job,
            "built",
            reason,
            mode=mode,
            checks=outcome.checks,
            seconds=time.monotonic() - started,
        )
        kept = [
            str(transform.outputs[name].alias) for name, new in outcome.staged.items() if not new
        ]
        notes = [f"{alias} got no new version" for alias in kept]
        notes += ["More transactions wait: build again"] * (run.inputs != inputs)
        return replace(result, notes=(*result.notes, *outcome.notes, *notes)).with_outputs_in(
            catalog
        )

    def _run_and_commit(
        self, runner: Runner, job: Job, reason: str, run: Continuation, heads: Mapping[str, Head]
    ) -> Outcome:
        catalog, transform = self.workspace.catalog, job.transform
        started = time.monotonic()
        before = {
            name: heads[alias].version if alias in heads else None
            for name, alias in zip(transform.outputs, job.outputs, strict=True)
        }
        datasets = {
            n: self._state(v, run.seen.get(n)) for n, v in run.inputs.items() if v.kind == "dataset"
        }
        for name, version in before.items():
            if transform.outputs[name].kind == "dataset":
                datasets[name] = self._state(version, None if run.why_full else version)
        with self.workspace.staging(len(before) + 1) as [scratch, *areas]:
            order = Order(
                datasets,
                models={
                    n: (v, catalog.folder(v)) for n, v in run.inputs.items() if v.kind == "model"
                },
                champions={
                    name: (champion, catalog.folder(champion))
                    for name, alias in zip(before, job.outputs, strict=True)
                    if alias in heads and (champion := heads[alias].champion)
                },
                outputs=dict(zip(before, areas, strict=True)),
                scratch=scratch.path,
                session=job.settings.session,
                parameters=job.parameters,
                branches=catalog.branches,
                is_incremental=not run.why_full,
            )
            outcome = runner.run(job, order)
            changes = [
                Change(str(param.alias), param.kind, before[name], outcome.staged[name])
                for name, param in transform.outputs.items()
            ]
            record = JobRecord(
                transform=job.name,
                reason=f"{reason}; {run.mode}" if transform.incremental else reason,
                fingerprint=job.fingerprint,
                profiles=list(transform.profiles),
                metrics=outcome.metrics,
                seconds=time.monotonic() - started,
                inputs=list(run.inputs.values()),
                details=_details(job, run, outcome),
            )
            commit(catalog, changes, record)
        return outcome

    def _state(self, version: Version | None, seen: Version | None) -> DatasetState:
        view = self.workspace.catalog.view
        current = view(version) if version else DatasetView()
        previous = (
            DatasetView(schema=current.schema)
            if not seen
            else current
            if seen == version
            else view(seen)
        )
        return DatasetState(version, current, previous)


def _result(job: Job, status: Status, reason: str, **facts: Any) -> JobResult:
    notes = (*job.settings.notes, *job.transform.notes)
    return JobResult(job.name, job.inputs, job.outputs, status, reason, notes=notes, **facts)


def _details(job: Job, run: Continuation, outcome: Outcome) -> dict[str, Any]:
    transform = job.transform
    return {
        "semantic_version": transform.version,
        "v2_semantics": bool(transform.incremental and transform.incremental.v2_semantics),
        "inputs": {name: version.id for name, version in run.inputs.items()},
        "pins": {p.alias: p.version for p in transform.inputs.values() if p.version},
        "stamps_versions": outcome.stamps_versions,
        "parameters": job.parameters,
        "markings": [vars(m) for param in transform.inputs.values() for m in param.markings],
        "checks": list(map(asdict, outcome.checks)),
        "notes": outcome.notes,
    }
