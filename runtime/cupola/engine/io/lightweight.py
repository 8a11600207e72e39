"""Provides the inputs and outputs of a transform that runs with no Spark."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any
from uuid import uuid4

import pandas as pd
import pyarrow as pa

from cupola.core.errors import CupolaError
from cupola.data.parquet import write_as_stored
from cupola.data.written_files import WrittenFile
from cupola.engine.io.datasets import Dataset, InputDataset, OutputDataset, type_name
from cupola.engine.io.parquet_files import ParquetFiles, find_parquet_files
from cupola.spark.part_names import is_attempt
from transforms.api import LightweightTypeError, LightweightValueError

_DUCKDB_BATCH_ROWS = 1 << 13  # Its default of a million rows of long text would fill the memory.


class _Lightweight(Dataset):
    def dataframe(self, mode: str | None = None, schema: Any = None) -> pd.DataFrame:
        """Read the dataset as a pandas DataFrame, as `pandas` does."""
        return self.pandas(mode, schema)

    def arrow(self, mode: str | None = None, schema: Any = None) -> pa.Table:
        """Read the dataset as an Arrow table. The arguments are those of `pandas`."""
        return self.read(mode, schema).arrow()

    def polars(self, lazy: bool = False, mode: str | None = None, schema: Any = None) -> Any:
        """Read the dataset as a Polars frame, lazy if asked. The rest is as for `pandas`."""
        try:
            import polars
        except ImportError:
            raise CupolaError("This transform needs Polars. Run: pip install polars") from None
        view = self.read(mode, schema)

        def frame_of(table: pa.Table) -> Any:
            frame: Any = polars.from_arrow(table, rechunk=False)
            frame.columns = table.column_names  # Polars renames a column whose name is empty.
            return frame

        if not lazy:
            return frame_of(view.arrow())
        empty = frame_of(view.schema.to_arrow().empty_table())
        if not view.row_ranges:
            return empty.lazy()
        return polars.scan_parquet(
            view.files_to_scan(self._scratch.folder),
            schema=empty.schema,
            missing_columns="insert",
            glob=False,
            hive_partitioning=False,
        )


class LightweightInput(_Lightweight, InputDataset):
    """Reads a dataset with pandas, Polars or Arrow."""

    def path(self, mode: str | None = None) -> str:
        """Return a local folder that holds the files which a read mode selects."""
        return str(self.filesystem(mode).folder)


class LightweightOutput(_Lightweight, OutputDataset):
    """Writes a dataset from pandas, Polars, Arrow, DuckDB or Parquet files."""

    _checks_schema = False  # As in Foundry, it serves only for an empty dataset.

    def path(self, mode: str | None = None) -> str:
        """Return a local folder that holds the files which a read mode selects."""
        return str(self._file_system(self.read(mode)).folder)

    @property
    def path_for_write_table(self) -> str:
        """Return a path at which to write a Parquet file, to pass to `write_table`."""
        return str(self._scratch.file(f"{self._area.path.name}.parquet"))

    path_for_object_store_write_table = path_for_write_table

    def write_table(
        self,
        df: Any = None,
        column_description: Mapping[str, str] | None = None,
        column_descriptions: Mapping[str, str] | None = None,
        engine: str | None = None,
    ) -> None:
        """Write a table as the output's rows.

        Args:
            df: A pandas, Polars or Arrow table, a DuckDB relation, or a path to Parquet. With
                None, the file at `path_for_write_table` is used, or else the output's files.
            column_description: Another name for `column_descriptions`.
            column_descriptions: A description for each column, by name.
            engine: It is accepted for compatibility with Foundry, and ignored.

        Raises:
            LightweightTypeError: `df` is of another type.
            LightweightValueError: No Parquet file is found, or descriptions are given twice.
            CupolaError: The output is already written.

        Example:
            out.write_table(flights.polars(lazy=True).drop_nulls())
        """
        if column_description and column_descriptions:
            raise LightweightValueError("Give column_descriptions only.")
        self._describe(column_descriptions or column_description)
        if df is None:
            drafted = Path(self.path_for_write_table)
            return self.write_table(drafted) if drafted.exists() else self.put_metadata()
        return self._write_rows(self._as_rows(df))

    write_dataframe = write_pandas = write_table  # type: ignore[assignment]

    def put_metadata(self, column_descriptions: Mapping[str, str] | None = None) -> None:
        """Make the Parquet files that were written through `filesystem()` the dataset's rows."""
        self._describe(column_descriptions)
        if not (files := list(filter(self._is_whole, find_parquet_files(self._area.path)))):
            if Path(self.path_for_write_table).exists():
                return self.write_table(self.path_for_write_table)
            raise LightweightValueError(f"No Parquet file has been written to {self.alias}.")
        types = self._types()
        found = ParquetFiles(files, self._area.path, types.known_type)
        schema = types.schema_for(found.schema)
        for file in files:  # Rewritten, so that each has all columns, in types that Spark reads.
            draft = self._scratch.file(f"{uuid4().hex}.parquet")
            write_as_stored(found.batches([file]), draft, schema)
            draft.replace(file)
        self._set_table(schema, [WrittenFile(str(file)) for file in files])
        return None

    def _is_whole(self, file: Path) -> bool:
        """Tell whether a file of the output is anything but what a failed write left."""
        path = file.relative_to(self._area.path).as_posix()
        return path in self._written or not is_attempt(self._folder, path)

    def _as_rows(self, table: Any) -> pd.DataFrame | pa.RecordBatchReader:
        if hasattr(table, "sink_parquet"):  # A lazy Polars frame need not fit in memory.
            table.sink_parquet(table := self._scratch.file(f"{uuid4().hex}.parquet"))
        if isinstance(table, str | Path):
            if not (files := find_parquet_files(Path(table))):
                raise LightweightValueError(f"There is no Parquet file at {table}.")
            found = ParquetFiles(files, Path(table), self._types().known_type)
            return found.batches(files)
        if isinstance(table, pd.DataFrame):
            return table
        if hasattr(table, "sparkSession") or not hasattr(table, "__arrow_c_stream__"):
            raise LightweightTypeError(
                f"{self.alias} takes pandas, Polars, Arrow or a DuckDB relation; "
                f"got {type_name(table)}."
            )
        if hasattr(table, "to_arrow_reader"):
            return self._from_duckdb(table)
        stream = table.to_arrow() if hasattr(table, "lazy") else table
        return pa.RecordBatchReader.from_stream(stream)

    def _from_duckdb(self, relation: Any) -> pa.RecordBatchReader:
        """Stream a DuckDB relation, restoring a column whose name is empty.

        DuckDB cannot hold such a column, and calls it `v` and its position.
        """
        batches = relation.to_arrow_reader(_DUCKDB_BATCH_ROWS)
        columns = [list(view.schema.types) for view in self._sources]
        unnamed = {f"v{names.index('')}" for names in columns if "" in names}.difference(*columns)
        if not unnamed:
            return batches
        schema = pa.schema(f.with_name("") if f.name in unnamed else f for f in batches.schema)
        renamed = (batch.rename_columns(schema.names) for batch in batches)
        return pa.RecordBatchReader.from_batches(schema, renamed)
