"""Reads CSV and TSV files as columns of text.

Arrow parses a block in which each line is one well-formed row. Any other block goes to Python's
reader, which is slower, but is strict about quotes and knows the line of every row.
"""

import csv
import io
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain, islice
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from cupola.core.errors import CupolaError
from cupola.fileio.compression import MAX_RECORD_SIZE, format_of, open_text, read_line
from cupola.fileio.formats.csv_dialect import Dialect, Sample, find_dialect, stated_delimiter
from cupola.fileio.formats.csv_formulas import FormulaGuards
from cupola.fileio.formats.header import Header, read_header
from cupola.fileio.options import ReadOptions
from cupola.fileio.source import (
    MAX_COLUMNS,
    ColumnBlock,
    FileSource,
    Notes,
    SkippedLines,
    at_lines,
    block_from_rows,
    texts,
    untyped,
)
from cupola.fileio.user_paths import UserPath

_BLOCK = 1 << 22
_BLOCK_PER_COLUMN = 1 << 13
_SAMPLE_CHARACTERS = 20 * MAX_COLUMNS


def read_delimited(file: UserPath, options: ReadOptions, notes: Notes) -> FileSource:
    """Find a CSV or TSV file's dialect and header, and return its columns as text."""
    skipped = options.skip_lines or 0
    with open_text(file, options.encoding) as text:
        lines, is_whole_file = _sample(islice(_lines(text, file), skipped, None))
    stated = stated_delimiter(lines[0]) if lines else None
    if stated:
        lines, skipped = lines[1:], skipped + 1
    elif format_of(file) == "tsv" and any("\t" in line for line in lines):
        stated = "\t"
    sample = Sample(lines, is_whole_file)
    try:
        dialect = find_dialect(sample, stated, options, file)
        rows = dialect.rows(sample, skipped + 1)
    except csv.Error as error:
        raise _value_too_long(file) from error
    header = read_header(rows, options, file, notes)
    body = [row.cells for row in rows if row.line > header.line and row.filled]
    widths = _widths(header.names, body)

    def read_chunks() -> Iterator[ColumnBlock]:
        return _RowParser(file, dialect, header, widths, options, notes).chunks()

    guards = FormulaGuards(file, header.names, read_chunks, notes)
    is_guarded = not options.keep_apostrophes and guards.has_exported_header(sample, dialect)
    names = guards.names() if is_guarded else header.names
    fields = [untyped(name, "cells") for name in names]
    chunks = guards.chunks if is_guarded else read_chunks
    return FileSource(file, fields, chunks, header.line, dialect.delimiter)


def _lines(text: IO[str], file: UserPath) -> Iterator[str]:
    return iter(partial(read_line, text, file), "")


def _sample(lines: Iterator[str]) -> Sample:
    """Take a sample of the first lines, from which to find the dialect and the header."""
    opening, size = [], 0
    for line in lines:
        opening.append(line)
        size += len(line)
        if size > (_SAMPLE_CHARACTERS if len(opening) > 4 else MAX_RECORD_SIZE):
            return Sample(opening, is_whole_file=False)
    return Sample(opening, is_whole_file=True)


def _value_too_long(file: UserPath) -> CupolaError:
    return CupolaError(
        f"{file} has a value of over {MAX_RECORD_SIZE >> 20} MB, or a quote that does not close. "
        "Mend it, or pass --no-quotes if quotes are ordinary characters in this file."
    )


def _widths(names: list[str], rows: Sequence[Sequence[str]]) -> set[int]:
    """Return the numbers of fields that a well-formed row may have.

    Some programs end the header alone, or every row but the header, with a delimiter.
    """
    width = len(names)
    if not names[-1]:
        return {width, width - 1}
    is_trailing = rows and all(len(cells) == width + 1 and not cells[-1] for cells in rows)
    return {width, width + 1} if is_trailing else {width}


class _RowParser:
    """Parses the rows below a CSV file's header, a block at a time."""

    def __init__(
        self,
        file: UserPath,
        dialect: Dialect,
        header: Header,
        widths: set[int],
        options: ReadOptions,
        notes: Notes,
    ) -> None:
        self._file, self._dialect, self._header = file, dialect, header
        self._widths, self._options, self._notes = widths, options, notes
        self._width = len(header.names)

    def chunks(self) -> Iterator[ColumnBlock]:
        """Yield the rows from the start of the file, then note the lines that were skipped."""
        self._line, self._blank, self._ragged = self._header.line, SkippedLines(), SkippedLines()
        size = max(_BLOCK, _BLOCK_PER_COLUMN * self._width)
        with open_text(self._file, self._options.encoding) as text:
            for _ in range(self._header.line - 1):
                text.readline()
            if not self._options.columns:
                self._strict_rows(text.readline(), text)
            while block := text.read(size) + read_line(text, self._file):
                chunk = self._parse_quickly(block) or self._parse_strictly(block, text)
                if chunk:
                    yield chunk
        self._blank.add_note(self._notes, "blank", self._file)
        self._ragged.add_note(self._notes, "ragged", self._file)

    def _parse_quickly(self, block: str) -> ColumnBlock | None:
        """Parse a block with Arrow, or return None if it needs the strict parser."""
        dialect = self._dialect
        is_quoted = dialect.has_quotes and '"' in block
        if (
            dialect.is_spaced
            or block[0] == "\ufeff"
            or (is_quoted and not self._has_valid_quotes(block))
        ):
            return None
        names = list(map(str, range(self._width)))
        data = block.encode()
        try:
            table = arrow_csv.read_csv(
                pa.BufferReader(data),
                arrow_csv.ReadOptions(
                    use_threads=False, block_size=len(data) + 1, column_names=names
                ),
                arrow_csv.ParseOptions(
                    delimiter=dialect.delimiter,
                    quote_char=is_quoted and '"',
                    ignore_empty_lines=False,
                ),
                arrow_csv.ConvertOptions(
                    check_utf8=False,
                    column_types=dict.fromkeys(names, pa.string()),
                    null_values=[""],
                    strings_can_be_null=True,
                ),
            )
        except pa.ArrowInvalid:
            return None
        columns = [column.chunk(0) for column in table.combine_chunks().columns]
        if _has_blank_row(columns):
            return None
        first, self._line = self._line, self._line + len(table)
        return ColumnBlock(columns, at_lines(range(first, self._line), self._file))

    def _has_valid_quotes(self, block: str) -> bool:
        """Tell whether every quote closes on its line and at a field's end.

        Arrow would ignore a stray one.
        """
        ends = rf"\x{ord(self._dialect.delimiter):02x}\r\n"
        field = rf'(?:"(?:[^"\r\n]|"")*"|[^"{ends}][^{ends}]*)?'
        whole = texts([block]).view(pa.binary())
        return bool(pc.match_substring_regex(whole, rf"^(?:{field}[{ends}])*{field}$").true_count)

    def _parse_strictly(self, block: str, rest: IO[str]) -> ColumnBlock | None:
        rows, numbers = self._strict_rows(block, rest)
        return block_from_rows(rows, at_lines(numbers, self._file)) if rows else None

    def _strict_rows(self, block: str, rest: IO[str]) -> tuple[list[list[str]], list[int]]:
        """Parse a block with Python's reader, and return its rows and their line numbers.

        It reads on into `rest` if the block ends inside a quoted value.
        """
        lines = io.StringIO(block, newline="").readlines()
        reader = self._dialect.reader(chain(lines, _lines(rest, self._file)))
        first, rows, numbers = self._line, [], []
        try:
            for cells in reader:
                is_blank = not "".join(cells).strip()
                # Quotes mark a row of nulls, as `export` and pandas write one.
                if is_blank and not (
                    len(cells) == self._width and '"' in lines[self._line - first]
                ):
                    self._blank.add(self._line)
                elif len(cells) == self._width or (cells := self._fit_to_header(cells)):
                    rows.append(cells)
                    numbers.append(self._line)
                self._line = first + reader.line_num
                if reader.line_num >= len(lines):
                    break
        except csv.Error as error:
            if "field limit" in str(error):
                raise _value_too_long(self._file) from error
            raise CupolaError(
                f"Line {self._line:,} of {self._file} has a quote that does not close at the end "
                f"of a field: {lines[self._line - first].strip()[:60]!r}. "
                "Mend it, or pass --no-quotes if quotes are ordinary characters in this file."
            ) from error
        return rows, numbers

    def _fit_to_header(self, cells: list[str]) -> list[str] | None:
        """Pad or trim a ragged row to the header's width, return None to skip it, or raise."""
        loses_values = bool("".join(cells[self._width :]).strip())
        if not loses_values and (len(cells) in self._widths or self._options.ragged == "pad"):
            return (cells + [""] * self._width)[: self._width]
        if self._options.ragged == "skip":
            self._ragged.add(self._line)
            return None
        names = "--columns" if self._options.columns else f"the header on line {self._header.line}"
        padding = "" if loses_values else "--ragged pad to fill such rows with nulls, or "
        raise CupolaError(
            f"Line {self._line:,} of {self._file} has {len(cells)} field(s), and {names} has "
            f"{self._width}: {self._dialect.delimiter.join(cells)[:60]!r}. Pass {padding}"
            "--ragged skip to leave them out. If the header is misread, pass --skip-lines or "
            "--delimiter."
        )


def _has_blank_row(columns: Sequence[pa.Array]) -> bool:
    blank = None
    for column in columns:
        here = pc.or_kleene(column.is_null(), pc.utf8_is_space(column))
        blank = here if blank is None else pc.and_(blank, here)
        if not blank.true_count:
            return False
    return True
