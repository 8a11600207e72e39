"""Keywords that take one name or several."""

from collections.abc import Sequence

Names = str | Sequence[str] | None


def as_names(names: Names) -> list[str]:
    return [] if names is None else [names] if isinstance(names, str) else list(names)
