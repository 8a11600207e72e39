"""A new version's files, written and made durable before the commit that names them."""

from __future__ import annotations

import os
import shutil
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cupola.catalog.entries import Staged, StoredFile
from cupola.core.errors import CupolaError
from cupola.core.record import RunRecord
from cupola.core.schema import Schema
from cupola.core.view import DatasetView, Span

if TYPE_CHECKING:
    import pyarrow as pa


@dataclass(frozen=True)
class StagingArea:
    """One new folder under the storage root. A job's process fills it, with no catalog."""

    path: Path

    def write_arrow(self, batches: pa.RecordBatchReader) -> Staged:
        from cupola.core.parquet import conform, write_parquet

        schema = Schema.from_arrow(batches.schema)
        stored = schema.to_arrow()
        self.path.mkdir(parents=True, exist_ok=True)
        if len(stored):
            write_parquet(
                (conform(b, stored) for b in batches), stored, self.path / "part-0.parquet"
            )
        return self.seal_dataset(schema)

    def write_model(self, adapter: Any, record: RunRecord | None = None) -> Staged:
        from palantir_models import ModelAdapter

        if not isinstance(adapter, ModelAdapter):
            raise CupolaError(
                f"publish takes a ModelAdapter; got a {type(adapter).__name__}. "
                "Wrap a booster as BoosterModelAdapter(booster, features=...)."
            )
        adapter.save_to(self.path)
        record = adapter.run_record().updated_by(record or RunRecord())
        details = {"adapter": type(adapter).__name__, "run": asdict(record)}
        files = [self._stored(file, rows=None) for file in self._make_durable()]
        return Staged(self.path.name, tuple(files), details=details)

    def seal_dataset(self, schema: Schema) -> Staged:
        """Take stock of the Parquet files that a writer has left here."""
        import pyarrow.parquet as pq

        parts = [file for file in self._make_durable() if file.suffix == ".parquet"]
        files = [self._stored(file, pq.read_metadata(file).num_rows) for file in parts]
        return Staged(self.path.name, tuple(files), schema)

    def view(self, staged: Staged) -> DatasetView:
        spans = (Span(str(self.path / file.path), 0, file.rows or 0) for file in staged.files)
        return DatasetView(tuple(spans), staged.schema or Schema())

    def discard(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)

    def _stored(self, file: Path, rows: int | None) -> StoredFile:
        return StoredFile(file.relative_to(self.path).as_posix(), file.stat().st_size, rows)

    def _make_durable(self) -> list[Path]:
        self.path.mkdir(parents=True, exist_ok=True)
        entries = sorted(self.path.rglob("*"))
        for entry in [*entries, self.path, self.path.parent]:
            descriptor = os.open(entry, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)
        return [entry for entry in entries if entry.is_file()]
