"""Defines `cupola gc`."""

from datetime import timedelta
from pathlib import Path
from typing import Annotated

import typer
from rich.filesize import decimal

from cupola.catalog.formatting import counted, size_of, when
from cupola.cli.console import AsJson, Repo, output, print_json, print_table
from cupola.cli.project import CommandProject


def gc(
    keep: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="Expire all but the newest N versions of each."),
    ] = None,
    older_than: Annotated[
        float | None,
        typer.Option(min=0, max=100_000, metavar="DAYS", help="Expire versions older than this."),
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would go.")] = False,
    repo: Repo = Path(),
    json: AsJson = False,
) -> None:
    """Free the files of killed builds and, given a rule, of old versions.

    It spares what a branch, a running build, a champion or pinned model, a kept model's training
    or MLflow needs. With both rules, a version goes only if both let it.
    """
    age = None if older_than is None else timedelta(days=older_than)
    garbage = CommandProject(repo).gc(keep=keep, older_than=age, dry_run=dry_run)
    if json:
        expired, aborted = [*map(str, garbage.expired)], len(garbage.aborted)
        print_json({"expired": expired, "aborted": aborted, "bytes": garbage.size})
        return
    if garbage.expired:
        rows = [(v, v.branch, when(v), size_of(v)) for v in garbage.expired]
        print_table(["version", "branch", "when", "contents"], rows)
    output.print(
        f"{'Would free' if dry_run else 'Freed'} {decimal(garbage.size)}: "
        f"{counted(len(garbage.expired), 'expired version')}, "
        f"{counted(len(garbage.aborted), 'folder')} of killed builds."
    )
    if keep is None and age is None:
        output.print("Old versions go only with --keep or --older-than.", style="dim")
