"""Adds up a measure of each batch in one pass over a table."""

from typing import Any

from cupola.ml.sources import Source


def add_up(source: Source, *arguments: Any) -> Any:
    """Call `Table.aggregate`."""
    return source.wrapped.aggregate(*arguments)
