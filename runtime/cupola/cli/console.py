"""Defines the options and the output that the commands share."""

import sys
from collections.abc import Iterable
from pathlib import Path
from typing import IO, Annotated, Any

import typer
from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, RenderableType
from rich.segment import Segment
from rich.text import Text

from cupola.core.redaction import redact, redact_data
from cupola.core.strict_json import strict_json
from cupola.core.terminal import printable, printable_lines

_MAX_ROWS_FOLDED = 500

Repo = Annotated[Path, typer.Option(help="The repository.", resolve_path=True, show_default=False)]
Branches = Annotated[
    list[str] | None,
    typer.Option("--branch", help="The branch; repeat it for fallbacks. Master is the last."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print only JSON on standard output.")]
Reference = Annotated[str, typer.Argument(help="An alias, ALIAS@N or MODEL@champion.")]


class _SafeConsole(Console):
    """Hides secrets and spells out control characters in all that it prints."""

    @property
    def file(self) -> IO[str]:
        # Console unwraps one stand-in for the stream, and a progress bar adds a second.
        stream = sys.stderr if self.stderr else sys.stdout
        while hasattr(stream, "rich_proxied_file"):
            stream = stream.rich_proxied_file
        return self._file or stream

    @file.setter
    def file(self, stream: IO[str]) -> None:
        self._file = stream

    def render_str(self, text: str, **options: Any) -> Text:
        return super().render_str(printable_lines(redact(text)), **options)

    def render(
        self, renderable: RenderableType, options: ConsoleOptions | None = None
    ) -> Iterable[Segment]:
        for text, style, control in super().render(renderable, options):
            yield Segment(text if control else printable_lines(redact(text)), style, control)


def _console(stderr: bool) -> Console:
    # No markup or emoji codes: aliases, values and messages are the user's text.
    console = _SafeConsole(
        stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True
    )
    if not console.is_terminal:
        console.width = 10_000
    return console


output, errors = _console(stderr=False), _console(stderr=True)


def json_text(value: object, indent: int | None = None) -> str:
    """Return a value as strict JSON, with secrets hidden."""
    return strict_json(redact_data(value, by_name=False), lambda v: redact(str(v)), indent)


def print_json(value: object) -> None:
    """Print a value as indented JSON."""
    print(json_text(value, indent=2))


def print_table(headings: Iterable[str], rows: Iterable[Iterable[object]]) -> None:
    """Print rows in aligned columns.

    Rich folds long cells to fit a terminal, but is too slow for thousands of rows.
    """
    lines = [
        ["" if cell is None else printable(redact(str(cell))) for cell in row]
        for row in [headings, *rows]
    ]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    if output.is_terminal and len(lines) < _MAX_ROWS_FOLDED:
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
