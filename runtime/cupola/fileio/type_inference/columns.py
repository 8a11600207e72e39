"""Infers a text column's type by one rule: it takes the first that all its values fit."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple, TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

from cupola.fileio.options import ReadOptions
from cupola.fileio.source import Locate, texts
from cupola.fileio.type_inference.dates import FINER_THAN_MICROSECONDS, SHORT_YEAR, dates
from cupola.fileio.type_inference.numbers import (
    BOOLEANS,
    TextFormat,
    as_stored_number,
    matching,
    numbers,
    read_standard,
)

Wanted: TypeAlias = pa.DataType | Literal["numbers", "dates", "text"]
"""A dataset's stored type, or what a model needs."""

_NULLS = texts(["", "NA", "N/A", "n/a", "#N/A", "NULL", "null", "\\N"])
_NULL = pa.nulls(1, pa.string())[0]
_NEARLY_A_VALUE = r"[-+($€£]? ?\d[\d.,:/ t-]*(?:e[-+]?\d+)?[)%]?|true|false"


class Example(NamedTuple):
    """Holds a value to quote in a message, and its place in the file."""

    place: str
    value: str

    def __str__(self) -> str:
        return f"{self.place} has {self.value[:60]!r}"


def candidate_formats(
    origin: str, wanted: Wanted | None, options: ReadOptions, is_declared: bool = False
) -> list[TextFormat]:
    """List the formats that a column may be in, most preferred first."""
    marks = [options.decimal] if options.decimal else ["point", "comma"]
    is_needed = isinstance(wanted, str)
    marks = marks if origin == "cells" else ["literal"]
    numeric = [numbers(mark, allows_padding=is_needed or is_declared) for mark in marks]
    orders = [options.dates] if options.dates else ["day-first", "month-first"]
    is_stored = wanted is not None and not is_needed
    temporal = [dates(order, bool(options.dates), assumes_utc=is_stored) for order in orders]
    if wanted is None:
        return temporal if origin == "strings" else [*numeric, BOOLEANS, *temporal]
    if isinstance(wanted, str):
        return {"numbers": [*numeric, BOOLEANS], "dates": temporal, "text": []}[wanted]
    if pa.types.is_date(wanted) or pa.types.is_timestamp(wanted):
        # Arrow reads times that have no zone quickly, but only into a type that has none.
        types = (pa.timestamp("us"), wanted) if getattr(wanted, "tz", None) else (wanted,)
        return [replace(text_format, types=types) for text_format in temporal]
    if pa.types.is_integer(wanted) or pa.types.is_floating(wanted) or pa.types.is_decimal(wanted):
        return [as_stored_number(text_format, wanted) for text_format in numeric]
    return [BOOLEANS] if pa.types.is_boolean(wanted) else []


class ColumnParser:
    """Reads a column block by block, and keeps the formats and types that have fitted so far."""

    def __init__(self, name: str, formats: Sequence[TextFormat], is_required: bool) -> None:
        self.name = name
        self.is_required = is_required
        """Whether it is an error for the column to fall back to text."""
        self.candidates = {text_format.name: text_format for text_format in formats}
        self.has_values = False
        self.ambiguous_value: Example | None = None
        """The first value that two formats read differently."""
        self.first_bad_value: Example | None = None
        """The value that made text of a column that is mostly something else."""
        self.truncated_value: Example | None = None
        """The first time that was cut to microseconds."""
        self._needs_trimming = False

    @property
    def reading(self) -> tuple[str, pa.DataType] | None:
        """Return the name of the format in use and its type, or None for text."""
        if not self.candidates or not (self.has_values or self.is_required):
            return None
        first = next(iter(self.candidates.values()))
        return first.name, first.types[0]

    def read(self, values: pa.Array, locate: Locate) -> pa.Array:
        """Convert the next block of values, and drop the candidates that they rule out."""
        if not self.candidates:
            return values
        if not self._needs_trimming and (typed := self._read_standard(values)) is not None:
            return typed
        tidy = _trimmed(values)
        if tidy.null_count == len(tidy):
            return pa.nulls(len(tidy), self.reading[1]) if self.reading else values
        self._needs_trimming = not tidy.equals(values)
        if self._needs_trimming and (typed := self._read_standard(tidy)) is not None:
            return typed
        before = list(self.candidates.values())
        results = self._narrow(tidy)
        if not results:
            self.first_bad_value = self._find_bad_value(tidy, before, locate)
            return values
        self.has_values = True
        if (
            len(results) > 1
            and not self.ambiguous_value
            and (row := _first_difference(*results[:2])) >= 0
        ):
            self.ambiguous_value = Example(locate(row), tidy[row].as_py())
        if pa.types.is_timestamp(results[0].type) and not self.truncated_value:
            self.truncated_value = _first(matching(tidy, FINER_THAN_MICROSECONDS), tidy, locate)
        return results[0]

    def _read_standard(self, values: pa.Array) -> pa.Array | None:
        """Cast values that every remaining format reads alike, or else return None."""
        if not (self.has_values and self.reading):
            return None
        kind = self.reading[1]
        is_common = all(each.reads_as_arrow_does(kind) for each in self.candidates.values())
        return read_standard(values, kind) if is_common else None

    def _narrow(self, values: pa.Array) -> list[pa.Array]:
        """Drop the formats that do not fit, and return the values as each other one reads them."""
        first = values[0].as_py() or values.drop_null()[0].as_py()
        results, candidates = [], {}
        for name, text_format in self.candidates.items():
            for tried, kind in enumerate(text_format.types):
                typed = (
                    text_format.read(values, kind) if text_format.may_match(first, kind) else None
                )
                if typed is not None:
                    candidates[name] = replace(text_format, types=text_format.types[tried:])
                    results.append(typed)
                    break
        self.candidates = candidates
        return results

    def _find_bad_value(
        self, values: pa.Array, tried: list[TextFormat], locate: Locate
    ) -> Example | None:
        """Find the first value that fits no format, unless the column is plainly text."""
        if not (self.has_values or self.is_required):
            resembling = matching(values[:1000], _NEARLY_A_VALUE)
            if resembling.true_count < max(1, resembling.false_count):
                return None

        def fits(rows: int) -> bool:
            part = values[:rows]
            return any(each.read(part, kind) is not None for each in tried for kind in each.types)

        row = first_failure(len(values), fits)
        return Example(locate(row), values[row].as_py())

    @property
    def has_short_year(self) -> bool:
        """Tell whether the value that did not fit is a date with a two-digit year."""
        value = self.first_bad_value.value.partition(" ")[0] if self.first_bad_value else ""
        return bool(matching(texts([value]), SHORT_YEAR).true_count)


def first_failure(count: int, holds_for_first: Callable[[int], bool]) -> int:
    """Find by bisection the first row at which a test fails, given that it fails on all rows."""
    if not holds_for_first(1):
        return 0
    return bisect_left(range(count - 1), True, key=lambda row: not holds_for_first(row + 1))


def first_null_word(values: pa.Array, typed: pa.Array, locate: Locate) -> Example | None:
    """Find the first word, such as `N/A`, that was read as null."""
    if typed.null_count == values.null_count:
        return None
    is_word = pc.and_(typed.is_null(), pc.invert(pc.utf8_is_space(values)))
    return _first(is_word, values, locate)


def _first(mask: pa.Array, values: pa.Array, locate: Locate) -> Example | None:
    rows = pc.indices_nonzero(mask)
    return Example(locate(row := rows[0].as_py()), values[row].as_py()) if len(rows) else None


def _trimmed(values: pa.Array) -> pa.Array:
    trimmed = pc.utf8_trim_whitespace(values)
    is_missing = pc.is_in(trimmed, _NULLS)
    return pc.if_else(is_missing, _NULL, trimmed) if is_missing.true_count else trimmed


def _first_difference(one: pa.Array, other: pa.Array) -> int:
    """Return the first row at which two arrays differ, or -1 if there is none.

    They are compared as text, since their types may differ.
    """
    if one.equals(other):
        return -1
    rows = pc.indices_nonzero(pc.not_equal(one.cast(pa.string()), other.cast(pa.string())))
    return int(rows[0].as_py()) if len(rows) else -1
