"""Defines `cupola adopt`."""

from pathlib import Path
from typing import Annotated

import typer

from cupola.catalog.formatting import size_of
from cupola.cli.console import Branches, Repo, output
from cupola.cli.project import CommandProject
from cupola.project import adopting


def adopt(
    targets: Annotated[list[str], typer.Argument(help="Outputs or transforms, as for build.")],
    new_rows: Annotated[
        adopting.NewRows | None,
        typer.Option(
            help="What to do with input rows that came after an earlier build or adoption."
        ),
    ] = None,
    repo: Repo = Path(),
    branch: Branches = None,
) -> None:
    """Make an incremental transform go on from outputs that were imported.

    They count as the result of the inputs as they are now, so a build processes only later rows.
    """
    project = CommandProject(repo, branch)
    for result in adopting.adopt(
        project.repo, project.workspace, targets=targets, new_rows=new_rows
    ):
        verb = "now goes on" if result.is_new else "already goes on"
        output.print(f"{result.transform} {verb} from", style="green")
        for version in result.outputs:
            output.print(f"  {version}: {size_of(version)}")
        if result.inputs:
            output.print("as the result of")
        for version in result.inputs:
            output.print(f"  {version}: {size_of(version)}")
