"""Implements the read and write modes that Spark and lightweight transforms share."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any
from uuid import NAMESPACE_URL, UUID, uuid4, uuid5

import pandas as pd
import pyarrow as pa

from cupola.catalog.details import VersionDetails
from cupola.catalog.records import Staged, Transaction
from cupola.catalog.staging import StagingArea
from cupola.core.errors import CupolaError, listed
from cupola.core.job_context import current_job
from cupola.core.redaction import redact
from cupola.data.dataset_view import DatasetView
from cupola.data.schema import Schema
from cupola.engine.io.files import TABLE_COPY, FileSystem
from cupola.engine.io.output_types import OutputTypes
from cupola.engine.io.pandas_origins import InputColumn, track_columns
from cupola.engine.messages import DatasetState, JobRequest
from transforms.api import Param

_MAX_DESCRIPTION_LENGTH = 800


class SchemaMismatchError(CupolaError):
    """Reports that the `schema=` given to a read differs from the stored columns."""


class Dataset:
    """Holds what a transform's dataset inputs and outputs have in common."""

    def __init__(self, param: Param, state: DatasetState, request: JobRequest) -> None:
        self.alias = str(param.alias)
        self._state, self._scratch = state, request.scratch
        self.rid = param.rid or f"ri.foundry.main.dataset.{uuid5(NAMESPACE_URL, self.alias)}"
        version = None if param.is_output else state.version
        self.branch = version.branch if version else request.branches[0]
        metadata = state.version.metadata if state.version else VersionDetails()
        self.column_descriptions = dict(metadata.column_descriptions)
        self.column_typeclasses = dict(metadata.column_typeclasses)
        self.start_transaction_rid = _transaction_rid(state.current.first_transaction)
        self.end_transaction_rid = _transaction_rid(state.version.folder if state.version else None)
        self._pandas_columns: dict[str | None, list[InputColumn]] = {}

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.alias}>"

    def pandas(self, mode: str | None = None, schema: Any = None) -> pd.DataFrame:
        """Read the dataset as a pandas DataFrame.

        Args:
            mode: "added", "previous" or "current". An input defaults to "added", which in a
                full run is all its rows, and an output to "current".
            schema: The columns of an output that may not have been built yet.

        Raises:
            CupolaError: The mode is unknown.

        Example:
            all_rows = flights.pandas("current")
        """
        view = self.read(mode, schema)
        frame = view.pandas()
        self._pandas_columns[mode] = track_columns(frame, view.schema.to_arrow())
        return frame

    def read(self, mode: str | None = None, schema: Any = None) -> DatasetView:
        """Return a view of the rows that a read mode selects."""
        raise NotImplementedError

    def _pick(self, mode: str, **views: Callable[[], DatasetView]) -> DatasetView:
        if mode not in views:
            raise CupolaError(f"{self.alias} has no read mode {mode!r}. Use {listed(views)}.")
        return views[mode]().checked()


class InputDataset(Dataset):
    """Reads a dataset at the version that the build fixed for the job."""

    def read(self, mode: str | None = None, schema: Any = None) -> DatasetView:
        """Return the rows added since the last run, or the "previous" or "current" ones."""
        current, previous = self._state.current, self._state.previous
        mode = mode or "added"
        if previous.entries and (job := current_job()):
            job.read_modes[self.alias].add(mode)
        return self._pick(
            mode,
            added=lambda: current.without(previous),
            previous=lambda: previous,
            current=lambda: current,
        )

    def filesystem(self, mode: str | None = None) -> FileSystem:
        """Return the files that a read mode selects, read-only."""
        return FileSystem(self.alias, self.read(mode), self._scratch)


class OutputDataset(Dataset):
    """Stages what a job writes to a dataset, for the build to commit."""

    _checks_schema = True

    def __init__(
        self, param: Param, state: DatasetState, request: JobRequest, area: StagingArea, rules: Any
    ) -> None:
        super().__init__(param, state, request)
        self._area = area
        self._mode = "modify" if request.is_incremental else "replace"
        self._is_strict = bool(rules and rules.strict_append)
        self._kept = state.current
        self._previous = state.previous if rules else state.current
        inputs = (other for name, other in request.datasets.items() if name not in request.outputs)
        self._sources = [other.current for other in inputs]
        if request.is_incremental:  # The function may write its previous rows again.
            self._sources.append(state.previous)
        self._table: Staged | None = None
        self._is_aborted = False
        self.transaction_rid = _transaction_rid(area.path.name)

    def as_committed(self) -> DatasetView:
        """Return a view of the dataset as it will be after the commit.

        Unlike `read`, it opens no file, however long the history.
        """
        return self._kept.followed_by(self._added()) if self._adds else self._added()

    def read(self, mode: str | None = None, schema: Any = None) -> DatasetView:
        """Return the output's "current" rows, or its "previous" or "added" ones."""
        view = self._pick(
            mode or "current",
            previous=lambda: self._previous,
            added=self._added,
            current=self.as_committed,
        )
        if schema is None:
            if mode == "previous" and not self._state.version:
                raise ValueError(
                    f"{self.alias} was never built, so its columns are unknown. Pass schema=."
                )
            return view
        wanted = Schema.of(schema)
        if not view.spans:
            return DatasetView(schema=wanted)
        if self._checks_schema and wanted.plain_types != view.schema.plain_types:
            raise SchemaMismatchError(
                f"{self.alias} has the columns {view.schema.types}, and schema= says "
                f"{wanted.types}. Match it, or raise semantic_version to start again."
            )
        return view

    def filesystem(self, mode: str | None = None) -> FileSystem:
        """Return the output's files, which are writable unless the mode is "previous"."""
        if mode == "previous":
            return FileSystem(self.alias, self._previous.checked(), self._scratch)
        kept = self._pick(
            mode or "current",
            added=DatasetView,
            current=lambda: self._kept if self._adds else DatasetView(),
        )
        self._area.path.mkdir(parents=True, exist_ok=True)
        return FileSystem(self.alias, kept, self._scratch, self._area.path)

    def set_mode(self, mode: str) -> None:
        """Choose whether this run replaces the dataset or adds to it.

        Args:
            mode: "replace", "modify", or "append", which may overwrite no file. The default
                is "modify" in an incremental run, and otherwise "replace".

        Raises:
            CupolaError: The mode is unknown, or the output was written in another mode.

        Example:
            out.set_mode("replace")
        """
        if mode not in ("replace", "modify", "append"):
            raise CupolaError(f"A write mode is 'replace', 'modify' or 'append'; got {mode!r}.")
        if self._table and mode != self._mode:
            raise CupolaError(f"{self.alias} is already written. Call set_mode before writing.")
        self._mode = mode

    def abort(self) -> None:
        """Discard what was written, so that this output keeps its version."""
        self._is_aborted = True

    def write_pandas(self, pandas_df: pd.DataFrame) -> None:
        """Write a pandas DataFrame as the output's rows.

        Args:
            pandas_df: The rows to write.

        Raises:
            CupolaError: It is not a pandas DataFrame, or the output is already written.

        Example:
            out.write_pandas(flights.pandas().dropna())
        """
        if not isinstance(pandas_df, pd.DataFrame):
            raise CupolaError(
                f"{self.alias} expects a pandas DataFrame; got {type_name(pandas_df)}. "
                "For a Spark frame, use write_dataframe or @transform_df."
            )
        self._write_table(lambda area: self._write_rows(pandas_df, area))

    def write_files(self, schema: Schema, write: Callable[[Path], None]) -> None:
        """Let `write` fill a folder with Parquet files, as the tasks of `score` do."""

        def fill(area: StagingArea) -> Staged:
            write(area.path)
            return area.seal_dataset(schema)

        self._write_table(fill)

    def finish(self) -> Staged | None:
        """Stage all that was written, or return None if the output was aborted.

        As in Foundry, an output that was never written gets an empty transaction.
        """
        if self._is_aborted:
            return None
        table = self._table or Staged("", (), Schema())
        staged = self._area.seal_dataset(table.schema or Schema(), {f.path for f in table.files})
        replaced = {file.path for file in staged.files} & dict(self._kept.entries).keys()
        if self._adds and replaced and (self._is_strict or self._mode == "append"):
            raise CupolaError(
                f"{self.alias} has {listed(sorted(replaced))} already, and may only gain files."
            )
        names = self.as_committed().schema.types if self._table or self._adds else {}
        metadata = VersionDetails(
            column_descriptions={
                k: redact(v) for k, v in self.column_descriptions.items() if k in names
            },
            column_typeclasses={k: v for k, v in self.column_typeclasses.items() if k in names},
        )
        transaction: Transaction = "APPEND" if self._adds else "SNAPSHOT"
        return replace(staged, metadata=metadata, transaction=transaction)

    @property
    def _adds(self) -> bool:
        return self._state.version is not None and self._mode != "replace"

    def _added(self) -> DatasetView:
        if not self._table:
            return DatasetView(schema=self._state.current.schema)
        return self._area.view(self._table)

    def _types(self) -> OutputTypes:
        return OutputTypes(self._sources, self._kept.schema if self._adds else Schema())

    def _write_rows(self, rows: pd.DataFrame | pa.RecordBatchReader, area: StagingArea) -> Staged:
        types = self._types()
        batches = types.from_pandas(rows).to_reader() if isinstance(rows, pd.DataFrame) else rows
        return area.write_arrow(batches, types.schema_for(batches.schema))

    def _describe(self, descriptions: Mapping[str, str] | None, typeclasses: Any = None) -> None:
        for name, text in (descriptions or {}).items():
            if len(text) > _MAX_DESCRIPTION_LENGTH:
                raise CupolaError(
                    f"The description of {name!r} is over {_MAX_DESCRIPTION_LENGTH} characters."
                )
        self.column_descriptions |= descriptions or {}
        self.column_typeclasses |= typeclasses or {}

    def _write_table(self, write: Callable[[StagingArea], Staged], hidden: bool = False) -> None:
        """Write the rows through a draft folder, since the function may have written files too."""
        if self._table:
            raise CupolaError(f"{self.alias} is already written. Union the frames and write once.")
        draft = StagingArea(self._area.path / TABLE_COPY / uuid4().hex)
        try:
            written = write(draft)
            if self._adds and written.schema:
                self._kept.schema.extended_by(written.schema)
            prefix = f"{TABLE_COPY}/" if hidden else ""
            files = [replace(file, path=prefix + file.path) for file in written.files]
            for old, new in zip(written.files, files, strict=True):
                (self._area.path / new.path).parent.mkdir(parents=True, exist_ok=True)
                (draft.path / old.path).rename(self._area.path / new.path)
            self._table = replace(written, files=tuple(files))
        finally:
            draft.discard()
            if draft.path.parent.exists() and not any(draft.path.parent.iterdir()):
                draft.path.parent.rmdir()


def type_name(value: object) -> str:
    """Name a value's type with its top-level package, such as `pandas.Series`."""
    return f"{type(value).__module__.partition('.')[0]}.{type(value).__name__}"


def _transaction_rid(folder: str | None) -> str | None:
    return folder and f"ri.foundry.main.transaction.{UUID(folder)}"
