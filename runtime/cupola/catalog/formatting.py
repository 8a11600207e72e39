"""Formats versions, numbers and values alike for the terminal and the report."""

from collections.abc import Mapping
from datetime import datetime

from cupola.catalog.records import Version
from cupola.core.redaction import redact

_MAX_CELL_LENGTH = 40


def counted(count: int, noun: str) -> str:
    """Return a count with its noun, such as "1 row" or "1,200 rows"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def size_of(version: Version) -> str:
    """Describe a dataset by its number of rows, or a model by its adapter's class."""
    if version.rows is None:
        return str(version.metadata.adapter)
    if version.schema and not version.schema.types:
        return "no columns"
    return counted(version.rows, "row")


def local_time(iso: str) -> str:
    """Format an ISO timestamp in the local time zone."""
    return f"{datetime.fromisoformat(iso).astimezone():%Y-%m-%d %H:%M:%S}"


def when(version: Version) -> str:
    """Return the local time at which a version was created."""
    return local_time(version.created)


def cause_of(version: Version, job_reason: str | None) -> str:
    """Say why a version exists, given the reason of the job that made it, if one did."""
    if version.transaction == "ROLLBACK":
        return f"rolled back to version {version.metadata.rolled_back_to}"
    if link := version.metadata.link:
        return f"linked to {link['uri']}, at {link['version']}"
    return job_reason or ("imported" if version.transaction == "SNAPSHOT" else "appended")


def number(value: float | None) -> str:
    """Format a number briefly, and None as NaN."""
    if isinstance(value, float) and 1e3 <= abs(value) < 1e15:
        return f"{value:,.0f}"
    return f"{value:,}" if isinstance(value, int) else "NaN" if value is None else f"{value:.4g}"


def in_words(metrics: Mapping[str, float | None]) -> str:
    """Format metrics as names and values on one line."""
    return ", ".join(f"{name} {number(value)}" for name, value in metrics.items())


def clipped(text: str, longest: int = _MAX_CELL_LENGTH) -> str:
    """Cut text to at most `longest` characters, ending in an ellipsis if it was cut."""
    return text if len(text) <= longest else text[: longest - 1] + "…"


def as_cell(value: object) -> str:
    """Return a value's start. Secrets are hidden first, since a cut one would not be recognised."""
    text = "null" if value is None else repr(value) if isinstance(value, str) else str(value)
    return clipped(redact(text))
