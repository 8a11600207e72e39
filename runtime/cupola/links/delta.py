"""Reads a Delta table as an input, and publishes to one."""

import json
from collections.abc import Iterator, Sequence
from decimal import Decimal
from functools import cached_property
from typing import Any

import pyarrow as pa

from cupola.catalog.details import LinkRecord
from cupola.catalog.records import LinkedFile
from cupola.core.digests import text_digest
from cupola.core.errors import ConflictError, CupolaError
from cupola.data import storage
from cupola.data.schema import Schema
from cupola.fileio.formats.delta import (
    LOG_FOLDER,
    DeltaSnapshot,
    changes_rows,
    deltalake,
    has_delta_log,
)
from cupola.fileio.formats.delta_export import (
    append_rows,
    check_writable_path,
    replace_rows,
    write_delta,
)
from cupola.links.destination import HOW_TO_FORCE, Destination, Publication
from cupola.links.table import SourceTable

# With any other reader feature, only the library knows what a file's rows mean.
_PLAIN_FEATURES = {
    *("columnMapping", "deletionVectors", "timestampNtz", "typeWidening", "v2Checkpoint"),
    "vacuumProtocolCheck",
}


class DeltaSource(SourceTable):
    """Reads the newest version of a Delta table."""

    format = "delta"

    def __init__(self, uri: str) -> None:
        super().__init__(uri)
        self._snapshot = snapshot = DeltaSnapshot(uri)
        self.table_id, self.version = snapshot.id, f"version {snapshot.version}"
        self.digest = snapshot.commit_digest(snapshot.version) or ""

    def files(self) -> list[LinkedFile]:
        """List the data files, oldest first."""
        return [self._file(add) for add in self._adds]

    def schema(self, earlier: Schema | None, earlier_files: Sequence[LinkedFile]) -> Schema:
        """Return the schema in the table's log."""
        return Schema.from_arrow(self._arrow_schema)

    def column_ids(self) -> dict[str, str]:
        """Digest each column's physical names, if the table maps its columns."""
        if not self._maps_columns:
            return {}
        fields = json.loads(self._snapshot.table.schema().to_json())["fields"]
        return {field["name"]: text_digest(json.dumps(field, sort_keys=True)) for field in fields}

    def appended_since(self, earlier: LinkRecord) -> list[LinkedFile] | None:
        """List the files of later commits, if each of those only appended or compacted."""
        if (since := self._number_of(earlier)) is None:
            return None
        with self._snapshot.added_since(since, to_read=False) as added:
            return [self._file(add) for add in _adds_of(added)] if added else None

    def read(self, schema: Schema, files: Sequence[LinkedFile]) -> Iterator[pa.RecordBatch]:
        """Read the whole table through deltalake."""
        return _scanned(self._snapshot)

    def read_appended(
        self, schema: Schema, files: Sequence[LinkedFile], earlier: LinkRecord
    ) -> Iterator[pa.RecordBatch] | None:
        """Read the files of later commits through deltalake, if the log names just these."""
        logged, since = self.appended_since(earlier), self._number_of(earlier)
        if logged is None or {f.location for f in logged} != {f.location for f in files}:
            return None

        def batches() -> Iterator[pa.RecordBatch]:
            assert since is not None
            with self._snapshot.added_since(since) as added:
                if not added:
                    raise ConflictError(f"{self.uri} was vacuumed meanwhile. Run this again.")
                yield from _scanned(added)

        return batches()

    def why_not_in_place(self, schema: Schema, files: Sequence[LinkedFile]) -> str | None:
        """Name a feature of Delta that plain Parquet lacks, or a file that does not fit."""
        features = set(self._snapshot.table.protocol().reader_features or ())
        partitions = self._snapshot.table.metadata().partition_columns
        if unknown := sorted(features - _PLAIN_FEATURES):
            return f"it has the feature {unknown[0]}"
        if self._maps_columns:
            return "it has column mapping"
        if any(add.get("deletion_vector") for add in self._adds):
            return "it has deletion vectors"
        if any(schema.types[name] == "binary" for name in partitions):
            return "it is partitioned by a binary column"
        return super().why_not_in_place(schema, files)

    @cached_property
    def _adds(self) -> list[dict[str, Any]]:
        return _adds_of(self._snapshot)

    @cached_property
    def _arrow_schema(self) -> pa.Schema:
        with self._snapshot.naming_errors():
            return pa.schema(self._snapshot.table.schema().to_arrow())

    @property
    def _maps_columns(self) -> bool:
        settings = self._snapshot.table.metadata().configuration
        return bool(settings.get("delta.columnMapping.mode", "none") != "none")

    def _number_of(self, earlier: LinkRecord) -> int | None:
        """Return an earlier version's number, if the log shows that it led to this one."""
        number = int(earlier["version"].removeprefix("version "))
        return number if self._snapshot.commit_digest(number) == earlier["digest"] else None

    def _file(self, add: dict[str, Any]) -> LinkedFile:
        values = (add.get("partition") or {}).items()
        return LinkedFile(
            self._snapshot.location_of(add["path"]),
            add["size_bytes"],
            rows=0,
            modified=add["modification_time"],
            constants=tuple((name, _as_text(value)) for name, value in values),
            state=text_digest(f"{add['size_bytes']} {add.get('deletion_vector')}"),
        )


class DeltaDestination(Destination):
    """Publishes to a Delta table, with the stamp as the version of an application's transaction."""

    def __init__(self, uri: str, key: str) -> None:
        super().__init__(uri, key)
        deltalake()
        check_writable_path(uri)
        self._snapshot = DeltaSnapshot(uri) if has_delta_log(uri) else None
        if not self._snapshot and _holds_files(uri):
            raise CupolaError(f"{uri} exists, and is not a Delta table. Publish to another place.")

    def publication(self) -> Publication | None:
        """Look back through the log, past compactions, for the commit that has our stamp."""
        if not (snapshot := self._snapshot):
            return None
        with snapshot.naming_errors():
            if (stamp := snapshot.table.transaction_version(self.key)) is None:
                return None
        for version in range(snapshot.version, -1, -1):
            if (actions := snapshot.actions(version)) is None:
                break
            if any((action.get("txn") or {}).get("appId") == self.key for action in actions):
                return Publication(stamp, is_last_change=True)
            if any(map(changes_rows, actions)):
                return None
        return Publication(stamp, is_last_change=False)

    def rows(self) -> int | None:
        """Add up the row counts in the log."""
        counts = [add["num_records"] for add in self._adds]
        return None if None in counts else sum(counts)

    def is_empty(self) -> bool:
        """Tell whether the log names no file."""
        return not self._adds

    def append(self, rows: pa.RecordBatchReader, stamp: int) -> None:
        """Add rows in one commit."""
        assert self._snapshot
        append_rows(self._snapshot, rows, self._commit(stamp))

    def replace(self, rows: pa.RecordBatchReader, stamp: int, overwrite_schema: bool) -> None:
        """Replace the rows in one commit."""
        if not self._snapshot:
            # The log comes first, so that a kill leaves no files that seem to be someone else's.
            write_delta(rows.schema.empty_table().to_reader(), self.uri, mode="ignore")
            self._snapshot = DeltaSnapshot(self.uri)
            if _adds_of(self._snapshot):
                raise ConflictError(f"Another process created {self.uri}. Run this again.")
        replace_rows(self._snapshot, rows, overwrite_schema, HOW_TO_FORCE, self._commit(stamp))

    @cached_property
    def _adds(self) -> list[dict[str, Any]]:
        return _adds_of(self._snapshot) if self._snapshot else []

    def _commit(self, stamp: int) -> Any:
        # A retry would put the rows on top of a commit that may hold them already.
        transaction = deltalake().Transaction(self.key, stamp)
        return deltalake().CommitProperties(max_commit_retries=0, app_transactions=[transaction])


def _adds_of(snapshot: DeltaSnapshot) -> list[dict[str, Any]]:
    """Return the log's entry for each live file, without its statistics, oldest first."""
    with snapshot.naming_errors():
        adds = pa.table(snapshot.table.get_add_actions())
    facts = [name for name in adds.column_names if name not in ("null_count", "min", "max")]
    return sorted(adds.select(facts).to_pylist(), key=lambda a: (a["modification_time"], a["path"]))


def _scanned(snapshot: DeltaSnapshot) -> Iterator[pa.RecordBatch]:
    _, read = snapshot.scan()
    with snapshot.naming_errors():
        yield from read()


def _as_text(value: object) -> str | None:
    """Write a partition value in a form that both Spark and Arrow cast back to its type."""
    if value is None:
        return None
    if isinstance(value, Decimal):
        return f"{value:f}"
    return str(value).lower() if isinstance(value, bool) else str(value)


def _holds_files(location: str) -> bool:
    files = storage.list_files(location)
    return storage.exists(location) or any(not f.path.startswith(LOG_FOLDER) for f in files)
