"""Defines `cupola build` and `cupola check`."""

from pathlib import Path
from typing import Annotated

import typer

from cupola.catalog.shrinkwrap import Shrinkwrap
from cupola.cli.console import AsJson, Branches, Repo, errors, output, print_json, print_table
from cupola.cli.job_options import Master, Params, parse_params
from cupola.cli.progress import Progress
from cupola.cli.project import CommandProject
from cupola.engine.planning.obstacles import Obstacles
from cupola.project.planning import PlanReview, review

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
    master: Master = None,
    branch: Branches = None,
    param: Params = None,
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
    params = parse_params(param)
    project = CommandProject(repo, branch)
    with Progress(errors if json else output, project.workspace, dry_run) as progress:
        results = project.build(
            targets or (),
            params=params,
            force=force,
            dry_run=dry_run,
            master=master,
            jobs=jobs,
            check=False,
            listener=progress,
        )
    if json:
        obstacles = Obstacles.of_all(result.obstacles for result in results)
        print_json({"jobs": [result.as_json() for result in results], **obstacles.as_json()})
    if any(result.status == "failed" for result in results):
        raise typer.Exit(1)


def check(
    targets: Targets = None, repo: Repo = Path(), branch: Branches = None, json: AsJson = False
) -> None:
    """Validate the repository's graph, inputs and profiles, and run nothing."""
    project = CommandProject(repo, branch)
    found = review(project.repo, project.workspace, targets=targets or ())
    plan, names = found.plan, project.workspace.names
    if json:
        aliases = (alias for job in plan.jobs for alias in (*job.inputs, *job.outputs))
        shown = {alias: names.name_of(alias) for alias in aliases if names.name_of(alias) != alias}
        facts = {"jobs": list(map(vars, plan.jobs)), "moved": plan.moved, "names": shown}
        print_json(facts | found.obstacles.as_json())
    else:
        _print_plan(found, names, has_targets=bool(targets))
    if found.obstacles:
        raise found.obstacles.as_error()


def _print_plan(found: PlanReview, names: Shrinkwrap, has_targets: bool) -> None:
    def joined(aliases: list[str]) -> str:
        return ", ".join(map(names.name_of, aliases))

    plan = found.plan
    rows = [(joined(job.outputs), job.transform, joined(job.inputs)) for job in plan.jobs]
    print_table(["outputs", "transform", "inputs"], rows)
    for job in plan.jobs:
        for note in job.notes:
            output.print(f"{job.transform}: {note}", style="yellow")
    for alias, change in plan.moved.items():
        output.print(f"{names.name_of(alias)}: {change}")
    left_out = {
        "Built only on request": [a for a in plan.unselected if a not in found.replaced],
        "Imported, since their transforms need Foundry": found.replaced,
    }
    for label, aliases in left_out.items():
        if aliases and not has_targets:
            output.print(f"{label}: {joined(aliases)}")
    if not found.obstacles:
        output.print(f"{len(plan.jobs)} transform(s), no problems.", style="green")
