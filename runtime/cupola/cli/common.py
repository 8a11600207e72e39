"""Options and output that the commands share."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.cells import cell_len
from rich.console import Console

from cupola.catalog.entries import Version
from cupola.catalog.wording import printable
from cupola.catalog.workspace import Workspace
from cupola.core.strict_json import strict_json

_MOST_ROWS_FOLDED = 500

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
    print(strict_json(value, default=str, indent=2))


def print_table(headings: Iterable[str], rows: Iterable[Iterable[object]]) -> None:
    """Rich folds long cells to the terminal, and is too slow for thousands of rows."""
    lines = [["" if c is None else printable(str(c)) for c in row] for row in [headings, *rows]]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    if output.is_terminal and len(lines) < _MOST_ROWS_FOLDED:
        from rich.table import Column, Table

        columns = (Column(heading, overflow="fold") for heading in lines[0])
        table = Table(*columns, box=None, pad_edge=False, header_style="bold")
        for line in lines[1:]:
            table.add_row(*line)
        output.print(table, soft_wrap=False)
        return
    for line in lines:
        cells = zip(line, widths, strict=True)
        print("  ".join(cell + " " * (width - cell_len(cell)) for cell, width in cells).rstrip())
