"""Finds a repository's source folders, and the transforms in them."""

import sys
from collections.abc import Collection, Iterator, Sequence
from contextlib import chdir, contextmanager, redirect_stdout
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import Any

from cupola.catalog.shrinkwrap import Shrinkwrap
from cupola.core.errors import CupolaError
from cupola.core.repository_settings import read_settings
from cupola.core.tracebacks import describe_failure
from cupola.core.user_modules import SourceIndex, use_source_roots
from cupola.engine.discovery.load_failures import describe_load_failures
from cupola.engine.discovery.loader import LoadedCode, Loader
from cupola.engine.discovery.sql_files import is_sql_file_name, read_sql_transform
from cupola.engine.discovery.sudden_exits import reporting_sudden_exits
from transforms.api import Pipeline, Transform
from transforms.api._pipeline import excluded_modules, transforms_in
from transforms.api._transform import declared_transforms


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

    def load(self) -> LoadedCode:
        """Import the user's code, in the repository as current folder, as far as it imports.

        Raises:
            CupolaError: The folder is missing, two transforms have one output, or there are none.
        """
        if not self.root.is_dir():
            raise CupolaError(f"There is no folder {self.root}. Check --repo.")
        pipeline, loader = Pipeline(), Loader(self.root)
        with self._importing(self._settings["exclude"]):
            for root in self._own_roots:
                loader.add_python(root)
            loader.add_sql(self._settings["exclude"])
            pipeline.add_transforms(*self._with_paths(loader.transforms))
            self._with_paths(loader.unloaded)
            code = loader.result(pipeline.transforms)
        if not code.transforms and not code.unloaded:
            raise NoTransforms(
                f"Found no transforms in {self.root}. Run this in a repository, pass --repo, "
                "or start one with `cupola new DIR`."
            )
        return code

    def transforms(self, needed: Collection[str] | None = None) -> list[Transform]:
        """List the transforms, or raise if a file does not load.

        With `needed`, only those modules must load, and any other's transforms are left out.
        """
        code = self.load()
        lacking = set(needed or ()) - sys.modules.keys()
        if failures := [f for f in code.failures if needed is None or f.module in lacking]:
            raise CupolaError(describe_load_failures(failures))
        return code.transforms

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
            with chdir(self.root), redirect_stdout(sys.stderr), reporting_sudden_exits():
                yield
        except (Exception, SystemExit) as error:
            failure = describe_failure(error, self.root)
            raise CupolaError(f"The repository does not load.\n{failure}") from error

    def _with_paths(self, transforms: Sequence[Transform]) -> list[Transform]:
        """Give each input and output the one path that all of its names lead to."""
        for transform in transforms:
            for param in [*transform.inputs.values(), *transform.outputs.values()]:
                if given := param.alias:
                    param.alias = self.names.stored_name(given)
                    rid = given if given.startswith("ri.") else param.rid
                    param.rid = self.names.rids.get(param.alias, rid)
        return list(transforms)

    @cached_property
    def _own_roots(self) -> list[Path]:
        """List `src` in each subproject, as in Foundry, and in the root; or else the root."""
        folders = [*sorted(self.root.glob("[!.]*/src")), self.root / "src"]
        return [folder for folder in folders if any(folder.rglob("*.py"))] or [self.root]

    @cached_property
    def _settings(self) -> dict[str, Any]:
        return read_settings(self.root)
