"""Reads a user's file, folder or Delta table into a staging area."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from cupola.catalog.records import Staged
from cupola.catalog.staging import StagingArea
from cupola.core.errors import CupolaError, did_you_mean, listed
from cupola.data.dataset_view import DatasetView
from cupola.data.schema import Schema
from cupola.data.storage import in_parallel
from cupola.fileio.compression import format_of
from cupola.fileio.declared_types import DeclaredTypes
from cupola.fileio.extensions import Format, is_compressed, is_delta_table
from cupola.fileio.folders import concatenate_files, data_files
from cupola.fileio.formats.csv import read_delimited
from cupola.fileio.formats.delta import DeltaSnapshot
from cupola.fileio.formats.parquet import read_arrow, read_parquet
from cupola.fileio.options import ReadOptions
from cupola.fileio.source import ColumnBlock, FileSource, Notes, check_width, shared_ml_attributes
from cupola.fileio.type_inference.columns import Wanted
from cupola.fileio.type_inference.conversion import Conversion, TypesChanged
from cupola.fileio.user_paths import UserPath, download_all, user_path


class FileReader:
    """Reads a file, folder or Delta table as typed rows.

    Once the rows are read, `notes` holds what the user should be told.
    """

    def __init__(
        self,
        path: UserPath | str,
        options: ReadOptions,
        earlier_types: Mapping[str, pa.DataType] | None = None,
    ) -> None:
        if (options.skip_lines or 0) < 0:
            raise CupolaError("--skip-lines takes a count of lines: 0 or more.")
        self.notes = Notes()
        path = user_path(path)
        self.path, self.options = path, options
        self.delta: DeltaSnapshot | None = None
        self.files: list[UserPath] = []
        """The file, or those in a folder that hold rows."""
        self.row_counts: dict[UserPath, int] = {}
        """How many rows each file gave."""
        self._format: Format = "delta"
        self._unnamed: set[str] = set()
        self._ml_attributes: dict[str, Any] = {}
        if is_delta_table(path):
            self.delta = DeltaSnapshot(path if isinstance(path, Path) else path.uri)
        elif path.is_dir():
            self._format, self.files = data_files(path, self.notes)
        elif not path.is_file():
            raise CupolaError(f"There is no file or folder {path}. Check the path.")
        elif (kind := format_of(path)) and kind != "delta":
            self._format, self.files = kind, [path]
        else:
            raise CupolaError(
                f"Cannot tell the format of {path}. Name it .csv, .tsv, .txt, .parquet, .arrow, "
                ".json, .jsonl or .xlsx, with any compression after that; or import it with --raw."
            )
        self.declared = DeclaredTypes.of(path, options, self.notes, earlier_types or {})

    def stage(
        self,
        area: StagingArea,
        appended_to: Schema | None = None,
        *,
        files: Sequence[UserPath] = (),
        delta: DeltaSnapshot | None = None,
    ) -> Staged:
        """Store all the rows, or only those of some `files` or of another `delta` snapshot.

        Rows for an append must have every stored column, and take its type.
        """
        wanted = {field.name: field.type for field in (appended_to or Schema()).to_arrow()}
        download_all(files or self.files)
        source = self._open(files or self.files, delta or self.delta, wanted)
        names = {field.name for field in source.fields}
        if absent := [name for name in wanted if name not in names]:
            is_part = 0 < len(files) < len(self.files)
            if not is_part or self._format not in ("parquet", "arrow", "jsonl"):
                raise CupolaError(
                    f"Cannot append: {self.path} lacks the stored column(s) {listed(absent)}."
                    f"{did_you_mean(absent[0], names - set(wanted))} "
                    "Match the names with --rename, or replace the dataset."
                )
            self.notes.add(f"The new files lack {listed(absent)}, so their rows are null there.")
            source = _with_null_columns(source, absent)
        return self._write(area, source, wanted, assumes_utc=True)

    def view(self, scratch: StagingArea, wanted: Mapping[str, Wanted]) -> DatasetView:
        """Return a view of rows that are not to be committed, staged in `scratch` if need be.

        Parquet files that need no change are read in place. Times that have no zone get none, so
        that they are written out as they came.
        """
        source = self._open(self.files, self.delta, wanted)
        is_plain = not any(map(is_compressed, self.files)) and self.options == ReadOptions()
        if is_plain and self._format == "parquet" and not (self._unnamed or self.declared.types):
            with suppress(CupolaError):  # A type that Spark lacks may yet be converted.
                places = [file if isinstance(file, Path) else file.uri for file in self.files]
                views = in_parallel(lambda place: DatasetView.of_files([place]), places)
                schema = views[0].schema
                # A partition folder or pandas' index adds a field.
                if len(schema.types) == len(source.fields) and all(
                    v.schema == schema for v in views
                ):
                    rows = tuple(view.row_ranges[0] for view in views)
                    return DatasetView(rows, schema.with_ml_attributes(self._ml_attributes))
        return scratch.view(self._write(scratch, source, wanted, assumes_utc=False))

    def _write(
        self, area: StagingArea, source: FileSource, wanted: Mapping[str, Wanted], assumes_utc: bool
    ) -> Staged:
        """Convert and stage the rows, starting again if later ones change the inferred types."""
        declared = self.declared.types
        conversion = Conversion(
            source, wanted, self._unnamed, self.options, self.notes, declared, assumes_utc
        )
        while True:
            try:
                staged = area.write_arrow(conversion.rows())
                assert staged.schema
                return replace(staged, schema=staged.schema.with_ml_attributes(self._ml_attributes))
            except TypesChanged:
                area.discard()
            except pa.ArrowException as error:
                raise CupolaError(
                    f"Cannot store {self.path}: {error}. Convert that column first."
                ) from error

    def _open(
        self, files: Sequence[UserPath], delta: DeltaSnapshot | None, wanted: Mapping[str, Wanted]
    ) -> FileSource:
        parts = self._named([delta.source()] if delta else self._read_files(files, wanted))
        parts = list(map(self._counted, parts))
        self._ml_attributes = shared_ml_attributes(parts)
        is_folder = self.path.is_dir() and not delta
        source = concatenate_files(self.path, parts, self.notes) if is_folder else parts[0]
        check_width(len(source.fields), self.path)
        is_part = len(files) < len(self.files) and self._format in ("parquet", "arrow")
        return self._with_declared(source, may_lack_columns=is_part or self._format == "jsonl")

    def _with_declared(self, source: FileSource, may_lack_columns: bool) -> FileSource:
        """Check the columns against those declared, and put them in a whole schema's order.

        JSON may lack columns, since it has no key for a null.
        """
        declared, names = self.declared, [field.name for field in source.fields]
        given = {*declared.columns, *self._unnamed}
        extra = [name for name in names if name not in given] if declared.schema else []
        absent = [n for n in declared.types if n not in names and n not in declared.by_flag]
        if absent and may_lack_columns and not extra:
            self.notes.add(f"No row of {self.path} has {listed(absent)}, so they are null there.")
            source, names = _with_null_columns(source, absent), names + absent
        declared.check_present(names, self.path)
        if extra:
            if inferred := [
                n for n in extra if n not in {*declared.types, *(self.options.text or ())}
            ]:
                self.notes.add(
                    f"Inferred the types of {listed(inferred)}, which {declared.schema} lacks."
                )
        elif declared.schema or set(declared.columns) >= set(names):
            source = _in_order(source, declared.columns)
        return source

    def _read_files(
        self, files: Sequence[UserPath], wanted: Mapping[str, Wanted]
    ) -> list[FileSource]:
        read: Callable[[UserPath, ReadOptions, Notes], FileSource]
        if self._format == "jsonl":
            from cupola.fileio.formats.json_files import read_json

            return read_json(files, self.options, {**wanted, **self.declared.types}, self.notes)
        if self._format == "xlsx":
            from cupola.fileio.formats.xlsx import read_workbook as read
        else:
            read = {"parquet": read_parquet, "arrow": read_arrow}.get(self._format, read_delimited)
        return [read(file, self.options, self.notes) for file in files]

    def _counted(self, source: FileSource) -> FileSource:
        def chunks() -> Iterator[ColumnBlock]:
            self.row_counts[source.path] = 0
            for chunk in source.chunks():
                self.row_counts[source.path] += len(chunk.columns[0])
                yield chunk

        if not source.fields:
            raise CupolaError(f"{source.path} has no columns. Leave it out.")
        return replace(source, chunks=chunks)

    def _named(self, sources: Sequence[FileSource]) -> list[FileSource]:
        """Apply --rename, and give a name to every column that lacks one."""
        renames = dict(map(_old_and_new, self.options.rename or ()))
        known = dict.fromkeys(field.name for source in sources for field in source.fields)
        numbers = map(str, range(1, 1 + max(len(source.fields) for source in sources)))
        if unknown := renames.keys() - known.keys() - set(numbers):
            old = min(unknown)
            raise CupolaError(
                f"--rename names {old!r}, which {self.path} lacks."
                + (did_you_mean(old, known) or f" It has {listed(known)}.")
            )
        by_number = {old: new for old, new in renames.items() if old not in known}
        named = []
        for source in sources:
            fields = []
            for position, field in enumerate(source.fields):
                name = by_number.get(str(position + 1)) or renames.get(field.name, field.name)
                if not name:
                    self._unnamed.add(name := f"_c{position}")
                fields.append(field.with_name(name))
            _check_distinct([field.name for field in fields], source)
            named.append(replace(source, fields=fields))
        return named


def _with_null_columns(source: FileSource, names: Sequence[str]) -> FileSource:
    def chunks() -> Iterator[ColumnBlock]:
        for columns, locate in source.chunks():
            yield ColumnBlock([*columns, *[pa.nulls(len(columns[0]))] * len(names)], locate)

    fields = [*source.fields, *(pa.field(name, pa.null()) for name in names)]
    return replace(source, fields=fields, chunks=chunks)


def _in_order(source: FileSource, names: Sequence[str]) -> FileSource:
    """Put these columns first, since Spark's `union` goes by position."""
    ranks = {name: rank for rank, name in enumerate(names)}
    fields = source.fields
    order = sorted(range(len(fields)), key=lambda at: ranks.get(fields[at].name, len(ranks)))

    def chunks() -> Iterator[ColumnBlock]:
        for columns, locate in source.chunks():
            yield ColumnBlock([columns[at] for at in order], locate)

    return replace(source, fields=[fields[at] for at in order], chunks=chunks)


def _old_and_new(rename: str) -> tuple[str, str]:
    old, _, new = rename.rpartition("=")
    if not (old and new):
        raise CupolaError(f"--rename takes OLD=NEW or NUMBER=NEW; got {rename!r}.")
    return old, new


def _check_distinct(names: Sequence[str], source: FileSource) -> None:
    seen: dict[str, int] = {}
    for number, name in enumerate(names, 1):
        if (first := seen.setdefault(name.lower(), number)) != number:
            place = f"on line {source.header_line} " if source.header_line else ""
            case = "" if names[first - 1] == name else " to Spark, which ignores case"
            raise CupolaError(
                f"Columns {first} and {number} {place}of {source.path}, {names[first - 1]!r} and "
                f"{name!r}, have the same name{case}. Pass --rename {number}=NEW_NAME."
            )
