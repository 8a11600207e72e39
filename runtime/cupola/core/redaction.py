"""The one rule for what is secret. It is applied before anything is stored, shown or sent."""

import re
from collections.abc import Mapping
from typing import TypeVar

T = TypeVar("T")

HIDDEN = "(hidden)"

# To the last @, since people paste passwords with an unescaped / or @.
_USER = r"(?<=://)[^/\s]\S*@"
_QUERY = r"(?<=[?&;])\w*(password|passwd|pwd|secret|token|key)\w*=[^&;\s]*"
_SECRET_NAME = re.compile(r"passw(or)?d|secret|token(?![a-z])|credential|(api|access).?key", re.I)

_known_secrets: set[str] = set()


def redact(text: str) -> str:
    """Return the text without the secrets in it."""
    for secret in _known_secrets:
        text = text.replace(secret, HIDDEN)
    return re.sub(f"{_USER}|{_QUERY}", "", text, flags=re.IGNORECASE)


def redact_setting(name: str, value: T) -> T | str:
    """Return a parameter's or a setting's value as it may be stored."""
    if _SECRET_NAME.search(name):
        return HIDDEN
    return redact(value) if isinstance(value, str) else value


def remember_secrets(settings: Mapping[str, object]) -> None:
    """Have `redact` hide the secret ones among these values, wherever this process meets them."""
    _known_secrets.update(
        value
        for name, value in settings.items()
        if isinstance(value, str) and len(value) >= 8 and _SECRET_NAME.search(name)
    )


def first_line(error: BaseException) -> str:
    """Return the first line of a library's message, which may quote a URL."""
    return redact(str(error).strip().partition("\n")[0])
