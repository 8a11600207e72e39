"""Defines the formats of dates and times that type inference recognises."""

import re
from collections.abc import Callable
from functools import lru_cache, partial

import pyarrow as pa
import pyarrow.compute as pc

from cupola.fileio.source import texts
from cupola.fileio.type_inference.numbers import TextFormat

TYPES = (pa.date32(), pa.timestamp("us"), pa.timestamp("us", "UTC"))
SHORT_YEAR = r"\d\d?/\d\d?/\d\d|\d\d\.\d\d\.\d\d|\d\d?-\d\d?-\d\d|\d\d?[ -][a-z]{3}[ -]\d\d"
FINER_THAN_MICROSECONDS = r".*:\d\d[.,]\d{6}0*[1-9].*"

_MONTH_NAMES = (
    "january february march april may june july august september october november december"
)
_MONTHS = {
    spelt: str(number)
    for number, name in enumerate(_MONTH_NAMES.split(), 1)
    for spelt in (name, name[:3], name[:4])
}
_DAY = (
    r"\d{4}-\d\d?-\d\d?|\d{4}/\d\d?/\d\d?|\d{4}\.\d\d\.\d\d"
    r"|\d\d?/\d\d?/\d{4}|\d\d?-\d\d?-\d{4}|\d\d?\. ?\d\d?\. ?\d{4}"
    r"|\d\d?\.?[ -][a-z]{3,9}\.?[ -]\d{4}|[a-z]{3,9}\.? \d\d?,? \d{4}"
)
_TIME = r"\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)? ?(?:[ap]m)? ?(?:z|utc|[-+]\d\d(?::?\d\d)?)?"
_TIME_PARTS = re.compile(r"(\d+):(\d+)(?::(\d+)(?:[.,](\d+))?)? ?([ap]m)? ?(.*)")
_FIRST_SHORT_YEAR = 69  # As strptime has it.


def dates(order: str, short_years: bool = False, assumes_utc: bool = False) -> TextFormat:
    """Return the format that reads dates and timestamps.

    `order`, day-first or month-first, matters only where both are numbers before the year.
    """
    day = f"{_DAY}|{SHORT_YEAR}" if short_years else _DAY
    pattern = rf"(?P<day>{day})(?:(?:t|,? +)(?P<time>{_TIME}))?"

    def standardise(values: pa.Array, kind: pa.DataType) -> pa.Array | None:
        zone = "Z" if assumes_utc and getattr(kind, "tz", None) else ""
        distinct = values.dictionary_encode()
        parts = pc.extract_regex(pc.ascii_lower(distinct.dictionary), f"^{pattern}$")
        days = _each_distinct(parts.field("day"), partial(_iso_day, order))
        times = _each_distinct(parts.field("time"), partial(_iso_time, zone))
        return pc.binary_join_element_wise(days, times, texts([""])[0]).take(distinct.indices)

    return TextFormat(order, TYPES, pattern, standardise, _has_time_too)


def _has_time_too(value: str, kind: pa.DataType) -> bool:
    return ":" in value and pa.types.is_date(kind)


def _each_distinct(values: pa.Array, convert: Callable[[str], str]) -> pa.Array:
    distinct = values.dictionary_encode()
    return texts(map(convert, distinct.dictionary.to_pylist())).take(distinct.indices)


@lru_cache(1 << 16)
def _iso_day(order: str, text: str) -> str:
    """Rewrite a date as YYYY-MM-DD. Arrow refuses the result if there is no such day."""
    first, second, third = re.findall(r"\w+", text)
    if first.isdigit() and len(first) == 4:
        year, month, day = first, second, third
    elif first.isalpha() or (order == "month-first" and second.isdigit()):
        month, day, year = first, second, third
    else:
        day, month, year = first, second, third
    if len(year) == 2:
        year = ("19" if int(year) >= _FIRST_SHORT_YEAR else "20") + year
    return f"{year}-{_MONTHS.get(month, month):0>2}-{day:0>2}"


@lru_cache(1 << 17)
def _iso_time(assumed_zone: str, text: str) -> str:
    if not (parts := _TIME_PARTS.fullmatch(text)):
        return f" 00:00{assumed_zone}" if assumed_zone else ""
    hour, minute, second, fraction, half, zone = parts.groups("")
    if half and int(hour) <= 12:
        hour = str(int(hour) % 12 + (12 if half == "pm" else 0))
    zone = "Z" if zone in ("z", "utc") else zone or assumed_zone
    return f" {hour:0>2}:{minute}:{second or '00'}.{fraction[:6] or 0}{zone}"
