"""Checks that timestamps are scored on the clock on which they were trained.

Timestamps with a zone and without one are the same times only where everything is in UTC.
"""

from cupola.core.errors import CupolaError
from cupola.spark.table_schema import NO_ZONE, TableSchema
from cupola_adapters.spec import TimeKind

_NAMES_OF_UTC = ("UTC", "Etc/UTC", "GMT", "Etc/GMT", "Z", "+00:00", "UTC+00:00", "tzutc()")


def time_kind(table: TableSchema, name: str, is_pandas: bool) -> TimeKind:
    """Classify a training column. `toPandas` drops the zone after converting to the session's."""
    if zone := table.zone_of(name):
        return "zoned"
    is_local = zone == NO_ZONE and is_pandas and table.session_zone() not in _NAMES_OF_UTC
    return "local" if is_local else "naive"


def check_zone(table: TableSchema, name: str, trained: TimeKind) -> None:
    """Refuse a column whose times might be shifted against those of training."""
    zone = table.zone_of(name)
    if zone is None or bool(zone) == (trained == "zoned"):
        return
    session_zone = table.session_zone()
    if trained == "zoned":
        if session_zone not in _NAMES_OF_UTC:
            raise CupolaError(
                f"Column {name!r} has no time zone, and the model was trained on timestamps with "
                f"one. Its times may be in UTC or in the Spark session's zone, {session_zone}. "
                f"Say which: after toPandas(), use .dt.tz_localize({session_zone!r}), and in "
                "Spark, cast it to timestamp."
            )
    elif trained == "local" or zone not in _NAMES_OF_UTC or session_zone not in _NAMES_OF_UTC:
        raise CupolaError(
            f"Column {name!r} has a time zone, and the model was trained on times without one, "
            "which may not be in UTC. Pass times on the clock of training: in pandas, use "
            ".dt.tz_convert(zone).dt.tz_localize(None), and in Spark, cast it to timestamp_ntz."
        )
