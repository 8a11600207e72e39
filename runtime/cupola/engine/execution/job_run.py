"""Brings one job up to date: runs it if it is stale, then commits all of its outputs at once."""

import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, replace
from threading import Event
from typing import Any, cast

from cupola.catalog.catalog import Catalog
from cupola.catalog.commit import commit, replace_fingerprint
from cupola.catalog.details import JobDetails, StoredCheck
from cupola.catalog.integrity import raise_if_corrupt
from cupola.catalog.leases import Lease
from cupola.catalog.linked_files import incremental_views
from cupola.catalog.records import Change, Head, JobRecord, Version
from cupola.core.errors import ConflictError, CupolaError
from cupola.core.redaction import redact, redact_settings
from cupola.core.tracebacks import describe_error
from cupola.data.dataset_view import DatasetView
from cupola.engine.dependencies.fingerprint import VERSION
from cupola.engine.execution.results import JobResult, Status
from cupola.engine.execution.runner import Runner
from cupola.engine.messages import ChecksFailed, DatasetState, JobOutput, JobRequest, Killed
from cupola.engine.planning.incremental import (
    IncrementalPlan,
    check_no_adopted_history_is_replaced,
    check_no_import_is_replaced,
    plan_incremental_run,
)
from cupola.engine.planning.plan import Job
from cupola.engine.planning.staleness import why_stale
from cupola.links.replaced_files import reading_unreplaced
from cupola.workspace import Workspace


@dataclass(frozen=True)
class JobRun:
    """Checks, runs and commits one job of a build."""

    job: Job
    workspace: Workspace
    catalog: Catalog
    force: bool

    def run(
        self,
        runner: Runner,
        on_start: Callable[[Job, str], None],
        on_wait: Callable[[str], None],
        interrupted: Event,
        began: float,
    ) -> JobResult:
        """Lock the job's outputs, then run and commit the job if it is still stale.

        Another build of these outputs goes first, and this one then finds them fresh. `began` is
        when the build did.
        """
        locks = {f"{self.catalog.branches[0]} {alias}": alias for alias in self.job.outputs}

        def announce(taken: set[str]) -> None:
            on_wait(locks[min(taken)])

        with ExitStack() as held:
            try:
                lock = self.workspace.lock(*locks, on_wait=announce, interrupted=interrupted)
                lease = held.enter_context(lock)
            except (CupolaError, OSError) as error:
                failure = self._failure(error, "it cannot start")
                return replace(failure, started=time.monotonic() - began)
            started = time.monotonic() - began
            return replace(self._attempt((runner, lease), on_start), started=started)

    def without_running(self) -> JobResult:
        """Report the job as fresh, as failed if it cannot start, or as skipped if it is stale."""
        return self._attempt(None, lambda job, why: None)

    def _attempt(
        self, means: tuple[Runner, Lease] | None, on_start: Callable[[Job, str], None]
    ) -> JobResult:
        catalog, job, transform = self.catalog, self.job, self.job.transform
        started, reason, mode = time.monotonic(), "it cannot start", None
        try:
            inputs = self.input_versions()
            heads = catalog.heads(job.outputs)
            stale = why_stale(job, inputs, heads, catalog)
            reason = stale or ("forced" if self.force and job.is_target else "")
            if not reason:
                return self.result("fresh", "up to date").with_outputs_in(catalog, heads)
            run = IncrementalPlan(inputs, {}, "it is not incremental")
            if transform.incremental:
                run = plan_incremental_run(transform, inputs, heads, catalog)
                mode = run.mode
                if not (self.force and job.is_target):
                    check_no_import_is_replaced(heads)
            else:
                check_no_adopted_history_is_replaced(heads, catalog)
            if not means:
                return self.result("skipped", reason, mode=mode)
            on_start(job, reason)
            output = self._run_and_commit(*means, reason, run, heads)
        except (CupolaError, OSError) as error:
            return self._failure(error, reason, mode=mode, seconds=time.monotonic() - started)
        kept = [transform.outputs[name].alias for name, new in output.staged.items() if not new]
        notes = [*output.notes, *(f"{alias} got no new version" for alias in kept)]
        if job.logic.mentions("input_file_name"):
            notes += [
                f"input_file_name() gives the names of Cupola's Parquet files for {each.alias}, "
                "and not those that were imported"
                for each in inputs.values()
                if each.metadata.import_record or (each.metadata.stat_keys and each.rows)
            ]
        if run.inputs != inputs:
            notes.append("More transactions wait: build again")
        seconds = time.monotonic() - started
        result = self.result(
            "built", reason, *notes, mode=mode, checks=output.checks, seconds=seconds
        )
        return result.with_outputs_in(catalog)

    def input_versions(self, without: Collection[str] = ()) -> dict[str, Version]:
        """Return each input's present version by argument, or raise if the job cannot run."""
        transform = self.job.transform
        if transform.unavailable:
            raise CupolaError(f"{transform.unavailable} Import its outputs to build the rest.")
        return {
            name: self.catalog.on_branch(param.branch).version(
                str(param.alias), param.version, param.kind
            )
            for name, param in transform.inputs.items()
            if name not in without
        }

    def upgrade_fingerprint(self) -> None:
        """Bring a fresh job's stored fingerprint to today's version, which notices more."""
        job_id = self.catalog.heads(self.job.outputs)[self.job.outputs[0]].job_id
        if job_id and (stored := self.catalog.job(job_id).fingerprint)["version"] < VERSION:
            replace_fingerprint(self.catalog, job_id, self.job.logic.upgraded(stored))

    def result(self, status: Status, reason: str, *notes: str, **facts: Any) -> JobResult:
        """Make the job's result, with its settings' and transform's notes before these."""
        job = self.job
        notes = (*job.settings.notes, *job.transform.notes, *notes)
        notes = tuple(map(redact, notes))
        return JobResult(job.name, job.inputs, job.outputs, status, reason, notes=notes, **facts)

    def _failure(self, error: CupolaError | OSError, reason: str, **facts: Any) -> JobResult:
        return self.result(
            "failed",
            reason,
            error=describe_error(error),
            checks=list(error.checks) if isinstance(error, ChecksFailed) else [],
            was_killed=isinstance(error, Killed),
            is_retryable=isinstance(error, ConflictError),
            **facts,
        )

    def _run_and_commit(
        self,
        runner: Runner,
        lease: Lease,
        reason: str,
        run: IncrementalPlan,
        heads: Mapping[str, Head],
    ) -> JobOutput:
        catalog, job, transform = self.catalog, self.job, self.job.transform
        started, git = time.monotonic(), self.workspace.git_state()
        with self.staging(lease, run, heads) as request:
            with self.reading(run):
                output = runner.run(job, request)
            changes = self.changes(run, heads, output)
            record = JobRecord(
                transform=job.name,
                reason=f"{reason}; {run.mode}" if transform.incremental else reason,
                fingerprint=output.fingerprint,
                profiles=list(transform.profiles),
                metrics=output.metrics,
                seconds=time.monotonic() - started,
                inputs=list(run.inputs.values()),
                metadata=_details(job, run, output),
            )
            commit(catalog, changes, record, lease, git)
        return output

    @contextmanager
    def staging(
        self, lease: Lease, run: IncrementalPlan, heads: Mapping[str, Head]
    ) -> Iterator[JobRequest]:
        """Yield the request that runs the job. What the block does not commit is then deleted."""
        catalog, job, transform = self.catalog, self.job, self.job.transform
        now = {name: heads.get(str(param.alias)) for name, param in transform.outputs.items()}
        before = {name: head.version if head else None for name, head in now.items()}
        champions = {name: head.champion for name, head in now.items() if head and head.champion}
        read = [*run.inputs.values(), *run.seen.values(), *champions.values()]
        read += filter(None, before.values())
        with self.workspace.staging(lease, len(before) + 1, read) as [scratch, *areas]:
            inputs = run.inputs.items()
            datasets = {
                n: self._state(v, run.seen.get(n)) for n, v in inputs if v.kind == "dataset"
            }
            for name, version in before.items():
                if transform.outputs[name].kind == "dataset":
                    datasets[name] = self._state(version, None if run.why_full else version)
            yield JobRequest(
                datasets,
                models={n: (v, catalog.folder(v)) for n, v in inputs if v.kind == "model"},
                champions={name: (v, catalog.folder(v)) for name, v in champions.items()},
                outputs=dict(zip(before, areas, strict=True)),
                scratch=scratch.path,
                scratch_location=scratch.location,
                session=job.settings.session,
                parameters=job.parameters,
                branches=catalog.branches,
                is_incremental=not run.why_full,
            )

    @contextmanager
    def reading(self, run: IncrementalPlan) -> Iterator[None]:
        """Raise if an input's file was replaced during the block, or if damage made it fail."""
        with reading_unreplaced(self.catalog, run.inputs.values()):
            try:
                yield
            except CupolaError as error:
                raise_if_corrupt(self.catalog, run.inputs.values(), error)
                raise

    def changes(
        self, run: IncrementalPlan, heads: Mapping[str, Head], output: JobOutput
    ) -> list[Change]:
        """Return what committing a run would do to each output, unless it would repeat rows."""
        changes = []
        for name, param in self.job.transform.outputs.items():
            head = heads.get(alias := str(param.alias))
            before = head.version if head else None
            changes.append(Change(alias, param.kind, before, output.staged[name]))
        if run.reads_rows_again:
            _check_no_row_is_doubled(changes, run)
        return changes

    def _state(self, version: Version | None, seen: Version | None) -> DatasetState:
        if version and seen and version.is_read_in_place:
            return DatasetState(version, *incremental_views(self.catalog, version, seen))
        view = self.catalog.view
        current = view(version) if version else DatasetView()
        if not seen:
            return DatasetState(version, current, DatasetView(schema=current.schema))
        return DatasetState(version, current, current if seen == version else view(seen))


def _check_no_row_is_doubled(changes: list[Change], run: IncrementalPlan) -> None:
    """Refuse to add what a full run wrote to the output that holds it already."""
    for change in changes:
        if change.staged and change.staged.transaction != "SNAPSHOT" and change.staged.files:
            raise CupolaError(
                f"This is a {run.mode}, so adding to {change.alias} would repeat its rows. "
                'Call set_mode("modify") or set_mode("append") only if ctx.is_incremental.'
            )


def _details(job: Job, run: IncrementalPlan, output: JobOutput) -> JobDetails:
    """Collect what the catalog records of a finished job, with its secrets redacted."""
    transform = job.transform
    return JobDetails(
        semantic_version=transform.version,
        v2_semantics=bool(transform.incremental and transform.incremental.v2_semantics),
        inputs={name: version.id for name, version in run.inputs.items()},
        pins={str(p.alias): p.version for p in transform.inputs.values() if p.version},
        snapshot_inputs=transform.incremental.snapshot_inputs if transform.incremental else (),
        dropped_inputs=run.dropped,
        stamps_versions=output.stamps_versions or run.keeps_history,
        parameters=redact_settings(job.parameters),
        markings=[vars(m) for param in transform.inputs.values() for m in param.markings],
        checks=[cast(StoredCheck, asdict(check)) for check in output.checks],
        notes=[redact(note) for note in output.notes],
    )
