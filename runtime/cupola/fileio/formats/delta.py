"""Reads a Delta table: its newest version, or the rows added since an earlier one."""

from __future__ import annotations

import json
import math
import os
import posixpath
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import quote, unquote, urlsplit
from uuid import uuid4

import pyarrow as pa
import pyarrow.parquet as pq

from cupola.core.errors import CupolaError
from cupola.data import storage
from cupola.data.legacy_calendar import has_legacy_calendar, rebased
from cupola.data.parquet import open_parquet
from cupola.data.storage.locations import Location
from cupola.fileio.compression import naming_file_on_error
from cupola.fileio.formats.parquet import SPARK_SCHEMA, numbered_blocks
from cupola.fileio.source import ColumnBlock, FileSource
from cupola.fileio.user_paths import user_path

LOG_FOLDER = "_delta_log"

_MAX_BATCH_ROWS = 8192
_MAX_BATCH_BYTES = 1 << 24
_SPARK = b"org.apache.spark."
_LEGACY_FOOTER = {_SPARK + b"version": b"2"}


def deltalake() -> Any:
    """Import the optional deltalake package, or raise an error that says how to install it."""
    try:
        import deltalake
    except ImportError as error:
        raise CupolaError(
            "Delta tables need the deltalake package. Run: pip install deltalake"
        ) from error
    return deltalake


@contextmanager
def delta_errors(failure: str, remedy: str) -> Iterator[None]:
    """Turn the library's errors into ones that say what failed and what to do."""
    try:
        yield
    except CupolaError:
        raise
    except Exception as error:  # The library raises the bare class too.
        raise CupolaError(f"{failure}: {str(error).strip()}\n{remedy}") from error


def delta_uri(table: Location) -> str:
    """Return a table's location as the percent-encoded URI that the library and the log use."""
    if not storage.is_remote(table):
        return Path(table).resolve().as_uri()
    return quote(str(table), safe="/:@")


def storage_options(table: Location) -> dict[str, str]:
    """Return the settings with which the library reaches the same S3 store as `cupola.data`."""
    if not str(table).startswith("s3://"):
        return {}
    endpoint, region, timeout = storage.s3_settings()
    options = {"timeout": f"{math.ceil(timeout)}s", "max_retries": "3"}
    if endpoint:
        options |= {"aws_endpoint_url": endpoint, "allow_http": "true"}
    return options | ({"aws_region": region} if region else {})


def has_delta_log(table: Location) -> bool:
    """Tell whether a location holds a Delta table, without importing the library."""
    files = storage.list_files(storage.join(table, LOG_FOLDER))
    return any(file.path.endswith((".json", ".parquet")) for file in files)


class DeltaSnapshot:
    """Reads the version of a Delta table that was the newest when it was opened."""

    def __init__(self, path: Location, log_folder: Path | None = None) -> None:
        self.path, self._uri, library = path, delta_uri(path), deltalake()
        with self.naming_errors():
            opened = log_folder or (self._uri if storage.is_remote(path) else Path(path).resolve())
            self.table = library.DeltaTable(opened, storage_options=storage_options(path))
            self.id: str = self.table.metadata().id
            self.version: int = self.table.version()

    def source(self) -> FileSource:
        """Return the table's rows for an import."""
        schema, read = self.scan()
        path = user_path(self.path)

        def chunks() -> Iterator[ColumnBlock]:
            with naming_file_on_error(path):
                yield from numbered_blocks(read(), path)

        return FileSource(path, list(schema), chunks)

    def scan(self) -> tuple[pa.Schema, Callable[[], Iterator[pa.RecordBatch]]]:
        """Return the table's schema, and a function that reads its rows in a fixed order.

        The library refuses a table with a feature that it cannot honour.
        """
        with self.naming_errors():
            calendars, row_bytes = self._read_footers()
            batch_rows = max(1, min(_MAX_BATCH_ROWS, _MAX_BATCH_BYTES // row_bytes))
            settings = {
                # Otherwise several files are read at once, and the rows come in no fixed order.
                "datafusion.execution.target_partitions": "1",
                "datafusion.execution.batch_size": str(batch_rows),
            }

            def scan() -> pa.RecordBatchReader:
                return pa.RecordBatchReader.from_stream(self.table.scan(session_config=settings))

            return scan().schema, lambda: (self._rebased(batch, calendars) for batch in scan())

    def commit_digest(self, version: int) -> str | None:
        """Identify a commit, since a copied or restored table may reuse its number."""
        commit = self._read_commit(version)
        return None if commit is None else sha256(commit).hexdigest()

    def actions(self, version: int) -> list[dict[str, Any]] | None:
        """Return what a commit did, or None if the log no longer has it."""
        commit = self._read_commit(version)
        if commit is None:
            return None
        return list(map(json.loads, filter(bytes.strip, commit.splitlines())))

    @contextmanager
    def added_since(self, version: int, to_read: bool = True) -> Iterator[DeltaSnapshot | None]:
        """Give the rows that later commits added, or None if they may also have removed some.

        Without `to_read`, the result can only list its files.
        """
        with self.naming_errors():
            added = self._added_files(version)
        if added is None:
            yield None
            return
        # The library scans only whole tables, so it gets a log that names just these files.
        with TemporaryDirectory(prefix="cupola-") as folder:
            if to_read and storage.is_remote(self.path):  # A local log cannot name a bucket's file.
                added = storage.in_parallel(partial(self._downloaded, Path(folder)), added)
            actions = [*self._definition(), *({"add": add} for add in added)]
            log = Path(_commit_file(folder, 0))
            log.parent.mkdir()
            log.write_text("\n".join(map(json.dumps, actions)))
            yield DeltaSnapshot(self.path, Path(folder))

    def location_of(self, logged_path: str) -> str:
        """Return the location of a data file that the log names."""
        uri = urlsplit(self._uri_of(logged_path))
        if uri.scheme == "file":
            return os.path.normpath(unquote(uri.path))
        return storage.as_location(f"{uri.scheme}://{uri.netloc}{unquote(uri.path)}")

    def naming_errors(self) -> AbstractContextManager[None]:
        """Turn the library's errors into ones that name this table."""
        return delta_errors(
            f"Cannot read the Delta table {self.path}",
            "Check its location and your credentials. If it has a feature that deltalake lacks, "
            "write it out as Parquet from the system that made it.",
        )

    def _read_commit(self, version: int) -> bytes | None:
        with suppress(FileNotFoundError), storage.open_input(_commit_file(self.path, version)) as f:
            return f.read()
        return None

    def _added_files(self, since: int) -> list[dict[str, Any]] | None:
        added = []
        for version in range(since + 1, self.version + 1):
            if (actions := self.actions(version)) is None:
                return None
            for action in filter(changes_rows, actions):
                add = action.get("add")
                if not add or add.get("deletionVector"):
                    return None
                added.append(add | {"path": self._uri_of(add["path"])})
        locations = [self.location_of(add["path"]) for add in added]
        return added if all(storage.in_parallel(storage.exists, locations)) else None

    def _downloaded(self, folder: Path, add: dict[str, Any]) -> dict[str, Any]:
        copy = folder / f"{uuid4().hex}.parquet"
        storage.download(self.location_of(add["path"]), copy, durably=False)
        return add | {"path": copy.as_uri()}

    def _uri_of(self, logged_path: str) -> str:
        if urlsplit(logged_path).scheme:
            return logged_path
        table = urlsplit(self._uri)
        return f"{table.scheme}://{table.netloc}{posixpath.join(table.path or '/', logged_path)}"

    def _definition(self) -> list[dict[str, Any]]:
        protocol, metadata = self.table.protocol(), self.table.metadata()
        versions = {
            "minReaderVersion": protocol.min_reader_version,
            "minWriterVersion": protocol.min_writer_version,
            "readerFeatures": protocol.reader_features,
            "writerFeatures": protocol.writer_features,
        }
        table = {
            "id": self.id,
            "format": {"provider": "parquet", "options": {}},
            "schemaString": self.table.schema().to_json(),
            "partitionColumns": metadata.partition_columns,
            "configuration": metadata.configuration,
        }
        return [{"protocol": versions}, {"metaData": table}]

    def _read_footers(self) -> tuple[list[dict[bytes, bytes]], int]:
        """Return the calendars that the files use, as footers, and the widest rows' size."""
        calendars, row_bytes = list[dict[bytes, bytes]](), 1
        schema = {SPARK_SCHEMA: self.table.schema().to_json().encode()}
        for path in self.table.get_add_actions().column("path").to_pylist():
            metadata = open_parquet(self.location_of(path)).metadata
            for group in map(metadata.row_group, range(metadata.num_row_groups)):
                row_bytes = max(row_bytes, group.total_byte_size // max(1, group.num_rows))
            calendars += [each for each in _calendars(metadata) if each not in calendars]
        return [each | schema for each in calendars], row_bytes

    def _rebased(self, batch: pa.RecordBatch, calendars: list[dict[bytes, bytes]]) -> Any:
        """Convert a batch's dates and times from Spark's legacy calendar.

        A scan does not tell which file a row is from, so all their calendars must agree.
        """
        first, *others = (rebased(batch, footer) for footer in calendars or [{}])
        for position, field in enumerate(batch.schema):
            if any(_differs(first[position], other[position]) for other in others):
                raise CupolaError(
                    f"Column {field.name!r} of {self.path} has dates before 1582 or times before "
                    "1900, and only some are in Spark's legacy calendar. Write the table out as "
                    "Parquet with Spark, and import that."
                )
        return first


def changes_rows(action: Mapping[str, Any]) -> bool:
    """Tell whether an action of the log adds or removes rows. A compaction's do not."""
    file = action.get("add") or action.get("remove")
    return bool(file and file.get("dataChange") is not False)


def _calendars(metadata: pq.FileMetaData) -> list[dict[bytes, bytes]]:
    """Return a stand-in footer for each calendar that a file uses.

    A file's INT96 timestamps may have another calendar than its dates.
    """
    footer = metadata.metadata or {}
    if not has_legacy_calendar(footer):
        return [{}]
    legacy = _LEGACY_FOOTER | {_SPARK + b"timeZone": footer.get(_SPARK + b"timeZone", b"")}
    version = footer[_SPARK + b"version"]
    flags = [version < b"3.0.0" or _SPARK + b"legacyDateTime" in footer]
    if any(column.physical_type == "INT96" for column in metadata.schema):
        flags.append(version < b"3.1.0" or _SPARK + b"legacyINT96" in footer)
    return [legacy if is_legacy else {} for is_legacy in dict.fromkeys(flags)]


def _differs(one: pa.Array, other: pa.Array) -> bool:
    """Tell whether two readings of a column differ in their dates or times.

    NaN does not equal itself, so columns with no dates are not compared.
    """
    return ("date32" in str(one.type) or "timestamp" in str(one.type)) and not one.equals(other)


def _commit_file(table: Location, version: int) -> str:
    return storage.join(table, LOG_FOLDER, f"{version:020}.json")
