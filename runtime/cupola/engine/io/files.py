"""Gives access to a dataset's files, also on executors."""

from __future__ import annotations

import re
import time
from collections.abc import Iterator
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import cached_property, partial
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import IO, TYPE_CHECKING, Any, NamedTuple
from uuid import uuid4

import pyarrow as pa
import pyarrow.parquet as pq

from cupola.catalog.staging import TABLE_COPY
from cupola.core.conf import scratch_folder
from cupola.core.errors import CupolaError, did_you_mean
from cupola.data import storage
from cupola.data.checksums import damaged, is_intact
from cupola.data.dataset_view import DatasetView
from cupola.data.page_checksums import check_pages
from cupola.data.schema import Schema
from cupola.engine.io.tables_as_files import TableAsFiles
from cupola.engine.io.uploads import open_for_upload
from cupola.spark.capabilities import capabilities
from cupola.spark.locations import file_uri, folder_uri, without_globs
from cupola.spark.part_names import is_attempt
from transforms.api import FileStatus

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

_STATUS_COLUMNS = pa.schema({"path": pa.string(), "size": pa.int64(), "modified": pa.int64()})


class Scratch(NamedTuple):
    """Names the places for a job's temporary files, which are deleted when it ends."""

    folder: Path
    location: str
    """It is in the storage, which every executor reaches."""

    def file(self, name: str) -> Path:
        """Return a path in the local folder, which is created."""
        self.folder.mkdir(parents=True, exist_ok=True)
        return self.folder / name


def own_files(folder: str) -> list[storage.ListedFile]:
    """List the files that a transform's own code has written to an output's folder."""
    return [
        file
        for file in storage.list_files(folder)
        if not (file.path.startswith(f"{TABLE_COPY}/") or is_attempt(folder, file.path))
    ]


class FileSystem:
    """Lists and opens a dataset's files. It pickles, so Spark tasks can use it."""

    def __init__(
        self,
        alias: str,
        view: DatasetView,
        scratch: Scratch | Path,
        written: str | Path | None = None,
        spark: SparkSession | None = None,
        table: TableAsFiles | None = None,
    ) -> None:
        """Show a view's files. New files go to `written`; without it, they are read-only."""
        self._table = table
        self._alias, self._view, self._spark = alias, view, spark
        self._scratch = Scratch(scratch, str(scratch)) if isinstance(scratch, Path) else scratch
        self._written = str(written) if written else None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_spark": None}

    def ls(
        self, glob: str | None = None, regex: str = ".*", show_hidden: bool = False
    ) -> Iterator[FileStatus]:
        """Yield the path, size and modification time of each matching file, in order of path.

        Args:
            glob: A pattern for the whole path, in which `**` matches any number of folders.
            regex: A regular expression that must match at the start of the path.
            show_hidden: Whether to include paths with a part that begins with `.` or `_`.

        Raises:
            CupolaError: The files that the pattern is meant for were imported as a table.

        Example:
            paths = [file.path for file in raw.filesystem().ls("**/*.csv")]
        """
        new = {file.path: file for file in own_files(self._written)} if self._written else {}

        def is_wanted(path: str) -> bool:
            parts = path.split("/")
            is_shown = show_hidden or not any(part[0] in "._" for part in parts)
            matches_glob = not glob or _matches(parts, glob.split("/"))
            return bool(is_shown and re.match(regex, path) and matches_glob)

        paths = sorted(filter(is_wanted, self._stored.keys() | new.keys()))
        if self._table:
            self._table.check_listing(glob or regex, bool(paths))
        for path in paths:
            if file := new.get(path):
                yield FileStatus(path, file.size, file.modified_ns // 1_000_000)
            else:
                yield self._status(path)

    def files(
        self,
        glob: str | None = None,
        regex: str = ".*",
        show_hidden: bool = False,
        packing_heuristic: str | None = None,
    ) -> DataFrame:
        """Return what `ls` lists as a Spark DataFrame of `path`, `size` and `modified`.

        The largest files are dealt out first, whatever `packing_heuristic` says, so that tasks get
        equal work.
        """
        if not self._spark:
            raise CupolaError(
                "files() needs Spark, which a task or a lightweight transform lacks. Use ls()."
            )
        from cupola.spark.reading import file_partitions, frame_of_rows

        found = sorted(self.ls(glob, regex, show_hidden), key=lambda file: -file.size)
        wanted = file_partitions(self._spark, [file.size for file in found])
        count = max(1, min(len(found), max(wanted, capabilities(self._spark).parallelism)))
        parts = [found[start::count] for start in range(count)]
        return frame_of_rows(self._spark, parts, Schema.from_arrow(_STATUS_COLUMNS))

    def open(self, path: str, mode: str = "r", **options: Any) -> IO[Any]:
        """Open one of the dataset's files.

        Args:
            path: The file's path within the dataset.
            mode: A mode of the built-in `open`.
            **options: Further arguments of the built-in `open`. Text defaults to UTF-8.

        Raises:
            FileNotFoundError: There is no such file to read.
            CupolaError: The path leaves the dataset, or the mode writes to read-only files.

        Example:
            with out.filesystem().open("notes.txt", "w") as file:
                file.write("done")
        """
        name = self._inside(path)
        if "b" not in mode:
            options.setdefault("encoding", "utf-8")
        if not set(mode) & set("wax+"):
            file = self._find(name)
            if self._table and "b" not in mode:
                self._table.check_not_converted(f"opening {name}")
            return self._open_to_read(file, mode, options)
        if not self._written:
            raise CupolaError(f"These files of {self._alias} are read-only. Write to an output.")
        target = storage.join(self._written, name)
        if "x" in mode and storage.exists(target):
            raise FileExistsError(f"{self._alias} has a file {name!r} already.")
        keeps = "r" in mode or ("a" in mode and (name in self._stored or storage.exists(target)))
        source = self._find(name) if keeps else None
        if storage.is_remote(target):
            fill = partial(self._fetch, source) if source else None
            return open_for_upload(target, mode, options, fill)
        Path(target).parent.mkdir(parents=True, exist_ok=True)
        if source and source != target:
            self._fetch(source, Path(target))  # Stored files never change.
        return Path(target).open(mode, **options)

    @cached_property
    def hadoop_path(self) -> str:
        """Return a folder for Spark's readers. For an output, it holds this job's own files."""
        if self._table:
            self._table.check_not_converted("hadoop_path")
        purpose = f"The hadoop_path of {self._alias}"
        if self._written:
            return without_globs(folder_uri(self._spark, self._written, purpose))
        is_cluster = self._spark and capabilities(self._spark).is_cluster
        if not (is_cluster and storage.is_remote(self._scratch.location)):
            return without_globs(file_uri(self.folder))
        # The files may be spread over versions, and their folders may hold others.
        copies = storage.join(self._scratch.location, uuid4().hex)
        uri = folder_uri(self._spark, copies, purpose)
        storage.in_parallel(
            lambda path: storage.copy(self._stored[path], storage.join(copies, path)), self._stored
        )
        return without_globs(uri)

    @cached_property
    def folder(self) -> Path:
        """Return a local folder of exactly the stored files, whichever versions wrote them."""
        if self._table:
            self._table.note_if_converted("path()")
        folder = self._scratch.file(uuid4().hex)
        folder.mkdir()
        sizes = {f: n for f in self._stored.values() if (n := self._view.sizes.get(f)) is not None}
        is_cached = replace(self._view, sizes=sizes).fits_in_cache()

        def add(path: str) -> None:
            file, link = self._stored[path], folder / path
            link.parent.mkdir(parents=True, exist_ok=True)
            if storage.is_remote(file) and not is_cached:
                self._fetch(file, link)
            else:
                link.symlink_to(self._view.local_copy(file))
                self._verify(file, link)

        storage.in_parallel(add, self._stored)
        return folder

    @cached_property
    def _stored(self) -> dict[str, str]:
        return {
            path: file for path, file in self._view.entries if not path.startswith(f"{TABLE_COPY}/")
        }

    @cached_property
    def _unchecked(self) -> dict[str, int | None]:
        return dict(self._view.checksums)

    @cached_property
    def _tables(self) -> set[str]:
        return set(self._view.files)

    def _status(self, path: str) -> FileStatus:
        file = self._stored[path]
        if not storage.is_remote(file):
            facts = Path(file).stat()
            return FileStatus(path, facts.st_size, facts.st_mtime_ns // 1_000_000)
        size = self._view.sizes[file] if file in self._view.sizes else storage.size(file)
        # A file that has no time on record is one that this job wrote.
        return FileStatus(path, size, self._view.modified.get(file, time.time_ns() // 1_000_000))

    def _find(self, name: str) -> str:
        """Return the location of a file, where this job's own hides a stored one."""
        if self._written and storage.exists(new := storage.join(self._written, name)):
            return new
        if name in self._stored:
            return self._stored[name]
        if self._table and self._table.is_imported:
            raise self._table.error(f"it has no file {name!r}")
        hint = did_you_mean(name, [file.path for file in self.ls(show_hidden=True)])
        raise FileNotFoundError(f"{self._alias} has no file {name!r}.{hint}")

    def _open_to_read(self, file: str, mode: str, options: dict[str, Any]) -> IO[Any]:
        if not storage.is_remote(file):
            self._verify(file, Path(file))
            return Path(file).open(mode, **options)
        # The checksum covers the whole file. The copy has no name once it is open.
        with TemporaryDirectory(prefix="cupola-", dir=scratch_folder()) as folder:
            self._fetch(file, copy := Path(folder, storage.name_of(file)))
            return copy.open(mode, **options)

    def _fetch(self, file: str, copy: Path) -> None:
        """Make a verified local copy of a file."""
        try:
            storage.upload(file, copy)
        except FileNotFoundError:
            raise damaged(file) from None
        self._verify(file, copy)

    def _verify(self, file: str, local: Path) -> None:
        """Verify a local file the first time that it is asked for, and a copy every time."""
        if file not in self._unchecked:
            return
        is_table = file in self._tables
        if not is_intact(local, is_table, self._unchecked[file]):
            raise damaged(file)
        if is_table:
            check_pages(str(local), pq.read_metadata(local), checksums=True)
        if not storage.is_remote(file):
            self._unchecked.pop(file, None)

    def _inside(self, path: str) -> str:
        parts = PurePosixPath(str(path).lstrip("/")).parts
        if not parts or ".." in parts or parts[0] == TABLE_COPY:
            raise CupolaError(f"{path!r} is not a file inside {self._alias}. Use a relative path.")
        return "/".join(parts)


def _matches(parts: list[str], pattern: list[str]) -> bool:
    if not pattern or not parts:
        return not pattern and not parts
    if pattern[0] == "**":
        return _matches(parts, pattern[1:] or ["*"]) or _matches(parts[1:], pattern)
    return fnmatchcase(parts[0], pattern[0]) and _matches(parts[1:], pattern[1:])
