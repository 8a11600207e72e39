"""A user's file or folder, read into a staging area."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from cupola.catalog.entries import Staged
from cupola.catalog.formats.column import Wanted
from cupola.catalog.formats.columnar import read_delta, read_parquet
from cupola.catalog.formats.conversion import Conversion, TypesChanged
from cupola.catalog.formats.delimited import read_delimited
from cupola.catalog.formats.folders import data_files, joined
from cupola.catalog.formats.json_lines import read_json_lines
from cupola.catalog.formats.naming import Format, is_compressed, is_delta_table
from cupola.catalog.formats.options import ReadOptions
from cupola.catalog.formats.source import Notes, Source, check_width
from cupola.catalog.formats.streams import format_of
from cupola.catalog.staging import StagingArea
from cupola.core.errors import CupolaError, did_you_mean, listed
from cupola.core.schema import Schema
from cupola.core.view import DatasetView


class Reader:
    """`notes` holds what the user should be told, once the rows are read."""

    def __init__(self, path: Path, options: ReadOptions) -> None:
        if (options.skip_lines or 0) < 0:
            raise CupolaError("--skip-lines takes a count of lines: 0 or more.")
        self.notes = Notes()
        self._path, self._options = path, options
        self.files: list[Path] = []
        """Those in a folder that decide its rows."""
        self._unnamed: set[str] = set()
        self._source = self._open()
        check_width(len(self._source.fields), path)

    def stage(self, area: StagingArea, appended_to: Schema | None = None) -> Staged:
        """Rows for an append must have every stored column, and take its type."""
        wanted = {field.name: field.type for field in (appended_to or Schema()).to_arrow()}
        names = {field.name for field in self._source.fields}
        if absent := [name for name in wanted if name not in names]:
            raise CupolaError(
                f"Cannot append: {self._path} lacks the stored column(s) {listed(absent)}."
                f"{did_you_mean(absent[0], names - set(wanted))} "
                "Match the names with --rename, or replace the dataset."
            )
        return self._write(area, self._conversion(wanted))

    def view(self, scratch: StagingArea, wanted: Mapping[str, Wanted]) -> DatasetView:
        """For rows that are not kept. A Parquet file that needs no change is read in place."""
        path = self._path
        is_plain = path.is_file() and not is_compressed(path) and self._options == ReadOptions()
        if is_plain and format_of(path) == "parquet" and not self._unnamed:
            with suppress(CupolaError):  # A type that Spark lacks may yet be converted.
                return DatasetView.of_files([path])
        return scratch.view(self._write(scratch, self._conversion(wanted)))

    def _conversion(self, wanted: Mapping[str, Wanted]) -> Conversion:
        return Conversion(self._source, wanted, self._unnamed, self._options, self.notes)

    def _write(self, area: StagingArea, conversion: Conversion) -> Staged:
        while True:
            try:
                return area.write_arrow(conversion.rows())
            except TypesChanged:
                area.discard()
            except pa.ArrowException as error:
                raise CupolaError(
                    f"Cannot store {self._path}: {error}. Convert that column first."
                ) from error

    def _open(self) -> Source:
        path = self._path
        if is_delta_table(path):
            self.files = sorted((path / "_delta_log").glob("*.json"))
            [source] = self._named([read_delta(path)])
        elif path.is_dir():
            shared, self.files = data_files(path, self.notes)
            parts = self._named(self._read_files(shared, self.files))
            source = joined(path, parts, self.notes)
        elif not path.is_file():
            raise CupolaError(f"There is no file or folder {path}. Check the path.")
        elif (kind := format_of(path)) and kind != "delta":
            [source] = self._named(self._read_files(kind, [path]))
        else:
            raise CupolaError(
                f"Cannot tell the format of {path}. Name it .csv, .tsv, .txt, .parquet, .jsonl or "
                ".xlsx, with any compression after that; or import it with --raw."
            )
        return source

    def _read_files(self, kind: Format, files: Sequence[Path]) -> list[Source]:
        read: Callable[[Path, ReadOptions, Notes], Source]
        if kind == "jsonl":
            return read_json_lines(files, self._options, self.notes)
        if kind == "xlsx":
            from cupola.catalog.formats.workbook import read_workbook as read
        else:
            read = read_parquet if kind == "parquet" else read_delimited
        return [read(file, self._options, self.notes) for file in files]

    def _named(self, sources: Sequence[Source]) -> list[Source]:
        """With --rename applied, and a name for every column."""
        renames = dict(map(_old_and_new, self._options.rename or ()))
        known = dict.fromkeys(field.name for source in sources for field in source.fields)
        numbers = map(str, range(1, 1 + max(len(source.fields) for source in sources)))
        for old in renames.keys() - known.keys() - set(numbers):
            raise CupolaError(
                f"--rename names {old!r}, which {self._path} lacks."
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


def _old_and_new(rename: str) -> tuple[str, str]:
    old, _, new = rename.rpartition("=")
    if not (old and new):
        raise CupolaError(f"--rename takes OLD=NEW or NUMBER=NEW; got {rename!r}.")
    return old, new


def _check_distinct(names: Sequence[str], source: Source) -> None:
    seen: dict[str, int] = {}
    for number, name in enumerate(names, 1):
        if (first := seen.setdefault(name.lower(), number)) != number:
            place = f"on line {source.header_line} " if source.header_line else ""
            case = "" if names[first - 1] == name else " to Spark, which ignores case"
            raise CupolaError(
                f"Columns {first} and {number} {place}of {source.path}, {names[first - 1]!r} and "
                f"{name!r}, have the same name{case}. Pass --rename {number}=NEW_NAME."
            )
