"""Builds a repository.

These functions import the user's code, so each needs a process that has not imported any, and
that has a fixed hash seed: the `cupola` command's, or one from `fresh_process`.
"""

import os
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from cupola.core.conf import usable_cores
from cupola.core.redaction import remember_secrets
from cupola.engine.discovery.repository import Repository
from cupola.engine.execution import linked_tables
from cupola.engine.execution.build import Build
from cupola.engine.execution.history import record_build
from cupola.engine.execution.results import JobResult
from cupola.engine.execution.runner import Runner
from cupola.engine.planning.plan import Job
from cupola.engine.workers.pool import ChildRunner
from cupola.links.settings import Link
from cupola.mlflow_sync import MlflowHeadStart, try_to_sync_mlflow
from cupola.project.listener import BuildListener
from cupola.project.planning import plan_jobs
from cupola.workspace import Workspace


def build(
    repo: Path,
    workspace: Workspace,
    *,
    targets: Sequence[str],
    params: Mapping[str, str],
    force: bool,
    dry_run: bool,
    master: str | None,
    jobs: int | None,
    listener: BuildListener,
) -> list[JobResult]:
    """Build what is stale, and return each job's result in the order of the plan."""
    began = time.monotonic()
    master = master or os.environ.get("SPARK_REMOTE")
    remember_secrets({"master": master})  # A Connect URL may hold a token.

    def record(results: list[JobResult]) -> None:
        if not dry_run:
            record_build(workspace, results, time.monotonic() - began)

    with ChildRunner(Repository(repo), workspace, listener.printed) as runner:
        if not dry_run:
            runner.start_early()
        links = linked_tables.links_of(Repository(repo), workspace)
        planned, _ = plan_jobs(repo, workspace, targets, master, params, links)
        with MlflowHeadStart(workspace) as mlflow:
            results = run_jobs(
                workspace,
                planned,
                None if dry_run else runner,
                listener,
                force=force,
                max_concurrent_jobs=jobs or usable_cores(),
                began=began,
                on_start=lambda job: mlflow.begin() if _writes_a_model(job) else None,
                on_end=record,
                linked_inputs=linked_tables.links_read_by(planned, links),
                published=linked_tables.links_published_by(
                    workspace, planned, links, bool(targets)
                ),
            )
            runner.finish()
        if not dry_run:
            listener.updating_mlflow()
            if problem := try_to_sync_mlflow(workspace):
                listener.warn(problem)
        listener.ended(runner.log)
    return results


def _writes_a_model(job: Job) -> bool:
    return any(output.kind == "model" for output in job.transform.outputs.values())


def run_jobs(
    workspace: Workspace,
    planned: Sequence[Job],
    runner: Runner | None,
    listener: BuildListener,
    *,
    force: bool = False,
    max_concurrent_jobs: int = 1,
    began: float | None = None,
    on_start: Callable[[Job], None] = lambda job: None,
    on_end: Callable[[list[JobResult]], None] = lambda results: None,
    linked_inputs: Sequence[Link] = (),
    published: Sequence[Link] = (),
) -> list[JobResult]:
    """Bring planned jobs up to date with a runner, and return their results in the plan's order.

    With no runner it is a dry run. `on_end` gets the jobs' results so far, even after an interrupt.
    Linked inputs are recorded first and outputs are published last, each with a result of its own.
    """

    def reported(result: JobResult) -> JobResult:
        listener.finished(result)
        return result

    def started(job: Job, reason: str) -> None:
        on_start(job)
        listener.started(job.outputs, reason)

    listener.planned(len(linked_inputs) + len(planned) + len(published))
    before = [
        reported(linked_tables.refresh_input(workspace, link, not runner)) for link in linked_inputs
    ]
    run = Build(
        workspace,
        runner,
        force,
        max_concurrent_jobs,
        on_start=started,
        on_wait=listener.waiting,
        began=began or time.monotonic(),
        unbuilt=linked_tables.not_current(before),
    )
    results: list[JobResult] = []
    try:
        for result in run.run(planned):
            results.append(result)
            listener.finished(result)
    finally:
        on_end(results)
    positions = {job.outputs[0]: position for position, job in enumerate(planned)}
    results.sort(key=lambda result: positions.get(result.outputs[0], 0))
    after = [
        reported(linked_tables.publish_output(workspace, link, not runner)) for link in published
    ]
    return [*before, *results, *after]
