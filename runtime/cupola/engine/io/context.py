"""Provides a transform's `ctx` argument."""

import glob
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from importlib.metadata import distributions
from pathlib import Path
from tempfile import gettempdir
from types import SimpleNamespace
from typing import Any
from uuid import uuid4

from cupola.core.conf import free_memory
from cupola.core.errors import CupolaError
from cupola.engine.io.datasets import InputDataset

_MIN_DUCKDB_BYTES = 1 << 29


class JobAborted(BaseException):
    """Ends a job early. It is not an Exception, so a function's own handlers let it through."""


@dataclass
class Context:
    """Gives a transform its Spark session, its parameters and facts about the run."""

    _spark: Any
    _inputs: Mapping[str, InputDataset]
    parameters: dict[str, Any]
    fallback_branches: list[str]
    is_incremental: bool

    @property
    def spark_session(self) -> Any:
        """Return the Spark session, or raise `CupolaError` in a lightweight transform."""
        if not self._spark:
            raise CupolaError("A lightweight transform has no Spark. Use @transform for that.")
        return self._spark

    @property
    def auth_header(self) -> str:
        """Raise `CupolaError`, since there is no Foundry to authenticate with."""
        raise CupolaError("ctx.auth_header is not available here: there is no Foundry to call.")

    @property
    def environment(self) -> list[str]:
        """List the installed packages as `name=version`."""
        return sorted(f"{package.name}={package.version}" for package in distributions())

    def abort_job(self) -> None:
        """End the job at once, leaving every output at its present version."""
        raise JobAborted

    def duckdb(self, read_modes: Mapping[InputDataset, str] | None = None) -> SimpleNamespace:
        """Open DuckDB, with each input dataset registered under its argument's name.

        Args:
            read_modes: The read mode of each input that should not use its default.

        Returns:
            An object whose `conn` is the connection. As in Foundry, it has `sql_from_file(path)`,
            and for each input an SQL function such as `flights_files()`, which lists its files.

        Raises:
            CupolaError: An input has a column that only Spark can read.

        Example:
            out.write_table(ctx.duckdb().conn.sql("SELECT count(*) AS n FROM flights"))
        """
        import duckdb

        scratch = next((data._scratch.folder for data in self._inputs.values()), Path(gettempdir()))
        config: dict[str, Any] = {
            # DuckDB's default is most of the machine, which other jobs and a JVM share.
            "memory_limit": f"{max(_MIN_DUCKDB_BYTES, free_memory() // 2)}B",
            "temp_directory": str(scratch / f"duckdb-{uuid4().hex}"),
            "arrow_large_buffer_size": True,
        }
        connection = duckdb.connect(config=config)
        connection.execute("SET TimeZone = 'UTC'")
        duckdb.DuckDBPyConnection.sql_from_file = _sql_from_file  # type: ignore[attr-defined]
        for name, dataset in self._inputs.items():
            mode = (read_modes or {}).get(dataset)
            if not dataset.is_raw:
                view = dataset.read(mode)
                view.schema.check_readable_without_spark()
                connection.register(name, view.arrow_dataset())
            files = _file_lister(dataset, mode)
            connection.create_function(f"{name}_files", files, [], duckdb.list_type("VARCHAR"))
        return SimpleNamespace(conn=connection)


def _file_lister(dataset: InputDataset, mode: str | None) -> Callable[[], list[str]]:
    """Return a function that lists an input's files, which it downloads only if it is called."""

    @cache
    def paths() -> list[str]:
        if not dataset.is_raw:
            return list(map(str, dataset.read(mode).files_to_scan(dataset._scratch.folder)))
        files = dataset.filesystem(mode)
        return [str(files.folder / file.path) for file in files.ls()]

    # DuckDB reads each path as a glob.
    return lambda: list(map(glob.escape, paths()))


def _sql_from_file(connection: Any, path: str | Path, **options: Any) -> Any:
    """Run the SQL in a file, whose path is relative to the calling module's folder."""
    folder = Path(sys._getframe(1).f_code.co_filename).parent
    return connection.sql((folder / path).read_text(encoding="utf-8-sig"), **options)
