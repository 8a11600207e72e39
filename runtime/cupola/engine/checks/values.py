"""Writes columns and constants as typed SQL, and decides how two of them are compared.

Nothing is left to DuckDB's implicit casts, which round numbers and differ from Spark's.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from numbers import Integral, Real
from typing import Any

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa

from cupola.core.errors import CupolaError

_MAX_DIGITS = 38
_MAX_HUGEINT = 2**127 - 1
_NUMBER = r"[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf(inity)?)"
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_FAMILIES = {
    "text": pa.types.is_string,
    "boolean": pa.types.is_boolean,
    "integer": pa.types.is_integer,
    "decimal": pa.types.is_decimal,
    "float": pa.types.is_floating,
    "date": pa.types.is_date,
    "timestamp": pa.types.is_timestamp,
    "binary": pa.types.is_binary,
    "array": pa.types.is_list,
    "map": pa.types.is_map,
    "struct": pa.types.is_struct,
}
NUMBERS = {"integer", "decimal", "float"}
TIMES = {"date", "timestamp"}


@dataclass(frozen=True)
class Value:
    """Holds a SQL expression with its Arrow type."""

    sql: str
    type: pa.DataType
    name: str = ""
    """What the user calls it. A constant has no name."""
    source: str | None = None
    """The column that it gives away, such as that of a maximum, if its name is not that."""

    @property
    def family(self) -> str:
        """Name the group of types that this belongs to, such as "integer" or "text"."""
        return next((name for name, has in _FAMILIES.items() if has(self.type)), str(self.type))

    def __str__(self) -> str:
        return f"{self.name!r} ({self.family})" if self.name else f"a constant ({self.family})"

    def require(self, families: Iterable[str], purpose: str) -> None:
        """Raise `CupolaError`, naming `purpose`, unless this is of one of the families."""
        if self.family not in families:
            raise CupolaError(f"{self} has the wrong type for {purpose}. Cast the column first.")


def text_literal(text: str) -> str:
    """Return SQL for a string, even one with quotes or NUL characters in it."""
    quoted = "'" + text.replace("'", "''") + "'"
    return "(" + quoted.replace("\0", "' || chr(0) || '") + ")" if "\0" in text else quoted


def constant(value: Any) -> Value | None:
    """Convert a Python, NumPy or Arrow value to typed SQL, or return None for a null."""
    if isinstance(value, np.datetime64):
        value = pd.Timestamp(value)
    elif isinstance(value, np.generic):
        value = value.item()
    elif isinstance(value, pa.Scalar):
        value = value.as_py()
    if value is None or value is pd.NA or value is pd.NaT:
        return None
    match value:
        case str():
            return Value(text_literal(value), pa.string())
        case bool():
            return Value(str(value), pa.bool_())
        case Integral() if abs(int(value)) < 10**_MAX_DIGITS:
            return Value(str(int(value)), pa.int64())
        case Decimal() if value.is_finite():
            return _decimal_constant(value)
        case float() if value.is_integer() and abs(value) <= 2**64:
            return constant(int(value))  # Or a long would be rounded to meet it.
        case Real() | Decimal():
            return Value(f"'{float(value)!r}'::DOUBLE", pa.float64())
        case datetime():
            moment = value if value.tzinfo else value.replace(tzinfo=UTC)
            microseconds = (moment - _EPOCH) // timedelta(microseconds=1)
            return Value(f"make_timestamp({microseconds})", pa.timestamp("us"))
        case date():
            return Value(f"DATE '{value.isoformat()}'", pa.date32())
        case bytes() | bytearray():
            return Value(f"unhex('{value.hex()}')", pa.binary())
        case list() | tuple():
            return Value(str(duckdb.ConstantExpression(list(value))), pa.scalar(value).type)
    raise CupolaError(f"a column cannot be compared with a {type(value).__name__}. Convert it.")


def _decimal_constant(value: Decimal) -> Value:
    digits = f"{value:f}"
    whole, _, fraction = digits.lstrip("-").partition(".")
    precision, scale = max(1, len(whole.lstrip("0") + fraction)), len(fraction)
    if precision > _MAX_DIGITS:
        raise CupolaError(f"{digits} has over {_MAX_DIGITS} digits. Round it, or give a float.")
    return Value(f"'{digits}'::DECIMAL({precision}, {scale})", pa.decimal128(precision, scale))


def comparable(left: Value, right: Value, for_equality: bool) -> tuple[str, str]:
    """Return both as SQL of one type. Text that does not read as the other's type becomes null."""
    if right.family == "text" != left.family:
        second, first = comparable(right, left, for_equality)
        return first, second
    if left.family == "text" and right.family in ("integer", "decimal"):
        return _text_and_exact_number(left, right, for_equality)
    if left.family == "text":
        left = _parsed(left, right)
    families = {left.family, right.family}
    if families <= TIMES:
        return f"epoch_us({left.sql})", f"epoch_us({right.sql})"
    if "float" in families and (_may_round(left) or _may_round(right)):
        return _as_double_and_remainder(left), _as_double_and_remainder(right)
    if families <= {*NUMBERS, "boolean"}:
        convert = _as_double if "float" in families else _as_exact_number
        return convert(left), convert(right)
    if len(families) > 1:
        raise CupolaError(f"{left} cannot be compared with {right}. Cast one of them first.")
    return left.sql, right.sql


def _as_double(value: Value) -> str:
    # DuckDB rounds a long decimal twice on its way to a double, and its text only once.
    is_long = value.family == "decimal" and value.type.precision > 15
    return f"({value.sql})::VARCHAR::DOUBLE" if is_long else f"({value.sql})::DOUBLE"


def _may_round(value: Value) -> bool:
    """Tell whether this is an integer that a double may not hold."""
    if value.family != "integer":
        return False
    return value.type.bit_width > 32 if value.name else float(value.sql) != int(value.sql)


def _as_double_and_remainder(value: Value) -> str:
    double = _as_double(value)
    remainder = f"{value.sql} - {double}::HUGEINT" if value.family == "integer" else "0::HUGEINT"
    return _pair(double, remainder)


def _pair(first: str, tie_breaker: str) -> str:
    return f"CASE WHEN {first} IS NOT NULL THEN {{'a': {first}, 'b': {tie_breaker}}} END"


def _as_exact_number(value: Value) -> str:
    return f"({value.sql})::INT" if value.family == "boolean" else value.sql


def _text_and_exact_number(text: Value, number: Value, for_equality: bool) -> tuple[str, str]:
    """Return both in units of the number's last place. DuckDB's casts would round the text."""
    if not text.name and re.fullmatch(r"'-?[0-9]{1,18}'", text.sql):  # Keeps long lists quick.
        return text.sql.strip("'"), number.sql
    scale, units = 0, number.sql
    if number.family == "decimal":
        scale = number.type.scale
        units = f"replace(({number.sql})::VARCHAR, '.', '')::HUGEINT"
    cases = []
    for fits, truncated, remainder in (_plain_units(text, scale), _any_units(text, scale)):
        exact = f"if({remainder} = 0, {truncated}, NULL)"
        ordered = f"{{'a': {truncated}, 'b': {remainder}}}"
        cases.append(f"WHEN {fits} THEN {exact if for_equality else ordered}")
    parsed = f"CASE {' '.join(cases)} END"
    return parsed, units if for_equality else _pair(f"({units})::HUGEINT", "0")


def _any_units(text: Value, scale: int) -> tuple[str, str, str]:
    """Return whether the text is a number, its whole units, and the sign of what is left."""
    mantissa = f"regexp_extract({text.sql}, '[0-9.]+')"
    exponent = f"coalesce(TRY_CAST(split_part(lower({text.sql}), 'e', 2) AS DOUBLE), 0)"
    digits = f"ltrim(replace({mantissa}, '.', ''), '0')"
    places = f"len({digits}) - len(split_part({mantissa}, '.', 2)) + {exponent} + {scale}"
    kept = f"least(greatest({places}, 0), {_MAX_DIGITS + 2})::INT"
    sign = rf"if(regexp_matches({text.sql}, '^\s*-'), -1, 1)"
    size = f"TRY_CAST('0' || rpad({digits}, {kept}, '0') AS HUGEINT)"
    truncated = f"{sign} * coalesce(if({mantissa} = '', NULL, {size}), {_MAX_HUGEINT})"
    return _has_form(text, _NUMBER), truncated, f"if(len(rtrim({digits}, '0')) > {kept}, {sign}, 0)"


def _plain_units(text: Value, scale: int) -> tuple[str, str, str]:
    """Do what `_any_units` does, more quickly, for the usual texts with no exponent."""
    whole, fraction = (f"split_part({text.sql}, '.', {part})" for part in (1, 2))
    is_plain = rf"regexp_full_match({text.sql}, '-?\d+(\.\d*)?')"
    truncated = f"({whole} || rpad({fraction}, {scale}, '0'))::HUGEINT"
    sign = f"if(starts_with({text.sql}, '-'), -1, 1)"
    remainder = f"if(len(rtrim({fraction}, '0')) > {scale}, {sign}, 0)"
    return f"{is_plain} AND len({whole}) <= {_MAX_DIGITS - scale}", truncated, remainder


def _has_form(text: Value, form: str) -> str:
    return rf"regexp_full_match({text.sql}, '(?i)\s*(?:{form})\s*')"


def _parsed(text: Value, like: Value) -> Value:
    def cast(form: str, sql_type: str, kind: pa.DataType) -> Value:
        # DuckDB alone would also read 1_000, 0x10 and 01-02-24.
        parsed = f"TRY_CAST(trim({text.sql}) AS {sql_type})"
        return replace(text, sql=f"CASE WHEN {_has_form(text, form)} THEN {parsed} END", type=kind)

    if like.family == "float":
        return cast(_NUMBER, "DOUBLE", pa.float64())
    if like.family == "boolean":
        return cast("t|true|y|yes|1|f|false|n|no|0", "BOOLEAN", like.type)
    if like.family in TIMES:
        # Also against a date, since a cast to one would drop whatever follows the day.
        return cast(r"\d{4}-\d\d?-\d\d?([ T].*)?", "TIMESTAMPTZ", pa.timestamp("us", "UTC"))
    if like.family == "binary":
        return replace(text, sql=f"encode({text.sql})", type=like.type)
    return text


def as_text(value: Value) -> str:
    """Return SQL for the text that Spark would cast this to."""
    if value.family == "timestamp":
        return f"make_timestamp(epoch_us({value.sql}))::VARCHAR"
    if value.family == "decimal" and value.type.scale <= 6:  # Beyond it, Spark writes exponents.
        return f"{value.sql}::DECIMAL({_MAX_DIGITS}, {value.type.scale})::VARCHAR"
    value.require(("text", "integer", "boolean", "date"), "rlike")
    return f"{value.sql}::VARCHAR"
