"""Runs one job on samples in a staging area, reads what it wrote, and commits nothing."""

import shlex
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field, replace

from cupola.catalog.leases import Lease
from cupola.catalog.records import Head, Staged, Version
from cupola.catalog.staging import StagingArea
from cupola.core.errors import CupolaError
from cupola.core.redaction import redact
from cupola.core.tracebacks import describe_error
from cupola.data import storage
from cupola.data.dataset_view import DatasetView
from cupola.engine.dependencies.reads import Read
from cupola.engine.execution.job_run import JobRun
from cupola.engine.execution.preview.options import Sampling
from cupola.engine.execution.preview.results import InputSample, OutputPreview, PreviewResult
from cupola.engine.execution.preview.samples import other_files
from cupola.engine.execution.preview.sampling import SampledDatasets
from cupola.engine.execution.runner import Runner
from cupola.engine.messages import DatasetState, JobOutput, JobRequest
from cupola.engine.planning.incremental import IncrementalPlan, plan_incremental_run
from cupola.engine.planning.plan import Job
from cupola.workspace import Workspace
from transforms.api import Param, Transform


def sampled_params(transform: Transform) -> dict[str, Param]:
    """Return the datasets that a preview may cut: inputs, and outputs that hold earlier runs."""
    params = {**transform.inputs, **(transform.outputs if transform.incremental else {})}
    return {name: param for name, param in params.items() if param.kind == "dataset"}


@dataclass(frozen=True)
class Previewer:
    """Previews jobs, whose files last until `staged` closes."""

    workspace: Workspace
    runner: Runner
    lease: Lease
    staged: ExitStack
    shown_rows: int
    is_on_cluster: bool
    unrecorded: dict[str, DatasetView] = field(default_factory=dict)
    """Holds, by alias, the rows to read in place of what the catalog has, or lacks."""
    _from_samples: set[str] = field(default_factory=set)
    """Names those of them that were made from a part of their inputs."""
    _from_cut: set[str] = field(default_factory=set)
    """Names those of them for which a limit left out rows, and not only a filter."""

    def preview(self, job: Job, sampling: Sampling, is_full: bool = False) -> PreviewResult:
        """Run a job. If it fails, the result says why; if it cannot start, this raises."""
        catalog, transform = self.workspace.catalog, job.transform
        job_run = JobRun(job, self.workspace, catalog, force=False)
        stand_ins = {
            name: view
            for name, param in transform.inputs.items()
            if not param.branch and (view := self.unrecorded.get(str(param.alias)))
        }
        inputs, heads = job_run.input_versions(without=stand_ins), catalog.heads(job.outputs)
        why_full = None
        if is_full or stand_ins:
            why_full = "it was asked for" if is_full else "an input's rows are in no version yet"
        run, starts_empty = self._plan(transform, inputs, heads, why_full)
        request = self.staged.enter_context(job_run.staging(self.lease, run, heads))

        datasets = request.datasets | {
            name: DatasetState(None, view, DatasetView(schema=view.schema))
            for name, view in stand_ins.items()
        }
        if starts_empty:  # Or a job that always appends would seem to repeat its rows.
            for name in datasets.keys() & request.outputs.keys():
                datasets[name] = replace(datasets[name], current=datasets[name].previous)
        request = replace(request, datasets=datasets, is_preview=True)
        result = PreviewResult(job.name, run.mode if transform.incremental else None)
        result.notes += map(redact, (*job.settings.notes, *transform.notes))
        with job_run.reading(run):
            request = self._sampled(job, request, sampling, result)
        try:
            with job_run.reading(run):
                output = self.runner.run(job, request)
            job_run.changes(run, heads, output)  # It refuses what a build would.
        except (CupolaError, OSError) as error:
            result.error = describe_error(error)
        else:
            self._add_output(transform, request, output, result)
        made = self.unrecorded.keys() & job.outputs
        if result.is_sampled:
            self._from_samples.update(made)
        if any(sample.is_cut or sample.alias in self._from_cut for sample in result.inputs):
            self._from_cut.update(made)
        return result

    def _plan(
        self,
        transform: Transform,
        inputs: dict[str, Version],
        heads: Mapping[str, Head],
        why_full: str | None,
    ) -> tuple[IncrementalPlan, bool]:
        """Plan the run that a build would make, or a full one. Tell whether it is not a build's."""
        if not transform.incremental:
            return IncrementalPlan(inputs, {}, "it is not incremental"), False
        if not why_full:
            try:
                run = plan_incremental_run(transform, inputs, heads, self.workspace.catalog)
            except CupolaError as error:
                raise CupolaError(
                    f"{error}\nTo preview a full run anyway, use --full-run."
                ) from None
            followed = [name for name, v in run.inputs.items() if v.kind == "dataset"]
            followed = [n for n in followed if n not in transform.incremental.snapshot_inputs]
            seen = {name: version.content for name, version in run.seen.items()}
            if not followed or any(seen.get(n) != run.inputs[n].content for n in followed):
                return run, False
            why_full = "no input has new rows for an incremental one"
        return IncrementalPlan(inputs, {}, why_full), True

    def _sampled(
        self, job: Job, request: JobRequest, sampling: Sampling, result: PreviewResult
    ) -> JobRequest:
        aliases = {
            name: str(param.alias)
            for name, param in sampled_params(job.transform).items()
            if not param.is_output or request.datasets[name].previous.entries
        }
        scratch = request.scratch_location if self.is_on_cluster and job.jvm else request.scratch
        cut = SampledDatasets(request, aliases, sampling, storage.join(str(scratch), "samples"))
        result.inputs += [
            replace(
                sample, is_from_samples=not sample.version and sample.alias in self._from_samples
            )
            for sample in cut.samples
        ]
        result.notes += [
            f"{alias} was never built, and was made here from the first rows of its inputs. To "
            f"make it from all of them, use --sample all, or run: cupola build {shlex.quote(alias)}"
            for alias in sorted(self._from_cut.intersection(aliases.values()))
        ]
        result.inputs += [
            InputSample(name, version.alias, version.number, "model", 1, 1)
            for name, (version, _) in request.models.items()
        ]
        result.notes += cut.notes()
        return replace(request, datasets=cut.datasets)

    def _add_output(
        self, transform: Transform, request: JobRequest, output: JobOutput, result: PreviewResult
    ) -> None:
        for name, param in transform.outputs.items():
            alias, staged = str(param.alias), output.staged[name]
            if not staged:
                result.outputs[alias] = OutputPreview(alias, "keep")
            elif param.kind == "model":
                adapter, metrics = staged.metadata.adapter, dict(staged.metadata.metrics)
                result.outputs[alias] = OutputPreview(
                    alias, "replace", adapter=adapter, metrics=metrics
                )
            else:
                result.outputs[alias] = self._dataset(alias, request.outputs[name], staged)
        result.checks += output.checks
        result.notes += map(redact, output.notes)
        reads = map(Read.of_key, output.fingerprint.get("reads", ()))
        result.files_read += [read.name for read in reads if read.kind == "file"]

    def _dataset(self, alias: str, area: StagingArea, staged: Staged) -> OutputPreview:
        view = area.view(staged)
        if not self.workspace.catalog.current(alias):
            self.unrecorded[alias] = view
        types = view.schema.types
        return OutputPreview(
            alias,
            "replace" if staged.transaction == "SNAPSHOT" else "append",
            view.rows if types else None,
            view.sample(self.shown_rows) if types else None,
            types,
            {path: view.sizes[file] for path, file in other_files(view)},
        )
