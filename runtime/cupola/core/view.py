"""One version of a dataset as plain data, readable with no catalog."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import TYPE_CHECKING

from cupola.core.schema import Schema

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa
    import pyarrow.dataset as ds
    from pyspark.sql import DataFrame, SparkSession


@dataclass(frozen=True)
class DatasetView:
    """Parquet files and their schema. Older files may lack columns that an append added."""

    files: tuple[str, ...]
    schema: Schema
    rows: int

    def dataframe(self, spark: SparkSession) -> DataFrame:
        schema = self.schema.to_spark()
        if not self.files:
            return spark.createDataFrame([], schema)
        return spark.read.schema(schema).parquet(*map(_without_globs, self.files))

    def pandas(self) -> pd.DataFrame:
        from cupola.core.frames import to_pandas

        return to_pandas(self.arrow())

    def arrow(self) -> pa.Table:
        return self._scan().to_table()

    def head(self, rows: int) -> pa.Table:
        return self._scan().head(rows)

    def batches(self) -> pa.RecordBatchReader:
        return self._scan().scanner(fragment_readahead=1, batch_readahead=2).to_reader()

    def _scan(self) -> ds.Dataset:
        import pyarrow.dataset as ds

        return ds.dataset(list(self.files), schema=self.schema.to_arrow(), format="parquet")


def _without_globs(path: str) -> str:
    """Spark reads every path as a pattern, and a folder may well be called `work [old]`."""
    return "file://" + re.sub(r"([\\*?\[\]{}])", r"\\\1", path)
