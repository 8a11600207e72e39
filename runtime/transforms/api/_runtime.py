"""Describes the objects that a transform's function receives. The engine implements them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import IO, TYPE_CHECKING, Any, NamedTuple, Protocol

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa
    from pyspark.sql import DataFrame, SparkSession


class FileStatus(NamedTuple):
    """Describes one file of a dataset: its relative path, size in bytes and time of change.

    Example:
        total_bytes = sum(status.size for status in raw.filesystem().ls())
    """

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
        """Return the location from which Spark can read the files.

        Raises:
            CupolaError: The files are in a bucket that Spark has no connector for, on a cluster.

        Example:
            spark.read.csv(f"{raw.filesystem().hadoop_path}/*.csv")
        """

    def ls(
        self, glob: str | None = None, regex: str = ".*", show_hidden: bool = False
    ) -> Iterator[FileStatus]:
        """List the files whose paths match `glob` and `regex`.

        Args:
            glob: A pattern for the whole path, in which `**` matches any number of folders.
            regex: A regular expression that must match at the start of the path.
            show_hidden: Whether to include paths with a part that begins with `.` or `_`.

        Example:
            paths = [file.path for file in raw.filesystem().ls("**/*.csv")]
        """

    def files(
        self,
        glob: str | None = None,
        regex: str = ".*",
        show_hidden: bool = False,
        packing_heuristic: str | None = None,
    ) -> DataFrame:
        """Return what `ls` lists as a Spark DataFrame, to process the files in parallel.

        Args:
            glob: A pattern for the whole path, in which `**` matches any number of folders.
            regex: A regular expression that must match at the start of the path.
            show_hidden: Whether to include paths with a part that begins with `.` or `_`.
            packing_heuristic: Has no effect: the largest files are always dealt out first.

        Example:
            raw.filesystem().files("*.csv").mapInPandas(parse, schema)
        """

    def open(self, path: str, mode: str = "r", **options: Any) -> IO[Any]:
        """Open a file by its path within the dataset. Only an output's can be written.

        Args:
            path: The file's path within the dataset.
            mode: A mode of the built-in `open`.
            **options: Further arguments of the built-in `open`. Text defaults to UTF-8.

        Raises:
            FileNotFoundError: There is no such file to read.
            CupolaError: The path leaves the dataset, or the mode writes to read-only files.

        Example:
            with out.filesystem().open("notes.txt", "w") as file:
                file.write("done")
        """


class LightweightContext(Protocol):
    """Describes the `ctx` argument of a transform that has no Spark.

    Example:
        @transform.using(orders=Input("/orders"), out=Output("/copy"))
        def copy(ctx, orders, out):
            out.write_table(ctx.duckdb().conn.sql("SELECT * FROM orders"))
    """

    is_incremental: bool

    def abort_job(self) -> None:
        """End the function here. The job succeeds, and commits nothing.

        Example:
            if orders.pandas().empty:
                ctx.abort_job()
        """

    def duckdb(self, read_modes: Mapping[Any, str] | None = None) -> Any:
        """Return an object whose `.conn` has each input as a table, named after its argument.

        Args:
            read_modes: The read mode of each input that should not use its default.

        Raises:
            CupolaError: An input has a column that only Spark can read.

        Example:
            out.write_table(ctx.duckdb().conn.sql("SELECT count(*) AS n FROM flights"))
        """


class TransformContext(LightweightContext, Protocol):
    """Describes the `ctx` argument of a Spark transform.

    Example:
        @transform_df(Output("/digits"))
        def digits(ctx):
            return ctx.spark_session.range(10)
    """

    parameters: dict[str, Any]
    fallback_branches: list[str]

    @property
    def spark_session(self) -> SparkSession:
        """Return the job's Spark session."""


class _Readable(Protocol):
    rid: str
    branch: str

    def pandas(self, mode: str | None = None) -> pd.DataFrame:
        """Read the rows as a pandas DataFrame.

        Args:
            mode: In an incremental transform, "added", "previous" or "current".

        Raises:
            CupolaError: The mode is unknown.

        Example:
            all_rows = flights.pandas("current")
        """

    def filesystem(self, mode: str | None = None) -> FileSystem:
        """Return the dataset's files.

        Args:
            mode: In an incremental transform, "added", "previous" or "current".

        Raises:
            CupolaError: The mode is unknown.

        Example:
            new_files = list(raw.filesystem().ls())
        """


class _Writable(Protocol):
    def write_pandas(self, pandas_df: pd.DataFrame) -> None:
        """Write a pandas DataFrame. It is committed only if the job succeeds.

        Args:
            pandas_df: The rows to write.

        Raises:
            CupolaError: It is not a pandas DataFrame, or the output is already written.

        Example:
            out.write_pandas(flights.pandas().dropna())
        """

    def set_mode(self, mode: str) -> None:
        """Choose the write mode, before any write: "replace", "modify" or "append".

        Args:
            mode: "replace" starts the dataset anew, "modify" adds to it, and "append" adds to it
                but may overwrite no file.

        Raises:
            CupolaError: The mode is unknown, or the output was written in another mode.

        Example:
            out.set_mode("replace")
        """

    def abort(self) -> None:
        """Discard what is written to this output. The job still succeeds.

        Example:
            if late.isEmpty():
                out.abort()
        """


class TransformInput(_Readable, Protocol):
    """Reads a dataset in a Spark transform.

    Example:
        @transform(flights=Input("/flights"), out=Output("/late"))
        def late(flights: TransformInput, out: TransformOutput):
            out.write_dataframe(flights.dataframe().where("delay > 15"))
    """

    path: str

    def dataframe(self, mode: str | None = None, schema: Any = None) -> DataFrame:
        """Read the rows as a Spark DataFrame.

        Args:
            mode: In an incremental transform, which rows to read: "added", "previous" or "current".
            schema: The schema to use where there are no earlier rows to tell it.

        Raises:
            CupolaError: The mode is unknown, or `schema` differs from an output's columns.

        Example:
            late = flights.dataframe().where("delay > 15")
        """


class TransformOutput(TransformInput, _Writable, Protocol):
    """Writes a dataset in a Spark transform, and reads what it holds.

    Example:
        out.write_dataframe(flights.dataframe().dropna())
    """

    def write_dataframe(
        self, df: DataFrame, partition_cols: Sequence[str] | None = None, **options: Any
    ) -> None:
        """Write the dataset's new rows. They are committed only if the job succeeds.

        Args:
            df: The rows to write.
            partition_cols: The columns whose values divide the files into folders.
            **options: `bucket_cols` with `bucket_count`, `sort_by`, `output_format`, `options` for
                Spark's writer, `column_descriptions` and `column_typeclasses`.

        Raises:
            CupolaError: An argument is invalid, or the output is already written.

        Example:
            out.write_dataframe(flights.dataframe(), partition_cols=["year"])
        """


class LightweightInput(_Readable, Protocol):
    """Reads a dataset in a transform that has no Spark.

    Example:
        @transform.using(flights=Input("/flights"), out=Output("/late"))
        def late(flights: LightweightInput, out: LightweightOutput):
            out.write_table(flights.pandas().query("delay > 15"))
    """

    alias: str

    def polars(self, lazy: bool = False, mode: str | None = None, schema: Any = None) -> Any:
        """Read the rows as a Polars DataFrame, or as a LazyFrame with `lazy`.

        Args:
            lazy: Whether to return a LazyFrame.
            mode: In an incremental transform, "added", "previous" or "current".
            schema: The schema to use where there are no earlier rows to tell it.

        Raises:
            CupolaError: Polars is not installed, or the mode is unknown.

        Example:
            complete = flights.polars(lazy=True).drop_nulls()
        """

    def arrow(self, mode: str | None = None, schema: Any = None) -> pa.Table:
        """Read the rows as an Arrow table.

        Args:
            mode: In an incremental transform, "added", "previous" or "current".
            schema: The schema to use where there are no earlier rows to tell it.

        Raises:
            CupolaError: The mode is unknown, or a column has a type that only Spark can read.

        Example:
            delays = flights.arrow()["delay"]
        """

    def path(self, mode: str | None = None) -> str:
        """Return a local path that holds the dataset's files.

        Args:
            mode: In an incremental transform, "added", "previous" or "current".

        Raises:
            CupolaError: The mode is unknown.

        Example:
            images = sorted(Path(raw.path()).glob("*.png"))
        """


class LightweightOutput(LightweightInput, _Writable, Protocol):
    """Writes a dataset in a transform that has no Spark, and reads what it holds.

    Example:
        out.write_table(flights.pandas().dropna())
    """

    def write_table(self, df: Any, column_descriptions: Mapping[str, str] | None = None) -> None:
        """Write a pandas, Arrow or Polars table, or a DuckDB relation.

        Args:
            df: The rows to write, or a path to Parquet files.
            column_descriptions: A description for each column, by name.

        Raises:
            LightweightTypeError: `df` is of another type.
            CupolaError: The output is already written.

        Example:
            out.write_table(flights.polars(lazy=True).drop_nulls())
        """


class LightweightException(Exception):
    """Serves as the base class of the lightweight API's errors.

    Example:
        try:
            out.write_table(folder)
        except LightweightException:
            out.abort()
    """


class LightweightTypeError(LightweightException, TypeError):
    """Reports a value of the wrong type in a lightweight transform.

    Example:
        with pytest.raises(LightweightTypeError):
            out.write_table(42)
    """


class LightweightValueError(LightweightException, ValueError):
    """Reports an invalid value in a lightweight transform.

    Example:
        with pytest.raises(LightweightValueError):
            out.write_table("absent.parquet")
    """


class LightweightNotImplementedError(LightweightException, NotImplementedError):
    """Reports something that a lightweight transform cannot do.

    Example:
        raise LightweightNotImplementedError("This step needs Spark.")
    """
