"""Defines the formats of numbers and booleans. Each reads a column exactly, or not at all."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

WHOLE = pa.decimal128(38, 0)
_SPACES = " \u00a0\u202f\u2009'\u2019"
_MINUS = "\u2212"


@dataclass(frozen=True)
class TextFormat:
    """Describes one way of writing values as text, and the types that it can be read as."""

    name: str
    types: tuple[pa.DataType, ...]
    """The candidate types, narrowest first."""
    pattern: str
    """What every value must match, in the syntax that Python and RE2 share."""
    standardise: Callable[[pa.Array, pa.DataType], pa.Array | None]
    """Rewrites matching values as Arrow would write them for this type."""
    overflows: Callable[[str, pa.DataType], bool] = lambda value, kind: False
    """Whether one value plainly needs a wider type, which spares reading the column to find out."""

    def may_match(self, value: str, kind: pa.DataType) -> bool:
        """Tell from one value whether a column could be in this format and type."""
        is_match = re.fullmatch(self.pattern, value, re.IGNORECASE) is not None
        return is_match and not self.overflows(value, kind)

    def reads_as_arrow_does(self, kind: pa.DataType) -> bool:
        """Tell whether Arrow's own cast agrees with this format for this type."""
        return self.name != "comma" or pa.types.is_integer(kind)

    def read(self, values: pa.Array, kind: pa.DataType) -> pa.Array | None:
        """Convert the values to this type, or return None if any does not fit."""
        if self.reads_as_arrow_does(kind) and (typed := read_standard(values, kind)) is not None:
            return typed
        if not all_match(values, self.pattern):
            return None
        standard = self.standardise(values, kind)
        return None if standard is None else _cast(standard, kind)


def numbers(name: str, allows_padding: bool = False) -> TextFormat:
    """Return the number format called `point`, `comma` or `literal`.

    The first two name the decimal mark, and allow thousands marks; `literal` does not. A leading
    zero, or a plus before many digits, marks a code or a telephone number.
    """
    decimal, other = (",", ".") if name == "comma" else (".", ",")
    marks = "" if name == "literal" else other + _SPACES
    grouped = "".join(rf"|[1-9]\d{{0,2}}(?:[{mark}]\d{{3}})+" for mark in marks)
    digits = r"\d+" if allows_padding else r"0|[1-9]\d*"
    fraction = rf"[{decimal}]\d+"
    pattern = (
        rf"(?:[-{_MINUS}]?(?:{digits}{grouped})(?:[{decimal}]\d*)?|[-+{_MINUS}]?{fraction}"
        rf"|\+(?:0|[1-9]\d{{0,6}})(?:{fraction})?)(?:e[-+]?\d+)?|[-+]?(?:nan|inf|infinity)"
    )

    def standardise(values: pa.Array, kind: pa.DataType) -> pa.Array:
        text = values.buffers()[2].to_pybytes()
        for old, new in [*((mark, "") for mark in marks), (",", "."), (_MINUS, "-"), ("+", "")]:
            if old.encode() in text:
                values = pc.replace_substring(values, old, new)
        return values

    def overflows(value: str, kind: pa.DataType) -> bool:
        return decimal in value and not pa.types.is_floating(kind)

    return TextFormat(name, (pa.int64(), WHOLE, pa.float64()), pattern, standardise, overflows)


def as_stored_number(text_format: TextFormat, kind: pa.DataType) -> TextFormat:
    """Restrict a format to a column's stored type. There, 12.0 counts as a whole number."""

    def standardise(values: pa.Array, kind: pa.DataType) -> pa.Array:
        return pc.replace_substring_regex(text_format.standardise(values, kind), r"\.0*$", "")

    return TextFormat(text_format.name, (kind,), text_format.pattern, standardise)


BOOLEANS = TextFormat("boolean", (pa.bool_(),), "true|false", lambda values, _: values)


def all_match(values: pa.Array, pattern: str) -> bool:
    """Tell whether every value that is not null matches the pattern."""
    return not matching(values, pattern).false_count


def matching(values: pa.Array, pattern: str) -> pa.Array:
    """Return a mask of the values that match the whole pattern, ignoring case."""
    return pc.match_substring_regex(values, f"^(?:{pattern})$", ignore_case=True)


def read_standard(values: pa.Array, kind: pa.DataType) -> pa.Array | None:
    """Cast values that are written as Arrow writes them, with no slow pattern, or return None."""
    if pa.types.is_temporal(kind):
        return _cast(values, kind)
    if pa.types.is_integer(kind) or pa.types.is_floating(kind):
        typed = _cast(values, kind)
        return None if typed is None or _has_padding(values) else typed
    return None


def _cast(values: pa.Array, kind: pa.DataType) -> pa.Array | None:
    if kind == WHOLE and not all_match(values, r"-?\d+"):
        return None
    try:
        values[:32].cast(kind)  # Arrow is slow to fail on a whole column.
        typed = values.cast(kind)
    except pa.ArrowInvalid:
        return None
    return None if pa.types.is_floating(kind) and _loses_digits(values, typed) else typed


def _has_padding(values: pa.Array) -> bool:
    """Tell whether a number begins with a plus or a needless zero.

    It reads the bytes, since a pattern is ten times slower.
    """
    _, offsets, data = values.buffers()
    if not data:
        return False
    bounds = np.frombuffer(offsets, np.int32, len(values) + 1, 4 * values.offset)
    byte_at = partial(np.frombuffer(data, np.uint8).take, mode="clip")
    starts = bounds[:-1].astype(np.intp)
    first = byte_at(starts)
    starts += first == ord("-")
    is_padded = (byte_at(starts) == ord("0")) & (starts + 1 < bounds[1:])
    return bool((first == ord("+")).any() or (is_padded & (byte_at(starts + 1) != ord("."))).any())


def _loses_digits(values: pa.Array, typed: pa.Array) -> bool:
    """Tell whether floats rounded a long id or overflowed. Rounding a fraction is allowed."""
    limit = 1e15 if typed.type == pa.float64() else 1e7
    extremes = pc.min_max(typed).as_py()
    if not any(extreme and abs(extreme) >= limit for extreme in extremes.values()):
        return False
    large = pc.greater_equal(pc.abs(typed), limit)
    for text, number in zip(
        *(each.filter(large).to_pylist() for each in (values, typed)), strict=True
    ):
        is_rounded = "e" not in text.lower() and Decimal(text) != Decimal(repr(number))
        if is_rounded or (np.isinf(number) and "inf" not in text.lower()):
            return True
    return False
