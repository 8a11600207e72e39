"""Defines what an SQL transform's file says, and the error for one that is not understood."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from cupola.core.errors import CupolaError


class SqlError(CupolaError):
    """Reports an SQL file that is not understood. `outputs` has its output, if that much is."""

    name: str = ""
    """The file's path in the repository."""
    outputs: Sequence[str] = ()


class NotUnderstood(Exception):
    """Signals SQL that Cupola refuses, at an offset in its file."""

    output = ""

    def __init__(self, message: str, offset: int) -> None:
        super().__init__(message)
        self.offset = offset


@dataclass(frozen=True, kw_only=True)
class Statement:
    """Describes a `CREATE TABLE ... AS` statement, in values that JSON can hold."""

    output: str
    output_format: str
    profiles: list[str]
    unused_properties: list[str]
    inputs: list[str]
    """The datasets that the query reads, each once, as it names them."""
    query: str = field(compare=False)
    """The query as it is written, after enough blanks to keep its lines and columns."""
    digest: str
    """A digest of the query and the output's format, without comments and spacing."""


def line_at(text: str, offset: int) -> int:
    """Return the number of the line that holds an offset."""
    return text.count("\n", 0, offset) + 1
