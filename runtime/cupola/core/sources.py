"""Finding the user's own modules, and those they import, without running them."""

import ast
import site
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from importlib.machinery import PathFinder
from pathlib import Path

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


@dataclass(frozen=True)
class SourceModule:
    name: str
    path: Path

    @property
    def is_package(self) -> bool:
        return self.path.name == "__init__.py"

    @property
    def relative_path(self) -> Path:
        """Where the file sits under a source root."""
        stem = self.name.replace(".", "/")
        return Path(f"{stem}/__init__.py" if self.is_package else f"{stem}.py")

    @cached_property
    def source(self) -> bytes:
        return self.path.read_bytes()

    @property
    def tree(self) -> ast.Module | None:
        try:
            return ast.parse(self.source, self.path)
        except SyntaxError:
            return None  # Reported with its line if the module is ever imported.

    @cached_property
    def imports(self) -> frozenset[str]:
        """Every name that may be a module this one loads, inside functions too."""
        nodes = ast.walk(tree) if (tree := self.tree) else ()
        return frozenset(name for node in nodes for name in self._imported_by(node))

    def _imported_by(self, node: ast.AST) -> Iterator[str]:
        match node:
            case ast.Import(names=aliases):
                yield from (alias.name for alias in aliases)
            case ast.ImportFrom(module=module, names=aliases, level=level):
                parts = self.name.split(".")
                package = parts[: len(parts) - level + self.is_package] if level else []
                base = ".".join([*package, *filter(None, [module])])
                yield base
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
        """The module's source file, unless it is part of Python, a library or Cupola."""
        return self._locate(name)[0]

    def reachable_from(self, names: Iterable[str]) -> list[SourceModule]:
        """These modules, their packages, and every user module that they import in turn."""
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
        """The module, and the folders that hold its submodules."""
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
    """The dotted name of a file given relative to its source root."""
    return ".".join(file.with_suffix("").parts).removesuffix(".__init__")


@cache
def is_user_file(file: str) -> bool:
    """False for the files of Python, of installed libraries and of Cupola."""
    if file.startswith("<"):
        return False
    folders = _library_folders()
    return not (f"{file}/".startswith(folders) or f"{Path(file).resolve()}/".startswith(folders))


@cache
def _library_folders() -> tuple[str, ...]:
    installed = [*site.getsitepackages(), site.getusersitepackages()]
    # Clusters put libraries on the path by other means: pip's --target, or Spark's own folder.
    installed += [entry for entry in sys.path if entry and any(Path(entry).glob("*.dist-info"))]
    python = [sysconfig.get_path("stdlib"), sysconfig.get_path("scripts")]
    own = [PathFinder.find_spec(package) for package in [*OWN_PACKAGES, "pyspark", "py4j"]]
    ours = [folder for spec in own if spec for folder in spec.submodule_search_locations or ()]
    return tuple(f"{Path(folder).resolve()}/" for folder in [*installed, *python, *ours])
