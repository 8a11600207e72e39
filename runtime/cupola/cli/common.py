"""Options and output that the commands share."""

import json
import re
from collections.abc import Iterable, Mapping
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.table import Table

from cupola.catalog.entries import Version
from cupola.catalog.workspace import Workspace

Repo = Annotated[Path, typer.Option(help="The repository.", resolve_path=True, show_default=False)]
Branches = Annotated[
    list[str] | None,
    typer.Option("--branch", help="The branch; repeat it for fallbacks. Master is the last."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print only JSON on standard output.")]
Reference = Annotated[str, typer.Argument(help="An alias, ALIAS@N or MODEL@champion.")]


def _console(stderr: bool) -> Console:
    # No markup or emoji codes: aliases, values and messages are the user's text.
    console = Console(stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)
    if not console.is_terminal:
        console.width = 10_000
    return console


output, errors = _console(stderr=False), _console(stderr=True)


def find_version(workspace: Workspace, reference: str, kind: Any = None) -> Version:
    numbered = re.fullmatch(r"(.+)@(?:(\d+)|(champion))", reference)
    alias, number = (
        (numbered[1], numbered[3] or int(numbered[2])) if numbered else (reference, None)
    )
    return workspace.catalog.version(workspace.names.path_of(alias), number, kind)


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2, default=str))


def print_table(headings: Iterable[str], rows: Iterable[Iterable[object]]) -> None:
    table = Table(box=None, pad_edge=False, header_style="bold")
    for heading in headings:
        table.add_column(heading, overflow="fold")
    for row in rows:
        table.add_row(*("" if cell is None else str(cell) for cell in row))
    with output.capture() as captured:
        output.print(table)
    for line in captured.get().splitlines():
        print(line.rstrip())


def size_of(version: Version) -> str:
    if version.rows is None:
        return str(version.details["adapter"])
    if version.schema and not version.schema.types:
        return "no columns"
    return f"{version.rows:,} row{'' if version.rows == 1 else 's'}"


def when(version: Version) -> str:
    return f"{datetime.fromisoformat(version.created).astimezone():%Y-%m-%d %H:%M:%S}"


def in_words(metrics: Mapping[str, float | None]) -> str:
    def number(value: float | None) -> str:
        return (
            f"{value:,}" if isinstance(value, int) else "NaN" if value is None else f"{value:.4g}"
        )

    return ", ".join(f"{name} {number(value)}" for name, value in metrics.items())
