"""Converts the kinds of table that users pass as `data`.

PySpark is imported only for those that need it.
"""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import pandas as pd
import pyarrow as pa

from cupola.core.active_session import active_session as active_session
from cupola.core.errors import CupolaError
from cupola.data.dataset_view import DatasetView
from cupola.data.pandas_conversion import from_pandas, series_to_arrow
from cupola.data.parquet import write_as_stored
from cupola.data.schema import Schema

if TYPE_CHECKING:
    from pyspark import pandas as ps
    from pyspark.sql import DataFrame, SparkSession

    from transforms.api import LightweightInput, TransformInput

TableLike: TypeAlias = (
    "TransformInput | LightweightInput | DatasetView | DataFrame | ps.DataFrame[Any] | pd.DataFrame"
)
"""Any table that `train`, `tune`, `score`, `split`, `evaluate`, `compare` and `drift` take."""


def is_pandas(data: Any) -> bool:
    """Tell whether the data is a pandas DataFrame."""
    return isinstance(data, pd.DataFrame)


def is_pandas_on_spark(data: Any) -> bool:
    """Tell whether the data comes from pandas-on-Spark."""
    return type(data).__module__.startswith("pyspark.pandas")  # Importing it can fail.


def as_table(
    data: Any, keep_index: bool = True, mode: str | None = None
) -> DatasetView | DataFrame:
    """Return the data as a dataset's view if it has one, and otherwise as a Spark DataFrame.

    A view comes first, since tasks can read its files directly.
    """
    if view := DatasetView.behind(data, mode):
        return view
    from pyspark.sql import DataFrame

    from cupola.spark.arrow import from_arrow

    if isinstance(data, DataFrame):
        return data
    if is_pandas_on_spark(data):
        named = keep_index and all(
            n is not None and n not in data.columns for n in data.index.names
        )
        with warnings.catch_warnings(action="ignore"):  # That an unnamed index is lost.
            frame: DataFrame = data.to_spark(list(map(str, data.index.names)) if named else None)
        return frame
    if not is_pandas(data):
        raise CupolaError(
            f"Cannot read a {type(data).__name__} as a table. Pass a transform's input, or a "
            "Spark, pandas-on-Spark or pandas DataFrame."
        )
    table: pa.Table = _to_arrow(data)
    return from_arrow(session(), table, Schema.from_arrow(table.schema))


def as_files(frame: pd.DataFrame, folder: Path) -> DatasetView:
    """Write a pandas frame to an empty folder as Parquet, and return a view of it."""
    schema = write_as_stored(_to_arrow(frame).to_reader(), folder / "rows.parquet")
    return DatasetView.of_files(list(folder.iterdir()), schema)


def first_rows(table: DatasetView | DataFrame, rows: int, names: Sequence[str]) -> pa.Table:
    """Return these columns of a table's first rows."""
    if isinstance(table, DatasetView):
        return DatasetView(table.spans, table.schema.select(names)).head(rows)
    from cupola.spark.arrow import to_arrow

    return to_arrow(table.limit(rows), names)


def _to_arrow(frame: pd.DataFrame) -> pa.Table:
    from cupola_adapters.encoder import arrow_compatible

    return from_pandas(frame, lambda values: series_to_arrow(arrow_compatible(values)))


def session() -> SparkSession:
    """Return the active Spark session, or start one."""
    from pyspark.sql import SparkSession

    return active_session() or SparkSession.builder.getOrCreate()
