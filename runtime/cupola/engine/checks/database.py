"""Runs one query of a check in DuckDB, on the driver or in a task, within bounded memory."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import duckdb
import pyarrow as pa

from cupola.core.conf import free_memory, task_threads
from cupola.core.redaction import first_line
from cupola.data.dataset_view import DatasetView, RowRange
from cupola.data.duckdb_streams import MAX_THREADS, Read, RowStream, open_duckdb, read_error

ROWS = "checked_rows"
"""The name in SQL of the dataset that is being checked."""

# A JVM may hold most of the machine, so what does not fit in this goes to disk.
MIN_MEGABYTES = 512
MEGABYTES_PER_THREAD = 128


class QueryError(Exception):
    """Reports that DuckDB could not run a query."""


class OutOfMemoryError(QueryError):
    """Reports that a query ran out of memory, or of room to spill."""


@dataclass(frozen=True)
class Scan:
    """Reads some columns of a dataset, under the names that they have in SQL."""

    view: DatasetView
    names: tuple[str, ...]

    @property
    def schema(self) -> pa.Schema:
        """Return the schema of the batches."""
        return pa.schema(zip(self.names, self.view.schema.to_arrow().types, strict=True))

    def batches(self) -> Iterator[pa.RecordBatch]:
        """Stream the rows."""
        return (batch.rename_columns(list(self.names)) for batch in self.view.batches())

    def cached(self) -> "Scan":
        """Return a scan of the local cache's copies, if they fit, so that none is fetched twice."""
        return replace(self, view=self.view.on_local_disk()) if self.view.fits_in_cache() else self

    def of_split(self, split: Sequence[RowRange]) -> "Scan":
        """Return a scan of only these rows."""
        return replace(self, view=replace(self.view, row_ranges=tuple(split)))


@dataclass(frozen=True)
class Lookup:
    """Describes another dataset's column, in which a value of each checked row is looked up."""

    scan: Scan
    value: str
    """The SQL for the checked row's value."""
    key: str
    """The SQL for the other dataset's value."""
    can_shuffle: bool
    """Whether values that match have the same hash, once they are cast to one type."""


@dataclass(frozen=True)
class Query:
    """Holds SQL that may run on any split of the checked rows that keeps its groups whole."""

    sql: str
    rows: Scan
    group_keys: tuple[str, ...]
    lookups: Mapping[str, Lookup]
    python_patterns: tuple[str, ...]
    """The regular expressions that `python_search` takes by their positions."""

    @property
    def scans(self) -> dict[str, Scan]:
        """Return all that it reads, by name in SQL."""
        return {ROWS: self.rows} | {name: lookup.scan for name, lookup in self.lookups.items()}


class Database:
    """Wraps a DuckDB connection. `open_database` makes one."""

    def __init__(self, connection: duckdb.DuckDBPyConnection) -> None:
        self._connection = connection
        self._patterns: list[re.Pattern[str]] = []

    def run(self, query: Query, instead: Mapping[str, Read] | None = None) -> pa.Table:
        """Run a query. The scans that `instead` names take their rows from there.

        Raises:
            QueryError: DuckDB refused it, or ran out of memory.
            CupolaError: A dataset's file could not be read.
        """
        self._define_python_search(query.python_patterns)
        streams = {
            name: RowStream(scan.schema, (instead or {}).get(name, scan.batches))
            for name, scan in query.scans.items()
        }
        try:
            return self.select(query.sql, **streams)
        except QueryError as error:
            raise read_error(streams.values()) or error from None

    def select(self, sql: str, /, **tables: object) -> pa.Table:
        """Run SQL, in which these Arrow tables have these names, or raise `QueryError`."""
        connection = self._connection

        def result() -> pa.Table:
            relation = connection.sql(sql)  # A statement that selects nothing gives None.
            return pa.table({}) if relation is None else relation.to_arrow_table()

        try:
            for name, table in tables.items():
                connection.register(name, table)
            try:
                return result()
            except duckdb.OutOfMemoryException:  # Not every query can spill all that it holds.
                connection.execute(f"SET memory_limit = '{free_memory() // 2}B'")
                return result()
        except duckdb.OutOfMemoryException as error:
            raise OutOfMemoryError(first_line(error)) from None
        except duckdb.Error as error:
            raise QueryError(first_line(error)) from None

    def _define_python_search(self, patterns: Sequence[str]) -> None:
        compiled = self._patterns

        def search(text: str, index: int) -> bool:
            return bool(compiled[index].search(text))

        if patterns and not compiled:
            self._connection.create_function("python_search", search)
        compiled += map(re.compile, patterns[len(compiled) :])


@contextmanager
def open_database(threads: int | None = None) -> Iterator[Database]:
    """Yield an empty database that spills to disk. By default it has a Spark task's threads."""
    threads = min(threads or task_threads(), MAX_THREADS)
    with open_duckdb(threads, max(MIN_MEGABYTES, threads * MEGABYTES_PER_THREAD)) as connection:
        yield Database(connection)
