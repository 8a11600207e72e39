"""Keeps the user's modules as they were when a model was published, less what it cannot reach.

While the original sources equal today's, the ordinary modules are used, so `isinstance` holds.
Once they differ or are gone, the stored ones are imported under a private package, beside today's.
"""

import ast
import atexit
import os
import pkgutil
import sys
import zipimport
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from hashlib import sha256
from importlib import import_module
from pathlib import Path
from tempfile import NamedTemporaryFile, TemporaryFile
from types import ModuleType
from typing import IO, TypedDict
from uuid import uuid4
from zipfile import ZipFile

from cupola.core.user_modules import SourceIndex, SourceModule, module_name
from cupola.spark.session import active_session
from palantir_models._relocation import Relocate

_PRIVATE = "_cupola_stored_"

Sources = dict[Path, bytes]
"""By path under a source root. Those of a private package are in a folder of its name."""

_installed: dict[str, Sources] = {}
_archives: dict[str, str] = {}
"""The path of each installed package's archive, by the file name under which Spark gets it."""
_until_exit = ExitStack()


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
    """Read the Python files under a folder, by relative path."""
    return {file.relative_to(folder): file.read_bytes() for file in sorted(folder.rglob("*.py"))}


def originals_of(sources: Sources) -> Originals:
    """Return the file names and digest by which to tell later whether these sources changed."""
    ordinary = by_package(sources)[""]
    return {"files": sorted(file.as_posix() for file in ordinary), "digest": _digest(ordinary)}


@contextmanager
def on_trial(sources: Sources) -> Iterator[str]:
    """Make the sources importable for a while, under the private package whose name is given."""
    private = f"{_PRIVATE}trial_{uuid4().hex}"
    try:
        with _on_path(sources, private):
            yield private
    finally:
        for name in [name for name in sys.modules if name.startswith(private)]:
            del sys.modules[name]


class StoredCode:
    """Imports a model's stored modules, under a private package if the user's own have changed."""

    def __init__(self, folder: Path, originals: Originals | None) -> None:
        """Read the stored modules, and install those that need a private package.

        With no `originals`, the stored files are whole, as earlier releases wrote them.
        """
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
        """Import a module by its usual name, from wherever the model's version of it is."""
        return import_module(self.name_of(module))


def ship_stored_code() -> None:
    """Let Spark's workers import the private packages that this process has loaded."""
    if _archives and (spark := active_session()):
        from cupola.spark.executors import ship_file

        for name, archive in list(_archives.items()):
            ship_file(spark, name, Path(archive).read_bytes())


def by_package(sources: Sources) -> dict[str, Sources]:
    """Group the sources by private package. The ordinary ones are under the empty name."""
    groups: dict[str, Sources] = defaultdict(dict, {"": {}})
    for file, source in sources.items():
        private = file.parts[0] if file.parts[0].startswith(_PRIVATE) else ""
        groups[private][file.relative_to(private)] = source
    return groups


def packages_of(sources: Sources) -> set[str]:
    """Return the top-level packages that these files belong to."""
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
        archive = _until_exit.enter_context(_on_path(sources, private))
        atexit.register(_until_exit.close)  # Here, since a forked job drops earlier handlers.
        _archives[f"{private}_{uuid4().hex[:8]}.zip"] = archive
        _installed[private] = sources
    return private


@contextmanager
def _on_path(sources: Sources, private: str) -> Iterator[str]:
    """Put an archive of the sources on `sys.path`, where child processes find it too."""
    packages = packages_of(sources)
    files = {folder / "__init__.py": "" for file in sources for folder in file.parents}
    for file, source in sources.items():
        files[file] = ast.unparse(Relocate(packages, private).visit(ast.parse(source, file)))
    with _temporary_file() as (archive, path):
        with ZipFile(archive, "w") as zipped:
            for file, text in files.items():
                zipped.writestr(f"{private}/{file.as_posix()}", text)
        archive.flush()
        sys.path.append(path)
        try:
            yield path
        finally:
            sys.path[:] = [entry for entry in sys.path if entry != path]
            # The next archive may get the same path.
            zipimport._zip_directory_cache.pop(path, None)  # type: ignore[attr-defined]
            for entry in [e for e in sys.path_importer_cache if f"{e}/".startswith(f"{path}/")]:
                del sys.path_importer_cache[entry]


@contextmanager
def _temporary_file() -> Iterator[tuple[IO[bytes], str]]:
    """Open a file and give its path.

    Spark's workers and killed processes run no clean-up. So where /proc can reach it, the file is
    in no folder, and ends with the process.
    """
    descriptors = Path(f"/proc/{os.getpid()}/fd")
    if descriptors.is_dir():
        with TemporaryFile() as file:
            yield file, f"{descriptors}/{file.fileno()}"
    else:
        with NamedTemporaryFile(prefix=_PRIVATE, suffix=".zip") as named:
            yield named, named.name
