"""Defines what every format's reader gives: blocks of columns, and where each row is."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from cupola.core.errors import CupolaError
from cupola.fileio.user_paths import UserPath

MAX_COLUMNS = 25_000

Origin = Literal["cells", "literals", "strings"]
"""Text that is yet to get a type: as people type it; numbers and booleans that the file itself
marks as such, spelt as in JSON; or what the file marks as strings, which can only be dates."""

Locate = Callable[[int], str]
Item = TypeVar("Item")


class ColumnBlock(NamedTuple):
    """Holds some consecutive rows of a file, as one array for each column."""

    columns: Sequence[pa.Array]
    locate: Locate
    """A row's place in words, such as `line 7 of rows.csv`."""


@dataclass(frozen=True)
class FileSource:
    """Describes an opened file: its columns, and how to read its rows in blocks."""

    path: UserPath
    fields: Sequence[pa.Field]
    chunks: Callable[[], Iterator[ColumnBlock]]
    """Each call starts again at the first row."""
    header_line: int | None = None
    delimiter: str | None = None


@dataclass
class Notes:
    """Collects what the user should be told. A second pass over a file does not repeat it."""

    _sentences: dict[str, None] = field(default_factory=dict)

    def add(self, sentence: str) -> None:
        """Add a sentence, unless it is there already."""
        self._sentences[sentence] = None

    def __iter__(self) -> Iterator[str]:
        return iter(self._sentences)


@dataclass
class SkippedLines:
    """Counts the lines that were left out, and keeps the numbers of the first few."""

    count: int = 0
    first: list[int] = field(default_factory=list)

    def add(self, line: int) -> None:
        """Count the line with this number."""
        self.count += 1
        if self.count <= 5:
            self.first.append(line)

    def add_note(self, notes: Notes, what: str, where: object) -> None:
        """Add a note that lists the skipped lines, if there were any."""
        if self.count:
            lines = ", ".join(map(str, self.first)) + (", ..." if self.count > 5 else "")
            notes.add(f"Passed over {self.count:,} {what} line(s) of {where}: {lines}.")


def untyped(name: str, origin: Origin) -> pa.Field:
    """Return the field of a text column whose type is still to be inferred."""
    return pa.field(name, pa.string(), metadata={"cupola.origin": origin})


def origin_of(column: pa.Field) -> str | None:
    """Return the origin that `untyped` gave a field, or None if it already has its type."""
    return (column.metadata or {}).get(b"cupola.origin", b"").decode() or None


def at_lines(numbers: Sequence[int], where: object, unit: str = "line") -> Locate:
    """Return a function that describes a row's place, given each row's line number."""
    return lambda row: f"{unit} {numbers[row]:,} of {where}"


def block_from_rows(rows: Sequence[Sequence[str]], locate: Locate) -> ColumnBlock:
    """Transpose rows of text into a block of columns, with nulls for empty cells."""
    columns = ([cell or None for cell in column] for column in zip(*rows, strict=True))
    return ColumnBlock([pa.array(column, pa.string()) for column in columns], locate)


def check_width(width: int, where: object) -> None:
    """Raise `CupolaError` if a table has more columns than a dataset may have."""
    if width > MAX_COLUMNS:
        raise CupolaError(
            f"{where} has {width:,} columns, and a dataset can have {MAX_COLUMNS:,}. "
            "Turn the columns into rows, split the table, or import it with --raw."
        )


def texts(values: Iterable[str]) -> pa.Array:
    """Make an Arrow array of strings without importing pandas.

    `pa.array` and `pa.scalar` import pandas, which takes longer than reading a small file.
    """
    encoded = [value.encode() for value in values]
    offsets = np.fromiter(accumulate(map(len, encoded), initial=0), np.int32)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))]
    return pa.Array.from_buffers(pa.string(), len(encoded), buffers)


def from_numpy(numbers: NDArray[Any], is_valid: NDArray[np.bool_] | None = None) -> pa.Array:
    """Wrap numbers as an Arrow array. Like `texts`, it avoids importing pandas."""
    validity = None if is_valid is None else pa.py_buffer(np.packbits(is_valid, bitorder="little"))
    buffers = [validity, pa.py_buffer(np.ascontiguousarray(numbers))]
    return pa.Array.from_buffers(pa.from_numpy_dtype(numbers.dtype), len(numbers), buffers)


def prefetch(items: Iterator[Item]) -> Iterator[Item]:
    """Yield the items, while another thread prepares the next one."""
    with ThreadPoolExecutor(1) as thread:
        pending = thread.submit(next, items, None)
        while (item := pending.result()) is not None:
            pending = thread.submit(next, items, None)
            yield item


def with_ml_attributes(column: pa.Field, attributes: dict[str, Any] | None) -> pa.Field:
    """Attach what Spark ML noted of a vector's slots or an indexed column's labels."""
    if not attributes:
        return column
    return column.with_metadata({"ml_attr": json.dumps(attributes, sort_keys=True)})


def shared_ml_attributes(sources: Sequence[FileSource]) -> dict[str, Any]:
    """Return the Spark ML attributes of each column that has them in every file.

    Raises:
        CupolaError: Two files differ, so that a slot or a code would have two meanings.
    """
    noted: dict[str, list[tuple[UserPath, bytes]]] = defaultdict(list)
    for source in sources:
        for column in source.fields:
            if attributes := (column.metadata or {}).get(b"ml_attr"):
                noted[column.name].append((source.path, attributes))
    for name, [(first, attributes), *others] in noted.items():
        if differing := [path for path, other in others if other != attributes]:
            raise CupolaError(
                f"Spark ML gave column {name!r} other slots or labels in {differing[0]} than in "
                f"{first}. Write both with one fitted pipeline, or import them apart."
            )
    return {name: json.loads(f[0][1]) for name, f in noted.items() if len(f) == len(sources)}
