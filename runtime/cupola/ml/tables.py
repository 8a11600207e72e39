"""The kinds of table that users pass as `data`."""

from typing import Any

from pyspark.sql import DataFrame, SparkSession

from cupola.core.errors import CupolaError
from cupola.core.schema import Schema
from cupola.core.view import DatasetView


def as_table(data: Any) -> DatasetView | DataFrame:
    """A dataset's view where there is one, since tasks can read its files directly."""
    if view := DatasetView.behind(data):
        return view
    if isinstance(data, DataFrame):
        return data
    if type(data).__module__.startswith(
        "pyspark.pandas"
    ):  # Importing it can fail; its name is safe.
        frame: DataFrame = data.to_spark()
        return frame

    import pandas as pd

    from cupola.core.frames import from_pandas

    if not isinstance(data, pd.DataFrame):
        raise CupolaError(
            f"Cannot read a {type(data).__name__} as a table. Pass a transform's input, or a "
            "Spark, pandas-on-Spark or pandas DataFrame."
        )
    table = from_pandas(data)
    return session().createDataFrame(table.cast(Schema.from_arrow(table.schema).to_arrow()))


def session() -> SparkSession:
    return SparkSession.getActiveSession() or SparkSession.builder.getOrCreate()
