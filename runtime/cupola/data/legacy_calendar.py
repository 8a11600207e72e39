"""Converts the dates and timestamps that Spark wrote to Parquet in its legacy calendar.

Spark 2, and later versions in LEGACY rebase mode, count days before 15 October 1582 in the Julian
calendar, and times before 1900 by Java's old zone rules. Spark undoes that on reading, as the
file's footer tells it to. No other library does.
"""

import json
from collections.abc import Iterator, Mapping
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TypeVar
from zipfile import ZipFile

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from cupola.core.errors import CupolaError
from cupola.data.nested_types import FieldPath, map_leaves

Footer = Mapping[bytes, bytes]
Integers = NDArray[np.int64]
Rows = TypeVar("Rows", pa.RecordBatch, pa.Table)

_FIRST_GREGORIAN_DAY = -141_427
_JULIAN_MARCH_OF_YEAR_0 = -719_470
_START_OF_1900 = -2_208_988_800
_SECONDS_PER_DAY = 86_400
_TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


def has_legacy_calendar(footer_metadata: Footer | None) -> bool:
    """Tell whether `rebased` may change a value of the file with this footer."""
    footer = footer_metadata or {}
    return _is_legacy(footer, is_int96=False) or _is_legacy(footer, is_int96=True)


def rebased(rows: Rows, footer_metadata: Footer | None) -> Rows:
    """Give rows that Arrow read from a Parquet file the dates and times that Spark reads.

    The columns must still have the file's names and types. `footer_metadata` is
    `ParquetFile.metadata.metadata`.
    """
    if not footer_metadata or not has_legacy_calendar(footer_metadata):
        return rows

    def rebase(values: pa.Array, path: FieldPath) -> pa.Array:
        return _rebase(values, path, footer_metadata)

    columns = [
        map_leaves(column, _is_date_or_timestamp, rebase, (name,))
        for name, column in zip(rows.schema.names, rows.columns, strict=True)
    ]
    return type(rows).from_arrays(columns, schema=rows.schema) if columns else rows


def _is_legacy(footer: Footer, is_int96: bool) -> bool:
    """Apply the rule of Spark's `DataSourceUtils`, which also compares versions as text."""
    version = footer.get(b"org.apache.spark.version")
    since, flag = (b"3.1.0", b"legacyINT96") if is_int96 else (b"3.0.0", b"legacyDateTime")
    return version is not None and (version < since or b"org.apache.spark." + flag in footer)


def _is_date_or_timestamp(kind: pa.DataType) -> bool:
    return bool(pa.types.is_date32(kind) or pa.types.is_timestamp(kind))


def _rebase(values: pa.Array, path: FieldPath, footer: Footer) -> pa.Array:
    is_date = pa.types.is_date32(values.type)
    # Arrow gives no zone to INT96, nor to timestamp_ntz, which Spark never rebases.
    has_no_zone = not is_date and not values.type.tz
    if not _is_legacy(footer, is_int96=has_no_zone):
        return values
    storage = pa.int32() if is_date else pa.int64()
    numbers = values.view(storage).fill_null(0).to_numpy().astype(np.int64)
    if is_date:
        numbers += _days_to_add(numbers)
    else:
        ticks = _TICKS_PER_SECOND[values.type.unit]
        is_old = numbers // ticks < _START_OF_1900
        if not is_old.any() or (has_no_zone and path in _ntz_paths(footer)):
            return values
        zone = footer.get(b"org.apache.spark.timeZone", b"").decode(errors="replace")
        numbers[is_old] += ticks * _seconds_to_add(numbers[is_old] // ticks, zone, path[0])
    is_null = values.is_null().to_numpy(zero_copy_only=False)
    return pa.array(numbers, storage, mask=is_null).view(values.type)


def _days_to_add(days: Integers) -> Integers:
    """Return the shift that turns Julian day numbers into Gregorian ones.

    The calendars differ by the leap days of the centuries that 400 does not divide.
    """
    year_from_march = (4 * (days - _JULIAN_MARCH_OF_YEAR_0) + 3) // 1461
    difference = 2 - year_from_march // 100 + year_from_march // 400
    return np.where(days < _FIRST_GREGORIAN_DAY, difference, 0)


def _seconds_to_add(seconds: Integers, zone: str, column: str) -> Integers:
    if zone == "UTC":
        return _days_to_add(seconds // _SECONDS_PER_DAY) * _SECONDS_PER_DAY
    rules = _spark_zone_rules().get(zone)
    if not rules or seconds.min() < rules["switches"][0]:
        where = f"the time zone {zone!r}" if zone else "a time zone that the file does not name"
        raise CupolaError(
            f"Column {column!r} has times before 1900, in Spark's legacy calendar and {where}, "
            "so they cannot be read exactly. Write the file again from Spark, with "
            "spark.sql.parquet.datetimeRebaseModeInWrite and int96RebaseModeInWrite as CORRECTED."
        )
    period = np.searchsorted(rules["switches"], seconds, side="right") - 1
    return np.array(rules["diffs"], np.int64)[period]


@cache
def _spark_zone_rules() -> dict[str, Any]:
    """Read Spark's own table of when each zone's shift changes, without starting Spark."""
    spec, name = find_spec("pyspark"), "julian-gregorian-rebase-micros.json"
    for jar in Path(spec.origin).parent.glob("jars/spark-sql-api*") if spec and spec.origin else ():
        with ZipFile(jar) as archive:
            if name in archive.namelist():
                return {rules["tz"]: rules for rules in json.loads(archive.read(name))}
    return {}


def _ntz_paths(footer: Footer) -> set[FieldPath]:
    def walk(kind: Any, path: FieldPath) -> Iterator[FieldPath]:
        match kind:
            case "timestamp_ntz":
                yield path
            case {"fields": fields}:
                for field in fields:
                    yield from walk(field["type"], (*path, field["name"]))
            case {"keyType": key, "valueType": value}:
                yield from walk(key, (*path, "key"))
                yield from walk(value, (*path, "value"))
            case {"elementType": inner} | {"sqlType": inner}:
                yield from walk(inner, path)

    schema = footer.get(b"org.apache.spark.sql.parquet.row.metadata", b"{}")
    return set(walk(json.loads(schema), ()))
