"""Prints rows of data as a table."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from rich.cells import cell_len

from cupola.cli.console import output, print_table
from cupola.core.terminal import printable

if TYPE_CHECKING:
    import pyarrow as pa

_GAP = 2
_TYPE_LENGTH = 24


def print_rows(
    rows: pa.Table, types: Mapping[str, str] | None = None, longest: int | None = 40
) -> None:
    """Print rows, with each column's type under its name if `types` is given.

    Cells are cut to `longest` characters. Columns that do not fit the terminal go on below.
    """
    from cupola.catalog.formatting import clipped
    from cupola.data.display import cell_texts

    blocks: list[list[list[str]]] = []
    room = 0
    for name, values in zip(rows.column_names, rows.columns, strict=True):
        kind = [clipped(types[name], _TYPE_LENGTH)] if types else []
        column = [name, *kind, *cell_texts(values, longest)]
        width = _GAP + max(cell_len(printable(cell)) for cell in column)
        if width > room:
            blocks.append([])
            room = output.width + _GAP
        blocks[-1].append(column)
        room -= width
    for position, block in enumerate(blocks):
        if position:
            output.print()
        headings, *lines = zip(*block, strict=True)
        print_table(headings, lines)
