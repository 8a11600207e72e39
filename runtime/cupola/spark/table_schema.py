"""Describes a table's columns before its rows are read."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Any, Self

import pyarrow as pa

from cupola.data.schema import Schema
from cupola.spark.session import session_zone

if TYPE_CHECKING:
    import pandas as pd

NO_ZONE = ""
SPARK_METADATA_KEY = b"SPARK::metadata::json"


@dataclass(frozen=True)
class TableSchema:
    """Holds the names, Spark metadata and time zones of a table's columns."""

    columns: Mapping[str, Mapping[str, Any]]
    """Each column's Spark metadata, by name."""
    zone_of: Callable[[str], str | None] = lambda name: None
    """Gives a timestamp column's time zone or `NO_ZONE`, and None for any other column."""
    session_zone: Callable[[], str] = session_zone

    @classmethod
    def of(cls, schema: Schema) -> Self:
        """Describe the columns of a dataset or a Spark DataFrame."""
        fields = json.loads(schema.json)["fields"]
        zones = {"timestamp": "UTC", "timestamp_ntz": NO_ZONE}
        return cls(
            {field["name"]: field.get("metadata", {}) for field in fields},
            {field["name"]: zones.get(str(field["type"])) for field in fields}.get,
        )

    @classmethod
    def of_names(cls, names: Iterable[str]) -> Self:
        """Describe columns of which only the names are known."""
        return cls(dict.fromkeys(names, {}))  # noqa: RUF024

    @classmethod
    def of_arrow(cls, fields: Iterable[pa.Field]) -> Self:
        """Describe the columns that Spark has sent to a UDF."""
        columns, zones = {}, {}
        for field in fields:
            columns[field.name] = json.loads((field.metadata or {}).get(SPARK_METADATA_KEY, "{}"))
            if pa.types.is_timestamp(field.type):
                zones[field.name] = "UTC" if field.type.tz else NO_ZONE
        return cls(columns, zones.get)

    @classmethod
    def of_pandas(cls, frame: pd.DataFrame) -> Self:
        """Describe a pandas frame's columns. A time zone is read only when it is asked for."""
        labels = {str(label): label for label in frame.columns.tolist()}

        def zone_of(name: str) -> str | None:
            zone = _zone(frame[labels[name]]) if name in labels else None
            was_utc = zone == NO_ZONE and name in frame.attrs.get("utc_columns", ())
            return "UTC" if was_utc else zone

        return cls(cls.of_names(labels).columns, zone_of)


def _zone(values: pd.Series) -> str | None:
    """Read the zone from the first value, which serves for every dtype that holds timestamps."""
    present = values.notna().to_numpy()
    first = values.iloc[present.argmax()] if values.ndim == 1 and present.any() else None
    return str(first.tzinfo or NO_ZONE) if isinstance(first, datetime) else None
