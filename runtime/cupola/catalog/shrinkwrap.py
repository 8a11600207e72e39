"""Reads `transforms-shrinkwrap.yml`, Foundry's file that ties a dataset's names to its RID."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from cupola.core.errors import CupolaError, NotFoundError
from cupola.core.repository_settings import RID, read_names

_PLACEHOLDER_PATH = "/deprecated-field"  # What Foundry now writes as the path of every dataset.
_ENDING = 8
_SHORTENED_RID = re.compile(rf"[^/]+~([0-9a-f]{{{_ENDING}}})")


class _Mapping(NamedTuple):
    rid: str | None
    path: str | None
    alias: str | None


class Shrinkwrap:
    """Maps every name of a dataset to the one that it is stored under, and that to one to show.

    The stored name is its path where the file has a real one, otherwise its alias, and otherwise
    its RID. A name from `cupola.toml` or from the code is only shown, and accepted as an argument.
    """

    def __init__(self, repository: Path | None = None) -> None:
        self._repository = repository
        self._stored_names: dict[str, str] = {}
        self._shown: dict[str, str] = {}
        self.rids: dict[str, str | None] = {}
        self.chosen: dict[str, str] = read_names(repository) if repository else {}
        """Maps each name in `cupola.toml` to its RID."""
        if repository and (file := repository / "transforms-shrinkwrap.yml").is_file():
            self._read(file)
        for name, rid in self.chosen.items():
            self._choose(name, rid)

    def stored_name(self, name: str) -> str:
        """Return the name that a dataset is stored under, given one that the code may use."""
        return self._stored_names.get(name, name)

    def path_of(self, name: str) -> str:
        """Return the name that a dataset is stored under, given any of its names.

        Raises:
            NotFoundError: It is a shortened RID, and not that of exactly one in the repository.
        """
        shortened = _SHORTENED_RID.fullmatch(name)
        if name in self._stored_names or not shortened or not self._repository:
            return self.stored_name(name)
        rids = sorted(rid for rid in _rids_in(self._repository) if rid.endswith(shortened[1]))
        if len(rids) != 1:
            raise NotFoundError(
                f"{len(rids)} of the RIDs in the repository's source end in {shortened[1]}, so "
                f"{name} names no one dataset. Give the whole RID."
            )
        return self.stored_name(rids[0])

    def name_of(self, alias: str) -> str:
        """Return the name to show for a dataset's stored name."""
        return self._shown.get(alias, alias)

    def readable(self, text: str) -> str:
        """Return a message with each RID that has a name replaced by it."""
        return RID.sub(lambda rid: self.name_of(rid[0]), text)

    def name_rids(self, labels: Mapping[str, str]) -> None:
        """Name each of these RIDs that has no name yet by its label and its last characters."""
        endings = Counter(rid[-_ENDING:] for rid in labels)
        for rid, label in labels.items():
            name = f"{label}~{rid[-_ENDING:]}"
            if endings[rid[-_ENDING:]] == 1 and _SHORTENED_RID.fullmatch(name):
                self._stored_names.setdefault(name, rid)
                self._shown.setdefault(rid, name)

    def _read(self, file: Path) -> None:
        import yaml

        try:
            entries = (yaml.safe_load(file.read_bytes()) or {}).get("mappings") or ()
            mappings = [_Mapping(*map(entry.get, _Mapping._fields)) for entry in entries]
            for mapping in _without_unusable_paths(mappings):
                self._add(mapping)
        except (yaml.YAMLError, AttributeError, TypeError, ValueError) as error:
            raise CupolaError(f"Cannot read {file}: {error}. Restore it from Foundry.") from error

    def _choose(self, name: str, rid: str) -> None:
        stored = self.stored_name(rid)
        if self._stored_names.setdefault(name, stored) != stored:
            raise CupolaError(
                f"cupola.toml gives {rid} the name {name}, which transforms-shrinkwrap.yml gives "
                "to another dataset. Choose another."
            )
        if stored == name:  # Its data stays under the RID, though the file has come to name it.
            self._stored_names |= {k: rid for k, v in self._stored_names.items() if v == name}
            self.rids[rid] = self.rids.pop(name)
            stored = rid
        self.rids.setdefault(stored, rid)
        self._shown.setdefault(stored, name)

    def _add(self, mapping: _Mapping) -> None:
        names = [name for name in mapping if name]
        if not names or not all(isinstance(name, str) for name in names):
            raise ValueError("each mapping needs an alias, a path or a RID, as text")
        known = (self._stored_names[name] for name in names if name in self._stored_names)
        stored = next(known, mapping.path or names[-1])
        rid = self.rids.get(stored) or mapping.rid
        if mapping.rid not in (None, rid) or any(
            self._stored_names.setdefault(name, stored) != stored for name in names
        ):
            raise ValueError(f"{names[-1]} is the name of two datasets")
        self.rids[stored] = rid


def _without_unusable_paths(mappings: Sequence[_Mapping]) -> list[_Mapping]:
    """Drop the placeholder, and any path that is also a name of another RID.

    Mappings that are left with only a RID come last, so that a readable name is preferred.
    """
    rids_by_name = defaultdict(set)
    for rid, path, alias in mappings:
        if rid:
            rids_by_name[path].add(rid)
            rids_by_name[alias].add(rid)
    named, unnamed = [], []
    for mapping in mappings:
        is_shared = mapping.path and len(rids_by_name[mapping.path]) > 1
        if mapping.path != _PLACEHOLDER_PATH and not is_shared:
            named.append(mapping)
        elif mapping.alias in (None, mapping.rid):
            unnamed.append(mapping._replace(path=None))
        else:
            named.append(mapping._replace(path=None))
    return named + unnamed


def _rids_in(repository: Path) -> set[str]:
    """Find the RIDs in a repository's source, for commands that do not import it."""
    tops = (top for top in repository.glob("[!.]*") if not (top / "pyvenv.cfg").exists())
    files = (file for top in tops for file in (top, *top.rglob("*")))
    sources = (f for f in files if f.suffix in (".py", ".sql", ".yml") and f.is_file())
    return {rid for file in sources for rid in RID.findall(file.read_text(errors="replace"))}
