"""Reads and checks a repository's `cupola.toml`."""

import re
import tomllib
from pathlib import Path
from typing import Any

from cupola.core.errors import CupolaError, did_you_mean

RID = re.compile(r"\bri\.[a-z][a-z0-9-]*\.[a-z0-9-]*\.[a-z][a-z0-9-]*\.[\w-]+")

_LISTS = ("exclude", "libraries")
_TABLES = {"links": '"/shop/orders" = "URI"', "names": '"/shop/orders" = "RID"'}


def read_settings(repository: Path) -> dict[str, Any]:
    """Return every setting, with an empty value for each that the file lacks."""
    file = repository / "cupola.toml"
    try:
        given = tomllib.loads(file.read_text(encoding="utf-8-sig")) if file.is_file() else {}
    except ValueError as error:
        raise CupolaError(f"{file} is not valid UTF-8 TOML: {error}. Mend it first.") from error
    empty: dict[str, Any] = {key: [] for key in _LISTS} | {key: {} for key in _TABLES}
    for key, values in given.items():
        if key not in empty:
            raise CupolaError(f"{file} has no setting {key!r}.{did_you_mean(key, empty)}")
        if key in _TABLES and not isinstance(values, dict):
            raise CupolaError(f"{file}: write {key} under [{key}], as {_TABLES[key]}.")
        is_texts = isinstance(values, list) and all(isinstance(v, str) for v in values)
        if key in _LISTS and not is_texts:
            raise CupolaError(f'{file}: {key} is a list of texts, such as ["a", "b"].')
    return empty | given


def read_names(repository: Path) -> dict[str, str]:
    """Return the RID of each name under `[names]`."""
    names: dict[str, str] = read_settings(repository)["names"]
    for name, rid in names.items():
        if not name or name.startswith("ri.") or not RID.fullmatch(str(rid)):
            raise CupolaError(
                f"{repository / 'cupola.toml'}: {name!r} under [names] does not name a RID. "
                f"Write {_TABLES['names']}."
            )
    return names
