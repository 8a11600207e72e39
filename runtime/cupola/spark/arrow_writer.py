"""Writes a DataFrame from Python tasks, in the folders and order that Spark's own writer gives.

Each attempt of a task writes new names, and returns them as its rows. Spark keeps the rows of one
successful attempt for each partition, so a retried or speculative task cannot double a row.
"""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import count, groupby, pairwise
from operator import itemgetter
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import AtomicType, StringType

from cupola.core.errors import CupolaError
from cupola.data import storage
from cupola.data.hive_folders import NULL_PARTITION
from cupola.data.parquet import conform, write_parquet
from cupola.data.schema import Schema, quoted
from cupola.data.written_files import WrittenFile
from cupola.spark.arrow import repaired, with_spark_types
from cupola.spark.executors import prepare_executors
from cupola.spark.part_names import part_name
from cupola.spark.task_errors import plain_task_errors

Batches = Iterable[pa.RecordBatch]
WriteFile = Callable[[Batches, str], WrittenFile]

_ESCAPED_IN_FOLDERS = re.compile(r"""[\x01-\x1f"#%'*/:=?\\\x7f{\[\]^]""")
# For each of Spark's codecs: Arrow's name, and its part of a file's name.
_CODECS = {
    "none": ("none", ""),
    "uncompressed": ("none", ""),
    "snappy": ("snappy", ".snappy"),
    "gzip": ("gzip", ".gz"),
    "zstd": ("zstd", ".zstd"),
    "lz4_raw": ("lz4", ".lz4raw"),
}
_DATE_OPTIONS = {"dateformat", "timestampformat", "timestampntzformat", "timezone"}
_CSV_OPTIONS = {
    *("header", "sep", "delimiter", "quote", "escape", "quoteall", "escapequotes"),
    *("nullvalue", "emptyvalue", "ignoreleadingwhitespace", "ignoretrailingwhitespace"),
}
_OPTIONS = {
    "parquet": {"compression", "parquet.compression"},
    "csv": _CSV_OPTIONS | _DATE_OPTIONS,
    "json": {"ignorenullfields"} | _DATE_OPTIONS,
    "text": set(),
}


def column_without_arrow_type(schema: Schema) -> str | None:
    """Describe the first column whose values cannot pass between Spark and Python as Arrow."""
    for name, column in schema.by_column().items():
        try:
            column.check_readable_without_spark()
            column.to_arrow()
        except (CupolaError, TypeError):
            return f"column {name!r}, of type {column.types[name]},"
    return None


def needs_native_writer(frame: DataFrame, options: Mapping[str, Any], kind: str) -> str | None:
    """Describe what `write_in_tasks` cannot write as Spark would, or return None."""
    if kind not in _OPTIONS:
        return f"the format {kind!r}"
    for name in options:
        if name.lower() not in {"maxrecordsperfile", *_OPTIONS[kind]}:
            return f"with the option {name!r}"
    if kind == "parquet" and (codec := _codec(frame, _as_text(options))) not in _CODECS:
        return f"with the compression {codec!r}"
    return column_without_arrow_type(Schema.from_spark(frame.schema))


def write_in_tasks(
    frame: DataFrame,
    location: str,
    partition_cols: Sequence[str],
    sort_by: Sequence[str],
    options: Mapping[str, Any],
    file_format: str,
) -> list[WrittenFile]:
    """Write each partition of a frame as files of its own, and return them."""
    spark, settings = frame.sparkSession, _as_text(options)
    for field in frame.select(list(map(quoted, partition_cols))).schema:
        if not isinstance(field.dataType, AtomicType):
            raise CupolaError(
                f"Cannot partition by {field.name!r}, which is a {field.dataType.simpleString()}. "
                "Choose a column of plain values."
            )
    if partition_cols or sort_by:
        frame = frame.sortWithinPartitions(*map(quoted, [*partition_cols, *sort_by]))
    if file_format == "parquet":
        columns, suffix, write_file = _parquet_files(frame, settings)
    else:
        columns, suffix, write_file = _text_files(frame, partition_cols, settings, file_format)
    default_limit = spark.conf.get("spark.sql.files.maxRecordsPerFile")
    max_rows = max(0, int(settings.get("maxrecordsperfile", str(default_limit))))
    keys = [F.spark_partition_id(), *(F.col(quoted(n)).cast("string") for n in partition_cols)]
    names, key_count = list(partition_cols), len(keys)

    def write(batches: Batches) -> Iterator[pa.RecordBatch]:
        serial = count()
        for (number, *values), run in groupby(
            _runs(map(repaired, batches), key_count), itemgetter(0)
        ):
            folder = storage.join(location, *map(_folder_name, names, values))
            for _, pieces in groupby(_numbered(map(itemgetter(1), run), max_rows), itemgetter(0)):
                name = part_name(location, number, suffix, next(serial))
                file = write_file(map(itemgetter(1), pieces), storage.join(folder, name))
                yield pa.record_batch({"file": [json.dumps(file)]})

    prepare_executors(spark)
    plain = frame.select([column.alias(f"c{i}") for i, column in enumerate([*keys, *columns])])
    with plain_task_errors():
        rows = plain.mapInArrow(write, "file string").collect()
    if not rows and not partition_cols:  # As Spark does, so that the columns are on record.
        return [write_file([], storage.join(location, part_name(location, 0, suffix)))]
    return [WrittenFile(*json.loads(row.file)) for row in rows]


def _as_text(options: Mapping[str, Any]) -> dict[str, str]:
    """Spell options as Spark receives them. It ignores the case of their names."""
    return {
        name.lower(): str(value).lower() if isinstance(value, bool) else str(value)
        for name, value in options.items()
        if value is not None
    }


def _codec(frame: DataFrame, options: Mapping[str, str]) -> str:
    given = options.get("compression") or options.get("parquet.compression")
    return str(given or frame.sparkSession.conf.get("spark.sql.parquet.compression.codec")).lower()


def _parquet_files(
    frame: DataFrame, options: Mapping[str, str]
) -> tuple[list[Any], str, WriteFile]:
    """Return the columns to send to tasks, the files' suffix, and what writes one file."""
    if not frame.columns:
        raise CupolaError("Cannot write a DataFrame that has no columns. Select at least one.")
    schema = Schema.from_spark(frame.schema)
    stored = with_spark_types(schema)
    codec, suffix = _CODECS[_codec(frame, options)]

    def write(batches: Batches, file: str) -> WrittenFile:
        named = (conform(batch.rename_columns(stored.names), stored) for batch in batches)
        return write_parquet(named, stored, file, codec)

    return [F.col(quoted(name)) for name in frame.columns], f"{suffix}.parquet", write


def _text_files(
    frame: DataFrame, partition_cols: Sequence[str], options: Mapping[str, str], kind: str
) -> tuple[list[Any], str, WriteFile]:
    """Do as `_parquet_files` for a format of lines, which Spark's own functions spell."""
    in_folders = {name.lower() for name in partition_cols}
    fields = [field for field in frame.schema if field.name.lower() not in in_folders]
    columns, header = [F.col(quoted(field.name)) for field in fields], b""
    if kind == "text":
        if [field.dataType for field in fields] != [StringType()]:
            raise CupolaError("The text format takes one column, of strings. Select just that.")
        return [F.coalesce(columns[0], F.lit(""))], ".txt", partial(_write_lines, header)
    if kind == "csv" and not all(isinstance(field.dataType, AtomicType) for field in fields):
        raise CupolaError("The csv format takes no arrays, maps or structs. Cast them to text.")
    spell = partial(F.to_csv if kind == "csv" else F.to_json, options=dict(options) or None)
    if options.get("header", "").lower() == "true":
        names = spell(F.struct([F.lit(field.name) for field in fields]))
        header = f"{frame.sparkSession.range(1).select(names).collect()[0][0]}\n".encode()
    return [spell(F.struct(columns))], f".{kind}", partial(_write_lines, header)


def _write_lines(header: bytes, batches: Batches, file: str) -> WrittenFile:
    with storage.open_output(file) as stream:
        stream.write(header)
        for batch in batches:
            stream.write("".join(f"{line}\n" for line in batch[0].to_pylist()).encode())
        return WrittenFile(file, size=stream.tell())


def _runs(batches: Batches, key_count: int) -> Iterator[tuple[tuple[Any, ...], pa.RecordBatch]]:
    """Cut batches wherever their first columns change, and give those values with the rest."""
    for batch in filter(len, batches):
        keys = [batch[0], *(pc.fill_null(column, "") for column in batch.columns[1:key_count])]
        changes = np.zeros(len(batch) - 1, bool)
        for key in keys:
            changes |= pc.not_equal(key[1:], key[:-1]).to_numpy(zero_copy_only=False)
        rest = batch.select(range(key_count, batch.num_columns))
        for start, stop in pairwise([0, *np.flatnonzero(changes) + 1, len(batch)]):
            yield tuple(key[start].as_py() for key in keys), rest[start:stop]


def _numbered(batches: Batches, max_rows: int) -> Iterator[tuple[int, pa.RecordBatch]]:
    """Cut batches into files of at most `max_rows`, and give each piece with its file's number."""
    done = 0
    for batch in batches:
        while len(batch):
            number, held = divmod(done, max_rows) if max_rows else (0, 0)
            piece = batch[: max_rows - held] if max_rows else batch
            yield number, piece
            batch, done = batch[len(piece) :], done + len(piece)


def _folder_name(column: str, value: str) -> str:
    escaped = _ESCAPED_IN_FOLDERS.sub(lambda match: f"%{ord(match[0]):02X}", value)
    return f"{column.replace('/', '%2F')}={escaped or NULL_PARTITION}"
