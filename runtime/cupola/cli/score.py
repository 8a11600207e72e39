"""Defines `cupola score`, which starts no JVM."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from cupola.catalog.formatting import size_of
from cupola.cli.console import Branches, Repo, output
from cupola.cli.import_export import (
    OverwriteSchema,
    Verbatim,
    print_export,
    print_notes,
    with_reading_flags,
)
from cupola.cli.project import CommandProject
from cupola.fileio.options import ReadOptions


@with_reading_flags
def score(
    model: Annotated[str, typer.Argument(help="A model's alias, ALIAS@N, or a saved folder.")],
    source: Annotated[str, typer.Argument(metavar="INPUT", help="A dataset, path or URI.")],
    target: Annotated[str, typer.Argument(metavar="OUTPUT", help="An alias, file or URI.")],
    keep: Annotated[
        list[str] | None, typer.Option(help="A column to carry along; repeat it. All, if unset.")
    ] = None,
    explain: Annotated[int, typer.Option(min=0, help="How many reasons to give for each row.")] = 0,
    version_column: Annotated[
        str | None, typer.Option(help="A column for the model's version.")
    ] = None,
    on_drift: Annotated[
        Literal["report", "fail", "ignore"], typer.Option(help="For nulls and unseen values.")
    ] = "report",
    verbatim: Verbatim = False,
    overwrite_schema: OverwriteSchema = False,
    repo: Repo = Path(),
    branch: Branches = None,
    *,
    reading: ReadOptions,
) -> None:
    """Score a dataset, or any file that `import` reads, keeping the order of its rows."""
    result = CommandProject(repo, branch).score(
        model,
        source,
        target,
        keep=keep,
        explain=explain,
        version_column=version_column,
        on_drift=on_drift,
        verbatim=verbatim,
        overwrite_schema=overwrite_schema,
        on_notes=print_notes,
        **vars(reading),
    )
    if result.file:
        print_export(result.file)
    if result.version:
        output.print(f"{result.version}: {size_of(result.version)}")
