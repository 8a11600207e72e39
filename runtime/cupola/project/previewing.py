"""Previews one transform of a repository.

`preview` imports the user's code, so it needs a process that has not imported any, and that has a
fixed hash seed: the `cupola` command's, or one from `fresh_process`.
"""

import os
import shlex
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Literal

from cupola.core.errors import CupolaError, NotFoundError, listed
from cupola.core.redaction import remember_secrets
from cupola.data.dataset_view import DatasetView, RowRange
from cupola.engine.discovery.repository import Repository
from cupola.engine.execution import linked_tables
from cupola.engine.execution.build import Build
from cupola.engine.execution.preview.options import EVERY_INPUT, Sampling
from cupola.engine.execution.preview.results import PreviewResult
from cupola.engine.planning.obstacles import Obstacles
from cupola.engine.planning.plan import Job
from cupola.engine.workers.pool import ChildRunner
from cupola.links.settings import Link
from cupola.project.listener import BuildListener
from cupola.project.planning import plan_jobs
from cupola.workspace import Workspace

Limit = int | Literal["all"]

_MAX_PRINTED_LINES = 1000
_LOG_LINES_IN_AN_ERROR = 20


def sampling_of(
    sample: Limit | Mapping[str, Limit] | None, where: str | Mapping[str, str] | None
) -> Sampling:
    """Check the limits and filters that a caller gives, for every input or for each by name."""
    limits = sample if isinstance(sample, Mapping) else {EVERY_INPUT: sample}
    filters = where if isinstance(where, Mapping) else {EVERY_INPUT: where}
    for limit in limits.values():
        if limit not in (None, "all") and not (isinstance(limit, int) and limit > 0):
            raise CupolaError(f"A sample is a number of rows from 1 up, or 'all'; got {limit!r}.")
    if any(text is not None and not text.strip() for text in filters.values()):
        raise CupolaError("A filter is empty. Write a condition, such as amount > 10.")
    return Sampling(
        {name: None if n == "all" else n for name, n in limits.items() if n},
        {name: text.strip() for name, text in filters.items() if text},
    )


def preview(
    repo: Path,
    workspace: Workspace,
    *,
    target: str,
    sampling: Sampling,
    rows: int,
    full_run: bool,
    params: Mapping[str, str],
    master: str | None,
    listener: BuildListener,
) -> PreviewResult:
    """Run one transform on samples, after those that make any input which was never built."""
    master = master or os.environ.get("SPARK_REMOTE")
    remember_secrets({"master": master})
    printed = deque[str](maxlen=_MAX_PRINTED_LINES)

    def on_print(line: str) -> None:
        printed.append(line)
        listener.printed(line)

    with ExitStack() as stack:
        runner = ChildRunner(Repository(repo), workspace, on_print)
        stack.callback(_delete_log, runner)
        stack.enter_context(runner).start_early()
        from cupola.engine.execution.preview.run import Previewer, sampled_params

        links = linked_tables.links_of(Repository(repo), workspace)
        jobs, _ = plan_jobs(repo, workspace, [target], master, params, links)
        job = _only_target(target, jobs)
        unbuilt = _unbuilt_upstream(job, jobs, workspace)
        if obstacles := Obstacles.of_all(each.obstacles for each in (*unbuilt, job)):
            raise obstacles.as_error()
        upstream_inputs = {alias for each in unbuilt for alias in each.inputs}
        sampling = _with_paths(sampling, workspace)
        aliases = {name: str(p.alias) for name, p in sampled_params(job.transform).items()}
        sampling.check_names(aliases, upstream_inputs)

        lease = stack.enter_context(workspace.lock())  # It locks nothing, and `gc` respects it.
        staged = stack.enter_context(ExitStack())
        stack.callback(runner.stop)  # Before the files that a job is writing are deleted.
        previewer = Previewer(workspace, runner, lease, staged, rows, bool(master))
        notes = list(_stale_inputs([*unbuilt, job], jobs, workspace, links))
        for link in linked_tables.links_read_by([*unbuilt, job], links):
            notes += _read_as_it_is_now(link, workspace, previewer.unrecorded)

        result, upstream = None, []
        for each in unbuilt:
            listener.started(each.outputs, "never built")
            upstream.append(done := previewer.preview(each, sampling.for_upstream(upstream_inputs)))
            if done.error:
                error = f"{each.name}, which makes an unbuilt input, failed.\n{done.error}"
                result = PreviewResult(job.name, error=error)
                break
        if not result:
            listener.started(job.outputs, "preview")
            result = previewer.preview(job, sampling, full_run)
        runner.finish()
        if result.error and "see the log" in result.error and runner.log:  # It is about to go.
            lines = runner.log.read_text(errors="replace").splitlines()[-_LOG_LINES_IN_AN_ERROR:]
            result.error += "\n".join(["\nThe log ends with:", *lines])
    result.upstream, result.printed = upstream, list(printed)
    result.notes[:0] = notes
    return result


def _delete_log(runner: ChildRunner) -> None:
    if runner.log:
        runner.log.unlink(missing_ok=True)


def _only_target(target: str, jobs: Sequence[Job]) -> Job:
    [job, *others] = chosen = [job for job in jobs if job.is_target]
    if others and job.obstacles.load_failures:  # That matters more than their number.
        raise job.obstacles.as_error()
    if others:
        raise CupolaError(
            f"{target} names {len(chosen)} transforms, and a preview runs one. "
            f"Name it by an output: {listed(each.outputs[0] for each in chosen)}."
        )
    return job


def _with_paths(sampling: Sampling, workspace: Workspace) -> Sampling:
    """Replace each RID with the path that the transform's input has."""
    path_of = workspace.names.path_of
    return Sampling(
        {path_of(name): limit for name, limit in sampling.limits.items()},
        {path_of(name): text for name, text in sampling.filters.items()},
    )


def _unbuilt_upstream(job: Job, jobs: Sequence[Job], workspace: Workspace) -> list[Job]:
    """List the jobs that must run first, upstream first, since an input has no version."""
    writers = {alias: each for each in jobs for alias in each.outputs}
    needed = {job}
    for each in reversed(jobs):
        for param in each.transform.inputs.values() if each in needed else ():
            alias = str(param.alias)
            if alias not in writers or param.branch or workspace.catalog.current(alias):
                continue
            if param.kind == "model":
                raise NotFoundError(
                    f"{each.name} reads the model {alias}, which was never built. "
                    f"Run: cupola build {shlex.quote(alias)}"
                )
            needed.add(writers[alias])
    return [each for each in jobs if each in needed and each is not job]


def _stale_inputs(
    running: Sequence[Job], jobs: Sequence[Job], workspace: Workspace, links: Mapping[str, Link]
) -> Iterator[str]:
    """Name each stored input that a build would first bring up to date."""
    read = {str(p.alias) for job in running for p in job.transform.inputs.values() if not p.version}
    upstream = [job for job in jobs if not job.is_target]
    tables = linked_tables.links_read_by(upstream, links)
    moved = linked_tables.not_current(
        linked_tables.refresh_input(workspace, t, True) for t in tables
    )
    results = Build(workspace, None, unbuilt=moved).run(upstream)
    for job, result in zip(upstream, results, strict=True):
        if result.status != "fresh" and job not in running:
            yield from (
                f"{alias} is stale ({result.reason}), and was read as it is. "
                f"To update it, run: cupola build {shlex.quote(alias)}"
                for alias in job.outputs
                if alias in read
            )


def _read_as_it_is_now(
    link: Link, workspace: Workspace, unrecorded: dict[str, DatasetView]
) -> Iterator[str]:
    """Add a linked table to `unrecorded` if it has changed, since a preview records no version."""
    from cupola.links.formats import open_source
    from cupola.links.inputs import refresh

    if not (found := refresh(workspace, link, dry_run=True)).change:
        return
    table = open_source(link.uri)
    schema, files = table.schema(None, ()), table.described(table.files())
    if why := table.why_not_in_place(schema, files):
        remedy = f"Only a build reads its present rows, since {why}. Run: cupola build"
        if not found.version:
            raise NotFoundError(f"{link.alias} has no version yet. {remedy}")
        yield f"{found.version} was read, but {found.change}. {remedy}"
        return
    unrecorded[link.alias] = DatasetView(
        tuple(RowRange(file.location, 0, file.rows, file.constants) for file in files),
        schema,
        tuple((file.location.removeprefix(f"{link.uri}/"), file.location) for file in files),
        sizes={file.location: file.size for file in files},
        modified={file.location: file.modified for file in files},
        cache=workspace.catalog.storage.cache,
    )
    yield f"{link.alias} was read as the table is now: {found.change}."
