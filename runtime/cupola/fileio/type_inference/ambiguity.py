"""Resolves columns that can be read in two ways, and tells the user how each was read."""

from collections.abc import Sequence

from cupola.core.errors import CupolaError, listed
from cupola.fileio.source import Notes
from cupola.fileio.type_inference.columns import ColumnParser

_FLAGS = {("point", "comma"): "--decimal", ("day-first", "month-first"): "--dates"}
_IN_WORDS = {
    "point": "with a decimal point",
    "comma": "with a decimal comma",
    "day-first": "day first",
    "month-first": "month first",
}


def resolve(columns: Sequence[ColumnParser], delimiter: str | None) -> None:
    """Give each ambiguous column the format of the unambiguous ones, if they agree.

    Raises:
        CupolaError: Nothing in the file decides it, so the user must pass --decimal or --dates.
    """
    proven = {
        name for c in columns if c.has_values and len(c.candidates) == 1 for name in c.candidates
    }
    for column in columns:
        for pair, flag in _FLAGS.items():
            if column.ambiguous_value and column.candidates.keys() >= set(pair):
                choices = proven & set(pair)
                if (
                    flag == "--decimal"
                    and "," not in column.ambiguous_value.value
                    and delimiter != ";"
                ):
                    # Only where semicolons suggest a European locale is 1.234 likely to be 1234.
                    choices = {"point", *choices}
                    column.ambiguous_value = None if len(choices) == 1 else column.ambiguous_value
                if len(choices) != 1:
                    raise CupolaError(
                        f"Column {column.name!r} can be read {_IN_WORDS[pair[0]]} or "
                        f"{_IN_WORDS[pair[1]]}: {column.ambiguous_value}. Pass {flag} {pair[0]} or "
                        f"{flag} {pair[1]}, or keep it as it is with --text {column.name!r}."
                    )
                column.candidates = {name: column.candidates[name] for name in choices}


def report(columns: Sequence[ColumnParser], notes: Notes) -> None:
    """Note the decimal marks and date orders used, and the columns that stayed text."""
    by_format: dict[str, list[str]] = {}
    for column in columns:
        name = column.reading[0] if column.reading and len(column.candidates) == 1 else None
        if column.has_values and name in _IN_WORDS and (name != "point" or column.ambiguous_value):
            by_format.setdefault(name, []).append(column.name)
    for name, names in by_format.items():
        notes.add(f"Read {_IN_WORDS[name]}: {listed(names)}.")
    if cut := [column.name for column in columns if column.truncated_value and column.reading]:
        notes.add(cut_to_microseconds(cut))
    for column in columns:
        if column.first_bad_value:
            notes.add(
                f"Column {column.name!r} stays text: {column.first_bad_value}.{advice(column)}"
            )


def advice(column: ColumnParser) -> str:
    """Return a hint for a column that has two-digit years, or else an empty string."""
    return " With --dates, two-digit years are read." if column.has_short_year else ""


def cut_to_microseconds(names: Sequence[str]) -> str:
    """Return the note that these columns were truncated to microseconds."""
    return f"Cut to microseconds, which is what Spark keeps: {listed(names)}."
