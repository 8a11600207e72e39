"""Reads a Parquet file, or a folder of them, as an input."""

import json
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import date

import pyarrow as pa

from cupola.catalog.formatting import counted
from cupola.catalog.records import LinkedFile
from cupola.core.digests import text_digest
from cupola.core.errors import ConflictError, CupolaError, NotFoundError, listed
from cupola.data.arrow_types import common_field
from cupola.data.dataset_view import DatasetView, RowRange
from cupola.data.hive_folders import is_hidden, partition_values
from cupola.data.schema import Schema
from cupola.fileio.digest import is_settled, stat_key
from cupola.fileio.folders import refuse_logged
from cupola.fileio.formats.parquet import SPARK_SCHEMA, refuse_spark_intervals
from cupola.fileio.user_paths import UserPath, user_path, walk
from cupola.links.table import Footer, SourceTable

# These are in seconds. A disk's clock soon moves on, but a store keeps times to the second.
_PAUSES = (0, 0.03, 1, 1.1)


class ParquetSource(SourceTable):
    """Reads the files that a folder has, as Spark would: all but the hidden and the empty.

    A file may be written again under its name, so each is also known by its time of change.
    """

    format = "parquet"

    def __init__(self, uri: str) -> None:
        super().__init__(uri)
        self.table_id = uri  # Which folders hold partition values depends on it.
        self._files = _settled_files(uri)
        if not self._files:
            raise NotFoundError(
                f"There is no table at {uri}. Check the location, or to write a table there, link "
                "it with --publish."
            )
        self.digest = text_digest(json.dumps([(f.location, f.state) for f in self._files]))
        self.version = f"listing {self.digest[:8]} of {counted(len(self._files), 'file')}"

    def files(self) -> list[LinkedFile]:
        """List the files by name."""
        return self._files

    def described(self, files: Sequence[LinkedFile]) -> list[LinkedFile]:
        """Also give each file the values in its folders' names, of the columns that it lacks."""
        pairs = zip(super().described(files), self.footers(files), strict=True)
        return [replace(file, constants=self._partition(file, footer)) for file, footer in pairs]

    def schema(self, earlier: Schema | None, earlier_files: Sequence[LinkedFile]) -> Schema:
        """Merge the files' schemas, and infer the types of the partition columns."""
        table = user_path(self.uri)
        refuse_logged(table.parents, table)
        known = {(file.location, file.state) for file in earlier_files}
        if not known <= {(file.location, file.state) for file in self._files}:
            earlier, earlier_files, known = None, (), set()
        new = self.described([f for f in self._files if (f.location, f.state) not in known])
        values: dict[str, set[str | None]] = {}
        for name, value in (pair for file in [*earlier_files, *new] for pair in file.constants):
            values.setdefault(name, set()).add(value)
        fields = [f for f in earlier.to_arrow() if f.name not in values] if earlier else []
        for file, footer in zip(new, self.footers(new), strict=True):
            fields += _fields_of(file, footer)
        fields += [pa.field(name, _partition_type(texts)) for name, texts in values.items()]
        by_name: dict[str, dict[pa.DataType, pa.Field]] = {}
        for field in fields:
            by_name.setdefault(field.name, {})[field.type] = field
        try:
            return Schema.from_arrow(pa.schema(map(self._merged, by_name.values())))
        except CupolaError:
            if not earlier:
                raise
            return self.schema(None, ())  # The earlier schema has text where all values were null.

    def read(self, schema: Schema, files: Sequence[LinkedFile]) -> Iterator[pa.RecordBatch]:
        """Read the files in the types of the schema."""
        ranges = [RowRange(f.location, 0, f.rows, f.constants) for f in self.described(files)]
        yield from (DatasetView.reader(ranges, schema.to_arrow()))
        check_as_listed(self.uri, files)

    def _merged(self, versions: dict[pa.DataType, pa.Field]) -> pa.Field:
        fields = list(versions.values())
        try:
            return common_field(fields)
        except pa.ArrowException as error:
            raise CupolaError(
                f"Column {fields[0].name!r} has the types {listed(map(str, versions))} in "
                f"different files of {self.uri}. Write them with one type."
            ) from error

    def _partition(self, file: LinkedFile, footer: Footer) -> tuple[tuple[str, str | None], ...]:
        folders = file.location.removeprefix(self.uri).split("/")[:-1]
        return tuple(
            (name, value or None)
            for name, value in partition_values(folders).items()
            if name not in footer.schema.names
        )


def check_as_listed(uri: str, files: Sequence[LinkedFile]) -> None:
    """Raise `ConflictError` if one of a table's files was written again or removed."""
    now = {str(file): stat_key(file) for file in _data_files(user_path(uri))}
    if changed := [file.location for file in files if now.get(file.location) != file.state]:
        raise ConflictError(
            f"{changed[0]} was replaced, touched or removed after Cupola recorded it, so that "
            f"version of {uri} can no longer be read. To read the table as it is now, run this "
            "again, with the alias linked and with no version number."
        )


def _fields_of(file: LinkedFile, footer: Footer) -> list[pa.Field]:
    """Return a file's columns in the types that a dataset has, except those that are all null."""
    spark_schema = json.loads((footer.schema.metadata or {}).get(SPARK_SCHEMA, "{}"))
    refuse_spark_intervals(spark_schema.get("fields", ()), file.location)
    stored = Schema.from_arrow(footer.schema).to_arrow()
    fields = []
    for written, field in zip(footer.schema, stored, strict=True):
        if field.name in footer.int96_columns and pa.types.is_timestamp(field.type):
            field = field.with_type(pa.timestamp("us", "UTC"))  # These are instants, as in Spark.
        fields.append(written if pa.types.is_null(written.type) else field)
    return fields


def _partition_type(values: set[str | None]) -> pa.DataType:
    """Choose a type that gives back each folder's name as it is written, so `007` stays text."""
    texts = [value for value in values if value is not None]
    if texts and all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", text) for text in texts):
        return pa.int64()
    with suppress(ValueError):
        if texts and all(date.fromisoformat(text).isoformat() == text for text in texts):
            return pa.date32()
    return pa.string()


def _settled_files(uri: str) -> list[LinkedFile]:
    """List the files once the clock has moved on, so that a later write changes their times."""
    for pause in _PAUSES:
        time.sleep(pause)
        files = _data_files(user_path(uri))
        if all(map(is_settled, files)):
            break
    return [
        LinkedFile(str(file), facts.st_size, 0, modified=facts.st_mtime_ns // 10**6, state=key)
        for file, key, facts in ((file, stat_key(file), file.stat()) for file in files)
    ]


def _data_files(table: UserPath) -> list[UserPath]:
    found = [table] if table.is_file() else []
    for folder, folders, names in walk(table) if table.is_dir() else ():
        refuse_logged([folder], table)
        folders[:] = sorted(name for name in folders if not is_hidden(name))
        found += [folder / name for name in sorted(names) if not is_hidden(name)]
    return [file for file in found if file.stat().st_size]
