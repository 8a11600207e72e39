"""Provides the inputs and outputs of a Spark transform."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from pyspark.sql import DataFrame

from cupola.catalog.records import Staged
from cupola.catalog.staging import StagingArea
from cupola.core.errors import CupolaError, did_you_mean
from cupola.core.names import Names, as_names
from cupola.data.dataset_view import DatasetView
from cupola.data.schema import Schema, quoted
from cupola.engine.io.datasets import Dataset, InputDataset, OutputDataset, type_name
from cupola.ml.tables import session
from cupola.spark.repeated_reads import RepeatedReads, repeated_reads

_FOLDER_COLUMN = "cupola_folder_"
_FORMATS = ("parquet", "csv", "json", "orc", "text")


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
            self._reads_by_view[view] = repeated_reads(self.alias, view, session())
        return self._reads_by_view[view]

    @cached_property
    def _reads_by_view(self) -> dict[DatasetView, RepeatedReads]:
        return {}


class SparkInput(_OnSpark, InputDataset):
    """Reads a dataset with Spark.

    It also stands in for its DataFrame, since Foundry's guide passes it straight to `fit`.
    """

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("__") and (hasattr(DataFrame, name) or name in ("_jdf", "_sc")):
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
        if not isinstance(frame, DataFrame):
            raise CupolaError(
                f"{self.alias} expects a Spark DataFrame; got {type_name(df)}. "
                "For a pandas frame, use write_pandas or @transform_pandas."
            )
        kind, partitions = (output_format or "parquet").lower(), as_names(partition_cols)
        if kind not in _FORMATS:
            raise CupolaError(f"output_format is one of {', '.join(_FORMATS)}; got {kind!r}.")
        if bool(bucket_cols) != bool(bucket_count):
            raise CupolaError("Give bucket_cols and bucket_count together.")
        self._describe(column_descriptions, column_typeclasses)
        if bucket_count:
            frame = frame.repartition(bucket_count, *map(quoted, as_names(bucket_cols)))
        if kind == "parquet":
            self._write_table(
                lambda area: write_spark(frame, area, partitions, as_names(sort_by), options)
            )
            return
        self._write_table(lambda area: write_spark(frame, area, (), as_names(sort_by)), hidden=True)
        writer = self.dataframe("added").write.options(**(options or {}))
        writer.save(f"file://{self._area.path}", kind, "append", partitions or None)
        for litter in [*self._area.path.rglob(".*.crc"), self._area.path / "_SUCCESS"]:
            litter.unlink(missing_ok=True)

    def _schema(self) -> Schema:
        return self.as_committed().schema


def write_spark(
    df: DataFrame,
    area: StagingArea,
    partition_cols: Sequence[str] = (),
    sort_by: Sequence[str] = (),
    options: Mapping[str, Any] | None = None,
) -> Staged:
    """Write a DataFrame to a staging area as Parquet, and stage it.

    Partition columns stay in the files too, so that every reader sees one schema.
    """
    schema = Schema.from_spark(df.schema)
    copies = {f"{_FOLDER_COLUMN}{i}": name for i, name in enumerate(partition_cols)}
    df = df.withColumns({copy: df[quoted(name)] for copy, name in copies.items()}) if copies else df
    if sort_by:  # Spark would undo an order that did not begin with the folders' columns.
        df = df.sortWithinPartitions(*copies, *map(quoted, sort_by))
    df.write.options(**(options or {})).parquet(
        f"file://{area.path}", partitionBy=list(copies) or None
    )
    for folder in sorted(area.path.rglob(f"{_FOLDER_COLUMN}*"), key=_depth, reverse=True):
        copy, _, value = folder.name.partition("=")
        folder.rename(folder.with_name(f"{copies[copy].replace('/', '%2F')}={value}"))
    return area.seal_dataset(schema)


def _depth(path: Path) -> int:
    return len(path.parts)
