"""Parses a block of JSON rows with DuckDB, into flat arrays with one level for each depth.

A scalar stays text until its column has a type, so no id passes through a float.
"""

from dataclasses import dataclass
from enum import IntEnum
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from cupola.core.errors import CupolaError
from cupola.fileio.source import Locate, from_numpy, texts

MAX_DEPTH = 32
ABSENT = -1
"""The position of the null that ends every level."""

Positions: TypeAlias = NDArray[np.intp]

_SPLIT = (
    "json_keys(json) AS keys, CASE WHEN starts_with(json, '{') THEN json_extract(json, '$.*') "
    "ELSE json_extract(json, '$[*]') END AS members"
)
_STRING_OR_FRACTION = r'("(?:[^"\\]|\\.)*")|(-?\d+[.eE][-+.\deE]*)'
_FRACTION_MARK = r'"\u0000fraction '
_MARKED_FRACTION = r'"\\u0000fraction ([^"]*)"'
_MAX_EXACT_DIGITS = 15


class Kind(IntEnum):
    """Names the types that a JSON value can have."""

    NULL = 0
    NUMBER = 1
    BOOLEAN = 2
    STRING = 3
    OBJECT = 4
    ARRAY = 5


_KIND_BY_FIRST_BYTE = np.full(256, Kind.NUMBER, np.uint8)
_KIND_BY_FIRST_BYTE[list(b'tf"{[')] = [*[Kind.BOOLEAN] * 2, Kind.STRING, Kind.OBJECT, Kind.ARRAY]


@dataclass(frozen=True)
class Level:
    """Holds all the values at one depth, and where in the next level their members are."""

    json: pa.Array
    kinds: NDArray[np.uint8]
    offsets: NDArray[np.int32]
    keys: pa.Array
    """The distinct keys of this level's objects."""
    key_numbers: NDArray[np.int32]
    """For each value of the next level, the index of its key."""
    inner: "Level | None"

    @property
    def nbytes(self) -> int:
        """Return the memory that this level and those below it take."""
        parts = (self.json, self.kinds, self.offsets, self.keys, self.key_numbers, self.inner)
        return sum(part.nbytes for part in parts if part is not None)

    @property
    def value_count(self) -> int:
        """Count the values at this depth and below."""
        return len(self.kinds) + (self.inner.value_count if self.inner else 0)

    def take(self, at: Positions) -> pa.Array:
        """Return the JSON text of these values, with a null for JSON's own."""
        return self.json.take(from_numpy(at, self.kinds[at] != Kind.NULL))

    def members(self, at: Positions) -> tuple[Positions, Positions]:
        """Return how many members each of these values has, and their positions in `inner`."""
        starts = self.offsets[:-1][at]
        counts = (self.offsets[1:][at] - starts).astype(np.intp)
        shifts = np.repeat(starts - (np.cumsum(counts) - counts), counts)
        return counts, np.arange(len(shifts)) + shifts

    def members_by_key(self, at: Positions) -> dict[str, tuple[Positions, Positions]]:
        """Map each key of these objects to those that have it, and to its values' positions."""
        counts, positions = self.members(at)
        if not len(positions):
            return {}
        numbers, width = self.key_numbers[positions], counts[0]
        if (counts == width).all() and (numbers.reshape(-1, width) == numbers[:width]).all():
            keys, owners = self.keys.take(from_numpy(numbers[:width])), np.arange(len(at))
            return {key: (owners, positions[n::width]) for n, key in enumerate(keys.to_pylist())}
        owners = np.repeat(np.arange(len(at)), counts)
        narrow = numbers.astype(np.min_scalar_type(len(self.keys)))  # NumPy sorts those by radix.
        order = np.argsort(narrow, kind="stable")
        groups = np.split(order, np.flatnonzero(np.diff(narrow[order])) + 1)
        return {
            self.keys[int(numbers[group[0]])].as_py(): (owners[group], positions[group])
            for group in sorted(groups, key=lambda group: group[0])
        }


class Parser:
    """Splits JSON text into levels, on a DuckDB connection of its own."""

    def __init__(self) -> None:
        import duckdb

        self.database = duckdb.connect(config={"threads": 1, "temp_directory": ""})
        self.database.execute("SET enable_progress_bar = false")

    def parse(self, rows: pa.Array, locate: Locate, keep_spelling: bool) -> Level:
        """Parse objects. DuckDB respells `1.50` as `1.5` unless `keep_spelling` is set."""
        import duckdb

        keep_spelling = keep_spelling or _has_long_fraction(rows)
        if keep_spelling or pc.starts_with(rows, "{").false_count:
            self._check_objects(rows, locate)
        marked = _with_fractions_quoted(rows) if keep_spelling else rows
        try:
            return self._level(marked, np.arange(len(rows)), locate, keep_spelling, 0)
        except duckdb.InvalidInputException:
            self._check_objects(rows, locate)
            raise

    def unquoted(self, values: pa.Array) -> pa.Array:
        """Return JSON scalars as plain text."""
        is_string = pc.starts_with(values, '"')
        if not is_string.true_count:
            return values
        if b"\\" in values.buffers()[2].to_pybytes():
            [strings] = self._select("json_extract_string(json, '$')", values)
        else:
            strings = pc.binary_slice(values.view(pa.binary()), 1, -1).view(pa.string())
        return pc.if_else(is_string, strings, values) if is_string.false_count else strings

    def _select(self, expressions: str, values: pa.Array) -> list[Any]:
        table = self.database.from_arrow(pa.table({"json": values})).select(expressions)
        return [column.combine_chunks() for column in table.to_arrow_table().columns]

    def _check_objects(self, rows: pa.Array, locate: Locate) -> None:
        [is_object] = self._select("json_valid(json) AND starts_with(json, '{')", rows)
        if is_object.false_count:
            row = pc.indices_nonzero(pc.invert(is_object))[0].as_py()
            raise CupolaError(
                f"{_sentence(locate(row))} is not a valid JSON object: {rows[row].as_py()[:60]!r}. "
                "A file must have one whole object on each line, or be one array of objects."
            )

    def _level(
        self, values: pa.Array, rows: Positions, locate: Locate, is_marked: bool, depth: int
    ) -> Level:
        """Parse the values at one depth, and all below. `rows` has the row that each is in."""
        json = pc.replace_substring_regex(values, _MARKED_FRACTION, r"\1") if is_marked else values
        kinds = np.append(_kinds(json), np.uint8(Kind.NULL))
        offsets = np.zeros(len(kinds) + 1, np.int32)
        nested = np.flatnonzero(kinds >= Kind.OBJECT)
        if not len(nested):
            return Level(json, kinds, offsets, texts([]), np.zeros(0, np.int32), None)
        if depth > MAX_DEPTH:
            raise CupolaError(
                f"{_sentence(locate(rows[nested[0]]))} is nested more than {MAX_DEPTH} deep. "
                "Flatten it, or import the file with --raw."
            )
        keys, members = self._select(_SPLIT, values.take(from_numpy(nested)) if depth else values)
        counts = np.diff(np.from_dlpack(members.offsets))
        offsets[nested + 1] = counts
        owners = np.repeat(nested, counts)
        has_key = np.repeat(kinds[nested] == Kind.OBJECT, counts)
        keys = keys.flatten().dictionary_encode()
        key_numbers = np.zeros(len(owners), np.int32)
        key_numbers[has_key] = np.from_dlpack(keys.indices)
        pairs = np.sort((owners * len(keys.dictionary) + key_numbers)[has_key], kind="stable")
        if len(repeated := pairs[1:][pairs[1:] == pairs[:-1]]):
            owner, number = divmod(repeated[0], len(keys.dictionary))
            raise CupolaError(
                f"{_sentence(locate(rows[owner]))} repeats the key "
                f"{keys.dictionary[number].as_py()[:60]!r} in one object. Remove one of the two."
            )
        inner = self._level(members.flatten(), rows[owners], locate, is_marked, depth + 1)
        json = json if depth else texts([])  # A whole row is never stored as text.
        offsets = offsets.cumsum(dtype=np.int32)
        return Level(json, kinds, offsets, keys.dictionary, key_numbers, inner)


def _kinds(json: pa.Array) -> NDArray[np.uint8]:
    if json.null_count == len(json):
        return np.zeros(len(json), np.uint8)
    _, offsets, data = json.buffers()
    bounds = np.frombuffer(offsets, np.int32, len(json) + 1, 4 * json.offset)
    first, lengths = np.frombuffer(data, np.uint8).take(bounds[:-1], mode="clip"), np.diff(bounds)
    kinds = _KIND_BY_FIRST_BYTE.take(first)
    kinds[(lengths == 0) | ((first == ord("n")) & (lengths == len("null")))] = Kind.NULL  # Not nan.
    return kinds


def _has_long_fraction(rows: pa.Array) -> bool:
    """Look for a long id with a decimal point, which a float would round. A regex is slower."""
    data = np.frombuffer(rows.buffers()[2], np.uint8)
    at = np.flatnonzero(data == ord("."))
    for _ in range(_MAX_EXACT_DIGITS):
        before = data.take(at := at - 1, mode="clip")
        at = at[(before >= ord("0")) & (before <= ord("9"))]
    return bool(len(at))


def _with_fractions_quoted(rows: pa.Array) -> pa.Array:
    """Make a marked string of each fraction, which DuckDB then passes on unchanged."""
    # Valid JSON has no bare control characters, so two can bracket the matches.
    rows = pc.replace_substring_regex(rows, _STRING_OR_FRACTION, "\\1\x01\\2\x02")
    for old, new in [("\x01\x02", ""), ("\x01", _FRACTION_MARK), ("\x02", '"')]:
        rows = pc.replace_substring(rows, old, new)
    return rows


def _sentence(place: str) -> str:
    return place[0].upper() + place[1:]
