"""Collects a repository's transforms, and a stand-in for each whose file does not load."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import Any

from cupola.core.errors import CupolaError
from cupola.core.user_modules import SourceIndex, SourceModule, module_name
from cupola.engine.discovery.conda_recipe import can_import, uninstalled_packages
from cupola.engine.discovery.load_failures import LoadFailure
from cupola.engine.discovery.pipeline_import import import_pipeline
from cupola.engine.discovery.source_files import files_under
from cupola.engine.discovery.sql_files import sql_transforms
from cupola.engine.discovery.unloaded import (
    UnloadedTransform,
    declared_param,
    top_level_imports,
    transforms_in_source,
)
from cupola.engine.sql.statement import SqlError
from transforms.api import Pipeline, Transform
from transforms.api._pipeline import discovered_in, import_errors, is_discovered, modules_under

_ENTRY_POINT = re.compile(r"transforms\.pipelines.*?=\s*([\w.]+)\s*:\s*(\w+)", re.DOTALL)
_IMPORTS_THE_API = re.compile(rb"^(\xef\xbb\xbf)?\s*(from|import)\s+transforms\b", re.MULTILINE)


@dataclass(frozen=True)
class LoadedCode:
    """Holds the transforms that load, and what is known of those that do not."""

    transforms: list[Transform]
    unloaded: list[UnloadedTransform] = field(default_factory=list)
    """Each failure has at least one. It has no output if none could be read from the source."""
    sources: dict[LoadFailure, list[SourceModule]] = field(default_factory=dict)
    """Lists for each failure the modules whose transforms it keeps from the pipeline."""

    @property
    def failures(self) -> list[LoadFailure]:
        """List the files that do not load."""
        return list(self.sources)


class Loader:
    """Imports source roots and reads SQL files, and goes on past each file that does not load."""

    def __init__(self, repository: Path) -> None:
        self._repository = repository
        self.transforms: list[Transform] = []
        self.unloaded: list[UnloadedTransform] = []
        self._sources: dict[LoadFailure, list[SourceModule]] = {}
        self._constants: dict[str, dict[str, Any]] = {}

    def add_python(self, root: Path) -> None:
        """Add the transforms of a source root: its pipelines', or else those of all its modules."""
        errors: dict[str, BaseException] = {}
        token = import_errors.set(errors)
        try:
            pipelines = [self._pipelines_in(root, *each) for each in _pipeline_modules(root)]
            if all(found == [] for found in pipelines):
                for name in _modules_with_transforms(root):
                    self._discover(name, root)
        finally:
            import_errors.reset(token)
        for name, error in errors.items():
            self._add_failure(name, error, [name], root, can_be_excluded=True)

    def add_sql(self, excluded: Sequence[str]) -> None:
        """Add the transform of each SQL file."""
        for found in sql_transforms(self._repository, excluded):
            if not isinstance(found, SqlError):
                self.transforms.append(found)
                continue
            failure = LoadFailure(found.name, found.name, str(found), str(found))
            self._sources[failure] = []
            outputs = {alias: declared_param(alias, "dataset", True) for alias in found.outputs}
            file = self._repository / found.name
            self.unloaded.append(UnloadedTransform(found.name, failure, file, outputs))

    def result(self, transforms: list[Transform]) -> LoadedCode:
        """Return the code, with one writer for each output and a stand-in for each failure."""
        written = {param.alias for each in transforms for param in each.outputs.values()}
        for each in self.unloaded:
            each.outputs = {k: p for k, p in each.outputs.items() if p.alias not in written}
            written.update(param.alias for param in each.outputs.values())
        unloaded = [each for each in self.unloaded if each.outputs]
        represented = {each.failure for each in unloaded}
        unloaded += [
            UnloadedTransform(failure.file, failure, self._repository / failure.file)
            for failure in self._sources
            if failure not in represented
        ]
        return LoadedCode(transforms, unloaded, self._sources)

    def _discover(self, name: str, root: Path) -> None:
        folder = root.joinpath(*name.split("."))
        is_package = (folder / "__init__.py").is_file()
        for module in [name, *(modules_under(name, folder) if is_package else ())]:
            self.transforms += discovered_in(module)

    def _pipelines_in(self, root: Path, name: str, variable: str | None) -> list[Pipeline] | None:
        """Add the transforms of a module's pipelines, and return those, or None if it fails."""
        named: dict[str, BaseException] = {}
        try:
            module = import_pipeline(name, named.__setitem__)
            _check_is_in(root, module)
            if variable and not isinstance(getattr(module, variable, None), Pipeline):
                raise CupolaError(f"setup.py names {name}:{variable}, which is not a Pipeline.")
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            self._add_named_failures(named, name, root)
            self._add_failure(name, error, [name, *_modules_with_transforms(root)], root)
            return None
        values = [getattr(module, variable)] if variable else vars(module).values()
        pipelines = [value for value in values if isinstance(value, Pipeline)]
        found = [each for pipeline in pipelines for each in pipeline.transforms]
        if failures := self._add_named_failures(named, name, root):
            # Those that the pipeline's own module makes may use what it failed to import.
            for own in (each for each in found if name in each.home_modules):
                file, params = Path(str(module.__file__)), own.inputs | own.outputs
                self.unloaded.append(UnloadedTransform(own.name, failures[0], file, params))
            found = [each for each in found if name not in each.home_modules]
        self.transforms += found
        return pipelines

    def _add_named_failures(
        self, errors: dict[str, BaseException], pipeline: str, root: Path
    ) -> list[LoadFailure]:
        """Add the failed imports of a pipeline's module. Each may gather others' transforms."""
        failures, index = [], SourceIndex()
        for name, error in errors.items():
            (import_errors.get() or {}).pop(name, None)
            source = index.find(name)
            package = (
                modules_under(name, source.path.parent) if source and source.is_package else ()
            )
            lost = [module.name for module in index.reachable_from([name, *package])]
            lost = [*(module for module in lost if module != pipeline), pipeline]
            failures.append(self._add_failure(name if source else pipeline, error, lost, root))
        return failures

    def _add_failure(
        self,
        name: str,
        error: BaseException,
        lost: Sequence[str],
        root: Path,
        can_be_excluded: bool = False,
    ) -> LoadFailure:
        index = SourceIndex()
        own = index.find(name)
        failure = LoadFailure.of(name, own.path if own else root, error, self._repository)
        if own:  # Python stops at the first, and the user would learn of them one at a time.
            absent = sorted(each for each in top_level_imports(own) if not can_import(each))
            missing = tuple(dict.fromkeys([*failure.missing_modules, *absent]))
            failure = replace(failure, missing_modules=missing)
        if failure.missing_modules:
            failure = replace(failure, **self._recipe)
        failure = replace(failure, can_be_excluded=can_be_excluded)
        self._sources[failure] = sources = list(filter(None, map(index.find, lost)))
        for source in sources:
            self.unloaded += transforms_in_source(source, failure, self._constants)
        return failure

    @cached_property
    def _recipe(self) -> dict[str, Any]:
        """Return the fields of a failure that come from the conda recipe."""
        try:
            return {"packages": tuple(uninstalled_packages(self._repository))}
        except CupolaError as error:
            return {"recipe_error": str(error)}


def _pipeline_modules(root: Path) -> list[tuple[str, str | None]]:
    """Return the module and variable that setup.py names, or else the `pipeline.py` modules.

    setup.py is read and not run, since it needs variables that only Foundry sets.
    """
    setup = root / "setup.py"
    if entry_point := setup.is_file() and _ENTRY_POINT.search(setup.read_text(errors="replace")):
        return [(entry_point[1], entry_point[2])]
    files = sorted([*root.glob("pipeline.py"), *root.glob("*/pipeline.py")])
    return [(module_name(file.relative_to(root)), None) for file in files]


def _modules_with_transforms(root: Path) -> Iterator[str]:
    for file in (file for file in files_under(root) if file.suffix == ".py"):
        name = module_name(file.relative_to(root))
        is_source = name.partition(".")[0] not in ("test", "tests") and is_discovered(name, file)
        if is_source and _IMPORTS_THE_API.search(file.read_bytes()):
            yield name


def _check_is_in(root: Path, module: ModuleType) -> None:
    if not Path(str(module.__file__)).resolve().is_relative_to(root.resolve()):
        raise CupolaError(
            f"{module.__name__} is both in {root} and at {module.__file__}. Rename one package."
        )
