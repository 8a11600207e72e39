"""Defines `cupola adopt`."""

from pathlib import Path
from typing import Annotated

import typer

from cupola.catalog.formatting import size_of
from cupola.catalog.records import Version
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
    covers: Annotated[
        list[str] | None,
        typer.Option(
            metavar="INPUT@N", help="The last version of an input that they cover; repeat it."
        ),
    ] = None,
    repo: Repo = Path(),
    branch: Branches = None,
) -> None:
    """Make an incremental transform go on from outputs that were imported.

    They count as the result of the inputs as they are now, so a build processes only later rows.
    """
    project = CommandProject(repo, branch)
    workspace = project.workspace

    def show(heading: str, versions: list[Version]) -> None:
        if versions:
            output.print(heading)
        for version in versions:
            output.print(f"  {workspace.names.readable(str(version))}: {size_of(version)}")

    for result in project.adopt(targets, new_rows=new_rows, covers=covers or ()):
        when = "now" if result.is_new else "already"
        show(f"{result.transform} {when} goes on from", result.outputs)
        show("as the result of", result.inputs)
