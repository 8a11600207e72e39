"""Combines Spark DataFrames and cleans their column names."""

import re
from functools import reduce

from pyspark.sql import DataFrame, SparkSession

from cupola.core.errors import CupolaError
from cupola.data.schema import check_column_names, quoted


def union_many(
    *dfs: DataFrame, how: str = "strict", spark_session: SparkSession | None = None
) -> DataFrame:
    """Return the union of DataFrames, with columns matched by name.

    Args:
        *dfs: The frames, one by one or as a list.
        how: "strict" needs the same columns in each, "wide" keeps every column, and "narrow" keeps
            those that all frames have.
        spark_session: Has no effect; the frames' own session is used.

    Raises:
        CupolaError: There is no frame, or `how` is unknown.

    Example:
        union_many(january, february, how="wide")
    """
    frames = list(dfs[0] if len(dfs) == 1 and isinstance(dfs[0], list | tuple) else dfs)
    if how not in ("strict", "wide", "narrow") or not frames:
        raise CupolaError(
            "union_many takes one frame or more, and how='strict', 'wide' or 'narrow'."
        )
    if how == "narrow":
        setting = frames[0].sparkSession.conf.get("spark.sql.caseSensitive")
        key = str if str(setting).lower() == "true" else str.lower
        in_all = set.intersection(*(set(map(key, frame.columns)) for frame in frames))
        shared = [quoted(name) for name in frames[0].columns if key(name) in in_all]
        frames = [frame.select(shared) for frame in frames]
    return reduce(lambda a, b: a.unionByName(b, allowMissingColumns=how == "wide"), frames)


def sanitize_schema_for_parquet(df: DataFrame) -> DataFrame:
    """Put an underscore for each character that older Parquet writers refuse in a name.

    Args:
        df: The frame whose columns to rename.

    Raises:
        CupolaError: Two columns would get the same name.

    Example:
        out.write_dataframe(sanitize_schema_for_parquet(raw))
    """
    names = [re.sub(r"[ ,;{}()\n\t=]", "_", name) for name in df.columns]
    check_column_names(names)
    return df.toDF(*names)
