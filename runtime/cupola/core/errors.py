"""The one error class for failures that the user can mend."""

from collections.abc import Iterable
from difflib import get_close_matches


class CupolaError(Exception):
    """An expected failure. The message names the cause and the next step."""


def nearest(name: str, known: Iterable[str], cutoff: float = 0.6) -> str | None:
    """The known name that `name` is most likely a misspelling of."""
    by_lower_case = {candidate.lower(): candidate for candidate in known}
    matches = get_close_matches(name.lower(), by_lower_case, n=1, cutoff=cutoff)
    return by_lower_case[matches[0]] if matches else None


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A sentence to append to a message, or nothing when no name is near."""
    match = nearest(name, known)
    return f" Did you mean {match!r}?" if match else ""


def listed(names: Iterable[object], limit: int = 8) -> str:
    """Names for a message, cut short when there are many."""
    shown = [repr(name) for name in names]
    rest = f" and {len(shown) - limit} more" if len(shown) > limit else ""
    return ", ".join(shown[:limit]) + rest


def check_format(what: str, stored: int, known: int) -> None:
    """Refuse stored data that a later release wrote."""
    if stored > known:
        raise CupolaError(
            f"{what} has format version {stored}, and this Cupola reads up to {known}. "
            "Upgrade Cupola to open it."
        )
