"""Defines what Cupola needs of an outside table, whatever its format."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa

from cupola.catalog.details import LinkRecord
from cupola.catalog.records import LinkedFile
from cupola.core.errors import CupolaError
from cupola.data import storage
from cupola.data.checksums import checksum_of
from cupola.data.nested_types import leaf_types
from cupola.data.parquet import open_parquet
from cupola.data.schema import Schema


@dataclass(frozen=True)
class Footer:
    """Holds what a Parquet file's footer says."""

    schema: pa.Schema
    rows: int
    checksum: int
    int96_columns: frozenset[str]


class SourceTable(ABC):
    """Reads the state that an outside table had when it was opened.

    Opening is cheap, and sets the attributes below. Files are listed only if the table has moved.
    """

    format: str
    table_id: str
    version: str
    digest: str

    def __init__(self, uri: str) -> None:
        self.uri = uri
        self._footers: dict[str, Footer] = {}

    @abstractmethod
    def files(self) -> list[LinkedFile]:
        """List the data files, with the facts that are known without opening them."""

    @abstractmethod
    def schema(self, earlier: Schema | None, earlier_files: Sequence[LinkedFile]) -> Schema:
        """Return the table's schema. Some of its files are known to have had an earlier one."""

    def column_ids(self) -> dict[str, str]:
        """Return what tells each column from an earlier one of its name."""
        return {}

    def appended_since(self, earlier: LinkRecord) -> list[LinkedFile] | None:
        """List the files appended since then, if the history proves that no other row changed."""
        return None

    @abstractmethod
    def read(self, schema: Schema, files: Sequence[LinkedFile]) -> Iterator[pa.RecordBatch]:
        """Read the rows of the table, which has these files, as its own library does."""

    def read_appended(
        self, schema: Schema, files: Sequence[LinkedFile], earlier: LinkRecord
    ) -> Iterator[pa.RecordBatch] | None:
        """Read only the files that were appended, or return None if that cannot be done."""
        return self.read(schema, files)

    def why_not_in_place(self, schema: Schema, files: Sequence[LinkedFile]) -> str | None:
        """Say why reading these files as plain Parquet would go wrong, in Spark or in Arrow."""
        wanted = dict(schema.plain_types)
        by_lower_case = {name.lower(): name for name in wanted}
        without_zone = {name for name, kind in schema.types.items() if "timestamp_ntz" in kind}
        for field in (field for each in self.file_schemas(files) for field in each):
            if (name := by_lower_case.get(field.name.lower())) is None:
                continue
            if name != field.name:
                return f"some files spell the column {name!r} as {field.name!r}"
            if not _reads_as(field, wanted[name], name in without_zone):
                return f"some files hold the column {name!r} as {field.type}"
        return None

    def described(self, files: Sequence[LinkedFile]) -> list[LinkedFile]:
        """Return the files with the row counts and checksums of their footers."""
        pairs = zip(files, self.footers(files), strict=True)
        return [replace(file, rows=footer.rows, checksum=footer.checksum) for file, footer in pairs]

    def footers(self, files: Iterable[LinkedFile]) -> list[Footer]:
        """Return the files' footers, reading each only once."""
        locations = [file.location for file in files]
        unread = [location for location in locations if location not in self._footers]
        read = storage.in_parallel(self._read_footer, unread)
        self._footers.update(zip(unread, read, strict=True))
        return [self._footers[location] for location in locations]

    def file_schemas(self, files: Iterable[LinkedFile]) -> list[pa.Schema]:
        """Return the files' distinct schemas. Field ids count, and other metadata does not."""
        schemas = (footer.schema.remove_metadata() for footer in self.footers(files))
        return list({schema.serialize().to_pybytes(): schema for schema in schemas}.values())

    def _read_footer(self, location: str) -> Footer:
        try:
            with open_parquet(location) as parquet:
                int96 = frozenset(c.path for c in parquet.schema if c.physical_type == "INT96")
                checksum = checksum_of(location, is_table=True)
                return Footer(parquet.schema_arrow, parquet.metadata.num_rows, checksum, int96)
        except (pa.ArrowException, OSError) as error:
            raise CupolaError(
                f"Cannot read {location}, of the table {self.uri}, as Parquet: {error}\n"
                "If it is being written, wait and run this again."
            ) from error


def _reads_as(field: pa.Field, wanted: str, is_without_zone: bool) -> bool:
    """Tell whether Spark and Arrow both read a file's column as the type that is wanted."""
    for leaf in leaf_types(field.type):
        if pa.types.is_timestamp(leaf) and (leaf.unit == "ns" or (leaf.tz and is_without_zone)):
            return False
        if pa.types.is_unsigned_integer(leaf) or leaf in (pa.null(), pa.float16()):
            return False
    try:
        return Schema.from_arrow(pa.schema([field])).plain_types == [(field.name, wanted)]
    except CupolaError:
        return False
