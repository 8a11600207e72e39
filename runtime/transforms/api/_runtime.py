"""What a transform's function receives. The engine provides the implementations."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    import pandas as pd
    from pyspark.sql import DataFrame, SparkSession


class TransformContext(Protocol):
    spark_session: SparkSession
    parameters: dict[str, Any]
    fallback_branches: list[str]
    is_incremental: bool


class TransformInput(Protocol):
    path: str
    branch: str

    def dataframe(self) -> DataFrame: ...

    def pandas(self) -> pd.DataFrame: ...


class TransformOutput(TransformInput, Protocol):
    def write_dataframe(self, df: DataFrame, partition_cols: Sequence[str] | None = None) -> None:
        """Write the dataset's new contents. They are committed only if the job succeeds."""

    def write_pandas(self, pandas_df: pd.DataFrame) -> None: ...
