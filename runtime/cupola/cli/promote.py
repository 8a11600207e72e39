"""`cupola promote` and `cupola rollback`."""

from pathlib import Path
from typing import Annotated

import typer

from cupola.catalog import promotion
from cupola.cli.console import Branches, Reference, Repo, errors, find_version, output
from cupola.mlflow_sync import try_to_sync_mlflow
from cupola.workspace import Workspace

REFUSED = 3


def promote(
    model: Reference,
    if_better: Annotated[
        str | None,
        typer.Option(metavar="METRIC", help="Only if it beats the champion by more than chance."),
    ] = None,
    on: Annotated[
        str | None, typer.Option(metavar="DATASET", help="Rows that neither model saw.")
    ] = None,
    label: Annotated[
        str | None, typer.Option(help="For a model that does not know its label.")
    ] = None,
    positive: Annotated[
        str | None, typer.Option(metavar="LABEL", help="Which of two classes is the event.")
    ] = None,
    repo: Repo = Path(),
    branch: Branches = None,
) -> None:
    """Make a model version the champion. Exits with 3 if it is not better."""
    if bool(if_better) != bool(on):
        raise typer.BadParameter("Give --if-better and --on together.")
    if positive is not None and not if_better:
        raise typer.BadParameter("--positive goes with --if-better.")
    if if_better:  # A first model has no champion to be compared with, and a typo would pass.
        from cupola.ml.metrics import check_metric_name

        check_metric_name(if_better)
    workspace = Workspace.of_repository(repo, branch)
    version = find_version(workspace, model, "model")
    champion = workspace.catalog.heads([version.alias])[version.alias].champion
    rows = on and workspace.catalog.view(find_version(workspace, on, "dataset")).checked()
    if rows and champion and champion != version:
        from cupola import compare

        models = [workspace.model(each.alias, each.number) for each in (version, champion)]
        spelt = {str(each): each for each in getattr(models[0], "classes", ())}
        event = None if positive is None else spelt.get(positive, positive)
        comparison = compare(rows, models[0], models[1], if_better, label=label, positive=event)
        output.print(f"{version}: {comparison}")
        if not comparison.is_better:
            output.print(f"Not promoted. {champion} stays the champion.", style="yellow")
            raise typer.Exit(REFUSED)
    promotion.promote(workspace.catalog, version, instead_of=champion)
    output.print(f"{version} is the champion.", style="green")
    _report(workspace, version.alias)


def rollback(
    alias: Annotated[str, typer.Argument(help="A dataset or a model.")],
    to: Annotated[int, typer.Option(min=1, help="The version to return to.")],
    repo: Repo = Path(),
    branch: Branches = None,
) -> None:
    """Return to an earlier version, as a new one. Nothing is deleted."""
    workspace = Workspace.of_repository(repo, branch)
    version = promotion.roll_back(workspace.catalog, find_version(workspace, f"{alias}@{to}"))
    output.print(f"{version} is now the same as version {to}.", style="green")
    if champion := workspace.catalog.heads([version.alias])[version.alias].champion:
        output.print(f"{champion} is the champion.")
    _report(workspace, version.alias)


def _report(workspace: Workspace, alias: str) -> None:
    if stale := promotion.stale_after(workspace.catalog, alias):
        output.print(f"Stale until the next build: {', '.join(stale)}")
    if problem := try_to_sync_mlflow(workspace):
        errors.print(problem, style="yellow")
