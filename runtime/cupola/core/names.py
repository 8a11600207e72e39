"""Normalises the arguments that take one name or several."""

from collections.abc import Sequence

Names = str | Sequence[str] | None


def as_names(names: Names) -> list[str]:
    """Return None, one name or a sequence of names as a list."""
    return [] if names is None else [names] if isinstance(names, str) else list(names)
