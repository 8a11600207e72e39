"""Lists the files that belong to a repository."""

import os
from collections.abc import Iterator
from pathlib import Path

_GENERATED = {"__pycache__", "node_modules", "mlruns", ".git", ".idea", ".vscode", ".gradle"}
_MARKS_OF_OTHER_TREES = {"pyvenv.cfg", "conda-meta", "catalog.db", "catalog.id", "CACHEDIR.TAG"}


def files_under(root: Path, with_hidden: bool = False) -> Iterator[Path]:
    """List the files, without caches, virtual environments and workspaces."""

    def shown(names: list[str]) -> list[str]:
        return sorted(n for n in names if (with_hidden or n[0] != ".") and n not in _GENERATED)

    for folder, subfolders, names in os.walk(root):
        if _MARKS_OF_OTHER_TREES.intersection([*subfolders, *names]) and Path(folder) != root:
            subfolders.clear()
            continue
        subfolders[:] = shown(subfolders)
        yield from (Path(folder, name) for name in shown(names))
