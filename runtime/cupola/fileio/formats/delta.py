"""Reads a Delta table: its newest version, or the rows added since an earlier one."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import unquote, urljoin, urlsplit

import pyarrow as pa
import pyarrow.parquet as pq

from cupola.core.errors import CupolaError
from cupola.data.legacy_calendar import has_legacy_calendar, rebased
from cupola.fileio.compression import naming_file_on_error
from cupola.fileio.formats.parquet import SPARK_SCHEMA, numbered_blocks
from cupola.fileio.source import ColumnBlock, FileSource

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
    except Exception as error:  # The library raises the bare class too.
        raise CupolaError(f"{failure}: {str(error).strip()}\n{remedy}") from error


class DeltaSnapshot:
    """Reads the version of a Delta table that was the newest when it was opened."""

    def __init__(self, path: Path, log_folder: Path | None = None) -> None:
        self.path, library = path, deltalake()
        with self._naming_errors():
            self._table = library.DeltaTable((log_folder or path).resolve())
            self.id: str = self._table.metadata().id
            self.version: int = self._table.version()

    def source(self) -> FileSource:
        """Return the table's rows in a fixed order.

        The library refuses a table with a feature that it cannot honour.
        """
        with self._naming_errors():
            calendars, row_bytes = self._read_footers()
            batch_rows = max(1, min(_MAX_BATCH_ROWS, _MAX_BATCH_BYTES // row_bytes))
            settings = {
                # Otherwise several files are read at once, and the rows come in no fixed order.
                "datafusion.execution.target_partitions": "1",
                "datafusion.execution.batch_size": str(batch_rows),
            }

            def scan() -> pa.RecordBatchReader:
                return pa.RecordBatchReader.from_stream(self._table.scan(session_config=settings))

            def chunks() -> Iterator[ColumnBlock]:
                with naming_file_on_error(self.path):
                    yield from numbered_blocks(
                        (self._rebased(b, calendars) for b in scan()), self.path
                    )

            return FileSource(self.path, list(scan().schema), chunks)

    def commit_digest(self, version: int) -> str | None:
        """Identify a commit, since a copied or restored table may reuse its number."""
        file = _commit_file(self.path, version)
        return sha256(file.read_bytes()).hexdigest() if file.is_file() else None

    @contextmanager
    def added_since(self, version: int) -> Iterator[DeltaSnapshot | None]:
        """Give the rows that later commits added, or None if they may also have removed some."""
        with self._naming_errors():
            added = self._added_files(version)
        if added is None:
            yield None
            return
        # The library scans only whole tables, so it gets a log that names just these files.
        with TemporaryDirectory(prefix="cupola-") as folder:
            actions = [*self._definition(), *({"add": add} for add in added)]
            log = _commit_file(Path(folder), 0)
            log.parent.mkdir()
            log.write_text("\n".join(map(json.dumps, actions)))
            yield DeltaSnapshot(self.path, Path(folder))

    def _added_files(self, since: int) -> list[dict[str, Any]] | None:
        added = []
        for version in range(since + 1, self.version + 1):
            if not (file := _commit_file(self.path, version)).is_file():
                return None
            for action in map(json.loads, filter(bytes.strip, file.read_bytes().splitlines())):
                change = action.get("add") or action.get("remove")
                if not change or change.get("dataChange") is False:  # A compaction.
                    continue
                uri = self._uri_of(change["path"])
                if "remove" in action or change.get("deletionVector") or not _file(uri).is_file():
                    return None
                added.append(change | {"path": uri})
        return added

    def _uri_of(self, logged_path: str) -> str:
        return urljoin(self.path.resolve().as_uri() + "/", logged_path)

    def _definition(self) -> list[dict[str, Any]]:
        protocol, metadata = self._table.protocol(), self._table.metadata()
        versions = {
            "minReaderVersion": protocol.min_reader_version,
            "minWriterVersion": protocol.min_writer_version,
            "readerFeatures": protocol.reader_features,
            "writerFeatures": protocol.writer_features,
        }
        table = {
            "id": self.id,
            "format": {"provider": "parquet", "options": {}},
            "schemaString": self._table.schema().to_json(),
            "partitionColumns": metadata.partition_columns,
            "configuration": metadata.configuration,
        }
        return [{"protocol": versions}, {"metaData": table}]

    def _read_footers(self) -> tuple[list[dict[bytes, bytes]], int]:
        """Return the calendars that the files use, as footers, and the widest rows' size."""
        calendars, row_bytes = list[dict[bytes, bytes]](), 1
        schema = {SPARK_SCHEMA: self._table.schema().to_json().encode()}
        for path in self._table.get_add_actions().column("path").to_pylist():
            metadata = pq.read_metadata(_file(self._uri_of(path)))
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

    def _naming_errors(self) -> AbstractContextManager[None]:
        return delta_errors(
            f"Cannot read the Delta table {self.path}",
            "Write it out as Parquet from the system that made it, and import that.",
        )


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


def _commit_file(table: Path, version: int) -> Path:
    return table / "_delta_log" / f"{version:020}.json"


def _file(uri: str) -> Path:
    return Path(unquote(urlsplit(uri).path))
