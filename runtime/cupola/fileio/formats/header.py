"""Finds which of a CSV file's or a sheet's first rows names the columns."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from typing import NamedTuple

from cupola.core.errors import CupolaError
from cupola.fileio.options import ReadOptions
from cupola.fileio.source import Notes, check_width

OPENING_ROWS = 100
_VALUE = re.compile(r"\s*[-+]?\d[\d.,:/ -]*")


@dataclass(frozen=True)
class Row:
    """Holds one row's cells, and the number of the line on which it starts."""

    line: int
    cells: Sequence[str]

    @cached_property
    def filled(self) -> list[str]:
        """List the cells that are not blank."""
        return [cell for cell in self.cells if cell.strip()]

    @property
    def values(self) -> int:
        """Count the cells that look like numbers or dates."""
        return sum(bool(_VALUE.fullmatch(cell)) for cell in self.cells)


class Header(NamedTuple):
    """Holds a table's column names, and where in the file they are."""

    names: list[str]
    """A column with no name has the empty one."""
    line: int
    """Where the header is; or, if the user gave the names, the first row."""


def read_header(rows: Sequence[Row], options: ReadOptions, where: object, notes: Notes) -> Header:
    """Return the column names, from the options or the file, and note any titles above them.

    `rows` are the opening rows, after any lines that the user asked to skip.
    """
    filled = [row for row in rows if row.filled]
    if not filled:
        below = f" below line {options.skip_lines}" if options.skip_lines else ""
        raise CupolaError(f"{where} is empty{below}. It needs at least a header line.")
    check_width(usual_width(filled), where)
    if options.columns:
        return Header([name.strip() for name in options.columns.split(",")], filled[0].line)
    header = find_header(rows, options)
    if options.skip_lines is None:
        _check_names(header, filled, where, notes)
    if titles := [row for row in filled if row.line < header.line]:
        lines = "line 1" if header.line == 2 else f"lines 1-{header.line - 1}"
        notes.add(
            f"Passed over {lines} of {where}, above the header, beginning "
            f"{titles[0].filled[0][:40]!r}. --skip-lines sets where the header is."
        )
    return Header([cell.strip() for cell in header.cells], header.line)


def find_header(rows: Sequence[Row], options: ReadOptions) -> Row:
    """Return the first row, unless titles stand above one that clearly holds names."""
    filled = [row for row in rows if row.filled]
    if options.skip_lines is not None or options.columns:
        return filled[0]
    width, fullest = usual_width(filled), _most_filled(filled)
    # Details such as `Exported,2024-01-01` may be as full as a narrow table; a gap sets them off.
    small = takewhile(
        lambda row: len(row.cells) != width or len(row.filled) < min(3, fullest), rows
    )
    gap = max((row.line for row in small if not row.filled), default=0)
    for row in filled:
        is_sparse = 2 * len(row.filled) <= fullest
        is_index_header = len(row.cells) == 2 == width and not row.cells[0]
        if _VALUE.fullmatch(row.filled[0]) or is_index_header:
            break
        if row.line > gap and not is_sparse:
            is_set_off = gap > filled[0].line
            # Otherwise it may be a single column, whose values have a delimiter in them.
            is_table = is_set_off or len(filled[0].cells) > 1 or width > 2
            is_table = is_table or any(each.values for each in filled)
            if len(row.cells) == width and is_table and (is_set_off or not row.values):
                return row
            break
    return filled[0]


def usual_width(rows: Sequence[Row]) -> int:
    """Return the commonest number of cells in a row.

    Titles may outnumber the rows of a short table, so the later rows count first.
    """
    overall = Counter(len(row.cells) for row in rows)
    later = Counter(len(row.cells) for row in rows[len(rows) // 2 :])
    return max(later, key=lambda width: (later[width], overall[width]))


def _most_filled(rows: Sequence[Row]) -> int:
    width = usual_width(rows)
    return max(len(row.filled) for row in rows if len(row.cells) == width)


def _check_names(header: Row, rows: Sequence[Row], where: object, notes: Notes) -> None:
    place = f"Line {header.line} of {where}"
    remedy = f"If it is the header, pass --skip-lines {header.line - 1}"
    if "\0" in "".join(header.cells):
        raise CupolaError(f"{place} is not UTF-8 text. Pass its --encoding, such as utf-16-le.")
    if header.values == len(header.filled):
        raise CupolaError(
            f"{place} holds values such as {header.filled[0]!r}, not names. "
            f"Name the columns with --columns A,B,C. {remedy}."
        )
    if len(header.cells) == usual_width(rows) and 2 * len(header.filled) < _most_filled(rows):
        raise CupolaError(
            f"{place} does not name most of the columns. "
            f"Pass --skip-lines with the number of lines above the header. {remedy}."
        )
    if header.values and any(row.values == header.values for row in rows if row.line > header.line):
        notes.add(f"{place} was taken as the header. If it is a row, pass --columns A,B,C.")
