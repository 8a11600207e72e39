"""Defines `cupola promote` and `cupola rollback`."""

from pathlib import Path
from typing import Annotated

import typer

from cupola.cli.console import Branches, Reference, Repo, errors, output
from cupola.cli.project import CommandProject
from cupola.project.results import PromotionResult, RollbackResult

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
    result = CommandProject(repo, branch).promote(
        model, if_better=if_better, on=on, label=label, positive=positive
    )
    if result.comparison is not None:
        output.print(f"{result.version}: {result.comparison}")
    if not result.is_promoted:
        output.print(
            f"Not promoted. {result.previous_champion} stays the champion.", style="yellow"
        )
        raise typer.Exit(REFUSED)
    output.print(f"{result.version} is the champion.", style="green")
    _print_effects(result)


def rollback(
    alias: Annotated[str, typer.Argument(help="A dataset or a model.")],
    to: Annotated[int, typer.Option(min=1, help="The version to return to.")],
    repo: Repo = Path(),
    branch: Branches = None,
) -> None:
    """Return to an earlier version, as a new one. Nothing is deleted."""
    result = CommandProject(repo, branch).rollback(alias, to)
    output.print(f"{result.version} is now the same as version {to}.", style="green")
    if result.champion:
        output.print(f"{result.champion} is the champion.")
    _print_effects(result)


def _print_effects(result: PromotionResult | RollbackResult) -> None:
    if result.stale:
        output.print(f"Stale until the next build: {', '.join(result.stale)}")
    if result.mlflow_problem:
        errors.print(result.mlflow_problem, style="yellow")
