"""Keeps the control characters in users' text from reaching a terminal."""

import re
from typing import Any, TextIO

# What a terminal would obey, what reorders the text around it, and what UTF-8 cannot hold.
_UNPRINTABLE = re.compile(
    r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


def printable(text: str, keep: str = "") -> str:
    """Spell out control characters as Python would, except for those in `keep`."""
    return _UNPRINTABLE.sub(lambda m: m[0] if m[0] in keep else ascii(m[0])[1:-1], text)


def printable_lines(text: str) -> str:
    """Spell out control characters, but keep line breaks and tabs."""
    return printable(text.replace("\r\n", "\n"), keep="\n\t")


class PrintableStream:
    """Stands in for standard output or error, and spells out the control characters written."""

    def __init__(self, stream: TextIO) -> None:
        # Rich looks for this name and writes to it directly, so its own colours survive.
        self.rich_proxied_file = stream

    def write(self, text: str) -> int:
        """Write text with its control characters spelt out, and return the given length."""
        start = "\r" if text.startswith("\r") else ""  # A progress bar redraws its line so.
        self.rich_proxied_file.write(start + printable_lines(text.removeprefix(start)))
        return len(text)

    def writelines(self, lines: list[str]) -> None:
        """Write several texts as `write` does."""
        self.write("".join(lines))

    def __getattr__(self, name: str) -> Any:
        return getattr(self.rich_proxied_file, name)
