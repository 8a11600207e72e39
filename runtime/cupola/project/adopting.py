"""Makes the imported outputs of an incremental transform the point that it goes on from.

An adoption is recorded as a job that read the inputs' versions and appended nothing, so staleness,
incremental reads and lineage treat it as any other run.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from cupola.catalog.commit import commit
from cupola.catalog.details import JobDetails
from cupola.catalog.records import Change, Head, JobRecord, Version
from cupola.core.errors import CupolaError, listed
from cupola.core.redaction import redact_settings
from cupola.data.schema import Schema
from cupola.engine.execution.job_run import JobRun
from cupola.engine.planning.incremental import (
    ADOPTED,
    adopted_outputs,
    imported_outputs,
    last_read,
    only_accumulates,
)
from cupola.engine.planning.plan import Job
from cupola.engine.planning.staleness import why_stale
from cupola.project import linking, planning
from cupola.project.covered_inputs import NewRows as NewRows
from cupola.project.covered_inputs import covered_inputs, possible_runs
from cupola.workspace import Workspace


@dataclass(frozen=True)
class AdoptionResult:
    """Says which input versions a transform's outputs now count as the result of."""

    transform: str
    outputs: list[Version]
    inputs: list[Version]
    is_new: bool
    """It is false if that was recorded already."""


def adopt(
    repo: Path,
    workspace: Workspace,
    *,
    targets: Sequence[str],
    new_rows: NewRows | None,
    covers: Sequence[str] = (),
) -> list[AdoptionResult]:
    """Adopt the targets' outputs, upstream first. This imports the user's code."""
    if not targets:
        raise CupolaError("Name the outputs to adopt, or their transforms.")
    if new_rows not in (None, "process", "skip"):
        raise CupolaError(f"new_rows is 'process' or 'skip'; got {new_rows!r}.")
    links = linking.links(repo, workspace)
    jobs, _ = planning.plan_jobs(repo, workspace, targets, None, {}, links)
    for alias in links.keys() & {alias for job in jobs for alias in job.inputs}:
        linking.refresh_if_linked(repo, workspace, alias)
    runs = [JobRun(job, workspace, workspace.catalog, force=False) for job in jobs]
    stated = _stated_versions(covers, workspace, [run for run in runs if run.job.is_target])
    for run in runs:  # One that is refused leaves all of them as they were.
        if run.job.is_target:
            if run.job.obstacles:
                raise run.job.obstacles.as_error()
            _covered_inputs(run, run.catalog.heads(run.job.outputs), new_rows, stated)
        elif not run.job.obstacles:
            _check_fresh(run)
    return [_adopt(run, new_rows, stated) for run in runs if run.job.is_target]


def _stated_versions(
    covers: Sequence[str], workspace: Workspace, targets: Sequence[JobRun]
) -> list[Version]:
    versions = [workspace.find_version(reference) for reference in covers]
    for version in versions:
        read = (each for run in targets for each in run.input_versions().values())
        if version.resource_id not in {each.resource_id for each in read}:
            raise CupolaError(f"--covers names {version}, which no target reads. Name an input.")
        if sum(each.resource_id == version.resource_id for each in versions) > 1:
            raise CupolaError(f"--covers names {version.alias} twice. Give its last version only.")
    return versions


def _adopt(run: JobRun, new_rows: NewRows | None, covers: Sequence[Version]) -> AdoptionResult:
    job, workspace, catalog = run.job, run.workspace, run.catalog
    with workspace.lock(*(f"{catalog.branches[0]} {alias}" for alias in job.outputs)) as lease:
        heads = catalog.heads(job.outputs)
        inputs, is_new = _covered_inputs(run, heads, new_rows, covers)
        outputs = [head.version for head in heads.values() if head.version]
        if is_new:
            with workspace.staging(lease, len(outputs), [*outputs, *inputs.values()]) as areas:
                changes = []
                for version, area in zip(outputs, areas, strict=True):
                    nothing = area.seal_dataset(version.schema or Schema(), parts=())
                    described = replace(
                        nothing.metadata,
                        column_descriptions=version.metadata.column_descriptions,
                        column_typeclasses=version.metadata.column_typeclasses,
                    )
                    staged = replace(nothing, transaction="APPEND", metadata=described)
                    changes.append(Change(version.alias, "dataset", version, staged))
                record = _record(job, inputs)
                outputs = commit(catalog, changes, record, lease, workspace.git_state())
    return AdoptionResult(job.name, outputs, list(inputs.values()), is_new)


def _check_fresh(upstream: JobRun) -> None:
    """Refuse to adopt over an input that the next build would write again."""
    job, catalog, reason = upstream.job, upstream.catalog, None
    with suppress(CupolaError):  # What cannot run leaves its outputs as they are.
        reason = why_stale(job, upstream.input_versions(), catalog.heads(job.outputs), catalog)
    if reason:
        raise CupolaError(
            f"{job.outputs[0]} is upstream and stale ({reason}), so the next build would change "
            "the inputs. Build it first, or adopt it too if it is incremental and was imported."
        )


def _covered_inputs(
    run: JobRun, heads: Mapping[str, Head], new_rows: NewRows | None, covers: Sequence[Version]
) -> tuple[dict[str, Version], bool]:
    """Return the input versions that the outputs are the result of, and whether that is news."""
    outputs = [head.version for head in heads.values() if head.version]
    runs = possible_runs(outputs, run.catalog) if outputs else []
    is_imported = bool(imported_outputs(heads))
    _check_adoptable(run.job, heads, is_imported or any(map(adopted_outputs, runs)))
    inputs = covered_inputs(run.job.transform, run.input_versions(), runs, new_rows, covers)
    if is_imported or len(runs) != 1:
        return inputs, True
    before, rules = last_read(inputs, runs[0]), run.job.transform.incremental
    ignored = rules.snapshot_inputs if rules and not only_accumulates(run.job.transform) else ()
    return inputs, any(
        name not in before or before[name].content != version.content
        for name, version in inputs.items()
        if name not in ignored
    )


def _check_adoptable(job: Job, heads: Mapping[str, Head], has_imported_rows: bool) -> None:
    if not job.transform.incremental:
        raise CupolaError(
            f"{job.name} is not incremental, so each build replaces its outputs. Leave it out."
        )
    for param in job.transform.outputs.values():
        if param.kind != "dataset":
            raise CupolaError(
                f"{job.name} publishes the model {param.alias}, and only datasets can be adopted. "
                "Import the history under another path, and read that as an input."
            )
    if absent := [a for a in job.outputs if not (a in heads and heads[a].version)]:
        raise CupolaError(
            f"{listed(absent)} must be imported first: a transform's outputs are adopted together."
        )
    if not has_imported_rows:
        raise CupolaError(
            f"No output of {job.name} was imported, so there is nothing to adopt. "
            "Import its history with `cupola import`, or build it."
        )


def _record(job: Job, inputs: Mapping[str, Version]) -> JobRecord:
    transform, rules = job.transform, job.transform.incremental
    assert rules
    details = JobDetails(
        semantic_version=transform.version,
        v2_semantics=rules.v2_semantics,
        inputs={name: version.id for name, version in inputs.items()},
        pins={str(p.alias): p.version for p in transform.inputs.values() if p.version},
        snapshot_inputs=rules.snapshot_inputs,
        dropped_inputs=dict.fromkeys(job.outputs, ADOPTED),
        parameters=redact_settings(job.parameters),
    )
    return JobRecord(
        transform=job.name,
        reason="its imported history was adopted",
        fingerprint=job.logic.fingerprint({}),
        profiles=list(transform.profiles),
        metrics={},
        seconds=0,
        inputs=list(inputs.values()),
        metadata=details,
    )
