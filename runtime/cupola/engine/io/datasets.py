"""Implements the read and write modes that Spark and lightweight transforms share."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any
from uuid import NAMESPACE_URL, UUID, uuid5

import pandas as pd
import pyarrow as pa

from cupola.catalog.details import VersionDetails
from cupola.catalog.records import Staged, StoredFile, Transaction
from cupola.catalog.staging import StagingArea
from cupola.core.errors import CupolaError, listed
from cupola.core.job_context import current_job
from cupola.core.redaction import redact
from cupola.data import storage
from cupola.data.checksums import checksum_of
from cupola.data.dataset_view import DatasetView, RowRange
from cupola.data.parquet import open_parquet, write_as_stored
from cupola.data.schema import Schema
from cupola.data.written_files import WrittenFile
from cupola.engine.io.files import FileSystem, Scratch, own_files
from cupola.engine.io.output_types import OutputTypes
from cupola.engine.io.pandas_origins import InputColumn, track_columns
from cupola.engine.io.tables_as_files import TableAsFiles
from cupola.engine.io.uploads import check_uploaded
from cupola.engine.messages import DatasetState, JobRequest
from cupola.spark.capabilities import capabilities
from cupola.spark.part_names import is_attempt, part_name
from transforms.api import Param

_MAX_DESCRIPTION_LENGTH = 800


class SchemaMismatchError(CupolaError):
    """Reports that the `schema=` given to a read differs from the stored columns."""


class Dataset:
    """Holds what a transform's dataset inputs and outputs have in common."""

    def __init__(self, param: Param, state: DatasetState, request: JobRequest, spark: Any) -> None:
        self.alias = str(param.alias)
        self._state, self._spark = state, spark
        self._scratch = Scratch(request.scratch, request.scratch_location or str(request.scratch))
        self.rid = param.rid or f"ri.foundry.main.dataset.{uuid5(NAMESPACE_URL, self.alias)}"
        version = None if param.is_output else state.version
        self.branch = version.branch if version else request.branches[0]
        metadata = state.version.metadata if state.version else VersionDetails()
        self.column_descriptions = dict(metadata.column_descriptions)
        self.column_typeclasses = dict(metadata.column_typeclasses)
        self.start_transaction_rid = _transaction_rid(state.current.first_transaction)
        self.end_transaction_rid = _transaction_rid(state.version.folder if state.version else None)
        self._pandas_columns: dict[str | None, list[InputColumn]] = {}
        self._verified: set[DatasetView] = set()

    def __getstate__(self) -> dict[str, Any]:
        """Leave the session behind when a task's function uses the dataset's files."""
        return vars(self) | {"_spark": None, "_pandas_columns": {}, "_verified": set()}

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

    def current_view(self) -> DatasetView:
        """Return a view of all the rows for the library's own use, which is not the job's read."""
        return self.read("current")

    def _verify(self, view: DatasetView) -> DatasetView:
        """Verify a view's footers, once, since in a bucket each is a request."""
        if view not in self._verified:
            self._verified.add(view.verified())
        return view

    def _pick(self, mode: str, **views: Callable[[], DatasetView]) -> DatasetView:
        if mode not in views:
            raise CupolaError(f"{self.alias} has no read mode {mode!r}. Use {listed(views)}.")
        return views[mode]()


class InputDataset(Dataset):
    """Reads a dataset at the version that the build fixed for the job."""

    def read(self, mode: str | None = None, schema: Any = None) -> DatasetView:
        """Return the rows added since the last run, or the "previous" or "current" ones."""
        self._check_has_rows()
        return self._verify(self._select(mode))

    def current_view(self) -> DatasetView:
        """Return all the rows, without recording a read mode."""
        self._check_has_rows()
        return self._verify(self._state.current)

    def filesystem(self, mode: str | None = None) -> FileSystem:
        """Return the files that a read mode selects, read-only."""
        view, version = self._select(mode), self._state.version
        is_table = view.entries and {file for _, file in view.entries} <= set(view.files)
        table = TableAsFiles.of(version) if version and is_table else None
        return FileSystem(self.alias, view, self._scratch, None, self._spark, table)

    @property
    def is_raw(self) -> bool:
        """Tell whether the dataset has files and no columns."""
        return bool(self._state.current.entries and not self._state.current.schema.types)

    def _check_has_rows(self) -> None:
        if self.is_raw:
            names = listed(path for path, _ in self._state.current.entries)
            raise CupolaError(
                f"{self.alias} has no rows, only raw files: {names}. Read them with "
                "filesystem(), or import them again without --raw. --keep-files stores both."
            )

    def _select(self, mode: str | None) -> DatasetView:
        current, previous = self._state.current, self._state.previous
        mode = mode or "added"
        if previous.entries and (job := current_job()):
            job.record_read(self.alias, mode)
        return self._pick(
            mode,
            added=lambda: current.without(previous),
            previous=lambda: previous,
            current=lambda: current,
        )


class OutputDataset(Dataset):
    """Stages what a job writes to a dataset, for the build to commit."""

    _checks_schema = True

    def __init__(
        self,
        param: Param,
        state: DatasetState,
        request: JobRequest,
        spark: Any,
        area: StagingArea,
        rules: Any,
    ) -> None:
        super().__init__(param, state, request, spark)
        self._area = area
        # On one machine, all is written locally and uploaded at the end.
        self._folder = area.location if spark and capabilities(spark).is_cluster else str(area.path)
        self._has_own_files = False
        self._mode = "modify" if request.is_incremental else "replace"
        self._is_strict = bool(rules and rules.strict_append)
        self._kept = state.current
        self._previous = state.previous if rules else state.current
        inputs = (other for name, other in request.datasets.items() if name not in request.outputs)
        self._sources = [other.current for other in inputs]
        if request.is_incremental:  # The function may write its previous rows again.
            self._sources.append(state.previous)
        self._table: DatasetView | None = None
        self._written: dict[str, WrittenFile] = {}
        """The files that Cupola wrote for the table, by their paths in the dataset."""
        self._is_aborted = False
        self.transaction_rid = _transaction_rid(area.path.name)

    def __getstate__(self) -> dict[str, Any]:
        self._has_own_files = True  # A task may write some.
        return super().__getstate__()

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
        self._verify(view)
        if schema is None:
            needs_columns = mode == "previous" or (self._spark and not self._table)
            if needs_columns and not self._state.version:
                raise ValueError(
                    f"{self.alias} was never built, so its columns are unknown. Pass schema=."
                )
            return view
        wanted = Schema.of(schema)
        if not view.row_ranges:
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
            return self._file_system(self._previous)
        kept = self._pick(
            mode or "current",
            added=DatasetView,
            current=lambda: self._kept if self._adds else DatasetView(),
        )
        if not storage.is_remote(self._folder):
            Path(self._folder).mkdir(parents=True, exist_ok=True)
        self._has_own_files = True
        # A listing leaves out every file that has a `part_name`, since it may be an attempt's.
        table = tuple((path, file.location) for path, file in self._written.items())
        return self._file_system(replace(kept, entries=kept.entries + table), self._folder)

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
        self._write_rows(pandas_df)

    def write_parts(self, schema: Schema, write: Callable[[str], Sequence[WrittenFile]]) -> None:
        """Let `write` add Parquet files to a location and return them, as `score` does.

        It names them with `part_name`, so that what a failed attempt left is not committed.
        """
        if not self._area.is_remote:
            self._area.path.mkdir(parents=True, exist_ok=True)
        self._write_table(schema, lambda: write(self._area.location))

    def finish(self) -> Staged | None:
        """Stage all that was written, or return None if the output was aborted.

        As in Foundry, an output that was never written gets an empty transaction.
        """
        if self._is_aborted:
            return None
        staged = self._seal()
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

    def _file_system(self, view: DatasetView, written: str | None = None) -> FileSystem:
        return FileSystem(self.alias, view, self._scratch, written, self._spark)

    def _added(self) -> DatasetView:
        return self._table or DatasetView(schema=self._state.current.schema)

    def _types(self) -> OutputTypes:
        return OutputTypes(self._sources, self._kept.schema if self._adds else Schema())

    def _write_rows(self, rows: pd.DataFrame | pa.RecordBatchReader) -> None:
        types = self._types()
        batches = types.from_pandas(rows).to_reader() if isinstance(rows, pd.DataFrame) else rows
        schema = types.schema_for(batches.schema)

        def write() -> list[WrittenFile]:
            if not storage.is_remote(self._folder):
                Path(self._folder).mkdir(parents=True, exist_ok=True)
            file = storage.join(self._folder, part_name(self._folder, 0))
            write_as_stored(batches, file, schema)
            return [WrittenFile(file)] if schema.types else []

        self._write_table(schema, write)

    def _describe(self, descriptions: Mapping[str, str] | None, typeclasses: Any = None) -> None:
        for name, text in (descriptions or {}).items():
            if len(text) > _MAX_DESCRIPTION_LENGTH:
                raise CupolaError(
                    f"The description of {name!r} is over {_MAX_DESCRIPTION_LENGTH} characters."
                )
        self.column_descriptions |= descriptions or {}
        self.column_typeclasses |= typeclasses or {}

    def _write_table(self, schema: Schema, write: Callable[[], Iterable[WrittenFile]]) -> None:
        if self._table:
            raise CupolaError(f"{self.alias} is already written. Union the frames and write once.")
        if self._adds:
            self._kept.schema.extended_by(schema)
        self._set_table(schema, write())

    def _set_table(self, schema: Schema, files: Iterable[WrittenFile]) -> None:
        """Make these Parquet files the rows that the job adds."""
        self._written = dict(sorted((self._path_of(file), _with_rows(file)) for file in files))
        self._table = DatasetView(
            tuple(RowRange(f.location, 0, f.rows or 0) for f in self._written.values()),
            schema,
            tuple((path, file.location) for path, file in self._written.items()),
            sizes={f.location: f.size for f in self._written.values() if f.size is not None},
            cache=self._area.cache,
        )

    def _path_of(self, file: WrittenFile) -> str:
        is_local = not storage.is_remote(file.location)
        return storage.relative_to(
            file.location, self._area.path if is_local else self._area.location
        )

    def _seal(self) -> Staged:
        """Stage the table's files and the function's own, and none that a failed attempt left."""
        area, table = self._area, self._table or DatasetView()
        for file in storage.list_files(area.path):
            if is_attempt(area.location, file.path) and file.path not in self._written:
                (area.path / file.path).unlink(missing_ok=True)
        parts = dict(table.entries)
        in_place = [self._written[p] for p, at in parts.items() if at.startswith(area.location)]
        staged = area.seal_dataset(table.schema, parts, in_place)
        if not storage.is_remote(self._folder):
            return staged
        check_uploaded(self._folder)
        others = {path: file.size or 0 for path, file in self._written.items()}
        if self._has_own_files:  # Only a listing tells what the function's own tasks wrote.
            others |= {file.path: file.size for file in own_files(self._folder)}

        def described(path: str) -> StoredFile:
            checksum = checksum_of(storage.join(self._folder, path), is_table=False)
            return StoredFile(path, others[path], None, checksum)

        files = [*staged.files, *storage.in_parallel(described, others.keys() - parts.keys())]
        return replace(staged, files=tuple(sorted(files, key=lambda file: file.path.split("/"))))


def _with_rows(file: WrittenFile) -> WrittenFile:
    if file.rows is not None:
        return file
    with open_parquet(file.location) as parquet:
        return file._replace(rows=parquet.metadata.num_rows)


def type_name(value: object) -> str:
    """Name a value's type with its top-level package, such as `pandas.Series`."""
    return f"{type(value).__module__.partition('.')[0]}.{type(value).__name__}"


def _transaction_rid(folder: str | None) -> str | None:
    return folder and f"ri.foundry.main.transaction.{UUID(folder)}"
