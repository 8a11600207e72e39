"""Inputs and outputs of a transform that runs with no Spark."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from cupola.catalog.entries import Staged
from cupola.catalog.staging import StagingArea
from cupola.core.errors import CupolaError
from cupola.core.frames import from_pandas
from cupola.core.view import DatasetView
from cupola.engine.bindings.datasets import Dataset, InputDataset, OutputDataset, type_name
from cupola.engine.bindings.files import FileSystem
from transforms.api import LightweightTypeError, LightweightValueError


class _Lightweight(Dataset):
    def dataframe(self, mode: str | None = None, schema: Any = None) -> pd.DataFrame:
        return self.pandas(mode, schema)

    def arrow(self, mode: str | None = None, schema: Any = None) -> pa.Table:
        return self.read(mode, schema).arrow()

    def polars(self, lazy: bool = False, mode: str | None = None, schema: Any = None) -> Any:
        try:
            import polars
        except ImportError:
            raise CupolaError("This transform needs Polars. Run: pip install polars") from None
        view = self.read(mode, schema)
        empty = polars.DataFrame(view.schema.to_arrow().empty_table())
        if not view.spans:
            return empty.lazy() if lazy else empty
        if not lazy:  # Arrow checks each page's checksum, and Polars does not.
            return polars.from_arrow(view.arrow(), rechunk=False)
        return polars.scan_parquet(
            view.files,
            schema=empty.schema,
            missing_columns="insert",
            glob=False,
            hive_partitioning=False,
        )

    def path(self, mode: str | None = None) -> str:
        return str(FileSystem(self.alias, self.read(mode), self._scratch).folder)


class LightweightInput(_Lightweight, InputDataset):
    pass


class LightweightOutput(_Lightweight, OutputDataset):
    _checks_schema = False  # As in Foundry, it serves only for an empty dataset.

    @property
    def path_for_write_table(self) -> str:
        """Write a Parquet file there, and pass the path to `write_table`."""
        self._scratch.mkdir(parents=True, exist_ok=True)
        return str(self._scratch / f"{self._area.path.name}.parquet")

    path_for_object_store_write_table = path_for_write_table

    def write_table(
        self,
        df: Any = None,
        column_description: Mapping[str, str] | None = None,
        column_descriptions: Mapping[str, str] | None = None,
        engine: str | None = None,
    ) -> None:
        if column_description and column_descriptions:
            raise LightweightValueError("Give column_descriptions only.")
        self._describe(column_descriptions or column_description)
        if df is None:
            drafted = Path(self.path_for_write_table)
            return self.write_table(drafted) if drafted.exists() else self.put_metadata()
        return self._write_table(lambda area: self._stream(df, area))

    write_dataframe = write_pandas = write_table  # type: ignore[assignment]

    def put_metadata(self, column_descriptions: Mapping[str, str] | None = None) -> None:
        """Make the Parquet files that were written through `filesystem()` the dataset's rows."""
        self._describe(column_descriptions)
        if not (files := sorted(self._area.path.rglob("*.parquet"))):
            raise LightweightValueError(f"No Parquet file has been written to {self.alias}.")
        view = DatasetView.of_files(files)
        for file in files:  # Rewritten, so that Spark can read their types.
            draft = StagingArea(self._scratch / self._area.path.name)
            [part] = draft.write_arrow(
                replace(DatasetView.of_files([file]), schema=view.schema).batches()
            ).files
            (draft.path / part.path).replace(file)
        self._table = self._area.seal_dataset(view.schema)

    def _stream(self, table: Any, area: StagingArea) -> Staged:
        if hasattr(table, "sink_parquet"):  # A lazy Polars frame need not fit in memory.
            table.sink_parquet(table := self.path_for_write_table)
        if isinstance(table, str | Path):
            files = (
                sorted(Path(table).rglob("*.parquet")) if Path(table).is_dir() else [Path(table)]
            )
            return area.write_arrow(DatasetView.of_files(files).batches())
        if isinstance(table, pd.DataFrame):
            return area.write_arrow(self._as_stored(from_pandas(table)).to_reader())
        if hasattr(table, "sparkSession") or not hasattr(table, "__arrow_c_stream__"):
            raise LightweightTypeError(
                f"{self.alias} takes pandas, Polars, Arrow or a DuckDB relation; "
                f"got {type_name(table)}."
            )
        return area.write_arrow(
            pa.RecordBatchReader.from_stream(table.to_arrow() if hasattr(table, "lazy") else table)
        )
