"""What a transform's function receives. The engine provides the implementations."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import IO, TYPE_CHECKING, Any, NamedTuple, Protocol

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa
    from pyspark.sql import DataFrame, SparkSession


class FileStatus(NamedTuple):
    path: str
    size: int
    modified: int
    """Milliseconds since 1970."""


class FileSystem(Protocol):
    @property
    def hadoop_path(self) -> str: ...

    def ls(
        self, glob: str | None = None, regex: str = ".*", show_hidden: bool = False
    ) -> Iterator[FileStatus]: ...

    def files(
        self,
        glob: str | None = None,
        regex: str = ".*",
        show_hidden: bool = False,
        packing_heuristic: str | None = None,
    ) -> DataFrame: ...

    def open(self, path: str, mode: str = "r", **options: Any) -> IO[Any]: ...


class LightweightContext(Protocol):
    is_incremental: bool

    def abort_job(self) -> None:
        """End the function here. The job succeeds, and commits nothing."""

    def duckdb(self, read_modes: Mapping[Any, str] | None = None) -> Any:
        """Its `.conn` has each input as a table, under the argument's name."""


class TransformContext(LightweightContext, Protocol):
    parameters: dict[str, Any]
    fallback_branches: list[str]

    @property
    def spark_session(self) -> SparkSession: ...


class _Readable(Protocol):
    rid: str
    branch: str

    def pandas(self, mode: str | None = None) -> pd.DataFrame: ...

    def filesystem(self, mode: str | None = None) -> FileSystem: ...


class _Writable(Protocol):
    def write_pandas(self, pandas_df: pd.DataFrame) -> None: ...

    def set_mode(self, mode: str) -> None:
        """ "replace", "modify" or "append", before any write."""

    def abort(self) -> None:
        """Discard what is written to this output. The job still succeeds."""


class TransformInput(_Readable, Protocol):
    path: str

    def dataframe(self, mode: str | None = None, schema: Any = None) -> DataFrame: ...


class TransformOutput(TransformInput, _Writable, Protocol):
    def write_dataframe(
        self, df: DataFrame, partition_cols: Sequence[str] | None = None, **options: Any
    ) -> None:
        """Write the dataset's new rows. They are committed only if the job succeeds."""


class LightweightInput(_Readable, Protocol):
    alias: str

    def polars(self, lazy: bool = False, mode: str | None = None, schema: Any = None) -> Any: ...

    def arrow(self, mode: str | None = None, schema: Any = None) -> pa.Table: ...

    def path(self, mode: str | None = None) -> str: ...


class LightweightOutput(LightweightInput, _Writable, Protocol):
    def write_table(self, df: Any, column_descriptions: Mapping[str, str] | None = None) -> None:
        """Takes pandas, Arrow, Polars or a DuckDB relation."""


class LightweightException(Exception):
    pass


class LightweightTypeError(LightweightException, TypeError):
    pass


class LightweightValueError(LightweightException, ValueError):
    pass


class LightweightNotImplementedError(LightweightException, NotImplementedError):
    pass
