"""The user's modules as they were when a model was published, less what it cannot reach.

While the original sources equal today's, the ordinary modules are used, so `isinstance` holds.
Once they differ or are gone, the stored ones are imported under a private package, beside today's.
"""

import ast
import atexit
import pkgutil
import shutil
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from hashlib import sha256
from importlib import import_module
from pathlib import Path
from tempfile import NamedTemporaryFile
from types import ModuleType
from typing import TypedDict
from uuid import uuid4
from zipfile import ZipFile

from cupola.core.sources import SourceIndex, SourceModule, module_name
from cupola.core.statements import dotted_name

_PRIVATE = "_cupola_stored_"

Sources = dict[Path, bytes]
"""By path under a source root. Those of a private package are in a folder of its name."""

_installed: dict[str, Sources] = {}


class Originals(TypedDict):
    """Identifies the whole files from which a model's code was taken."""

    files: list[str]
    digest: str


def sources_of(modules: Iterable[str]) -> Sources:
    """Return those of the modules that are the user's own, with all that they import."""
    names = set(modules) - {"__main__"}
    private = {name for name in names if name.startswith(_PRIVATE)}
    index, found = SourceIndex(), list[SourceModule]()
    while (more := index.reachable_from(names - private)) != found:
        found = more
        names.update(name for module in found for name in _imported_by_name(module, index))
    sources = {module.relative_path: module.source for module in found}
    for package in {name.partition(".")[0] for name in private}:
        sources |= {package / file: source for file, source in _installed[package].items()}
    return sources


def _imported_by_name(module: SourceModule, index: SourceIndex) -> Iterator[str]:
    """Yield what the text in a module that calls `import_module` names, or starts the name of."""
    if b"import_module" not in module.source or not (tree := module.tree):
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            relative = node.value.lstrip(".")
            if not all(part.isidentifier() for part in relative.removesuffix(".").split(".")):
                continue
            level = len(node.value) - len(relative)
            yield (name := module.base_of(ast.ImportFrom(relative, [], level)))
            if name.endswith(".") and (package := index.find(name[:-1])) and package.is_package:
                yield from (name + m.name for m in pkgutil.iter_modules([package.path.parent]))


def read_sources(folder: Path) -> Sources:
    return {file.relative_to(folder): file.read_bytes() for file in sorted(folder.rglob("*.py"))}


def originals_of(sources: Sources) -> Originals:
    ordinary = by_package(sources)[""]
    return {"files": sorted(file.as_posix() for file in ordinary), "digest": _digest(ordinary)}


@contextmanager
def on_trial(sources: Sources) -> Iterator[str]:
    """Make the sources importable for a while, under the private package whose name is given."""
    private = f"{_PRIVATE}trial_{uuid4().hex}"
    archive = _add_to_path(sources, private)
    try:
        yield private
    finally:
        sys.path.remove(archive)
        sys.path_importer_cache.pop(archive, None)
        Path(archive).unlink()
        for name in [name for name in sys.modules if name.startswith(private)]:
            del sys.modules[name]


class StoredCode:
    def __init__(self, folder: Path, originals: Originals | None) -> None:
        """With no `originals`, the stored files are whole, as earlier releases wrote them."""
        stored = read_sources(folder)
        self.modules = set(map(module_name, stored))
        groups = by_package(stored)
        ordinary = groups.pop("")
        self._renamed = {private: _install(group) for private, group in groups.items()}
        if ordinary and not _is_unchanged(originals or originals_of(stored)):
            private = _install(ordinary)
            self._renamed |= {name: f"{private}.{name}" for name in packages_of(ordinary)}

    def name_of(self, module: str) -> str:
        """Return the name under which a module that the model refers to is imported."""
        package, dot, rest = module.partition(".")
        return self._renamed.get(package, package) + dot + rest

    def import_module(self, module: str) -> ModuleType:
        return import_module(self.name_of(module))


def ship_stored_code() -> None:
    """Let Spark's workers import the private packages that this process has loaded."""
    spark = sys.modules.get("pyspark")
    if context := spark and spark.SparkContext._active_spark_context:
        for archive in [entry for entry in sys.path if Path(entry).name.startswith(_PRIVATE)]:
            if Path(archive).name not in context._python_includes:
                from cupola.core.executors import lasting_folder

                path = list(sys.path)
                context.addPyFile(shutil.copy(archive, lasting_folder(context)))
                sys.path[:] = path


def by_package(sources: Sources) -> dict[str, Sources]:
    """Group the sources by private package. The ordinary ones are under the empty name."""
    groups: dict[str, Sources] = defaultdict(dict, {"": {}})
    for file, source in sources.items():
        private = file.parts[0] if file.parts[0].startswith(_PRIVATE) else ""
        groups[private][file.relative_to(private)] = source
    return groups


def packages_of(sources: Sources) -> set[str]:
    return {module_name(file).partition(".")[0] for file in sources}


def _digest(sources: Mapping[Path, bytes | None]) -> str:
    contents = sorted((file.as_posix(), source) for file, source in sources.items())
    return sha256(repr(contents).encode()).hexdigest()


def _is_unchanged(originals: Originals) -> bool:
    index = SourceIndex()
    today = {Path(file): index.find(module_name(Path(file))) for file in originals["files"]}
    sources = {file: module.source if module else None for file, module in today.items()}
    return _digest(sources) == originals["digest"]


def _install(sources: Sources) -> str:
    """Make the sources importable under a package named after their contents."""
    private = _PRIVATE + _digest(sources)[:16]
    if private not in _installed:
        atexit.register(Path(_add_to_path(sources, private)).unlink, missing_ok=True)
        _installed[private] = sources
    return private


def _add_to_path(sources: Sources, private: str) -> str:
    packages = packages_of(sources)
    files = {folder / "__init__.py": "" for file in sources for folder in file.parents}
    for file, source in sources.items():
        files[file] = ast.unparse(_Relocate(packages, private).visit(ast.parse(source, file)))
    with (
        NamedTemporaryFile(prefix=private, suffix=".zip", delete=False) as archive,
        ZipFile(archive, "w") as zipped,
    ):
        for file, text in files.items():
            zipped.writestr(f"{private}/{file.as_posix()}", text)
    sys.path.append(archive.name)
    return archive.name


class _Relocate(ast.NodeTransformer):
    """Points absolute imports of the stored packages at their private copies."""

    def __init__(self, packages: set[str], private: str) -> None:
        self._packages = packages
        self._private = private

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        if not isinstance(node.func, ast.Call) and dotted_name(node.func)[-1] == "import_module":
            node.args = [self._relocated(argument) for argument in node.args]
            for keyword in node.keywords:
                keyword.value = self._relocated(keyword.value)
        return node

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node.value, ast.Attribute) and ast.unparse(node.value) == "sys.modules":
            node.slice = self._relocated(node.slice)
        return node

    def _relocated(self, name: ast.expr) -> ast.expr:
        """Wrap an expression that computes a module's name."""
        if isinstance(name, ast.Starred):
            return name
        is_stored = f"f'{{name}}'.partition('.')[0] in {sorted(self._packages)}"
        rename = f"lambda name: '{self._private}.' + name if {is_stored} else name"
        return ast.Call(ast.parse(rename, mode="eval").body, [name], [])

    def visit_ImportFrom(self, node: ast.ImportFrom) -> ast.ImportFrom:
        if node.level == 0 and (node.module or "").partition(".")[0] in self._packages:
            node.module = f"{self._private}.{node.module}"
        return node

    def visit_Import(self, node: ast.Import) -> list[ast.stmt]:
        lines = []
        for alias in node.names:
            package = alias.name.partition(".")[0]
            if package not in self._packages:
                lines.append(f"import {ast.unparse(alias)}")
                continue
            lines.append(f"import {self._private}.{ast.unparse(alias)}")
            if not alias.asname:
                lines.append(f"from {self._private} import {package}")
        return ast.parse("\n".join(lines)).body
