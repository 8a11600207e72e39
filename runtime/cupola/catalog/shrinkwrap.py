"""Reads `transforms-shrinkwrap.yml`, Foundry's file that ties a dataset's names to its RID."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from cupola.core.errors import CupolaError

_PLACEHOLDER_PATH = "/deprecated-field"  # What Foundry now writes as the path of every dataset.


class _Mapping(NamedTuple):
    rid: str | None
    path: str | None
    alias: str | None


class Shrinkwrap:
    """Maps every name of a dataset to the one name that it is stored under.

    That is its path where the file has a real one, and otherwise its alias.
    """

    def __init__(self, repository: Path | None = None) -> None:
        self._stored_names: dict[str, str] = {}
        self.rids: dict[str, str | None] = {}
        if not repository or not (file := repository / "transforms-shrinkwrap.yml").is_file():
            return
        import yaml

        try:
            entries = (yaml.safe_load(file.read_bytes()) or {}).get("mappings") or ()
            mappings = [_Mapping(*map(entry.get, _Mapping._fields)) for entry in entries]
            for mapping in _without_unusable_paths(mappings):
                self._add(mapping)
        except (yaml.YAMLError, AttributeError, TypeError, ValueError) as error:
            raise CupolaError(f"Cannot read {file}: {error}. Restore it from Foundry.") from error

    def path_of(self, name: str) -> str:
        """Return the name that a dataset is stored under, given any of its names."""
        return self._stored_names.get(name, name)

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
