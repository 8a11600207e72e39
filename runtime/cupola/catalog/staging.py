"""Writes a new version's files, and makes them durable before the commit that names them."""

from __future__ import annotations

import json
import math
import shutil
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any
from uuid import uuid4

from cupola.catalog.details import VersionDetails
from cupola.catalog.records import Staged, StoredFile
from cupola.core.atomic import sync
from cupola.core.errors import CupolaError
from cupola.core.record import RunRecord
from cupola.data import storage
from cupola.data.checksums import content_digest, stream_checksum
from cupola.data.dataset_view import DatasetView, RowRange
from cupola.data.schema import Schema
from cupola.data.written_files import WrittenFile

if TYPE_CHECKING:
    import pyarrow as pa

RUN_FILE = "run.json"
TABLE_COPY = "_table"
"""The hidden folder that holds a dataset's rows as Parquet, when its files have another format."""


@dataclass(frozen=True)
class StagingArea:
    """Manages one new folder under the storage root, which a job fills without the catalog."""

    path: Path
    """A local folder that any library may write."""
    location: str = ""
    """Where the version lives. The default is `path` itself."""
    cache: Path | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "location", self.location or str(self.path))

    @classmethod
    def in_storage(cls, where: storage.Storage, folder: str) -> StagingArea:
        """Return the staging area of a new folder under a storage root."""
        return cls(where.staging_path(folder), where.location(folder), where.cache)

    @property
    def is_remote(self) -> bool:
        """Tell whether the version lives in an object store."""
        return storage.is_remote(self.location)

    def write_arrow(self, batches: pa.RecordBatchReader, schema: Schema | None = None) -> Staged:
        """Write record batches as one Parquet file, and stage it."""
        from cupola.data.parquet import write_as_stored

        self.path.mkdir(parents=True, exist_ok=True)
        file = self.path / f"part-{uuid4().hex}.parquet"
        return self.seal_dataset(write_as_stored(batches, file, schema))

    def write_model(self, adapter: Any, record: RunRecord | None = None) -> Staged:
        """Save an adapter with its run record, and stage their files."""
        from palantir_models import ModelAdapter

        if not isinstance(adapter, ModelAdapter):
            raise CupolaError(
                f"publish takes a ModelAdapter; got a {type(adapter).__name__}. "
                "Wrap a booster as BoosterModelAdapter(booster, features=...)."
            )
        adapter.save_to(self.path)
        record = adapter.run_record().updated_by(record or RunRecord())
        (self.path / RUN_FILE).write_text(json.dumps(asdict(record)))
        metrics = {name: v for name, v in record.last_metrics.items() if math.isfinite(v)}
        metadata = VersionDetails(adapter=type(adapter).__name__, metrics=metrics)
        files = self._uploaded(self._described(name, False) for name in self._make_durable())
        return Staged(self.path.name, tuple(files), metadata=metadata)

    def copy_in(self, source: Path) -> Staged:
        """Copy in a file, or all that a folder holds, and stage it as files with no schema."""
        if self.path.is_relative_to(source.resolve()):
            raise CupolaError(f"{source} holds the workspace itself. Import a folder inside it.")
        self.path.mkdir(parents=True)
        if source.is_dir():
            shutil.copytree(source, self.path, dirs_exist_ok=True, copy_function=shutil.copyfile)
        else:
            shutil.copyfile(source, self.path / source.name)
        return self.seal_dataset(Schema(), parts=())

    def seal_dataset(
        self,
        schema: Schema,
        parts: Collection[str] | None = None,
        written: Iterable[WrittenFile] | None = None,
    ) -> Staged:
        """Make the files durable at `location`, verify them, and stage them as a dataset.

        Args:
            schema: The schema of the rows.
            parts: If it is given, all files in `path` are staged, and it names those that hold
                rows. Otherwise only the Parquet files in `path` are.
            written: The Parquet files that were written straight to `location`. If it is given
                without `parts`, nothing else is staged, such as what a failed task left.
        """
        direct = {storage.relative_to(f.location, self.location): f for f in written or ()}
        names = [name for name in self._make_durable() if name not in direct]
        if parts is None:
            parts = names = [n for n in names if n.endswith(".parquet") and written is None]
        tables = set(parts)
        files = [self._described(name, name in tables) for name in names]
        files = self._uploaded(files) + storage.in_parallel(
            self._verified, direct.values(), self.is_remote
        )
        files.sort(key=lambda file: file.path.split("/"))
        return Staged(self.path.name, tuple(files), schema)

    def upload(self, staged: Staged) -> Staged:
        """Upload files that `StagingArea(path)` has sealed, if `location` is somewhere else."""
        return replace(staged, files=tuple(self._uploaded(staged.files)))

    def view(self, staged: Staged) -> DatasetView:
        """Return a view that reads the staged files at `location`."""
        entries = {file.path: storage.join(self.location, file.path) for file in staged.files}
        ranges = (RowRange(entries[f.path], 0, f.rows) for f in staged.files if f.rows is not None)
        schema = staged.schema or Schema()
        sizes = {entries[file.path]: file.size for file in staged.files}
        checksums = {entries[file.path]: file.checksum for file in staged.files}
        return DatasetView(
            tuple(ranges),
            schema,
            tuple(entries.items()),
            checksums=checksums,
            sizes=sizes,
            cache=self.cache,
        )

    def discard(self) -> None:
        """Delete all that was staged. It raises `StorageError` if an object store is down."""
        shutil.rmtree(self.path, ignore_errors=True)
        if self.is_remote:
            storage.delete_tree(self.location)

    def release(self) -> None:
        """Delete the local copies of the files that were uploaded."""
        if self.is_remote:
            shutil.rmtree(self.path, ignore_errors=True)

    def _described(self, name: str, is_table: bool) -> StoredFile:
        return _read_description(name, self.path / name, is_table)

    def _uploaded(self, files: Iterable[StoredFile]) -> list[StoredFile]:
        def send(file: StoredFile) -> StoredFile:
            storage.upload(self.path / file.path, storage.join(self.location, file.path))
            return replace(
                file, digest=content_digest(self.path / file.path, file.rows is not None)
            )

        return storage.in_parallel(send, files) if self.is_remote else list(files)

    def _verified(self, written: WrittenFile) -> StoredFile:
        """Read back the footer of a file that a task wrote, and compare it with the task's word."""
        name = storage.relative_to(written.location, self.location)
        with suppress(FileNotFoundError, ValueError):
            found = _read_description(name, written.location, is_table=True)
            if written.rows in (None, found.rows) and written.size in (None, found.size):
                return replace(found, digest=written.digest)
        raise storage.StorageError(
            f"{written.location} was written, but is missing or incomplete, so nothing was "
            "committed. Check that every machine sees the same storage, and run this again."
        )

    def _make_durable(self) -> list[str]:
        """Sync `path` if the version lives there, and return the names of its files."""
        self.path.mkdir(parents=True, exist_ok=True)
        entries = sorted(self.path.rglob("*"))
        if not self.is_remote:
            for entry in [*entries, self.path, self.path.parent]:
                sync(entry)
        return [entry.relative_to(self.path).as_posix() for entry in entries if entry.is_file()]


def _read_description(name: str, file: Path | str, is_table: bool) -> StoredFile:
    with storage.open_input(file) as stream:
        rows = None
        if is_table:
            import pyarrow.parquet as pq

            rows = pq.read_metadata(stream).num_rows
        checksum = stream_checksum(stream, is_table)
        return StoredFile(name, stream.tell(), rows, checksum)
