"""Loads named sets of Spark settings, built in or from a repository's `profiles/*.toml`."""

import tomllib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cupola.core.errors import CupolaError, nearest

_BUILT_IN = Path(__file__).with_name("catalogue.toml")
_NEAR_MISS = 0.85


@dataclass(frozen=True)
class Profile:
    """Holds one named set of Spark settings, or the reason why it is not applied."""

    name: str
    settings: dict[str, str]
    file: Path | None
    """The file that defines it, or None for a built-in profile."""
    not_applied: str | None = None


@dataclass(frozen=True)
class Resolution:
    """Holds the settings of a list of profiles, merged."""

    settings: dict[str, str]
    set_by: dict[str, str]
    """For each key, the profile whose value won."""
    notes: tuple[str, ...]


class ProfileRegistry:
    """Holds the built-in profiles and a repository's own, which win where names clash.

    Example:
        >>> ProfileRegistry().resolve(["NUM_EXECUTORS_4"]).settings["spark.executor.instances"]
        '4'
    """

    def __init__(self, repository: Path | None = None) -> None:
        own_files = sorted((repository / "profiles").glob("*.toml")) if repository else []
        self.profiles = {p.name: p for file in [_BUILT_IN, *own_files] for p in _read(file)}

    def resolve(self, names: Iterable[str]) -> Resolution:
        """Merge these profiles from left to right. A wholly unknown name is only noted.

        Raises:
            CupolaError: A name is close to a known one, and so is probably misspelt.
        """
        settings: dict[str, str] = {}
        set_by: dict[str, str] = {}
        notes = []
        for name in names:
            profile = self.profiles.get(name) or self._unknown(name)
            settings |= profile.settings
            set_by |= dict.fromkeys(profile.settings, name)
            if profile.not_applied:
                notes.append(f"{name} is not applied: {profile.not_applied}")
        return Resolution(settings, set_by, tuple(notes))

    def _unknown(self, name: str) -> Profile:
        if match := nearest(name, self.profiles, _NEAR_MISS):
            raise CupolaError(
                f"There is no profile {name!r}. Did you mean {match!r}? "
                "If the name is right, define it in profiles/*.toml."
            )
        return Profile(name, {}, None, "it is unknown; define it in profiles/*.toml")


def _read(file: Path) -> Iterator[Profile]:
    try:
        tables = tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise CupolaError(f"{file} is not valid UTF-8 TOML: {error}. Mend it first.") from error
    for name, table in tables.items():
        if not isinstance(table, dict) or name.partition(".")[0] == "spark":
            raise CupolaError(f"{file}: put {name!r} under a heading such as [MY_PROFILE].")
        reason = table.pop("not_applied", None)
        settings = {"spark." + key.removeprefix("spark."): value for key, value in _flat(table)}
        yield Profile(name, settings, None if file == _BUILT_IN else file, reason)


def _flat(table: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Yield a table's settings with dotted keys and values as text.

    TOML reads an unquoted `sql.shuffle.partitions` as nested tables.
    """
    for key, value in table.items():
        if isinstance(value, dict):
            yield from ((f"{key}.{inner}", text) for inner, text in _flat(value))
        else:
            yield key, ",".join(map(_text, value if isinstance(value, list) else [value]))


def _text(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)
