"""Writes a new version's files, and makes them durable before the commit that names them."""

from __future__ import annotations

import json
import math
import shutil
from collections.abc import Collection
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any
from uuid import uuid4

from cupola.catalog.details import VersionDetails
from cupola.catalog.records import Staged, StoredFile
from cupola.core.atomic import sync
from cupola.core.errors import CupolaError
from cupola.core.record import RunRecord
from cupola.data.checksums import checksum_of
from cupola.data.dataset_view import DatasetView, RowRange
from cupola.data.schema import Schema

if TYPE_CHECKING:
    import pyarrow as pa

RUN_FILE = "run.json"


@dataclass(frozen=True)
class StagingArea:
    """Manages one new folder under the storage root, which a job fills without the catalog."""

    path: Path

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
        files = [self._stored(file, rows=None) for file in self._make_durable()]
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

    def seal_dataset(self, schema: Schema, parts: Collection[str] | None = None) -> Staged:
        """Make the files here durable, and stage them as a dataset.

        Without `parts`, only the Parquet files are staged. With it, all files are, and `parts`
        names those that hold rows.
        """
        import pyarrow.parquet as pq

        files = []
        for file in self._make_durable():
            if file.suffix == ".parquet" if parts is None else self._name_of(file) in parts:
                files.append(self._stored(file, pq.read_metadata(file).num_rows))
            elif parts is not None:
                files.append(self._stored(file, rows=None))
        return Staged(self.path.name, tuple(files), schema)

    def view(self, staged: Staged) -> DatasetView:
        """Return a view that reads the staged files."""
        entries = {file.path: str(self.path / file.path) for file in staged.files}
        spans = (RowRange(entries[f.path], 0, f.rows) for f in staged.files if f.rows is not None)
        return DatasetView(tuple(spans), staged.schema or Schema(), tuple(entries.items()))

    def discard(self) -> None:
        """Delete the folder and all that it holds."""
        shutil.rmtree(self.path, ignore_errors=True)

    def _stored(self, file: Path, rows: int | None) -> StoredFile:
        checksum = checksum_of(file, is_table=rows is not None)
        return StoredFile(self._name_of(file), file.stat().st_size, rows, checksum)

    def _name_of(self, file: Path) -> str:
        return file.relative_to(self.path).as_posix()

    def _make_durable(self) -> list[Path]:
        self.path.mkdir(parents=True, exist_ok=True)
        entries = sorted(self.path.rglob("*"))
        for entry in [*entries, self.path, self.path.parent]:
            sync(entry)
        return [entry for entry in entries if entry.is_file()]
