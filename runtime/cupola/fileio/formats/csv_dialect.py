"""Finds a CSV file's delimiter: the one stated, or else the one that parses it as a table."""

import csv
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, NamedTuple

from cupola.core.errors import CupolaError
from cupola.fileio.compression import MAX_RECORD_SIZE
from cupola.fileio.formats.header import OPENING_ROWS, Row, find_header, usual_width
from cupola.fileio.options import ReadOptions
from cupola.fileio.user_paths import UserPath

_DELIMITERS = ",;\t|"


class Sample(NamedTuple):
    """Holds the lines at the start of a file."""

    lines: Sequence[str]
    is_whole_file: bool


@dataclass(frozen=True)
class Dialect:
    """Describes how a CSV file separates and quotes its fields."""

    delimiter: str
    has_quotes: bool = True
    is_spaced: bool = False
    """Whether a space follows every delimiter, and is no part of the value."""

    def reader(self, lines: Iterable[str], strict: bool = True) -> Any:
        """Return a `csv.reader` of these lines in this dialect."""
        csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD_SIZE))
        return csv.reader(
            lines,
            delimiter=self.delimiter,
            quoting=csv.QUOTE_MINIMAL if self.has_quotes else csv.QUOTE_NONE,
            skipinitialspace=self.is_spaced,
            strict=strict,
        )

    def rows(self, sample: Sample, first_line: int = 1, strict: bool = False) -> list[Row]:
        """Parse the opening rows, leaving out one that the sample's end may have cut short."""
        reader, rows, line = self.reader(sample.lines, strict), list[Row](), first_line
        for cells in islice(reader, OPENING_ROWS):
            if rows and reader.line_num == len(sample.lines) and not sample.is_whole_file:
                break
            rows.append(Row(line, cells))
            line = first_line + reader.line_num
        return rows


class _Fit(NamedTuple):
    """Scores how well a delimiter parses a sample as a table. The greater fit is the better."""

    share_from_header: float
    """The share of the rows that are as wide as the header."""
    has_valid_quotes: bool = False
    share_with_titles: float = 0
    width: int = 1


def stated_delimiter(line: str) -> str | None:
    """Return the delimiter that Excel's `sep=;` line states, or None for any other line."""
    stated = re.fullmatch(r'"?sep=(.)"?\1*\r?\n?', line, re.IGNORECASE)
    return stated[1] if stated else None


def find_dialect(
    sample: Sample, stated: str | None, options: ReadOptions, file: UserPath
) -> Dialect:
    """Choose the dialect from the options, or the stated delimiter, or else the sample."""
    delimiter = options.delimiter or stated or _delimiter(sample, options, file)
    delimiter = "\t" if delimiter in ("tab", r"\t") else delimiter
    if len(delimiter) != 1 or not delimiter.isascii() or delimiter in '"\r\n':
        raise CupolaError(
            f"--delimiter takes one character, such as ';', or tab; got {delimiter!r}."
        )
    dialect = Dialect(delimiter, not options.no_quotes)
    spaced = replace(dialect, is_spaced=True)
    rows = spaced.rows(sample)
    if delimiter == " " or not any(row.filled for row in rows):
        return dialect
    line = find_header(rows, options).line
    later_names = next(dialect.reader(sample.lines[line - 1 :], strict=False))[1:]
    return spaced if later_names and all(name[:1] == " " for name in later_names) else dialect


def _delimiter(sample: Sample, options: ReadOptions, file: UserPath) -> str:
    fits = {each: _fit(sample, each, options) for each in _DELIMITERS}
    best = max(fits, key=fits.__getitem__)
    # `name;price, net` above `tea;1,5` is a table either way.
    rivals = [each for each, fit in fits.items() if each != best and fit[:3] == fits[best][:3]]
    if (
        rivals
        and fits[best].share_from_header == 1
        and (best == "," or fits[best] == fits[rivals[0]])
    ):
        raise CupolaError(
            f"The lines of {file}, such as {sample.lines[0].strip()[:60]!r}, divide evenly at both "
            f"{best!r} and {rivals[0]!r}. Pass --delimiter."
        )
    return best


def _fit(sample: Sample, delimiter: str, options: ReadOptions) -> _Fit:
    dialect = Dialect(delimiter, not options.no_quotes, is_spaced=True)
    try:
        rows, has_valid_quotes = dialect.rows(sample, strict=True), True
    except csv.Error:
        rows, has_valid_quotes = dialect.rows(sample), False
    if not (filled := [row for row in rows if row.filled]):
        return _Fit(0)
    header = find_header(rows, options)
    if len(header.cells) == 1:
        # Rows that all divide evenly are a table whose header was not found, not one column.
        return _Fit(0.01 if usual_width(filled) > 1 else 0)
    table = [len(row.cells) == len(header.cells) for row in filled if row.line >= header.line]
    fitting = sum(table)
    return _Fit(fitting / len(table), has_valid_quotes, fitting / len(filled), len(header.cells))
