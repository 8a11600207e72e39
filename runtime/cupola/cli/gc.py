"""Defines `cupola gc`."""

from datetime import timedelta
from pathlib import Path
from typing import Annotated

import typer
from rich.filesize import decimal

from cupola.catalog.formatting import counted, size_of, when
from cupola.cli.console import AsJson, Repo, errors, output, print_json, print_table
from cupola.cli.project import CommandProject
from cupola.core.errors import listed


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
    """Free the files of killed builds, what `rm` removed and, given a rule, old versions and logs.

    It spares what a branch, a running build, a champion or pinned model, a kept model's training
    or MLflow needs. With both rules, a version goes only if both let it. The rules also apply to
    logs and build records, and an expired model is deleted from MLflow.
    """
    age = None if older_than is None else timedelta(days=older_than)
    garbage = CommandProject(repo).gc(keep=keep, older_than=age, dry_run=dry_run)
    if json:
        print_json(
            {
                "expired": [*map(str, garbage.expired)],
                "aborted": len(garbage.aborted),
                "logs": len(garbage.logs),
                "build_records": len(garbage.build_records),
                "mlflow_models": garbage.mlflow_models,
                "mlflow_problem": garbage.mlflow_problem,
                "bytes": garbage.size,
            }
        )
        return
    if garbage.expired:
        rows = [(v, v.branch, when(v), size_of(v)) for v in garbage.expired]
        print_table(["version", "branch", "when", "contents"], rows)
    freed = [
        counted(len(garbage.expired), "expired version"),
        f"{counted(len(garbage.aborted), 'folder')} of killed builds",
    ]
    others = {"log": garbage.logs, "build record": garbage.build_records}
    freed += [counted(len(files), name) for name, files in others.items() if files]
    if garbage.mlflow_models:
        freed.append(f"MLflow's {listed(garbage.mlflow_models)}")
    verb = "Would free" if dry_run else "Freed"
    output.print(f"{verb} {decimal(garbage.size)}: {', '.join(freed)}.")
    if garbage.mlflow_problem:
        errors.print(garbage.mlflow_problem, style="yellow")
    if keep is None and age is None:
        output.print("Old versions go only with --keep or --older-than.", style="dim")
