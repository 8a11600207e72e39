"""Names what a job read besides its inputs, so that its present state can be digested again."""

import glob
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from cupola.core.digests import MISSING, path_digest, text_digest, today_digest
from cupola.core.shell_variables import is_shell_variable
from cupola.core.statements import whole_module_digest
from cupola.core.user_modules import SourceIndex, SourceModule

Kind = Literal[
    "file", "listing", "files", "stat", "module", "import", "variable", "environment", "date"
]

_NEVER_LISTED = {"__pycache__", ".cupola", ".DS_Store", ".pytest_cache"}


class Read(NamedTuple):
    """Names one thing that was read. A path is relative to the repository if it moves with it."""

    kind: Kind
    name: str = ""

    @property
    def key(self) -> str:
        """Return the form that is stored."""
        return f"{self.kind}:{self.name}"

    @classmethod
    def of_key(cls, key: str) -> "Read":
        """Parse the stored form that `key` gives."""
        return cls(*key.split(":", 1))  # type: ignore[arg-type]

    def __str__(self) -> str:
        return {
            "listing": f"the folder {self.name}",
            "import": f"the module {self.name}",
            "variable": f"the environment variable {self.name}",
            "environment": "the environment",
            "date": "the date",
        }.get(self.kind, self.name)


@dataclass(frozen=True)
class Surroundings:
    """Holds the repository and the environment in which a job runs."""

    root: Path
    environment: Mapping[str, str]

    def digest(self, read: Read) -> str:
        """Digest the present state of something that a job read."""
        path = self.root / read.name
        match read.kind:
            case "file":
                return path_digest(path)
            case "listing":
                return _listing_digest(path)
            case "stat":
                entries = sorted(path.iterdir()) if path.is_dir() else [path]
                return text_digest(
                    repr([path_digest(entry, by_content=False) for entry in entries])
                )
            case "files":
                return self._pattern_digest(read.name)
            case "module":
                is_there = path.is_file()
                return (
                    whole_module_digest(SourceModule("", path, on_disk=True))
                    if is_there
                    else MISSING
                )
            case "import":
                return "found" if SourceIndex().find(read.name) else MISSING
            case "variable":
                return self._variables_digest([read.name])
            case "environment":
                names = [name for name in self.environment if not is_shell_variable(name)]
                return self._variables_digest(sorted(names))
            case "date":
                return today_digest()

    def _variables_digest(self, names: list[str]) -> str:
        values = repr([(name, self.environment.get(name)) for name in names])
        return text_digest(values.replace(str(self.root), ""))

    def _pattern_digest(self, pattern: str) -> str:
        """Digest the files that a path or pattern covers.

        Outside the repository, tables may be large, so their files are not read.
        """
        is_inside = not pattern.startswith(("/", ".."))
        wildcards = re.sub(r"\{[^}]*\}", "*", pattern)
        matches = glob.glob(wildcards, root_dir=self.root, recursive=True)  # noqa: PTH207
        files = set()
        for match in (self.root / name for name in {*matches, pattern}):
            files.add(str(match))
            for folder, subfolders, names in os.walk(match):
                subfolders[:] = set(subfolders) - _NEVER_LISTED
                files.update(f"{folder}/{name}" for name in names)
        found = [(os.path.relpath(f, self.root), path_digest(f, is_inside)) for f in sorted(files)]
        return text_digest(repr(found))


def _listing_digest(folder: Path) -> str:
    try:
        return text_digest(repr(sorted({entry.name for entry in folder.iterdir()} - _NEVER_LISTED)))
    except OSError:
        return MISSING
