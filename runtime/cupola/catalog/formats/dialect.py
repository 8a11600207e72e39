"""A CSV file's delimiter: the one that is stated, or else the one that DuckDB's sniffer finds."""

import csv
import glob
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from cupola.catalog.formats.header import Row, find_header, usual_width
from cupola.catalog.formats.options import ReadOptions
from cupola.core.errors import CupolaError

_DELIMITERS = ",;\t|"
_MOST_TITLES = 20
_LONGEST_VALUE = 1 << 26
_SNIFF = (
    "SELECT Delimiter FROM sniff_csv(?, quote='\"', escape='\"', comment='', all_varchar=true, "
    "header=false, ignore_errors=true)"
)


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    has_quotes: bool = True
    is_spaced: bool = False
    """A space follows every delimiter, and is no part of the value."""

    def reader(self, lines: Iterable[str], strict: bool = True) -> Any:
        csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_VALUE))
        return csv.reader(
            lines,
            delimiter=self.delimiter,
            quoting=csv.QUOTE_MINIMAL if self.has_quotes else csv.QUOTE_NONE,
            skipinitialspace=self.is_spaced,
            strict=strict,
        )

    def rows(self, lines: Sequence[str], first_line: int = 1) -> list[Row]:
        """Leniently, since the opening lines may end inside a quoted value."""
        reader, rows, line = self.reader(lines, strict=False), [], first_line
        for cells in reader:
            rows.append(Row(line, cells))
            line = first_line + reader.line_num
        return rows


def stated_delimiter(line: str) -> str | None:
    """Excel's `sep=;` line."""
    stated = re.fullmatch(r'"?sep=(.)"?\1*\r?\n?', line, re.IGNORECASE)
    return stated[1] if stated else None


def find_dialect(
    lines: Sequence[str], stated: str | None, options: ReadOptions, file: Path
) -> Dialect:
    delimiter = options.delimiter or stated or _delimiter(lines, options, file)
    delimiter = "\t" if delimiter in ("tab", r"\t") else delimiter
    if len(delimiter) != 1 or not delimiter.isascii() or delimiter in '"\r\n':
        raise CupolaError(
            f"--delimiter takes one character, such as ';', or tab; got {delimiter!r}."
        )
    dialect = Dialect(delimiter, not options.no_quotes)
    spaced = replace(dialect, is_spaced=True)
    if delimiter == " " or not any(row.filled for row in spaced.rows(lines)):
        return dialect
    line = find_header(spaced.rows(lines), options).line
    later_names = dialect.rows(lines[line - 1 : line])[0].cells[1:]
    return spaced if later_names and all(name[:1] == " " for name in later_names) else dialect


def _delimiter(lines: Sequence[str], options: ReadOptions, file: Path) -> str:
    present = [each for each in _DELIMITERS if any(each in line for line in lines)]
    if len(present) < 2:
        return present[0] if present and _share_fitting(lines, present[0], options) else ","
    shares: dict[str, float] = {}
    for delimiter in _sniffed(lines):
        if shares.setdefault(delimiter, _share_fitting(lines, delimiter, options)) == 1:
            break
    best = max(shares, key=shares.__getitem__, default=",")
    # `name;price, net` above `tea;1,5` is a table either way.
    for rival in present if best == "," else ():
        if rival != best and _share_fitting(lines, rival, options) == 1:
            if shares.get(best) != 1:
                return rival
            raise CupolaError(
                f"The lines of {file}, such as {lines[0].strip()[:60]!r}, divide evenly at both "
                f"',' and {rival!r}. Pass --delimiter."
            )
    return best


def _sniffed(lines: Sequence[str]) -> Iterator[str]:
    """The sniffer trusts the first line, so it is asked again from below each possible title."""
    import duckdb

    filled = [line.rstrip("\r\n") + "\n" for line in lines if line.strip()]
    with TemporaryDirectory(prefix="cupola-") as folder, duckdb.connect() as database:
        for start in range(min(_MOST_TITLES, len(filled))):
            sample = Path(folder) / f"{start}.csv"
            sample.write_text("".join(filled[start:]), encoding="utf-8")
            try:
                yield database.execute(_SNIFF, [glob.escape(str(sample))]).fetchall()[0][0]
            except duckdb.Error:
                continue


def _share_fitting(lines: Sequence[str], delimiter: str, options: ReadOptions) -> float:
    """How many of the rows are as wide as the header; none, if that is one column."""
    rows = Dialect(delimiter, not options.no_quotes, is_spaced=True).rows(lines)
    if not (filled := [row for row in rows if row.filled]):
        return 0
    header = find_header(rows, options)
    if len(header.cells) == 1:
        # Rows that all divide evenly are a table whose header was not found, not one column.
        return 0.01 if usual_width(filled) > 1 else 0
    table = [len(row.cells) == len(header.cells) for row in filled if row.line >= header.line]
    return sum(table) / len(table)
