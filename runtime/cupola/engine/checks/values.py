"""Columns and constants as typed SQL, and the rules by which two of them are compared.

Nothing is left to DuckDB's implicit casts, which round numbers and differ from Spark's.
"""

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
    sql: str
    type: pa.DataType
    name: str = ""
    """What the user calls it. A constant has no name."""
    source: str | None = None
    """The column that it gives away, such as that of a maximum, if its name is not that."""

    @property
    def family(self) -> str:
        return next((name for name, has in _FAMILIES.items() if has(self.type)), str(self.type))

    def __str__(self) -> str:
        return f"{self.name!r} ({self.family})" if self.name else f"a constant ({self.family})"

    def require(self, families: Iterable[str], purpose: str) -> None:
        if self.family not in families:
            raise CupolaError(f"{self} has the wrong type for {purpose}. Cast the column first.")


def text_literal(text: str) -> str:
    quoted = "'" + text.replace("'", "''") + "'"
    return "(" + quoted.replace("\0", "' || chr(0) || '") + ")" if "\0" in text else quoted


def constant(value: Any) -> Value | None:
    """Return None for a null."""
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
    if left.family == "text" != right.family:
        left = _parsed(left, right, for_equality)
    elif right.family == "text" != left.family:
        right = _parsed(right, left, for_equality)
    families = {left.family, right.family}
    if families <= TIMES:
        return f"epoch_us({left.sql})", f"epoch_us({right.sql})"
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


def _as_exact_number(value: Value) -> str:
    return f"({value.sql})::INT" if value.family == "boolean" else value.sql


def _parsed(text: Value, like: Value, for_equality: bool) -> Value:
    def cast(form: str, sql_type: str, kind: pa.DataType) -> Value:
        # DuckDB alone would also read 1_000, 0x10 and 01-02-24, and round 1.5 to an integer.
        fits = rf"regexp_full_match({text.sql}, '(?i)\s*(?:{form})\s*')"
        parsed = f"CASE WHEN {fits} THEN TRY_CAST(trim({text.sql}) AS {sql_type}) END"
        return replace(text, sql=parsed, type=kind)

    if like.family == "integer" and for_equality:  # A double would lose the end of a long id.
        return cast(r"[+-]?\d+(\.0*)?", "HUGEINT", like.type)
    if like.family in NUMBERS:
        return cast(r"[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf(inity)?)", "DOUBLE", pa.float64())
    if like.family == "boolean":
        return cast("t|true|y|yes|1|f|false|n|no|0", "BOOLEAN", like.type)
    if like.family in TIMES:
        sql_type = "DATE" if like.family == "date" else "TIMESTAMPTZ"
        return cast(r"\d{4}-\d\d?-\d\d?([ T].*)?", sql_type, like.type)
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
