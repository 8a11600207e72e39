"""Defines the options for reading a file. The commands make their flags from these fields."""

# ruff: noqa: RUF009 - `_flag` gives a field

from dataclasses import dataclass, field, fields
from typing import Any, Literal


def _flag(meaning: str, metavar: str | None = None, default: Any = None) -> Any:
    return field(default=default, metadata={"help": meaning, "metavar": metavar})


@dataclass(frozen=True)
class ReadOptions:
    """Says how to read a file. What is left unset is inferred, and each field has its own help.

    Example:
        >>> options = ReadOptions(delimiter=";", decimal="comma", text=["postcode"])
    """

    delimiter: str | None = _flag("What separates fields: one character, or 'tab'.", "CHAR")
    encoding: str | None = _flag("If the text is not UTF-8: cp1252, shift_jis, ...", "NAME")
    skip_lines: int | None = _flag("How many lines stand above the header.", "N")
    columns: str | None = _flag("The names, for a file that has no header.", "A,B,C")
    rename: list[str] | None = _flag("Rename a column, by name or number; repeat it.", "OLD=NEW")
    text: list[str] | None = _flag("Keep a column as text; repeat it.", "COLUMN")
    type: list[str] | None = _flag("Give a column a Spark type; repeat it.", "COLUMN=TYPE")
    schema: str | None = _flag(
        "The columns' types: a file of Foundry's or Spark's JSON, or DDL.", "FILE|DDL"
    )
    decimal: Literal["point", "comma"] | None = _flag("The decimal mark.")
    dates: Literal["day-first", "month-first"] | None = _flag("How to read 01/02/2024.")
    ragged: Literal["pad", "skip"] | None = _flag(
        "Fill short rows with nulls, or skip uneven rows."
    )
    no_quotes: bool = _flag('Read " as an ordinary character.', default=False)
    keep_apostrophes: bool = _flag(
        "Keep the apostrophes that `cupola export` puts before formulas.", default=False
    )
    sheet: str | None = _flag("The sheet of a workbook.", "NAME")

    @property
    def flags(self) -> list[str]:
        """Name the flags that are set, as the command line spells them."""
        given = (each.name for each in fields(self) if getattr(self, each.name) != each.default)
        return ["--" + name.replace("_", "-") for name in given]
