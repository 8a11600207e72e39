"""Holds the naming rules of a folder of table files, which Hive set and Spark follows."""

from collections.abc import Iterable
from urllib.parse import unquote

NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


def is_hidden(name: str) -> bool:
    """Return whether Spark passes over a file or folder of this name when it reads a table."""
    return name.startswith(".") or (name.startswith("_") and "=" not in name)


def partition_values(folders: Iterable[str]) -> dict[str, str | None]:
    """Return the value of each column that one of `folders` names as `column=value`."""
    pairs = (folder.split("=", 1) for folder in folders if "=" in folder)
    return {
        unquote(name): None if text == NULL_PARTITION else unquote(text) for name, text in pairs
    }
