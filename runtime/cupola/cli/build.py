"""`cupola build` and `cupola check`."""

import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from cupola.cli.console import AsJson, Branches, Repo, errors, output, print_json, print_table
from cupola.cli.progress import Progress
from cupola.core.conf import usable_cores
from cupola.engine.discovery.repository import Repository
from cupola.engine.execution.build import Build
from cupola.engine.execution.history import record_build
from cupola.engine.planning.plan import Job, Placement, aliases_of, plan_repository
from cupola.engine.workers.pool import ChildRunner
from cupola.mlflow_sync import try_to_sync_mlflow
from cupola.workspace import Workspace
from cupola_profiles import Machine, on_cluster, on_machine

Targets = Annotated[
    list[str] | None,
    typer.Argument(
        help="Outputs, transform names or globs; +x adds x's upstream, and x+ its downstream. "
        "All, if none is given.",
        show_default=False,
    ),
]


def build(
    targets: Targets = None,
    repo: Repo = Path(),
    force: Annotated[
        bool, typer.Option("--force", help="Rebuild the targets even if fresh.")
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Say what would run, and why.")
    ] = False,
    master: Annotated[str | None, typer.Option(help="A Spark master URL. Local, if unset.")] = None,
    branch: Branches = None,
    param: Annotated[
        list[str] | None, typer.Option(metavar="NAME=VALUE", help="Set a parameter; repeat it.")
    ] = None,
    jobs: Annotated[
        int | None,
        typer.Option(
            min=1, help="The most jobs at once. One per core, if unset.", show_default=False
        ),
    ] = None,
    json: AsJson = False,
) -> None:
    """Build what is stale, upstream first.

    For example: cupola build '/census/*' '/raw/people+' --param month=11
    """
    began = time.monotonic()
    workspace = Workspace.of_repository(repo, branch)
    if not all("=" in pair for pair in param or ()):
        raise typer.BadParameter("Write it as NAME=VALUE.", param_hint="--param")
    parameters = dict(pair.partition("=")[::2] for pair in param or ())
    repository = Repository(repo)
    with (
        Progress(errors if json else output, dry_run, began) as progress,
        ChildRunner(repository, workspace, progress.printed, progress.archiving) as runner,
    ):
        if not dry_run:
            runner.start_early()
        planned, _ = _plan(repo, workspace, targets or [], master, parameters)
        progress.begin(len(planned))
        run = Build(
            workspace,
            None if dry_run else runner,
            force,
            max_concurrent_jobs=jobs or usable_cores(),
            on_start=progress.started,
            on_wait=progress.waiting,
            began=began,
        )
        results = progress.results
        try:
            for result in run.run(planned):
                progress.finished(result)
        finally:
            if not dry_run:
                record_build(workspace, results, time.monotonic() - began)
        runner.finish()
        if not dry_run:
            _update_mlflow(workspace, progress)
        progress.summarise(workspace, runner.log)
    if json:
        places = {job.outputs[0]: place for place, job in enumerate(planned)}
        results.sort(key=lambda result: places.get(result.outputs[0], 0))
        print_json({"jobs": [result.as_json() for result in results]})
    if any(result.status == "failed" for result in results):
        raise typer.Exit(1)


def check(
    targets: Targets = None, repo: Repo = Path(), branch: Branches = None, json: AsJson = False
) -> None:
    """Validate the repository's graph, inputs and profiles, and run nothing."""
    jobs, left_out = _plan(repo, Workspace.of_repository(repo, branch), targets or [], None, {})
    notes = {
        job: [*filter(None, [*job.settings.notes, *job.transform.notes, job.transform.unavailable])]
        for job in jobs
    }
    if json:
        listed = [
            {"transform": j.name, "inputs": j.inputs, "outputs": j.outputs, "notes": notes[j]}
            for j in jobs
        ]
        print_json({"jobs": listed})
        return
    rows = [(", ".join(job.outputs), job.name, ", ".join(job.inputs)) for job in jobs]
    print_table(["outputs", "transform", "inputs"], rows)
    for job in jobs:
        for note in notes[job]:
            output.print(f"{job.name}: {note}", style="yellow")
    if left_out and not targets:
        output.print(f"Built only on request: {', '.join(left_out)}")
    output.print(f"{len(jobs)} transform(s), no problems.", style="green")


def _plan(
    repo: Path,
    workspace: Workspace,
    targets: Sequence[str],
    master: str | None,
    parameters: dict[str, str],
) -> tuple[list[Job], list[str]]:
    """The jobs, and the outputs that are not among them."""
    placement: Placement = partial(on_machine, machine=Machine.this())
    if master:
        placement = partial(on_cluster, master=master)
    jobs, transforms = plan_repository(Repository(repo), targets, workspace, placement, parameters)
    planned = {job.transform for job in jobs}
    return jobs, [alias for t in transforms if t not in planned for alias in aliases_of(t.outputs)]


def _update_mlflow(workspace: Workspace, progress: Progress) -> None:
    progress.working_on("Updating MLflow")
    if problem := try_to_sync_mlflow(workspace):
        progress.warn(problem)
