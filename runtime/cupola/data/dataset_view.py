"""Reads one version of a dataset from its files, with no catalog."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self
from uuid import uuid4

from cupola.core.errors import CupolaError
from cupola.core.notebook import html_facts
from cupola.data import storage
from cupola.data.checksums import check_intact, damaged, is_intact
from cupola.data.schema import Schema

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa
    from pyspark.sql import DataFrame, SparkSession


class RowRange(NamedTuple):
    """Names the rows of a Parquet file from `start` up to, but not including, `stop`."""

    file: str
    start: int
    stop: int
    constants: tuple[tuple[str, str | None], ...] = ()
    """Gives, as text, the columns that have one value in the whole file, such as a partition's."""


@dataclass(frozen=True)
class DatasetView:
    """Reads one version of a dataset as pandas, Arrow or Spark, from its Parquet files.

    Older files may lack columns that an append added, which then read as nulls.

    Example:
        >>> view = DatasetView.of_files([Path("flights.parquet")])
        >>> first_rows = view.head(5).to_pandas()
    """

    row_ranges: tuple[RowRange, ...] = ()
    schema: Schema = Schema()  # noqa: RUF009 - it is frozen
    entries: tuple[tuple[str, str], ...] = ()
    """Every file, Parquet or not: its path in the dataset, and where it is."""
    first_transaction: str | None = None
    is_partial: bool = False
    """Whether it lacks the rows that an earlier incremental run has seen."""
    checksums: Mapping[str, int | None] = field(default_factory=dict, compare=False)
    """The stored checksum of each file, by its location."""
    sizes: Mapping[str, int] = field(default_factory=dict, compare=False)
    """The size in bytes of each file, by its location, where the catalog knows it."""
    modified: Mapping[str, int] = field(default_factory=dict, compare=False)
    """When each file was committed, in milliseconds since 1970, by its location."""
    cache: Path | None = field(default=None, compare=False)
    """The folder for local copies of the files that are in an object store."""

    @classmethod
    def of_files(cls, files: Sequence[Path | str], schema: Schema | None = None) -> Self:
        """Make a view of whole Parquet files. The schema is the first file's unless given."""
        from cupola.data.parquet import open_parquet

        row_ranges = tuple(
            RowRange(
                f if isinstance(f, str) else str(f.resolve()), 0, open_parquet(f).metadata.num_rows
            )
            for f in files
        )
        return cls(row_ranges, schema or Schema.from_arrow(open_parquet(files[0]).schema_arrow))

    @staticmethod
    def of_input(data: Any, mode: str | None = None) -> DatasetView | None:
        """Return the view of a transform's input, or of a DataFrame that is exactly that input."""
        if hasattr(type(data), "filesystem") and hasattr(type(data), "read"):
            data = data.read(mode)
        view = getattr(data, "__dict__", {}).get("_cupola_view", data)
        return view if isinstance(view, DatasetView) else None

    @property
    def files(self) -> list[str]:
        """List the locations of the Parquet files, in the order of their rows."""
        return [part.file for part in self.row_ranges]

    @property
    def rows(self) -> int:
        """Return the number of rows, without reading any file."""
        return sum(part.stop - part.start for part in self.row_ranges)

    def __repr__(self) -> str:
        return f"<dataset of {self.rows:,} rows: {', '.join(self.schema.types)}>"

    def _repr_html_(self) -> str:
        from cupola.data.display import rows_html

        if not (types := self.schema.types):
            return html_facts("No columns", {"files": [path for path, _ in self.entries]})
        sample = self.sample(10)
        unread = [name for name in types if name not in sample.column_names]
        title = f"{self.rows:,} rows, {len(types):,} columns"
        return html_facts(title, {"only Spark reads": unread}) + rows_html(sample, types)

    def verified(self, *, reads_copies: bool = False) -> Self:
        """Verify each file's footer and return this view, or raise `CupolaError`.

        A damaged footer can read as fewer rows, or as a column of nulls, with no error. A caller
        that reads through the cache whenever the files fit there says so with `reads_copies`. An
        object that is there already then costs no request.
        """
        trusts_cache = reads_copies and self.is_remote and self.fits_in_cache()

        def verify(part: RowRange) -> None:
            if trusts_cache and storage.is_cached(self._cache_key(part.file), self.cache):
                return
            check_intact(part.file, True, self.checksums[part.file])
            if self.checksums[part.file] is None:
                self._check_footer_with_no_checksum(part.file, part.stop)

        stored = [part for part in self.row_ranges if part.file in self.checksums]
        storage.in_parallel(verify, stored, only_if=self.is_remote)
        return self

    @property
    def is_remote(self) -> bool:
        """Tell whether any of the Parquet files is in an object store."""
        return any(map(storage.is_remote, self.files))

    def local_copy(self, file: str) -> Path:
        """Return a verified local path for one of the files, which lasts until the process ends."""
        return self._local_copy(file, is_table=file in self.files)

    def fits_in_cache(self) -> bool:
        """Tell whether `on_local_disk` would keep the cache within its limit."""
        if not (remote := self._remote_files()):
            return True
        sizes = storage.in_parallel(storage.size, unknown := remote - self.sizes.keys())
        known = {**self.sizes, **dict(zip(unknown, sizes, strict=True))}
        return storage.fits_in_cache({self._cache_key(f): known[f] for f in remote}, self.cache)

    def on_local_disk(self) -> Self:
        """Return the same rows and files, with those in an object store copied to the cache."""
        if not (remote := sorted(self._remote_files())):
            return self
        tables = set(self.files)
        paths = storage.in_parallel(lambda file: self._local_copy(file, file in tables), remote)
        copies = dict(zip(remote, map(str, paths), strict=True))
        return replace(
            self,
            row_ranges=tuple(r._replace(file=copies.get(r.file, r.file)) for r in self.row_ranges),
            entries=tuple((path, copies.get(file, file)) for path, file in self.entries),
            checksums={copies.get(file, file): crc for file, crc in self.checksums.items()},
            sizes={copies.get(file, file): size for file, size in self.sizes.items()},
            modified={copies.get(file, file): time for file, time in self.modified.items()},
        )

    def without(self, earlier: DatasetView) -> DatasetView:
        """Return a view of only the files that were added since an earlier version."""
        seen = {file for _, file in earlier.entries}
        row_ranges = tuple(part for part in self.row_ranges if part.file not in seen)
        entries = tuple(entry for entry in self.entries if entry[1] not in seen)
        return replace(self, row_ranges=row_ranges, entries=entries, is_partial=bool(earlier.rows))

    def followed_by(self, later: DatasetView) -> DatasetView:
        """Return a view of these rows with those of `later` appended."""
        schema = self.schema.extended_by(later.schema)
        row_ranges, entries = self.row_ranges + later.row_ranges, self.entries + later.entries
        return DatasetView(
            row_ranges,
            schema,
            entries,
            checksums={**self.checksums, **later.checksums},
            sizes={**self.sizes, **later.sizes},
            modified={**self.modified, **later.modified},
            cache=self.cache or later.cache,
        )

    def arrow_dataset(self) -> Any:
        """Return an Arrow object for DuckDB to scan, without the columns that only Spark reads.

        DuckDB needs at least one column, so a dataset with none gets a placeholder.
        """
        import pyarrow as pa
        from pyarrow import dataset

        readable = replace(self, schema=self.schema.without_spark_only_columns())
        schema = readable.schema.to_arrow() or pa.schema({"no columns": pa.bool_()})
        if not self.row_ranges:
            return schema.empty_table()
        if self.is_remote and not self.fits_in_cache():
            return _ArrowStream(readable)
        readable = readable.on_local_disk()
        if readable._check_for_scanning(checksums=False):
            return _ArrowStream(readable)
        checked = dataset.ParquetFileFormat(page_checksum_verification=True)
        return dataset.dataset(readable.files, schema, checked)

    def files_to_scan(self, scratch: Path) -> list[str]:
        """List verified files that any library reads rightly. Some may be copies in `scratch`."""
        from cupola.data.parquet import write_parquet

        self.schema.check_readable_without_spark()
        schema, copies, local = self.schema.to_arrow(), {}, self.on_local_disk()
        for part in local._check_for_scanning(checksums=True):
            scratch.mkdir(parents=True, exist_ok=True)
            copies[part.file] = copy = scratch / f"{uuid4().hex}.parquet"
            write_parquet(self.reader([part], schema), schema, copy)
        return [str(copies.get(file, file)) for file in local.files]

    def dataframe(self, spark: SparkSession) -> DataFrame:
        """Return the rows as a Spark DataFrame of this session."""
        from cupola.spark.reading import read_dataframe

        return read_dataframe(self, spark)

    def pandas(self) -> pd.DataFrame:
        """Read all the rows into a pandas DataFrame.

        Raises:
            CupolaError: A file is corrupt, or a column holds what pandas cannot.
        """
        from cupola.data.pandas_conversion import to_pandas

        return to_pandas(self.arrow())

    def arrow(self) -> pa.Table:
        """Read all the rows into an Arrow table.

        Raises:
            CupolaError: A file is corrupt, or a column has a type that only Spark can read.
        """
        return self.batches().read_all()

    def head(self, rows: int) -> pa.Table:
        """Read the first `rows` rows into an Arrow table, opening only the files that hold them."""
        first = replace(self, row_ranges=tuple(next(self.split_rows(rows), ())))
        for file in first.files:
            check_intact(file, True, self.checksums.get(file))
        return first.arrow()

    def sample(self, rows: int) -> pa.Table:
        """Return the first rows to show, without the columns that only Spark reads."""
        import pyarrow as pa

        from cupola.data.out_of_range_dates import displayable

        first = replace(self, schema=self.schema.without_spark_only_columns()).head(rows)
        return pa.table(list(map(displayable, first.columns)), first.column_names)

    def batches(self) -> pa.RecordBatchReader:
        """Stream the rows as Arrow batches, so that they need not all fit in memory."""
        self.schema.check_readable_without_spark()
        return self.reader(self.row_ranges, self.schema.to_arrow())

    def split_rows(self, rows: int) -> Iterator[list[RowRange]]:
        """Split all the rows, in order, into parts of `rows` rows. The last may be smaller."""
        part: list[RowRange] = []
        room = rows
        for whole in self.row_ranges:
            start, stop = whole.start, whole.stop
            while start < stop:
                taken = min(room, stop - start)
                part.append(whole._replace(start=start, stop=start + taken))
                start, room = start + taken, room - taken
                if not room:
                    yield part
                    part, room = [], rows
        if part:
            yield part

    @staticmethod
    def reader(row_ranges: Sequence[RowRange], schema: pa.Schema) -> pa.RecordBatchReader:
        """Stream these row ranges in the columns and types of `schema`."""
        import pyarrow as pa

        from cupola.data.parquet import read_rows

        batches = (
            batch
            for file, start, stop, constants in row_ranges
            for batch in read_rows(file, start, stop, schema, dict(constants))
        )
        return pa.RecordBatchReader.from_batches(schema, batches)

    def _remote_files(self) -> set[str]:
        return set(filter(storage.is_remote, [*self.files, *(file for _, file in self.entries)]))

    def _cache_key(self, file: str) -> str:
        """Identify a file's contents. One that is not ours may be replaced under its name."""
        if file in self.sizes and file in self.modified:
            return f"{file} {self.sizes[file]} {self.modified[file]}"
        if file in self.checksums:
            return file
        return f"{file} {storage.file_info(file)}"

    def _local_copy(self, file: str, is_table: bool) -> Path:
        from cupola.data.page_checksums import has_sound_pages

        def verify(copy: Path) -> None:
            checksum, size = self.checksums.get(file), copy.stat().st_size
            if size != self.sizes.get(file, size) or not is_intact(copy, is_table, checksum):
                raise damaged(file)
            if is_table and checksum is not None and not has_sound_pages(copy):
                raise damaged(file)

        if not storage.is_remote(file):
            return Path(file)
        try:
            return storage.local_copy(file, self.cache, verify, self._cache_key(file))
        except FileNotFoundError:
            raise damaged(file) from None

    def _check_footer_with_no_checksum(self, file: str, rows: int) -> None:
        """Check a footer against the row count and columns, which is all that format 1 kept."""
        import pyarrow as pa

        from cupola.data.parquet import open_parquet

        with suppress(pa.ArrowException, OSError, ValueError), open_parquet(file) as parquet:
            names = set(parquet.schema_arrow.names)
            if parquet.metadata.num_rows == rows and names <= self.schema.types.keys():
                return
        raise CupolaError(f"{file} is missing, or its footer is corrupt. Restore or rebuild it.")

    def _check_for_scanning(self, checksums: bool) -> list[RowRange]:
        """Verify the pages for another library, and list the row_ranges that it would misread."""
        from cupola.data.page_checksums import check_pages
        from cupola.data.parquet import needs_conversion, open_parquet

        schema, misread = self.schema.to_arrow(), []
        for part in self.row_ranges:
            with open_parquet(part.file) as parquet:
                check_pages(part.file, parquet.metadata, checksums)
                if part.constants or needs_conversion(parquet, schema):
                    misread.append(part)
        return misread


@dataclass(frozen=True)
class _ArrowStream:
    """Streams a view's rows from the start each time that DuckDB scans it."""

    view: DatasetView

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self.view.batches().__arrow_c_stream__(requested_schema)
