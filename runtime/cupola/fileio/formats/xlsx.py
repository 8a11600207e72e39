"""Reads one sheet of a workbook as columns of text, so that it is typed as a CSV file is."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    CellError,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from cupola.core.errors import CupolaError, listed
from cupola.data.parquet import rows_per_batch
from cupola.fileio.compression import naming_file_on_error, seekable
from cupola.fileio.formats.header import OPENING_ROWS, Row, read_header
from cupola.fileio.formats.xlsx_extent import check_extent
from cupola.fileio.options import ReadOptions
from cupola.fileio.source import (
    ColumnBlock,
    FileSource,
    Notes,
    SkippedLines,
    at_lines,
    block_from_rows,
    untyped,
)
from cupola.fileio.user_paths import UserPath

_MAX_EXACT = 1e15


def read_workbook(file: UserPath, options: ReadOptions, notes: Notes) -> FileSource:
    """Read the sheet that the options name, or else the only visible one that has cells."""
    with naming_file_on_error(file, CalamineError):
        sheet = _choose_sheet(file, options.sheet, notes)
    where = f"{file}, sheet {sheet.name!r}"

    def cells_below(line: int) -> Iterator[tuple[int, list[Any]]]:
        rows = sheet.iter_rows(preserve_errors=True) if sheet.height else iter(())
        return islice(enumerate(rows, 1), line, None)

    def rows_below(line: int) -> Iterator[Row]:
        return (Row(number, list(map(_as_text, cells))) for number, cells in cells_below(line))

    opening = list(islice(rows_below(options.skip_lines or 0), OPENING_ROWS))
    header = read_header(opening, options, where, notes)
    if len(header.names) != sheet.width:
        raise CupolaError(f"{where} has {sheet.width} columns. Give --columns as many names.")
    above = header.line - 1 if options.columns else header.line

    # In these columns 1.234 is a number already, whatever decimal mark the sheet's text uses.
    fractional: set[int] = set()
    rounded: dict[int, int] = {}
    for line, cells in cells_below(above):
        for position, cell in enumerate(cells):
            if isinstance(cell, float) and not cell.is_integer():
                fractional.add(position)
            elif isinstance(cell, float) and abs(cell) >= _MAX_EXACT:
                rounded.setdefault(position, line)
    for position, line in rounded.items():
        notes.add(
            f"Column {header.names[position]!r} has a number of over 15 digits at line {line:,} of "
            f"{where}, and a sheet rounds those. If it is an id, save the column as text."
        )

    def chunks() -> Iterator[ColumnBlock]:
        rows, blank = rows_below(above), SkippedLines()
        while part := list(islice(rows, rows_per_batch(sheet.width) // 8)):
            kept = []
            for row in part:
                if row.filled:
                    kept.append(row)
                else:
                    blank.add(row.line)
            if kept:
                lines = [row.line for row in kept]
                yield block_from_rows([row.cells for row in kept], at_lines(lines, where))
        blank.add_note(notes, "blank", where)

    fields = [
        untyped(name, "literals" if position in fractional else "cells")
        for position, name in enumerate(header.names)
    ]
    return FileSource(file, fields, chunks, header.line)


def _choose_sheet(file: UserPath, name: str | None, notes: Notes) -> CalamineSheet:
    def load(sheet: str) -> CalamineSheet:
        check_extent(file, sheet)
        return book.get_sheet_by_name(sheet, load_merged_cells=False)

    with CalamineWorkbook.from_object(seekable(file)) as book:
        tables = [each for each in book.sheets_metadata if each.typ == SheetTypeEnum.WorkSheet]
        names = [each.name for each in tables]
        if name is not None and name not in names:
            raise CupolaError(f"{file} has no sheet {name!r}. Pass one of {listed(names)}.")
        if name is not None:
            return load(name)
        used = {each: sheet for each in names if (sheet := load(each)).height}
    hidden = [each.name for each in tables if each.visible != SheetVisibleEnum.Visible]
    choices = [each for each in used if each not in hidden] or list(used)
    if not choices:
        raise CupolaError(f"{file} is empty. It needs a sheet with at least a header.")
    if len(choices) > 1:
        raise CupolaError(f"{file} has the sheets {listed(choices)}. Choose one with --sheet.")
    if others := [each for each in used if each not in choices]:
        notes.add(f"Passed over the hidden sheet(s) {listed(others)} of {file}. --sheet reads one.")
    return used[choices[0]]


def _as_text(cell: Any) -> str:
    if isinstance(cell, float) and cell.is_integer():
        # An exponent keeps a rounded number from passing for an exact id.
        return str(int(cell)) if abs(cell) < _MAX_EXACT else f"{cell:.16e}"
    if isinstance(cell, bool):
        return str(cell).upper()
    return cell.value if isinstance(cell, CellError) else str(cell)
