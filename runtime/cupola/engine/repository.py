"""Finding a repository's source folders, and the transforms in them."""

import re
import sys
from collections.abc import Iterator
from contextlib import chdir
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

from cupola.core.errors import CupolaError
from cupola.core.failures import describe_failure
from cupola.core.sources import module_name
from cupola.engine.tree import files_under
from transforms.api import Pipeline, Transform

_ENTRY_POINT = re.compile(r"transforms\.pipelines.*?=\s*([\w.]+)\s*:\s*(\w+)", re.DOTALL)
_IMPORTS_THE_API = re.compile(rb"^\s*(from|import)\s+transforms\b", re.MULTILINE)


@dataclass(frozen=True)
class Repository:
    root: Path

    @property
    def source_roots(self) -> list[Path]:
        """`src` in each subproject, as in Foundry; or `src`; or the repository itself."""
        folders = [*sorted(self.root.glob("[!.]*/src")), self.root / "src"]
        return [folder for folder in folders if any(folder.rglob("*.py"))] or [self.root]

    def transforms(self) -> list[Transform]:
        """Import the user's code, with the repository as the current folder."""
        if not self.root.is_dir():
            raise CupolaError(f"There is no folder {self.root}. Check --repo.")
        sys.path[:0] = [str(root) for root in self.source_roots if str(root) not in sys.path]
        pipeline = Pipeline()
        try:
            with chdir(self.root):
                for root in self.source_roots:
                    pipeline.add_transforms(*_transforms_under(root))
        except (Exception, SystemExit) as error:
            failure = describe_failure(error, self.root)
            raise CupolaError(f"The repository does not load.\n{failure}") from error
        if not pipeline.transforms:
            raise CupolaError(
                f"Found no transforms in {self.root}. Run this in a repository, or pass --repo."
            )
        return pipeline.transforms


def _transforms_under(root: Path) -> Iterator[Transform]:
    pipelines = list(_declared_pipelines(root))
    if not pipelines:
        pipelines = [Pipeline()]
        for file in files_under(root):
            relative = file.relative_to(root)
            is_source = file.suffix == ".py" and not _is_test(relative)
            if is_source and _IMPORTS_THE_API.search(file.read_bytes()):
                pipelines[0].discover_transforms(import_module(module_name(relative)))
    for pipeline in pipelines:
        yield from pipeline.transforms


def _declared_pipelines(root: Path) -> Iterator[Pipeline]:
    """setup.py is read, not run: it needs variables that only Foundry sets."""
    setup = root / "setup.py"
    if entry_point := setup.is_file() and _ENTRY_POINT.search(setup.read_text(errors="replace")):
        yield getattr(import_module(entry_point[1]), entry_point[2])
        return
    for file in sorted([*root.glob("pipeline.py"), *root.glob("*/pipeline.py")]):
        module = import_module(module_name(file.relative_to(root)))
        yield from (value for value in vars(module).values() if isinstance(value, Pipeline))


def _is_test(file: Path) -> bool:
    in_test_folder = file.parts[0] in ("test", "tests")
    return in_test_folder or file.name.startswith("test_") or file.name == "conftest.py"
