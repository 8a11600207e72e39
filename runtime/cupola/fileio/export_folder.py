"""Finds the exports in a folder, and the datasets that their names may stand for."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from cupola.data.hive_folders import is_hidden
from cupola.fileio.extensions import SCHEMA_SUFFIXES, dataset_name, is_schema, suffix_of
from cupola.fileio.user_paths import UserPath, walk


class Export(NamedTuple):
    """Pairs a file or subfolder with each dataset that its name fits."""

    path: UserPath
    aliases: list[str]


class ExportMatcher:
    """Matches an export's path to a dataset's whole name, or else to the end of one.

    The end of a name is compared without regard to case or punctuation. The name that is shown
    for a RID comes from an argument's, so it is never a whole name.

    Args:
        names: Each dataset's path, RID and readable names, by its alias.
        inputs: The aliases that are preferred, where a name fits others no better.
    """

    def __init__(self, names: Mapping[str, Collection[str]], inputs: Collection[str]) -> None:
        self._inputs = inputs
        self._by_whole_name = defaultdict[str, set[str]](set)
        self._by_ending = defaultdict[str, set[str]](set)
        self._folders: set[str] = set()
        for alias, own in names.items():
            for name in own:
                segments = name.strip("/").split("/")
                if name == alias or name.startswith("/"):
                    self._by_whole_name["/".join(segments)].add(alias)
                for start in range(len(segments)):
                    self._by_ending[_simplified(segments[start:])].add(alias)
                    stops = range(start + 1, len(segments))
                    self._folders.update(_simplified(segments[start:stop]) for stop in stops)

    def exports_in(self, folder: UserPath, above: Sequence[str] = ()) -> Iterator[Export]:
        """Yield each file and subfolder, and go into those that mirror the datasets' folders."""
        _, folders, files = next(walk(folder))
        names = sorted(n for n in (*folders, *files) if not (is_hidden(n) or n.startswith("~$")))
        fold = str.casefold if isinstance(folder, Path) else str  # As `schema_beside` does.
        described = {
            fold(stem + suffix)
            for name in names
            for stem in (name, dataset_name(folder / name))
            for suffix in SCHEMA_SUFFIXES
        }
        for name in names:
            path, segments = folder / name, (*above, name)
            if fold(name) in described:
                continue
            aliases = set() if is_schema(path) else self._aliases_of(path, above)
            if name in folders and _simplified(segments) in self._folders:
                inner = list(self.exports_in(path, segments))
                if not aliases:
                    yield from inner
                    continue
                aliases |= {alias for export in inner for alias in export.aliases}
            yield Export(path, sorted(aliases))

    def _aliases_of(self, path: UserPath, above: Sequence[str]) -> set[str]:
        stem = dataset_name(path)
        if not path.is_dir() and stem == path.name and suffix_of(path):
            stem = path.stem  # It is no table, and may be an input's only raw file.
        spellings = [(*above, stem), (*above, path.name)]
        whole = {a for each in spellings for a in self._by_whole_name.get("/".join(each), ())}
        found = whole or {
            a for each in spellings for a in self._by_ending.get(_simplified(each), ())
        }
        return {alias for alias in found if alias in self._inputs} or found


def _simplified(segments: Sequence[str]) -> str:
    words = re.findall(r"[^\W_]+", unicodedata.normalize("NFKC", " ".join(segments)).casefold())
    return "".join(words) or " ".join(segments)
