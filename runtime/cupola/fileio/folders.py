"""Reads a folder of files as one table, with Hive's `name=value` folders as columns."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

import pyarrow as pa

from cupola.core.errors import CupolaError, listed
from cupola.data.arrow_types import common_field
from cupola.data.hive_folders import is_hidden, partition_values
from cupola.data.schema import cast_if_lossless
from cupola.fileio.compression import format_of
from cupola.fileio.extensions import FORMATS, Format, is_schema, suffix_of
from cupola.fileio.source import ColumnBlock, FileSource, Notes, origin_of, untyped
from cupola.fileio.user_paths import UserPath, walk

# Beside any of these, only a log can tell which of the files are live.
_LOGS = ("_delta_log", ".hoodie", "_spark_metadata")
_ICEBERG_METADATA = re.compile(r"(v\d+|\d+-[-0-9a-f]+)(\.gz)?\.metadata\.json(\.gz)?")


def data_files(folder: UserPath, notes: Notes) -> tuple[Format, list[UserPath]]:
    """Return a folder's one table format and its files of that format, noting any others.

    Raises:
        CupolaError: It has no tables or several formats, or only a log can tell which files count.
    """
    refuse_logged(folder.resolve().parents, folder)
    by_format: dict[Format | None, list[UserPath]] = {}
    for root, folders, names in walk(folder):
        refuse_logged([root], folder)
        folders[:] = sorted(name for name in folders if not is_hidden(name))
        for file in (root / name for name in sorted(names)):
            is_marker = file.name[0] == "_" and suffix_of(file) not in FORMATS
            if not (is_marker or file.name.startswith((".", "~$"))):
                is_data = file.name[0] != "_" and not is_schema(file) and file.stat().st_size
                by_format.setdefault(format_of(file) if is_data else None, []).append(file)
    others = by_format.pop(None, [])
    plain = [file for file in by_format.get("csv", ()) if suffix_of(file) == ".txt"]
    if len(plain) < sum(map(len, by_format.values())):
        others += plain
    left_out = set(others)
    kept = {
        kind: rest
        for kind, files in by_format.items()
        if kind and kind != "delta" and (rest := [file for file in files if file not in left_out])
    }
    if len(kept) != 1:
        examples = listed(_within(folder, [files[0] for files in kept.values()]))
        found = f"files of several formats, such as {examples}" if kept else "no tables"
        raise CupolaError(
            f"{folder} has {found}. "
            "Give a folder of CSV, Parquet, Arrow, JSON or xlsx files, or import it with --raw."
        )
    if others:
        notes.add(f"Passed over {listed(_within(folder, others))} in {folder}.")
    return kept.popitem()


def concatenate_files(folder: UserPath, parts: Sequence[FileSource], notes: Notes) -> FileSource:
    """Concatenate a folder's files by column name, and add their partition columns."""
    _check_columns(parts, notes)
    partitions = [_partition(folder, part.path) for part in parts]
    by_name: dict[str, list[pa.Field]] = {}
    for part in parts:
        for field in part.fields:
            by_name.setdefault(field.name, []).append(field)
    fields = [_unified(folder, versions) for versions in by_name.values()]
    keys = dict.fromkeys(key for partition in partitions for key in partition)
    fields += [untyped(key, "cells") for key in keys if key not in by_name]

    def chunks() -> Iterator[ColumnBlock]:
        for part, partition in zip(parts, partitions, strict=True):
            for columns, locate in part.chunks():
                rows = len(columns[0])
                present = dict(zip((f.name for f in part.fields), columns, strict=True))
                for key, value in partition.items():
                    repeated = pa.repeat(pa.scalar(value, pa.string()), rows)
                    if not _agrees(present.setdefault(key, repeated), repeated):
                        raise CupolaError(
                            f"Column {key!r} of {part.path} differs from the folder's name, "
                            f"{key}={value}. Rename the folder, or the column with --rename."
                        )
                whole = [
                    _cast(present[f.name], f, part.path)
                    if f.name in present
                    else pa.nulls(rows, f.type)
                    for f in fields
                ]
                yield ColumnBlock(whole, locate)

    return FileSource(folder, fields, chunks, delimiter=parts[0].delimiter)


def _check_columns(parts: Sequence[FileSource], notes: Notes) -> None:
    """Refuse files whose columns differ, unless they are Parquet or Arrow.

    Parquet files may gain columns over time. Headers that differ are more often a mistake.
    """
    first = parts[0]
    for part in parts[1:]:
        if differing := sorted({f.name for f in first.fields} ^ {f.name for f in part.fields}):
            if format_of(part.path) not in ("parquet", "arrow"):
                raise CupolaError(
                    f"Only one of {first.path} and {part.path} has {listed(differing)}. "
                    "Match them with --rename, or pass --columns if the files have no header."
                )
            notes.add(f"Only some files have {listed(differing)}; the other rows are null there.")


def _unified(folder: UserPath, versions: Sequence[pa.Field]) -> pa.Field:
    if origin_of(versions[0]):
        return max(versions, key=lambda field: origin_of(field) == "literals")
    try:
        return common_field(versions)
    except pa.ArrowException as error:
        kinds = listed(dict.fromkeys(str(field.type) for field in versions))
        raise CupolaError(
            f"Column {versions[0].name!r} has the types {kinds} in different files of {folder}. "
            "Write them with one type, or import them apart."
        ) from error


def _cast(values: pa.Array, field: pa.Field, file: UserPath) -> pa.Array:
    with suppress(pa.ArrowException):
        return values.cast(field.type)
    if (cast := cast_if_lossless(values, field.type)) is None:
        raise CupolaError(
            f"Column {field.name!r} is {values.type} in {file}, and its values do not fit "
            f"{field.type}, which other files need. Write them with one type, or import them apart."
        )
    return cast


def _partition(folder: UserPath, file: UserPath) -> dict[str, str | None]:
    """Return the partition values in a file's path.

    The folder that was given counts too, so that one partition can be appended to the rest.
    """
    return partition_values((folder.resolve().name, *file.relative_to(folder).parts[:-1]))


def _agrees(column: pa.Array, named: pa.Array) -> bool:
    with suppress(pa.ArrowException):
        column = column.dictionary_decode() if pa.types.is_dictionary(column.type) else column
        return bool(named.cast(column.type).equals(column))
    return False


def refuse_logged(places: Sequence[UserPath], folder: UserPath) -> None:
    """Refuse to read `folder` as plain files if one of these places has a table's log."""
    for log in (place / name for place in places for name in _LOGS):
        if log.is_dir():
            raise CupolaError(
                f"Only {log} can tell which files in {folder} are live. "
                "Give a Delta table's own folder, or write the table out as plain Parquet."
            )
    for place in places:
        if any(_ICEBERG_METADATA.fullmatch(file.name) for file in place.glob("metadata/*.json*")):
            raise CupolaError(
                f"{place} is an Iceberg table, whose data files also hold deleted rows. "
                "Use `cupola link` with iceberg://CATALOG/NAMESPACE.TABLE, or with its newest "
                ".metadata.json file."
            )


def _within(folder: UserPath, files: Sequence[UserPath]) -> list[str]:
    return [file.relative_to(folder).as_posix() for file in files]
