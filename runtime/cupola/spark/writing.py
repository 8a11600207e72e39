"""Writes a Spark DataFrame to a location, and returns the files that hold its rows.

Spark's own writer is used for a local folder, and on one machine, which then uploads the files. On
a cluster, tasks write straight to the bucket with Arrow, so nothing is renamed or listed there.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from pyspark.sql import DataFrame

from cupola.core.errors import CupolaError
from cupola.data import storage
from cupola.data.parquet import open_parquet
from cupola.data.schema import Schema, quoted
from cupola.data.written_files import WrittenFile
from cupola.spark.arrow_writer import needs_native_writer, write_in_tasks
from cupola.spark.executors import check_visible, is_cluster
from cupola.spark.locations import folder_uri
from cupola.spark.part_names import draft_name, part_name

__all__ = ["FORMATS", "part_name", "write_dataframe"]

FORMATS = ("parquet", "csv", "json", "orc", "text")

_FOLDER_COLUMN = "cupola_folder_"
_SUCCESS_MARK = {"mapreduce.fileoutputcommitter.marksuccessfuljobs": "true"}


def write_dataframe(
    frame: DataFrame,
    location: str,
    partition_cols: Sequence[str] = (),
    sort_by: Sequence[str] = (),
    options: Mapping[str, Any] | None = None,
    file_format: str = "parquet",
) -> list[WrittenFile]:
    """Add a frame's rows to a folder as new files, and return those in the order of their paths.

    A failed task may leave a file with a `part_name`, which is not returned. Parquet files keep
    their partition columns, so that every reader sees one schema.
    """
    spark, options = frame.sparkSession, dict(options or {})
    Schema.from_spark(frame.schema)  # Refuses a repeated name.
    layout = partition_cols, sort_by, options, file_format
    draft = storage.join(location, draft_name(location))
    if not storage.is_remote(location):
        Path(draft).mkdir(parents=True)
        files = _write_natively(frame, draft, location, *layout)
    elif not is_cluster(spark):
        with TemporaryDirectory(prefix="cupola-") as local:
            files = _write_natively(frame, local, location, *layout)
    elif reason := needs_native_writer(frame, options, file_format):
        folder_uri(spark, draft, f"Writing {reason}")
        files = _write_natively(frame, draft, location, *layout)
    else:
        files = write_in_tasks(frame, location, *layout)
    return sorted(files, key=lambda file: file.location)


def _write_natively(
    frame: DataFrame,
    draft: str,
    location: str,
    partition_cols: Sequence[str],
    sort_by: Sequence[str],
    options: dict[str, Any],
    file_format: str,
) -> list[WrittenFile]:
    """Let Spark write a draft folder, and move its files to the location."""
    spark, is_parquet = frame.sparkSession, file_format == "parquet"
    copies = {f"{_FOLDER_COLUMN}{i}": name for i, name in enumerate(partition_cols) if is_parquet}
    if copies:
        frame = frame.withColumns({copy: frame[quoted(name)] for copy, name in copies.items()})
    folders = list(copies or partition_cols)
    if sort_by:  # Spark would undo an order that did not begin with the folders' columns.
        frame = frame.sortWithinPartitions(*map(quoted, [*folders, *sort_by]))

    def move(path: str) -> WrittenFile:
        parts = [part.partition("=") for part in path.split("/")]
        names = [copies.get(name, name).replace("/", "%2F") + is_ + v for name, is_, v in parts]
        source, target, rows = storage.join(draft, path), storage.join(location, *names), None
        if is_parquet:
            with open_parquet(source) as parquet:
                rows = parquet.metadata.num_rows
        size = storage.size(source)
        if storage.is_remote(target):
            storage.copy(source, target)
        else:
            Path(target).parent.mkdir(parents=True, exist_ok=True)
            Path(source).rename(target)
        return WrittenFile(target, rows, size)

    try:
        check_visible(spark, draft)
        writer = frame.write.options(**options | _SUCCESS_MARK)
        writer.save(folder_uri(spark, draft, "Writing"), file_format, "append", folders or None)
        paths = [file.path for file in storage.list_files(draft)]
        if "_SUCCESS" not in paths and not storage.is_remote(draft):
            raise CupolaError(
                f"Spark's driver cannot see {location}. Mount it there at that path, or set "
                f"{storage.STORAGE_VARIABLE} to a bucket."
            )
        committed = [path for path in paths if not path.startswith("_temporary/")]
        return storage.in_parallel(
            move, [path for path in committed if storage.name_of(path)[0] not in "._"]
        )
    finally:
        with suppress(OSError, storage.StorageError):  # Cancelled tasks may still be writing.
            storage.delete_tree(draft)
