"""Wraps whatever users pass as `data` in a `Table`.

PySpark is imported only for the kinds of table that need it.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, TypeAlias

import pandas as pd
import pyarrow as pa

from cupola.core.errors import CupolaError
from cupola.core.job_context import current_job
from cupola.data.dataset_view import DatasetView
from cupola.data.pandas_conversion import from_pandas, series_to_arrow
from cupola.data.parquet import rows_per_batch, write_as_stored
from cupola.data.schema import Schema
from cupola.spark.objects import OBJECT_SCHEMA, pack
from cupola.spark.session import active_session as active_session
from cupola.spark.session import is_spark_frame
from cupola.spark.table_schema import TableSchema
from cupola.spark.tables import Batches, DatasetTable, SparkTable, Table
from cupola_adapters.encoder import arrow_compatible, from_pandas_column

if TYPE_CHECKING:
    from pyspark import pandas as ps
    from pyspark.sql import DataFrame, SparkSession

    from transforms.api import LightweightInput, TransformInput

TableLike: TypeAlias = (
    "TransformInput | LightweightInput | DatasetView | DataFrame | ps.DataFrame[Any] | pd.DataFrame"
)
"""Any table that `train`, `tune`, `score`, `split`, `evaluate`, `compare` and `drift` take."""


class PandasTable(Table):
    """Reads a pandas frame, converting only the columns that are used.

    A named index is among the columns only in `schema`, `dataframe` and `converted`.
    """

    rows: int
    is_in_memory = True

    def __init__(self, frame: pd.DataFrame) -> None:
        self.frame, self.rows = frame, len(frame)
        self._columns: dict[str, pa.Array] = {}

    @cached_property
    def schema(self) -> Schema:
        """Convert all the columns, and return their types."""
        return Schema.from_arrow(self._whole.schema)

    @cached_property
    def names(self) -> list[str]:
        """Return the columns' labels as text."""
        return list(map(str, self.frame.columns))

    @cached_property
    def table_schema(self) -> TableSchema:
        """Describe the columns without converting them."""
        return TableSchema.of_pandas(self.frame)

    def type_of(self, name: str) -> pa.DataType:
        """Convert a column, and return its Arrow type."""
        return self._column(name).type

    def head(self, rows: int, names: Sequence[str]) -> pa.Table:
        """Return the first rows, in the types of the whole columns."""
        return pa.table({name: self._column(name)[:rows] for name in names})

    def batches(self, names: Sequence[str]) -> Iterator[pa.RecordBatch]:
        """Cut these columns into batches."""
        yield from self.head(self.rows, names).to_batches(rows_per_batch(len(names)))

    def dataframe(self, spark: SparkSession) -> DataFrame:
        """Send the rows to Spark."""
        from cupola.spark.arrow import from_arrow

        return from_arrow(spark, self._whole, self.schema)

    def map_objects(
        self,
        names: Sequence[str],
        function: Callable[[Batches], Iterable[tuple[int, Any]]],
        spark: SparkSession,
    ) -> DataFrame:
        """Call `function` once, on the driver, and send its objects to Spark."""
        from cupola.spark.arrow import from_arrow

        rows = pa.Table.from_batches(pack(function(self.batches(names))), OBJECT_SCHEMA.to_arrow())
        return from_arrow(spark, rows, OBJECT_SCHEMA)

    @contextmanager
    def converted(self, to_files: bool) -> Iterator[Table]:
        """Yield the rows as a temporary dataset, which is several times faster, or on Spark."""
        table: Table
        with TemporaryDirectory(prefix="cupola-") as scratch:
            if to_files:
                schema = write_as_stored(self._whole.to_reader(), Path(scratch, "rows.parquet"))
                table = DatasetTable(DatasetView.of_files(list(Path(scratch).iterdir()), schema))
            else:
                table = SparkTable(self.dataframe(session()))
            # Converting has put the naive timestamps in UTC.
            table.table_schema = replace(table.table_schema, zone_of=self.table_schema.zone_of)
            yield table

    @cached_property
    def _whole(self) -> pa.Table:
        return from_pandas(self.frame, lambda values: series_to_arrow(arrow_compatible(values)))

    @cached_property
    def _by_name(self) -> pd.DataFrame:
        return self.frame.rename(columns=str)

    def _column(self, name: str) -> pa.Array:
        if name not in self._columns:
            values = from_pandas_column(self._by_name[name])
            is_arrow = isinstance(values, pa.Array | pa.ChunkedArray)
            self._columns[name] = values if is_arrow else pa.array(values)
        return self._columns[name]


def as_table(data: Any, keep_index: bool = True) -> Table:
    """Wrap the data. A transform's input gives the rows of its default read mode.

    `keep_index` makes columns of a pandas-on-Spark frame's named index.
    """
    if isinstance(data, Table):
        return data
    if isinstance(data, pd.DataFrame):
        return PandasTable(data)
    if view := DatasetView.of_input(data):
        return DatasetTable(view)
    if is_pandas_on_spark(data):
        named = keep_index and all(
            n is not None and n not in data.columns for n in data.index.names
        )
        with warnings.catch_warnings(action="ignore"):  # That an unnamed index is lost.
            return SparkTable(data.to_spark(list(map(str, data.index.names)) if named else None))
    if not is_spark_frame(data):
        kind = f"{type(data).__module__.partition('.')[0]}.{type(data).__name__}"
        raise CupolaError(
            f"Cannot read a {kind.removeprefix('builtins.')} as a table. Pass a transform's "
            "input, or a Spark, pandas-on-Spark or pandas DataFrame."
        )
    return SparkTable(data)


def whole_table(data: Any, description: str = "The data", may_be_partial: bool = False) -> Table:
    """Wrap the data. A transform's input gives all its rows, also in an incremental run.

    A table of only the added rows is refused unless `may_be_partial`.
    """
    is_input = hasattr(type(data), "current_view")
    table = as_table(data.current_view() if is_input else data, keep_index=False)
    table.description = description
    if not may_be_partial and _is_partial(table):
        raise CupolaError(
            "This incremental run has read only the rows that were added, and a model would "
            'forget the rest. Pass the input itself, or read it with the mode "current".'
        )
    return table


def is_pandas_on_spark(data: Any) -> bool:
    """Tell whether the data comes from pandas-on-Spark."""
    return type(data).__module__.startswith("pyspark.pandas")  # Importing it can fail.


def session() -> SparkSession:
    """Return the active Spark session, or start one."""
    from pyspark.sql import SparkSession

    return active_session() or SparkSession.builder.getOrCreate()


def _is_partial(table: Table) -> bool:
    """Tell whether a table may lack earlier rows. A frame does not say what it was made from."""
    if isinstance(table, DatasetTable):
        return table.view.is_partial
    return bool((job := current_job()) and job.has_read_only_added_rows)
