"""The inputs, outputs and context that a transform's function is given."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd
from pyspark.sql import DataFrame, SparkSession

from cupola.catalog.entries import BRANCH, Staged
from cupola.catalog.staging import StagingArea
from cupola.core.errors import CupolaError, did_you_mean
from cupola.core.frames import from_pandas
from cupola.core.record import RunRecord
from cupola.core.schema import Schema, quoted
from cupola.core.view import DatasetView
from palantir_models import ModelAdapter
from palantir_models.experiments import Experiment

_FOLDER_COLUMN = "cupola_folder_"


@dataclass
class Context:
    spark_session: SparkSession
    parameters: dict[str, Any] = field(default_factory=dict)
    fallback_branches: list[str] = field(default_factory=list)
    is_incremental: bool = False


class _Dataset:
    branch = BRANCH

    def __init__(self, path: str, view: DatasetView) -> None:
        self.path = path
        self.view = view

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.path}>"

    def dataframe(self) -> DataFrame:
        return self.view.dataframe(SparkSession.active())

    def pandas(self) -> pd.DataFrame:
        return self.view.pandas()


class DatasetInput(_Dataset):
    """It also stands in for its DataFrame, since Foundry's guide passes it straight to `fit`."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or not (hasattr(DataFrame, name) or name in ("_jdf", "_sc")):
            known = [*vars(self), *vars(_Dataset)]
            raise AttributeError(f"An input has no {name!r}.{did_you_mean(name, known)}")
        return getattr(self.dataframe(), name)

    def __getitem__(self, item: Any) -> Any:
        return self.dataframe()[item]


class DatasetOutput(_Dataset):
    """Reading it gives what this job has written."""

    def __init__(self, path: str, area: StagingArea) -> None:
        super().__init__(path, DatasetView())
        self._area = area
        self._staged: Staged | None = None

    def write_dataframe(self, df: DataFrame, partition_cols: Sequence[str] | None = None) -> None:
        df = df.dataframe() if isinstance(df, DatasetInput) else df
        if not isinstance(df, DataFrame):
            raise CupolaError(
                f"{self.path} expects a Spark DataFrame; got {_type_name(df)}. "
                "For a pandas frame, use write_pandas or @transform_pandas."
            )
        columns = [partition_cols] if isinstance(partition_cols, str) else partition_cols
        self._stage(lambda area: write_spark(df, area, columns or ()))

    def write_pandas(self, pandas_df: pd.DataFrame) -> None:
        if not isinstance(pandas_df, pd.DataFrame):
            raise CupolaError(
                f"{self.path} expects a pandas DataFrame; got {_type_name(pandas_df)}. "
                "For a Spark frame, use write_dataframe or @transform_df."
            )
        self._stage(lambda area: area.write_arrow(from_pandas(pandas_df).to_reader()))

    def write_files(self, schema: Schema, write: Callable[[Path], None]) -> None:
        """For `score`, whose tasks write the Parquet files themselves."""

        def fill(area: StagingArea) -> Staged:
            write(area.path)
            return area.seal_dataset(schema)

        self._stage(fill)

    def finish(self) -> Staged:
        """As in Foundry, an output that was never written becomes empty."""
        return self._staged or self._area.seal_dataset(Schema())

    def _stage(self, write: Callable[[StagingArea], Staged]) -> None:
        if self._staged:
            raise CupolaError(f"{self.path} is already written. Union the frames and write once.")
        try:
            self._staged = staged = write(self._area)
        except BaseException:
            self._area.discard()  # The function may catch this and write something else.
            raise
        self.view = self._area.view(staged)


class PublishableModel:
    def __init__(self, path: str, area: StagingArea) -> None:
        self.path = path
        self._area = area
        self._staged: Staged | None = None

    def create_experiment(self, name: str) -> Experiment:
        return Experiment(name)

    def publish(
        self, model_adapter: ModelAdapter, experiment: Experiment | None = None, **notes: Any
    ) -> None:
        if self._staged:
            raise CupolaError(f"{self.path} is already published. A job publishes one version.")
        record = RunRecord(params={name: str(note) for name, note in notes.items()})
        record = record.updated_by(experiment.record) if experiment else record
        self._staged = self._area.write_model(model_adapter, record)

    def finish(self) -> Staged | None:
        """A job may decide not to publish; the model then keeps its version."""
        return self._staged


def write_spark(df: DataFrame, area: StagingArea, partition_cols: Sequence[str] = ()) -> Staged:
    """Partition columns stay in the files too, so that every reader sees one schema."""
    schema = Schema.from_spark(df.schema)
    copies = {f"{_FOLDER_COLUMN}{i}": name for i, name in enumerate(partition_cols)}
    df = df.withColumns({copy: df[quoted(name)] for copy, name in copies.items()}) if copies else df
    df.write.parquet(f"file://{area.path}", partitionBy=list(copies) or None)
    for folder in sorted(area.path.rglob(f"{_FOLDER_COLUMN}*"), key=_depth, reverse=True):
        copy, _, value = folder.name.partition("=")
        folder.rename(folder.with_name(f"{copies[copy].replace('/', '%2F')}={value}"))
    return area.seal_dataset(schema)


def _depth(path: Path) -> int:
    return len(path.parts)


def _type_name(value: object) -> str:
    return f"{type(value).__module__.partition('.')[0]}.{type(value).__name__}"
