"""The files that belong to a repository."""

import os
from collections.abc import Iterator
from pathlib import Path

_GENERATED = {"__pycache__", "node_modules", "mlruns"}
_MARKS_OF_OTHER_TREES = {"pyvenv.cfg", "conda-meta", "catalog.db", "catalog.id"}


def files_under(root: Path) -> Iterator[Path]:
    """Leaves out hidden files, caches, virtual environments and workspaces."""
    for folder, subfolders, names in os.walk(root):
        if _MARKS_OF_OTHER_TREES.intersection([*subfolders, *names]) and Path(folder) != root:
            subfolders.clear()
            continue
        subfolders[:] = sorted(s for s in subfolders if s[0] != "." and s not in _GENERATED)
        yield from (Path(folder, name) for name in sorted(names) if name[0] != ".")
