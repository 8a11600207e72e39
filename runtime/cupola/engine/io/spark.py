"""Provides the inputs and outputs of a Spark transform."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

from pyspark.sql import DataFrame

from cupola.catalog.records import Staged
from cupola.catalog.staging import TABLE_COPY, StagingArea
from cupola.core.errors import CupolaError, did_you_mean
from cupola.core.names import Names, as_names
from cupola.data import storage
from cupola.data.dataset_view import DatasetView
from cupola.data.schema import Schema, quoted
from cupola.engine.io.datasets import Dataset, InputDataset, OutputDataset, type_name
from cupola.spark.reading import is_frame_attribute
from cupola.spark.repeated_reads import RepeatedReads, repeated_reads
from cupola.spark.session import is_spark_frame
from cupola.spark.writing import FORMATS, write_dataframe


class _OnSpark(Dataset):
    """Reads a dataset with Spark, and offers its columns as `dataset["a"]` or `dataset.a`."""

    @property
    def path(self) -> str:
        """Return the dataset's path in the catalog."""
        return self.alias

    def dataframe(self, mode: str | None = None, schema: Any = None) -> DataFrame:
        """Read the dataset as a Spark DataFrame.

        Args:
            mode: "added", "previous" or "current". An input defaults to "added", which in a
                full run is all its rows, and an output to "current".
            schema: The columns of an output that may not have been built yet.

        Raises:
            CupolaError: The mode is unknown, or `schema` differs from an output's columns.

        Example:
            earlier = out.dataframe("previous", schema)
        """
        return self._reads(self.read(mode, schema)).new_frame()

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_reads_by_view": {}}

    def __getitem__(self, item: Any) -> Any:
        if isinstance(item, str | int):
            return self._reads(self.read()).column(item)
        return self.dataframe()[item]

    def __getattr__(self, name: str) -> Any:
        columns = [] if name.startswith("_") else list(self._schema().types)
        if name not in columns:
            hint = did_you_mean(name, [*vars(self), *dir(type(self)), *columns])
            raise AttributeError(f"The dataset has no attribute or column {name!r}.{hint}")
        return self[quoted(name)]

    def _schema(self) -> Schema:
        return self._state.current.schema

    def _reads(self, view: DatasetView) -> RepeatedReads:
        if view not in self._reads_by_view:
            self._reads_by_view[view] = repeated_reads(self.alias, view, self._spark)
        return self._reads_by_view[view]

    @cached_property
    def _reads_by_view(self) -> dict[DatasetView, RepeatedReads]:
        return {}


class SparkInput(_OnSpark, InputDataset):
    """Reads a dataset with Spark.

    It also stands in for its DataFrame, since Foundry's guide passes it straight to `fit`.
    """

    def __getattr__(self, name: str) -> Any:
        if is_frame_attribute(name):
            return getattr(self.dataframe(), name)
        return super().__getattr__(name)


class SparkOutput(_OnSpark, OutputDataset):
    """Writes a dataset from a Spark DataFrame."""

    def write_dataframe(
        self,
        df: DataFrame,
        partition_cols: Names = None,
        bucket_cols: Names = None,
        bucket_count: int | None = None,
        sort_by: Names = None,
        output_format: str | None = None,
        options: Mapping[str, Any] | None = None,
        column_descriptions: Mapping[str, str] | None = None,
        column_typeclasses: Mapping[str, Any] | None = None,
    ) -> None:
        """Write a Spark DataFrame as the output's rows.

        Args:
            df: The rows to write.
            partition_cols: The columns whose values divide the files into folders.
            bucket_cols: The columns to repartition by, given together with `bucket_count`.
            bucket_count: The number of partitions for `bucket_cols`.
            sort_by: The columns to sort each file by.
            output_format: "parquet", which is the default, "csv", "json", "orc" or "text".
            options: Options for Spark's writer.
            column_descriptions: A description for each column, by name.
            column_typeclasses: Foundry's type classes for each column, by name.

        Raises:
            CupolaError: An argument is invalid, or the output is already written.

        Example:
            out.write_dataframe(flights.dataframe(), partition_cols=["year"])
        """
        frame = df.dataframe() if isinstance(df, SparkInput) else df
        if not is_spark_frame(frame):
            raise CupolaError(
                f"{self.alias} expects a Spark DataFrame; got {type_name(df)}. "
                "For a pandas frame, use write_pandas or @transform_pandas."
            )
        kind, partitions = (output_format or "parquet").lower(), as_names(partition_cols)
        if kind not in FORMATS:
            raise CupolaError(f"output_format is one of {', '.join(FORMATS)}; got {kind!r}.")
        if bool(bucket_cols) != bool(bucket_count):
            raise CupolaError("Give bucket_cols and bucket_count together.")
        self._describe(column_descriptions, column_typeclasses)
        if bucket_count:
            frame = frame.repartition(bucket_count, *map(quoted, as_names(bucket_cols)))
        layout, schema = (partitions, as_names(sort_by), options), Schema.from_spark(frame.schema)
        if kind == "parquet":
            self._write_table(schema, lambda: write_dataframe(frame, self._folder, *layout))
            return
        copy = storage.join(self._folder, TABLE_COPY)
        self._write_table(schema, lambda: write_dataframe(frame, copy, (), as_names(sort_by)))
        try:
            files = write_dataframe(self.dataframe("added"), self._folder, *layout, kind)
        except Exception:  # The function may go on, and must not commit half of this.
            self._table, self._written = None, {}
            storage.delete_tree(copy)
            raise
        self._written |= {self._path_of(file): file for file in files}

    def _schema(self) -> Schema:
        return self.as_committed().schema


def write_spark(df: DataFrame, area: StagingArea) -> Staged:
    """Write a DataFrame to a staging area as Parquet, and stage it."""
    written = write_dataframe(df, area.location)
    return area.seal_dataset(Schema.from_spark(df.schema), written=written)
