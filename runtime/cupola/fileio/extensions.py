"""Tells a file's format and compression from its name."""

from pathlib import PurePath
from typing import Literal

from cupola.fileio.user_paths import ObjectPath, UserPath, user_path

Format = Literal["csv", "tsv", "parquet", "arrow", "jsonl", "xlsx", "delta"]

FORMATS: dict[str, Format] = {
    ".csv": "csv",
    ".txt": "csv",
    ".tsv": "tsv",
    ".parquet": "parquet",
    ".arrow": "arrow",
    ".arrows": "arrow",
    ".feather": "arrow",
    ".ipc": "arrow",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "jsonl",  # As Spark names its parts.
    ".xlsx": "xlsx",
    ".xlsm": "xlsx",
    ".delta": "delta",
}
COMPRESSIONS = (".gz", ".bz2", ".xz", ".zst", ".zip")
SCHEMA_SUFFIXES = (".schema.json", ".ddl")


def suffix_of(name: PurePath | ObjectPath) -> str:
    """Return the suffix that tells the format, such as `.csv` for `rows.CSV.gz`."""
    return PurePath(name.stem).suffix.lower() if is_compressed(name) else name.suffix.lower()


def dataset_name(path: PurePath | ObjectPath) -> str:
    """Return a name without its format and compression, such as `rows` for `rows.csv.gz`."""
    name = PurePath(path.stem if is_compressed(path) else path.name)
    return name.stem if name.suffix.lower() in FORMATS else name.name


def is_schema(path: PurePath | ObjectPath) -> bool:
    """Tell whether a file's name marks it as the schema of another."""
    return path.name.lower().endswith(SCHEMA_SUFFIXES)


def is_compressed(name: PurePath | ObjectPath) -> bool:
    """Tell whether a name ends in the suffix of a compression."""
    return name.suffix.lower() in COMPRESSIONS


def partition_folders(path: str) -> tuple[str, ...]:
    """Return the `name=value` folders that a file is in, which are part of what it says."""
    return tuple(name for name in PurePath(path).parts[:-1] if "=" in name)


def is_delta_table(path: UserPath | str) -> bool:
    """Tell whether a folder has a Delta log."""
    return (user_path(path) / "_delta_log").is_dir()
