"""Defines the errors that a user can act on, and helps to word their messages."""

import re
from collections.abc import Iterable
from difflib import get_close_matches


class CupolaError(Exception):
    """Reports an expected failure, with a message that names the cause and the next step.

    Example:
        >>> try:
        ...     project.build("/shop/no_such_output")
        ... except CupolaError as error:
        ...     message = str(error)
    """


class ConflictError(CupolaError):
    """Reports that another process committed or promoted first, or ended this one's lease.

    Nothing was changed, so it is safe to try again.

    Example:
        >>> try:
        ...     results = project.build("/shop/scores")
        ... except ConflictError:
        ...     results = project.build("/shop/scores")
    """


class NotFoundError(CupolaError):
    """Reports that a dataset, a model, a version or a champion does not exist.

    Example:
        >>> try:
        ...     best = workspace.model("/shop/model", "champion")
        ... except NotFoundError:
        ...     best = workspace.model("/shop/model")
    """


class ChecksFailedError(CupolaError):
    """Reports that a data check stopped a job, which therefore committed nothing.

    Example:
        >>> try:
        ...     results = project.build("/shop/scores")
        ... except ChecksFailedError as error:
        ...     evidence = str(error)
    """


def public_class(error_class: type[CupolaError]) -> type[CupolaError]:
    """Return the nearest of an error's classes that `cupola` exports."""
    return next(base for base in error_class.__mro__ if base.__module__ == __name__)


def error_in_traceback(text: str) -> CupolaError | None:
    """Return the Cupola error that another process's traceback names, or None if it names none."""
    classes = [CupolaError]
    for each in classes:
        classes += each.__subclasses__()
    by_name = {f"{each.__module__}.{each.__qualname__}": each for each in classes}
    for name, message in re.findall(r"^([\w.]+): (.*)", text, re.MULTILINE):
        if name in by_name:
            return public_class(by_name[name])(message)
    return None


def nearest(name: str, known: Iterable[str], cutoff: float = 0.6) -> str | None:
    """Return the known name that `name` is most likely a misspelling of."""
    # Nobody types a RID, and any two look alike.
    by_lower_case = {each.lower(): each for each in known if not each.startswith("ri.")}
    matches = get_close_matches(name.lower(), by_lower_case, n=1, cutoff=cutoff)
    return by_lower_case[matches[0]] if matches else None


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """Return a sentence that suggests the nearest known name, or "" if none is near."""
    match = nearest(name, known)
    return f" Did you mean {match!r}?" if match else ""


def listed(names: Iterable[object], limit: int = 8) -> str:
    """Join names for a message, cutting the list short when there are many."""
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
