"""Reads an Iceberg table as an input, and publishes to one, through PyIceberg."""

import os
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any

import pyarrow as pa
from pyiceberg import exceptions
from pyiceberg.catalog import Catalog, load_catalog
from pyiceberg.expressions import AlwaysTrue
from pyiceberg.io.pyarrow import ArrowScan, pyarrow_to_schema
from pyiceberg.manifest import FileFormat, ManifestEntryStatus
from pyiceberg.schema import index_by_name, index_name_by_id
from pyiceberg.table import FileScanTask, StaticTable, Table, TableProperties, Transaction
from pyiceberg.table.snapshots import Operation, Snapshot, ancestors_of
from pyiceberg.transforms import IdentityTransform
from pyiceberg.utils.config import Config

from cupola.catalog.details import LinkRecord
from cupola.catalog.records import LinkedFile
from cupola.core.digests import text_digest
from cupola.core.errors import ConflictError, CupolaError, NotFoundError, listed
from cupola.core.redaction import remember_secrets
from cupola.data import storage
from cupola.data.schema import Schema
from cupola.links.destination import HOW_TO_FORCE, Destination, Publication
from cupola.links.iceberg_nulls import keep_null_collections
from cupola.links.settings import ICEBERG_SCHEME
from cupola.links.table import SourceTable

_NO_SNAPSHOT = "no snapshot"
_MAX_BYTES_PER_WRITE = 256 << 20
# These settings of a catalog say where its files are, or who may read them.
_ACCESS_SETTING = re.compile(
    r"(s3|client)\.(endpoint|access-key-id|role-arn|signer|anonymous|proxy-uri)|(gcs|adls)\..*"
)


class IcebergSource(SourceTable):
    """Reads the current snapshot of an Iceberg table, in its current schema."""

    format = "iceberg"

    def __init__(self, uri: str) -> None:
        super().__init__(uri)
        keep_null_collections()
        with _naming_errors(uri):
            if uri.startswith(ICEBERG_SCHEME):
                catalog, name = _catalog_of(uri)
                self._table = catalog.load_table(name)
            else:
                self._table = StaticTable.from_metadata(uri, _s3_properties())
        snapshot, metadata = self._table.current_snapshot(), self._table.metadata
        remember_secrets(self._table.io.properties)
        self.table_id = str(metadata.table_uuid)
        self.version = f"snapshot {snapshot.snapshot_id}" if snapshot else _NO_SNAPSHOT
        self.digest = text_digest(f"{metadata.schema().model_dump_json()}{metadata.name_mapping()}")
        self._compacted_tasks: dict[str, FileScanTask] = {}

    def files(self) -> list[LinkedFile]:
        """List the data files."""
        return list(map(_file, self._tasks.values()))

    def described(self, files: Sequence[LinkedFile]) -> list[LinkedFile]:
        """Read the footers, unless only the library can open the files."""
        return list(files) if self._why_unreachable else super().described(files)

    def schema(self, earlier: Schema | None, earlier_files: Sequence[LinkedFile]) -> Schema:
        """Return the table's current schema."""
        with _naming_errors(self.uri):
            return Schema.from_arrow(self._table.schema().as_arrow())

    def column_ids(self) -> dict[str, str]:
        """Return the field ids in each column."""
        schema = self._table.schema()
        return {
            field.name: str(sorted(index_by_name(type(schema)(field)).values()))
            for field in schema.fields
        }

    def appended_since(self, earlier: LinkRecord) -> list[LinkedFile] | None:
        """List the files of later snapshots, if each of those only appended or compacted."""
        tasks: list[FileScanTask] = []
        with _naming_errors(self.uri):
            for snapshot in _ancestors(self._table):
                if _operation(snapshot) == Operation.APPEND:
                    tasks[:0] = self._tasks_added_by(snapshot)
                elif _operation(snapshot) != Operation.REPLACE:
                    return None
                parent = snapshot.parent_snapshot_id
                if earlier["version"] == (f"snapshot {parent}" if parent else _NO_SNAPSHOT):
                    break
            else:
                return None
            gone = [task for task in tasks if _location(task) not in self._tasks]
            if not all(self._table.io.new_input(task.file.file_path).exists() for task in gone):
                return None
        self._compacted_tasks = {_location(task): task for task in gone}
        return list(map(_file, tasks))

    def read(self, schema: Schema, files: Sequence[LinkedFile]) -> Iterator[pa.RecordBatch]:
        """Read the files through PyIceberg, one at a time, since it holds each in memory."""
        table, tasks = self._table, self._tasks | self._compacted_tasks
        with _naming_errors(self.uri):
            scan = ArrowScan(table.metadata, table.io, table.schema(), AlwaysTrue())
            for file in files:
                yield from scan.to_record_batches([tasks[file.location]])

    def why_not_in_place(self, schema: Schema, files: Sequence[LinkedFile]) -> str | None:
        """Name a feature of Iceberg that plain Parquet lacks, or a file that does not fit."""
        if self._why_unreachable:
            return self._why_unreachable
        if any(task.delete_files for task in self._tasks.values()):
            return "it has delete files"
        reasons = map(self._why_names_mislead, self.file_schemas(files))
        return next(filter(None, reasons), None) or super().why_not_in_place(schema, files)

    @cached_property
    def _tasks(self) -> dict[str, FileScanTask]:
        with _naming_errors(self.uri):
            tasks = list(self._table.scan().plan_files())
        by_location = {_location(task): task for task in reversed(tasks)}
        if len(by_location) < len(tasks):
            raise CupolaError(f"{self.uri} names a data file twice. Rewrite its data files.")
        return by_location

    @cached_property
    def _why_unreachable(self) -> str | None:
        """Say why Cupola's own readers cannot open the files, if they cannot."""
        if any(task.file.file_format != FileFormat.PARQUET for task in self._tasks.values()):
            return "some of its files are not Parquet"
        if not (remote := list(filter(storage.is_remote, self._tasks))):
            return None
        if not all(location.startswith(("s3://", "gs://", "abfs")) for location in remote):
            return "its files are in a kind of store that only PyIceberg reads"
        key = os.environ.get("AWS_ACCESS_KEY_ID")
        ours = {"endpoint": storage.s3_settings().endpoint, "access-key-id": key}
        for name, value in self._table.io.properties.items():
            setting = _ACCESS_SETTING.fullmatch(name)
            if setting and value != ours.get(setting[2]):
                return f"its catalog sets {name}, which the AWS_* variables do not match"
        return None

    def _why_names_mislead(self, in_file: pa.Schema) -> str | None:
        """Say how matching a file's columns by name would differ from matching them by id."""
        table, schema = self._table, self._table.schema()
        try:
            file_names = index_name_by_id(pyarrow_to_schema(in_file, table.name_mapping(), True))
        except Exception:  # It raises several classes.
            return "the columns of some files cannot be matched with its own"
        names = index_name_by_id(schema)
        ids = {name: id_ for id_, name in names.items()}
        for id_, name in file_names.items():
            if ids.get(name, id_) != id_ or names.get(id_, name) != name:
                return f"the column {name!r} was renamed, or dropped and added again"
        fields = (field for spec in table.specs().values() for field in spec.fields)
        in_partitions = {f.source_id for f in fields if isinstance(f.transform, IdentityTransform)}
        for id_ in names.keys() - file_names.keys():
            if id_ in in_partitions or schema.find_field(id_).initial_default is not None:
                return f"some files lack the values of the column {names[id_]!r}"
        return None

    def _tasks_added_by(self, snapshot: Snapshot) -> list[FileScanTask]:
        io, id_ = self._table.io, snapshot.snapshot_id
        manifests = (each for each in snapshot.manifests(io) if each.added_snapshot_id == id_)
        return [
            FileScanTask(entry.data_file)
            for manifest in manifests
            for entry in manifest.fetch_manifest_entry(io)
            if entry.status == ManifestEntryStatus.ADDED and entry.snapshot_id == id_
        ]


class IcebergDestination(Destination):
    """Publishes to an Iceberg table, with the stamp in the snapshot's and table's properties."""

    def __init__(self, uri: str, key: str) -> None:
        super().__init__(uri, key)
        keep_null_collections()
        self._table: Table | None = None
        with _naming_errors(uri):
            self._catalog, self._name = _catalog_of(uri)
            with suppress(exceptions.NoSuchTableError, exceptions.NoSuchNamespaceError):
                self._table = self._catalog.load_table(self._name)

    def publication(self) -> Publication | None:
        """Look back through the snapshots, past compactions, for one that has our stamp."""
        if not self._table or not self._table.current_snapshot():
            return None
        for snapshot in _ancestors(self._table):
            if stamp := snapshot.summary and snapshot.summary[self.key]:
                return Publication(int(stamp), is_last_change=True)
            if _operation(snapshot) != Operation.REPLACE:
                return None
        stamp = self._table.properties.get(self.key)
        return Publication(int(stamp), is_last_change=False) if stamp else None

    def rows(self) -> int | None:
        """Return the count in the current snapshot's summary."""
        snapshot = self._table and self._table.current_snapshot()
        count = snapshot.summary["total-records"] if snapshot and snapshot.summary else None
        return int(count) if count else None

    def is_empty(self) -> bool:
        """Tell whether a scan would read no file."""
        with _naming_errors(self.uri):
            return not (self._table and list(self._table.scan().plan_files()))

    def append(self, rows: pa.RecordBatchReader, stamp: int) -> None:
        """Add rows in one commit."""
        with self._transaction(stamp) as transaction:
            self._add(transaction, rows, stamp)

    def replace(self, rows: pa.RecordBatchReader, stamp: int, overwrite_schema: bool) -> None:
        """Replace the rows in one commit, and drop the columns that are gone or changed type."""
        if not self._table:
            with _naming_errors(self.uri):
                self._catalog.create_namespace_if_not_exists(self._name.rpartition(".")[0])
                self._table = self._catalog.create_table(self._name, rows.schema)
        schema = self._table.schema()
        old, new = (_iceberg_types(each) for each in (schema.as_arrow(), rows.schema))
        dropped = [field for field in schema.fields if old[field.name] != new.get(field.name)]
        if not overwrite_schema and (kept := [f.name for f in dropped if f.required or f.doc]):
            raise CupolaError(
                f"The rows lack {listed(kept)} of {self.uri}, or have another type. Match its "
                f"columns, or {HOW_TO_FORCE}, which would drop their rules and comments."
            )
        with self._transaction(stamp) as transaction:
            if transaction.table_metadata.current_snapshot():
                with warnings.catch_warnings(action="ignore"):  # It warns if there are no rows.
                    transaction.delete(AlwaysTrue())
            if dropped:
                with transaction.update_schema(allow_incompatible_changes=True) as update:
                    for field in dropped:
                        update.delete_column((field.name,))
            self._add(transaction, rows, stamp)

    @contextmanager
    def _transaction(self, stamp: int) -> Iterator[Transaction]:
        assert self._table
        # A retry would put the rows on top of a commit that may hold them already. PyIceberg reads
        # this setting from the loaded metadata, and does not store it.
        metadata = self._table.metadata
        once = metadata.properties | {TableProperties.COMMIT_NUM_RETRIES: "0"}
        self._table.metadata = metadata.model_copy(update={"properties": once})
        with _naming_errors(self.uri), self._table.transaction() as transaction:
            yield transaction
            transaction.set_properties({self.key: str(stamp)})

    def _add(self, transaction: Transaction, rows: pa.RecordBatchReader, stamp: int) -> None:
        schema = transaction.table_metadata.schema().as_arrow()
        if new := [field for field in rows.schema if field.name not in schema.names]:
            with transaction.update_schema() as update:
                update.union_by_name(pa.schema(new))
            schema = transaction.table_metadata.schema().as_arrow()
        wanted = pa.schema(map(schema.field, rows.schema.names))
        for part in _parts(rows):
            transaction.append(part.cast(wanted), {self.key: str(stamp)})


def _parts(rows: pa.RecordBatchReader) -> Iterator[pa.Table]:
    """Yield at least one table of bounded size. PyIceberg streams to no partitioned table."""
    waiting: list[pa.RecordBatch] = []
    size = 0
    for batch in rows:
        if size > _MAX_BYTES_PER_WRITE:
            yield pa.Table.from_batches(waiting)
            waiting, size = [], 0
        waiting.append(batch)
        size += batch.nbytes
    yield pa.Table.from_batches(waiting, rows.schema)


def _iceberg_types(schema: pa.Schema) -> dict[str, str]:
    """Describe each column's type as Iceberg stores it, which has no small integers."""
    types = Schema.from_arrow(schema).types
    return {name: re.sub(r"\b(byte|short)\b(?!:)", "integer", kind) for name, kind in types.items()}


def _catalog_of(uri: str) -> tuple[Catalog, str]:
    """Open the catalog that a URI names, and return it with the table's name."""
    name, table = uri.removeprefix(ICEBERG_SCHEME).split("/")
    if not (configured := Config().get_catalog_config(name)):
        raise CupolaError(
            f"PyIceberg has no catalog named {name!r}. Describe it in ~/.pyiceberg.yaml, or in "
            f"variables such as PYICEBERG_CATALOG__{name.upper().replace('-', '_')}__URI."
        )
    remember_secrets(configured)
    properties: dict[str, Any] = _s3_properties() | configured
    return load_catalog(name, **properties), table


def _s3_properties() -> dict[str, str]:
    """Return the settings with which PyIceberg reaches the same S3 store as `cupola.data`."""
    endpoint, region, _ = storage.s3_settings()
    settings = {"s3.endpoint": endpoint, "s3.region": region}
    return {name: value for name, value in settings.items() if value}


def _ancestors(table: Table) -> Iterator[Snapshot]:
    return iter(ancestors_of(table.current_snapshot(), table.metadata))


def _operation(snapshot: Snapshot) -> Operation | None:
    return snapshot.summary.operation if snapshot.summary else None


def _location(task: FileScanTask) -> str:
    return re.sub(r"^s3[an]://", "s3://", re.sub(r"^file:/+", "/", task.file.file_path))


def _file(task: FileScanTask) -> LinkedFile:
    data, deletes = task.file, sorted(file.file_path for file in task.delete_files)
    state = text_digest(f"{data.file_size_in_bytes} {deletes}")
    return LinkedFile(_location(task), data.file_size_in_bytes, data.record_count, state=state)


@contextmanager
def _naming_errors(uri: str) -> Iterator[None]:
    try:
        yield
    except CupolaError:
        raise
    except (exceptions.CommitFailedException, exceptions.TableAlreadyExistsError) as error:
        raise ConflictError(f"Another process wrote to {uri} meanwhile. Run this again.") from error
    except (exceptions.NoSuchTableError, exceptions.NoSuchNamespaceError) as error:
        raise NotFoundError(f"There is no table {uri}. Check its name.") from error
    except Exception as error:  # Each kind of catalog and store raises its own classes.
        raise CupolaError(
            f"PyIceberg failed on {uri}: {type(error).__name__}: {str(error).strip()}\n"
            "Check the catalog's settings and your credentials. If the table has a feature that "
            "PyIceberg lacks, such as equality deletes, compact it first."
        ) from error
