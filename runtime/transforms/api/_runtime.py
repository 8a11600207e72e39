"""Describes the objects that a transform's function receives. The engine implements them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import IO, TYPE_CHECKING, Any, NamedTuple, Protocol

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa
    from pyspark.sql import DataFrame, SparkSession


class FileStatus(NamedTuple):
    """Describes one file of a dataset: its relative path, size in bytes and time of change."""

    path: str
    size: int
    modified: int
    """Milliseconds since 1970."""


class FileSystem(Protocol):
    """Gives access to a dataset's files.

    Example:
        files = raw.filesystem()
        for status in files.ls(glob="*.txt"):
            with files.open(status.path) as file:
                print(file.read())
    """

    @property
    def hadoop_path(self) -> str:
        """Return the location from which Spark can read the files."""

    def ls(
        self, glob: str | None = None, regex: str = ".*", show_hidden: bool = False
    ) -> Iterator[FileStatus]:
        """List the files whose paths match `glob` and `regex`."""

    def files(
        self,
        glob: str | None = None,
        regex: str = ".*",
        show_hidden: bool = False,
        packing_heuristic: str | None = None,
    ) -> DataFrame:
        """Return what `ls` lists as a Spark DataFrame, to process the files in parallel."""

    def open(self, path: str, mode: str = "r", **options: Any) -> IO[Any]:
        """Open a file by its path within the dataset. Only an output's can be written."""


class LightweightContext(Protocol):
    """Describes the `ctx` argument of a transform that has no Spark."""

    is_incremental: bool

    def abort_job(self) -> None:
        """End the function here. The job succeeds, and commits nothing."""

    def duckdb(self, read_modes: Mapping[Any, str] | None = None) -> Any:
        """Return an object whose `.conn` has each input as a table, named after its argument."""


class TransformContext(LightweightContext, Protocol):
    """Describes the `ctx` argument of a Spark transform."""

    parameters: dict[str, Any]
    fallback_branches: list[str]

    @property
    def spark_session(self) -> SparkSession:
        """Return the job's Spark session."""


class _Readable(Protocol):
    rid: str
    branch: str

    def pandas(self, mode: str | None = None) -> pd.DataFrame:
        """Read the rows as a pandas DataFrame. `mode` is an incremental read mode."""

    def filesystem(self, mode: str | None = None) -> FileSystem:
        """Return the dataset's files. `mode` is an incremental read mode."""


class _Writable(Protocol):
    def write_pandas(self, pandas_df: pd.DataFrame) -> None:
        """Write a pandas DataFrame. It is committed only if the job succeeds."""

    def set_mode(self, mode: str) -> None:
        """Choose the write mode, before any write: "replace", "modify" or "append"."""

    def abort(self) -> None:
        """Discard what is written to this output. The job still succeeds."""


class TransformInput(_Readable, Protocol):
    """Reads a dataset in a Spark transform."""

    path: str

    def dataframe(self, mode: str | None = None, schema: Any = None) -> DataFrame:
        """Read the rows as a Spark DataFrame.

        Args:
            mode: In an incremental transform, which rows to read: "added", "previous" or "current".
            schema: The schema to use where there are no earlier rows to tell it.
        """


class TransformOutput(TransformInput, _Writable, Protocol):
    """Writes a dataset in a Spark transform, and reads what it holds."""

    def write_dataframe(
        self, df: DataFrame, partition_cols: Sequence[str] | None = None, **options: Any
    ) -> None:
        """Write the dataset's new rows. They are committed only if the job succeeds."""


class LightweightInput(_Readable, Protocol):
    """Reads a dataset in a transform that has no Spark."""

    alias: str

    def polars(self, lazy: bool = False, mode: str | None = None, schema: Any = None) -> Any:
        """Read the rows as a Polars DataFrame, or as a LazyFrame with `lazy`."""

    def arrow(self, mode: str | None = None, schema: Any = None) -> pa.Table:
        """Read the rows as an Arrow table."""

    def path(self, mode: str | None = None) -> str:
        """Return a local path that holds the dataset's files."""


class LightweightOutput(LightweightInput, _Writable, Protocol):
    """Writes a dataset in a transform that has no Spark, and reads what it holds."""

    def write_table(self, df: Any, column_descriptions: Mapping[str, str] | None = None) -> None:
        """Write a pandas, Arrow or Polars table, or a DuckDB relation."""


class LightweightException(Exception):
    """Serves as the base class of the lightweight API's errors."""


class LightweightTypeError(LightweightException, TypeError):
    """Reports a value of the wrong type in a lightweight transform."""


class LightweightValueError(LightweightException, ValueError):
    """Reports an invalid value in a lightweight transform."""


class LightweightNotImplementedError(LightweightException, NotImplementedError):
    """Reports something that a lightweight transform cannot do."""
