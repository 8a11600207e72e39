"""Columns that can be read in two ways, and what the user is told about each column's reading."""

from collections.abc import Sequence

from cupola.core.errors import CupolaError, listed
from cupola.fileio.source import Notes
from cupola.fileio.type_inference.columns import Column

_FLAGS = {("point", "comma"): "--decimal", ("day-first", "month-first"): "--dates"}
_IN_WORDS = {
    "point": "with a decimal point",
    "comma": "with a decimal comma",
    "day-first": "day first",
    "month-first": "month first",
}


def settle(columns: Sequence[Column], delimiter: str | None) -> None:
    """A column in doubt follows those that can be read in only one way, if they agree."""
    proven = {name for c in columns if c.has_values and len(c.fitting) == 1 for name in c.fitting}
    for column in columns:
        for pair, flag in _FLAGS.items():
            if column.doubt and column.fitting.keys() >= set(pair):
                choices = proven & set(pair)
                if flag == "--decimal" and "," not in column.doubt.value and delimiter != ";":
                    # Only where semicolons suggest a European locale is 1.234 likely to be 1234.
                    choices = {"point", *choices}
                    column.doubt = None if len(choices) == 1 else column.doubt
                if len(choices) != 1:
                    raise CupolaError(
                        f"Column {column.name!r} can be read {_IN_WORDS[pair[0]]} or "
                        f"{_IN_WORDS[pair[1]]}: {column.doubt}. Pass {flag} {pair[0]} or "
                        f"{flag} {pair[1]}, or keep it as it is with --text {column.name!r}."
                    )
                column.fitting = {name: column.fitting[name] for name in choices}


def report(columns: Sequence[Column], notes: Notes) -> None:
    by_spelling: dict[str, list[str]] = {}
    for column in columns:
        name = column.reading[0] if column.reading and len(column.fitting) == 1 else None
        if column.has_values and name in _IN_WORDS and (name != "point" or column.doubt):
            by_spelling.setdefault(name, []).append(column.name)
    for name, names in by_spelling.items():
        notes.add(f"Read {_IN_WORDS[name]}: {listed(names)}.")
    if cut := [column.name for column in columns if column.is_cut and column.reading]:
        notes.add(cut_to_microseconds(cut))
    for column in columns:
        if column.misfit:
            notes.add(f"Column {column.name!r} stays text: {column.misfit}.{advice(column)}")


def advice(column: Column) -> str:
    return " With --dates, two-digit years are read." if column.has_short_year else ""


def cut_to_microseconds(names: Sequence[str]) -> str:
    return f"Cut to microseconds, which is what Spark keeps: {listed(names)}."
