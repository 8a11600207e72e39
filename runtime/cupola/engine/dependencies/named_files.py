"""Finds the files of a repository that a string in the code names."""

from collections import defaultdict
from functools import cached_property
from pathlib import Path

from cupola.core.user_modules import SourceModule
from cupola.engine.discovery.source_files import files_under


class RepositoryFiles:
    """Finds a repository's files by name, for libraries whose reads cannot be recorded."""

    def __init__(self, root: Path) -> None:
        self._root = root

    def named_by(self, name: str, module: SourceModule) -> list[Path]:
        """List the files of this name, or for a glob, the package's files that have its suffix."""
        if not is_pattern(name):
            return self._by_name_and_suffix.get(name, [])
        package = module.path.parents[max(0, len(module.relative_path.parts) - 2)]
        files = self._by_name_and_suffix.get("." + name.rpartition(".")[2], [])
        return [file for file in files if file.is_relative_to(package)]

    @cached_property
    def _by_name_and_suffix(self) -> dict[str, list[Path]]:
        found = defaultdict(list)
        for file in files_under(self._root):
            if file.suffix != ".py" and file.is_file():
                found[file.name].append(file)
                found[file.suffix].append(file)
        return found


def is_pattern(name: str) -> bool:
    """Tell whether a string names no one file, as in `f"{table}.sql"` and `"*.sql"`."""
    return name.startswith(".") or "*" in name or "{" in name
