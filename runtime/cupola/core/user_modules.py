"""Finds the user's own modules and those that they import, and keeps the source of each."""

import ast
import site
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from importlib.machinery import PathFinder, SourceFileLoader
from pathlib import Path
from pkgutil import iter_modules
from types import CodeType
from typing import Any, Self

OWN_PACKAGES = frozenset(
    {
        "cupola",
        "cupola_adapters",
        "cupola_profiles",
        "palantir_models",
        "palantir_models_serializers",
        "transforms",
    }
)

COMPILE_EVENT = "cupola.compile_module"
"""The audit event that tells of one of the user's modules being imported."""

imported_sources: dict[str, bytes] = {}
"""The text that this process compiled for each of the user's modules, by its file."""

preloaded_modules: set[str] = set()
"""What a warm session imported in advance, which a new process would not have by now."""

_source_roots: set[str] = set()


@dataclass(frozen=True)
class SourceModule:
    """Gives the text, syntax tree and imports of one of the user's source files."""

    name: str
    path: Path
    on_disk: bool = False
    """Whether to read the file as it is now, even if this process has imported another text."""

    @classmethod
    def of_variables(cls, variables: Mapping[str, Any]) -> Self | None:
        """Return the module that has these globals, if it is one of the user's source files."""
        file = variables.get("__file__")
        if not isinstance(file, str) or not file.endswith(".py") or not is_user_file(file):
            return None
        if file not in imported_sources and not Path(file).is_file():
            return None
        return cls(variables.get("__name__", ""), Path(file))

    @property
    def is_package(self) -> bool:
        """Tell whether the file is a package's `__init__.py`."""
        return self.path.name == "__init__.py"

    @property
    def relative_path(self) -> Path:
        """Return the file's path relative to its source root."""
        stem = self.name.replace(".", "/")
        return Path(f"{stem}/__init__.py" if self.is_package else f"{stem}.py")

    @cached_property
    def source(self) -> bytes:
        """Return the text that was imported, whatever has been saved since."""
        imported = None if self.on_disk else imported_sources.get(str(self.path))
        return self.path.read_bytes() if imported is None else imported

    @property
    def tree(self) -> ast.Module | None:
        """Parse the source afresh, or return None if it has a syntax error."""
        try:
            return ast.parse(self.source, self.path)
        except SyntaxError:
            return None  # Reported with its line if the module is ever imported.

    @cached_property
    def imports(self) -> frozenset[str]:
        """List every name that may be a module that this one imports, inside functions too."""
        nodes = ast.walk(tree) if (tree := self.tree) else ()
        return frozenset(name for node in nodes for name in self.imported_by(node))

    def base_of(self, node: ast.ImportFrom) -> str:
        """Return the full name of the module in one of its `from ... import` statements."""
        parts = self.name.split(".")
        levels_up = node.level - 1 if self.is_package else node.level
        package = parts[: len(parts) - levels_up] if node.level else []
        return ".".join([*package, *filter(None, [node.module])])

    def imported_by(self, node: ast.AST) -> Iterator[str]:
        """List the names of the modules that one of its statements may import."""
        match node:
            case ast.Import(names=aliases):
                yield from (alias.name for alias in aliases)
            case ast.ImportFrom(names=aliases):
                yield (base := self.base_of(node))
                yield from (f"{base}.{alias.name}" for alias in aliases)
            case ast.Call(
                func=ast.Name(id="import_module") | ast.Attribute(attr="import_module"),
                args=[ast.Constant(value=str(name)), *_],
            ):
                yield name


class SourceIndex:
    """Reads each user module once, however many others import it."""

    def __init__(self) -> None:
        self._found: dict[str, tuple[SourceModule | None, list[str]]] = {}

    def find(self, name: str) -> SourceModule | None:
        """Return a module's source file, unless it is part of Python, a library or Cupola."""
        return self._locate(name)[0]

    def reachable_from(self, names: Iterable[str]) -> list[SourceModule]:
        """List these modules, their packages, and every user module that they import in turn."""
        seen: dict[str, SourceModule | None] = {}
        waiting = list(names)
        while waiting:
            name = waiting.pop()
            if name and name not in seen:
                seen[name] = module = self.find(name)
                waiting.append(name.rpartition(".")[0])
                waiting.extend(module.imports if module else ())
        return [module for _, module in sorted(seen.items()) if module]

    def _locate(self, name: str) -> tuple[SourceModule | None, list[str]]:
        """Return the module, and the folders that hold its submodules."""
        if name not in self._found:
            file, folders = self._search(name)
            is_source = file and file.endswith(".py") and is_user_file(file)
            module = SourceModule(name, Path(file)) if file and is_source else None
            self._found[name] = module, [folder for folder in folders if is_user_file(folder)]
        return self._found[name]

    def _search(self, name: str) -> tuple[str | None, list[str]]:
        if name.partition(".")[0] in OWN_PACKAGES:
            return None, []
        if loaded := sys.modules.get(name):
            return vars(loaded).get("__file__"), list(vars(loaded).get("__path__", ()))
        parent, _, last = name.rpartition(".")
        folders = self._locate(parent)[1] if parent else sys.path
        spec = PathFinder.find_spec(last, folders) if last else None
        return (spec.origin, list(spec.submodule_search_locations or ())) if spec else (None, [])


def module_name(file: Path) -> str:
    """Return the dotted name of a file, given its path relative to its source root."""
    return ".".join(file.with_suffix("").parts).removesuffix(".__init__")


def use_source_roots(roots: Iterable[str | Path]) -> None:
    """Import from these folders, and compile the user's modules from their present text.

    Python takes a cached `.pyc` for current if its source has the same size and second.
    """
    folders = [str(root) for root in roots]
    sys.path[:0] = [folder for folder in folders if folder not in sys.path]
    if added := {f"{Path(folder).resolve()}/" for folder in folders} - _source_roots:
        _source_roots.update(added)
        is_user_file.cache_clear()
        if preloaded_modules:
            _forget_preloaded(top_level_names(added) - OWN_PACKAGES)
    SourceFileLoader.get_code = _compile_module  # type: ignore[method-assign,assignment]


def top_level_names(roots: Iterable[str | Path]) -> set[str]:
    """Return the names of the modules and packages that these folders offer to `import`."""
    return {module.name for module in iter_modules(list(map(str, roots)))}


def _forget_preloaded(packages: set[str]) -> None:
    """Let the user's `statistics.py`, say, be found before Python's, as in a new process."""
    for name in [name for name in preloaded_modules if name.partition(".")[0] in packages]:
        preloaded_modules.remove(name)
        sys.modules.pop(name, None)


def _compile_module(loader: SourceFileLoader, fullname: str) -> CodeType | None:
    if not is_user_file(loader.path):
        return super(SourceFileLoader, loader).get_code(fullname)
    imported_sources[loader.path] = source = loader.get_data(loader.path)
    sys.audit(COMPILE_EVENT, loader.path)
    return loader.source_to_code(source, loader.path)


@cache
def is_user_file(file: str) -> bool:
    """Tell whether a path is outside Python, the installed libraries and Cupola."""
    if file.startswith("<") or f"{file}/".startswith(_library_folders()):
        return False
    resolved = f"{Path(file).resolve()}/"
    if resolved.startswith(_library_folders()) or "/site-packages/" in resolved:
        return False
    return resolved.startswith(tuple(_source_roots)) or not resolved.startswith(_installed_apart())


@cache
def _library_folders() -> tuple[str, ...]:
    installed = [*site.getsitepackages(), site.getusersitepackages()]
    python = [sysconfig.get_path("stdlib"), sysconfig.get_path("scripts")]
    own = [PathFinder.find_spec(package) for package in [*OWN_PACKAGES, "pyspark", "py4j"]]
    own_folders = [
        folder for spec in own if spec for folder in spec.submodule_search_locations or ()
    ]
    return tuple(f"{Path(folder).resolve()}/" for folder in [*installed, *python, *own_folders])


@cache
def _installed_apart() -> tuple[str, ...]:
    """List what pip has put in the other folders on the path, as clusters do with `--target`."""
    folders = [Path(entry).resolve() for entry in sys.path if entry and "-packages" not in entry]
    return tuple(
        {
            f"{folder}/{line.partition(',')[0].partition('/')[0]}/"
            for folder in folders
            for record in folder.glob("*.dist-info/RECORD")
            for line in record.read_text().splitlines()
        }
    )
