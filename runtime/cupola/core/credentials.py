"""Keeping the secrets in a URL out of messages, logs and records."""

import re

# To the last @, since people paste passwords with an unescaped / or @.
_USER = r"(?<=://)[^/\s]\S*@"
_QUERY = r"(?<=[?&;])\w*(password|passwd|pwd|secret|token|key)\w*=[^&;\s]*"


def without_credentials(text: str) -> str:
    return re.sub(f"{_USER}|{_QUERY}", "", text, flags=re.IGNORECASE)


def first_line(error: BaseException) -> str:
    """Of a library's message, which may quote a URL."""
    return without_credentials(str(error).strip().partition("\n")[0])
