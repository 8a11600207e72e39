"""What a file's name says: its format, and how it is compressed."""

from pathlib import Path, PurePath
from typing import Literal

Format = Literal["csv", "tsv", "parquet", "jsonl", "xlsx", "delta"]

FORMATS: dict[str, Format] = {
    ".csv": "csv",
    ".txt": "csv",
    ".tsv": "tsv",
    ".parquet": "parquet",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "jsonl",  # As Spark names its parts.
    ".xlsx": "xlsx",
    ".xlsm": "xlsx",
    ".delta": "delta",
}
COMPRESSIONS = (".gz", ".bz2", ".xz", ".zst", ".zip")


def suffix_of(name: PurePath) -> str:
    """The one that tells the format: `.csv` for `rows.CSV.gz`."""
    return PurePath(name.stem).suffix.lower() if is_compressed(name) else name.suffix.lower()


def is_compressed(name: PurePath) -> bool:
    return name.suffix.lower() in COMPRESSIONS


def is_delta_table(path: Path) -> bool:
    return (path / "_delta_log").is_dir()
