"""Turns locations into the URIs that Spark's own readers and writers take."""

import re
from pathlib import Path


def file_uri(path: str | Path) -> str:
    """Name a local path so that Spark does not look for it on its default file system."""
    return f"file://{path}"


def without_globs(uri: str) -> str:
    """Escape the wildcard characters of a URI.

    Spark reads every path as a pattern, and a folder may well be called `work [old]`.
    """
    return re.sub(r"([\\*?\[\]{}])", r"\\\1", uri)
