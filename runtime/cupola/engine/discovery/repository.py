"""Finds a repository's source folders, and the transforms in them."""

import re
import sys
import tomllib
from collections.abc import Iterator, Sequence
from contextlib import chdir, contextmanager, redirect_stdout
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from cupola.catalog.shrinkwrap import Shrinkwrap
from cupola.core.errors import CupolaError, did_you_mean
from cupola.core.tracebacks import describe_failure
from cupola.core.user_modules import SourceIndex, module_name, use_source_roots
from cupola.engine.discovery.source_files import files_under
from cupola.engine.discovery.sql_files import is_sql_file_name, read_sql_transform, sql_transforms
from cupola.engine.sql.statement import SqlError
from transforms.api import Pipeline, Transform
from transforms.api._pipeline import (
    excluded_modules,
    import_discovered,
    is_discovered,
    transforms_in,
)
from transforms.api._transform import declared_transforms

_ENTRY_POINT = re.compile(r"transforms\.pipelines.*?=\s*([\w.]+)\s*:\s*(\w+)", re.DOTALL)
_IMPORTS_THE_API = re.compile(rb"^(\xef\xbb\xbf)?\s*(from|import)\s+transforms\b", re.MULTILINE)
_LISTS = ("exclude", "libraries")
_SETTINGS = (*_LISTS, "links")


class NoTransforms(CupolaError):
    """Signals that a folder has no transforms, and so may not be a repository."""


@dataclass(frozen=True)
class Repository:
    """Finds and imports the transforms in a folder of the user's code."""

    root: Path

    def __post_init__(self) -> None:
        object.__setattr__(self, "root", self.root.resolve())

    @cached_property
    def source_roots(self) -> list[Path]:
        """List the folders that hold transforms, then the libraries that `cupola.toml` names."""
        libraries = [(self.root / folder).resolve() for folder in self._settings["libraries"]]
        if missing := next((folder for folder in libraries if not folder.is_dir()), None):
            raise CupolaError(f"cupola.toml names the library {missing}, which is not a folder.")
        return [*self._own_roots, *libraries]

    @cached_property
    def names(self) -> Shrinkwrap:
        """Return the repository's mapping between datasets' paths and their RIDs."""
        return Shrinkwrap(self.root)

    @property
    def declared_links(self) -> dict[str, Any]:
        """Return the `links` table of `cupola.toml`, as it is written."""
        return dict(self._settings["links"])

    def transforms(self) -> list[Transform]:
        """Import the user's code, in the repository as current folder, and list its transforms.

        Raises:
            CupolaError: The folder is missing, its code does not load, or it has no transforms.
        """
        if not self.root.is_dir():
            raise CupolaError(f"There is no folder {self.root}. Check --repo.")
        pipeline = Pipeline()
        with self._importing(self._settings["exclude"]):
            found = [each for root in self._own_roots for each in _transforms_under(root)]
            for each in sql_transforms(self.root, self._settings["exclude"]):
                if isinstance(each, SqlError):
                    raise each
                found.append(each)
            pipeline.add_transforms(*self._with_paths(found))
        if not pipeline.transforms:
            raise NoTransforms(
                f"Found no transforms in {self.root}. Run this in a repository, pass --repo, "
                "or start one with `cupola new DIR`."
            )
        return pipeline.transforms

    def transforms_declared_by(self, modules: Sequence[str]) -> list[Transform]:
        """Import these modules alone, and list each transform that they make."""
        declared: list[Transform] = []
        declared_transforms.set(declared)
        with self._importing(excluded=["*"]):
            for name in modules:
                if is_sql_file_name(name):
                    read_sql_transform(self.root / name, self.root)
                # One that was loaded by its path has no name to import; its importer loads it.
                elif name in sys.modules or SourceIndex().find(name):
                    list(transforms_in(import_module(name)))  # This runs its generators.
        declared_transforms.set(None)
        return self._with_paths(declared)

    @contextmanager
    def _importing(self, excluded: Sequence[str]) -> Iterator[None]:
        use_source_roots(self.source_roots)
        excluded_modules.set(excluded)
        self.names  # noqa: B018 - its own errors are not the code's
        try:
            with chdir(self.root), redirect_stdout(sys.stderr):
                yield
        except (Exception, SystemExit) as error:
            failure = describe_failure(error, self.root)
            raise CupolaError(f"The repository does not load.\n{failure}") from error

    def _with_paths(self, transforms: list[Transform]) -> list[Transform]:
        """Give each input and output the one path that all of its names lead to."""
        for transform in transforms:
            for param in [*transform.inputs.values(), *transform.outputs.values()]:
                if given := param.alias:
                    param.alias = self.names.path_of(given)
                    rid = given if given.startswith("ri.") else param.rid
                    param.rid = self.names.rids.get(param.alias, rid)
        return transforms

    @cached_property
    def _own_roots(self) -> list[Path]:
        """List `src` in each subproject, as in Foundry, and in the root; or else the root."""
        folders = [*sorted(self.root.glob("[!.]*/src")), self.root / "src"]
        return [folder for folder in folders if any(folder.rglob("*.py"))] or [self.root]

    @cached_property
    def _settings(self) -> dict[str, Any]:
        file = self.root / "cupola.toml"
        try:
            given = tomllib.loads(file.read_text(encoding="utf-8-sig")) if file.is_file() else {}
        except ValueError as error:
            raise CupolaError(f"{file} is not valid UTF-8 TOML: {error}. Mend it first.") from error
        for key, values in given.items():
            if key not in _SETTINGS:
                raise CupolaError(f"{file} has no setting {key!r}.{did_you_mean(key, _SETTINGS)}")
            if key == "links" and not isinstance(values, dict):
                raise CupolaError(f'{file}: write links under [links], as "/shop/orders" = "URI".')
            is_texts = isinstance(values, list) and all(isinstance(v, str) for v in values)
            if key in _LISTS and not is_texts:
                raise CupolaError(f'{file}: {key} is a list of texts, such as ["a", "b"].')
        return {key: given.get(key, []) for key in _SETTINGS}


def _transforms_under(root: Path) -> Iterator[Transform]:
    pipelines = list(_declared_pipelines(root))
    if not pipelines:
        pipelines = [Pipeline()]
        for file in (file for file in files_under(root) if file.suffix == ".py"):
            name = module_name(file.relative_to(root))
            is_source = name.partition(".")[0] not in ("test", "tests") and is_discovered(
                name, file
            )
            if is_source and _IMPORTS_THE_API.search(file.read_bytes()):
                pipelines[0].discover_transforms(import_discovered(name))
    for pipeline in pipelines:
        yield from pipeline.transforms


def _declared_pipelines(root: Path) -> Iterator[Pipeline]:
    """Yield the pipeline that setup.py names, or else those in `pipeline.py` files.

    setup.py is read and not run, since it needs variables that only Foundry sets.
    """
    setup = root / "setup.py"
    if entry_point := setup.is_file() and _ENTRY_POINT.search(setup.read_text(errors="replace")):
        yield getattr(_imported_from(root, entry_point[1]), entry_point[2])
        return
    for file in sorted([*root.glob("pipeline.py"), *root.glob("*/pipeline.py")]):
        module = _imported_from(root, module_name(file.relative_to(root)))
        yield from (value for value in vars(module).values() if isinstance(value, Pipeline))


def _imported_from(root: Path, name: str) -> ModuleType:
    module = import_module(name)
    if not Path(str(module.__file__)).resolve().is_relative_to(root.resolve()):
        raise CupolaError(f"{name} is both in {root} and at {module.__file__}. Rename one package.")
    return module
