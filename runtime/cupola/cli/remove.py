"""Defines `cupola rm`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from cupola.catalog.formatting import size_of
from cupola.cli.console import Branches, Repo, output
from cupola.cli.project import CommandProject


def remove(
    alias: Annotated[str, typer.Argument(help="A dataset or a model.")],
    undo: Annotated[bool, typer.Option("--undo", help="Restore what was removed.")] = False,
    repo: Repo = Path(),
    branch: Branches = None,
) -> None:
    """Remove a dataset or model that no transform uses. It can be restored until `gc` runs."""
    result = CommandProject(repo, branch).remove(alias, undo=undo)
    size = (
        f" (version {result.version.number}, {size_of(result.version)})" if result.version else ""
    )
    output.print(f"{'Restored' if undo else 'Removed'} {result.alias}{size}.", style="green")
    for note in result.notes:
        output.print(note, style="yellow")
    if not undo:
        words = ["cupola", "rm", "--undo", result.alias]
        words += ["--branch", branch[0]] if branch else []
        words += [] if repo.resolve() == Path.cwd() else ["--repo", str(repo)]
        output.print(f"Until `cupola gc` frees its files, this restores it: {shlex.join(words)}")
