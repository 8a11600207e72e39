"""Gives access to a dataset's files, also on executors."""

from __future__ import annotations

import io
import re
import shutil
from collections.abc import Iterator
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import IO, TYPE_CHECKING, Any
from uuid import uuid4

import pyarrow.parquet as pq

from cupola.core.errors import CupolaError, did_you_mean
from cupola.data.checksums import check_intact
from cupola.data.dataset_view import DatasetView, without_globs
from cupola.data.page_checksums import check_pages
from transforms.api import FileStatus

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

TABLE_COPY = "_table"
"""The hidden folder that holds a dataset's rows as Parquet, when its files have another format."""


class FileSystem:
    """Lists and opens a dataset's files. It pickles, so Spark tasks can use it."""

    def __init__(
        self, alias: str, view: DatasetView, scratch: Path, written: Path | None = None
    ) -> None:
        """Show a view's files. New files go to `written`; without it, they are read-only."""
        self._alias, self._view, self._scratch, self._written = alias, view, scratch, written

    def ls(
        self, glob: str | None = None, regex: str = ".*", show_hidden: bool = False
    ) -> Iterator[FileStatus]:
        """Yield the path, size and modification time of each matching file, in order of path.

        Args:
            glob: A pattern for the whole path, in which `**` matches any number of folders.
            regex: A regular expression that must match at the start of the path.
            show_hidden: Whether to include paths with a part that begins with `.` or `_`.

        Example:
            paths = [file.path for file in raw.filesystem().ls("**/*.csv")]
        """
        for path, file in sorted(self._files().items()):
            parts = path.split("/")
            is_shown = show_hidden or not any(part[0] in "._" for part in parts)
            if (
                is_shown
                and re.match(regex, path)
                and (not glob or _matches(parts, glob.split("/")))
            ):
                facts = Path(file).stat()
                yield FileStatus(path, facts.st_size, facts.st_mtime_ns // 1_000_000)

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
        from cupola.ml.tables import session

        spark, found = session(), sorted(self.ls(glob, regex, show_hidden), key=lambda f: -f.size)
        settings = spark._jsparkSession.sessionState().conf()
        cost = sum(file.size + settings.filesOpenCostInBytes() for file in found)
        wanted = max(
            spark.sparkContext.defaultParallelism, -(-cost // settings.filesMaxPartitionBytes())
        )
        count = max(1, min(len(found), wanted))
        parts = [[tuple(file) for file in found[start::count]] for start in range(count)]
        rows = spark.sparkContext.parallelize(parts, count).flatMap(iter)
        return spark.createDataFrame(rows, "path string, size long, modified long")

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
            new = self._written and self._written / name
            file = new if new and new.is_file() else self._stored.get(name)
            if not file:
                hint = did_you_mean(name, self._files())
                raise FileNotFoundError(f"{self._alias} has no file {name!r}.{hint}")
            return io.open(self._checked(file), mode, **options)  # noqa: UP020 - `open` is this method
        if not self._written:
            raise CupolaError(f"These files of {self._alias} are read-only. Write to an output.")
        target = self._written / name
        target.parent.mkdir(parents=True, exist_ok=True)
        if set(mode) & set("ar") and name in self._stored and not target.exists():
            shutil.copyfile(self._checked(self._stored[name]), target)  # Stored files never change.
        return target.open(mode, **options)

    @property
    def hadoop_path(self) -> str:
        """Return a folder for Spark's readers. For an output, it holds this job's own files."""
        return without_globs(str(self._written or self.folder))

    @cached_property
    def folder(self) -> Path:
        """Return a folder of links to exactly these files, whichever versions wrote them."""
        folder = self._scratch / uuid4().hex
        folder.mkdir(parents=True)
        for path, file in self._files().items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).symlink_to(self._checked(file))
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

    def _checked(self, file: str | Path) -> str | Path:
        """Verify a file the first time that it is asked for."""
        location = str(file)
        is_table = location in self._tables
        check_intact(location, is_table, self._unchecked.get(location))
        if is_table and location in self._unchecked:
            check_pages(location, pq.read_metadata(location), checksums=True)
        self._unchecked.pop(location, None)
        return file

    def _files(self) -> dict[str, str]:
        if not self._written:
            return self._stored
        new = (file for file in self._written.rglob("*") if file.is_file())
        named = {file.relative_to(self._written).as_posix(): str(file) for file in new}
        return self._stored | {p: f for p, f in named.items() if not p.startswith(f"{TABLE_COPY}/")}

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
