"""Reads the libraries' versions without importing them."""

import re
from functools import cache
from importlib.util import find_spec
from pathlib import Path


def parse_version(text: str) -> tuple[int, ...]:
    """Return the first three numbers of a version."""
    return tuple(map(int, re.findall(r"\d+", text)[:3]))


@cache
def installed_version(package: str, version_file: str) -> tuple[int, ...]:
    """Return the version in a package's own file, or an empty tuple if there is no such file.

    The distribution's metadata does not serve, since XGBoost is installed under several names.
    """
    spec = find_spec(package)
    if not spec or not spec.origin:
        return ()
    path = Path(spec.origin).with_name(version_file)
    return parse_version(path.read_text()) if path.exists() else ()
