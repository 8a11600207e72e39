"""Opens DuckDB within bounded memory, and streams rows into it."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from tempfile import TemporaryDirectory

import duckdb
import pyarrow as pa

from cupola.core.conf import free_memory, scratch_folder, task_threads
from cupola.core.errors import CupolaError

MAX_THREADS = 16

Read = Callable[[], Iterable[pa.RecordBatch]]


@dataclass
class RowStream:
    """Gives the rows batch by batch. Arrow's own scanner would read ahead without limit."""

    schema: pa.Schema
    read: Read
    error: CupolaError | None = None
    """The error met in reading, kept because DuckDB replaces it with one of its own."""

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return pa.RecordBatchReader.from_batches(self.schema, self._batches()).__arrow_c_stream__()

    def _batches(self) -> Iterator[pa.RecordBatch]:
        try:
            yield from self.read()
        except CupolaError as error:
            self.error = error
            raise


@contextmanager
def open_duckdb(
    threads: int | None = None, megabytes: int | None = None
) -> Iterator[duckdb.DuckDBPyConnection]:
    """Yield an empty database that spills to disk. By default it may take half the free memory."""
    with TemporaryDirectory(dir=scratch_folder()) as spill:
        settings: dict[str, str | bool | int | float | list[str]] = {
            "threads": min(threads or task_threads(), MAX_THREADS),
            "memory_limit": f"{megabytes or free_memory() >> 21}MiB",
            "temp_directory": spill,
            # Arrow would apply these filters, with other rules for NaN and for decimals.
            "disabled_optimizers": "filter_pushdown,join_filter_pushdown",
        }
        with duckdb.connect(config=settings) as connection:
            connection.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
            yield connection


def read_error(streams: Iterable[RowStream]) -> CupolaError | None:
    """Return the error that one of these streams met, which is then why a query failed."""
    return next((stream.error for stream in streams if stream.error), None)
