"""Guards CSV cells with an apostrophe, so that a spreadsheet does not run them as formulas.

`export` adds it and `import` removes it. Text that has such an apostrophe of its own gets a
second one, so the two are exact inverses.
"""

import csv
import io
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import chain
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from cupola.fileio.formats.csv_dialect import Dialect, Sample
from cupola.fileio.source import ColumnBlock, Notes, texts
from cupola.fileio.user_paths import UserPath

_FORMULA = r"^'*(?:[\t\r\n]|\s*[=+\-@])"
_NUMBER = r"^ *[+-]?[\d.]*$"
_EXPORTED_NUMBER = r"^-(?:inf|nan|[\d.]+[eE][-+]?\d+)$"


def needs_guard(values: pa.Array) -> pa.Array:
    """Return a mask of the texts that a spreadsheet could run as formulas."""
    matches = pc.match_substring_regex
    return pc.and_not(matches(values, _FORMULA), matches(values, _NUMBER))


def header_line(names: Sequence[str], delimiter: str, is_guarded: bool) -> str:
    """Return an export's first line. Quotes around every name mark a file that has guards."""
    quoting: Any = csv.QUOTE_ALL if is_guarded else csv.QUOTE_MINIMAL
    csv.writer(line := io.StringIO(), delimiter=delimiter, quoting=quoting).writerow(names)
    return line.getvalue().removesuffix("\r\n") + "\n"


class FormulaGuards:
    """Removes the guards from a file, if all of it is as `export` would have written it."""

    def __init__(
        self,
        file: UserPath,
        names: list[str],
        chunks: Callable[[], Iterator[ColumnBlock]],
        notes: Notes,
    ) -> None:
        self._file, self._names, self._chunks, self._notes = file, names, chunks, notes

    def has_exported_header(self, sample: Sample, dialect: Dialect) -> bool:
        """Tell whether the file's first line is quoted as `export` quotes it."""
        names = next(dialect.reader(sample.lines, strict=False))
        line = header_line(names, dialect.delimiter, is_guarded=True)
        return dialect.delimiter in ",\t" and "".join(sample.lines).startswith(line)

    def names(self) -> list[str]:
        """Return the column names without their guards."""
        return list(self._unguarded(texts(self._names)).to_pylist())

    def chunks(self) -> Iterator[ColumnBlock]:
        """Yield the rows without their guards."""
        for columns, locate in self._chunks():
            yield ColumnBlock(list(map(self._unguarded, columns)), locate)

    def _unguarded(self, values: pa.Array) -> pa.Array:
        if not pc.starts_with(values, "'").true_count:
            return values
        rest = pc.utf8_slice_codeunits(values, 1)
        is_guarded = pc.and_(pc.starts_with(values, "'"), needs_guard(rest))
        if not is_guarded.true_count or self._has_bare_formula:
            return values
        self._notes.add(
            f"Removed the apostrophes that an export put before formulas in {self._file}. "
            "--keep-apostrophes keeps them."
        )
        return pc.if_else(is_guarded, rest, values)

    @cached_property
    def _has_bare_formula(self) -> bool:
        """Tell whether the file has a formula with no guard.

        No export has one, so in such a file the apostrophes are the author's own.
        """
        columns = (column for chunk in self._chunks() for column in chunk.columns)
        for values in chain([texts(self._names)], columns):
            suspects = values.filter(needs_guard(values))
            if pc.match_substring_regex(suspects, f"^'|{_EXPORTED_NUMBER}").false_count:
                return True
        return False
