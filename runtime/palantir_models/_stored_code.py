"""The user's modules as they were when a model was published.

While the stored sources equal today's, the ordinary modules are used, so `isinstance` holds.
Once they differ or are gone, the stored ones are imported under a private package, beside today's.
"""

import ast
import atexit
import sys
from collections.abc import Iterable
from functools import cache
from hashlib import sha256
from importlib import import_module
from pathlib import Path
from tempfile import NamedTemporaryFile
from types import ModuleType
from zipfile import ZipFile

from cupola.core.sources import SourceIndex, module_name

_PRIVATE = "_cupola_stored_"


def store_code(modules: Iterable[str], folder: Path) -> None:
    """Copy those of the modules that are the user's own, with all that they import."""
    for module in SourceIndex().reachable_from(set(modules) - {"__main__"}):
        (folder / module.relative_path).parent.mkdir(parents=True, exist_ok=True)
        (folder / module.relative_path).write_bytes(module.source)


class StoredCode:
    def __init__(self, folder: Path) -> None:
        files = sorted(folder.rglob("*.py"))
        sources = {file.relative_to(folder): file.read_bytes() for file in files}
        index = SourceIndex()
        today = (index.find(module_name(file)) for file in sources)
        unchanged = [module and module.source for module in today] == list(sources.values())
        self._packages = {module_name(file).partition(".")[0] for file in sources}
        self._private = None if unchanged else _install(tuple(sources.items()))

    def name_of(self, module: str) -> str:
        """The name under which a module that the model refers to is imported."""
        if self._private and module.partition(".")[0] in self._packages:
            return f"{self._private}.{module}"
        return module

    def import_module(self, module: str) -> ModuleType:
        return import_module(self.name_of(module))


def ship_stored_code() -> None:
    """Let Spark's workers import the private packages that this process has loaded."""
    spark = sys.modules.get("pyspark")
    if context := spark and spark.SparkContext._active_spark_context:
        for archive in (entry for entry in sys.path if Path(entry).name.startswith(_PRIVATE)):
            if Path(archive).name not in context._python_includes:
                context.addPyFile(archive)


@cache
def _install(sources: tuple[tuple[Path, bytes], ...]) -> str:
    """Make the sources importable under a package named after their contents."""
    private = _PRIVATE + sha256(repr(sources).encode()).hexdigest()[:16]
    packages = {module_name(file).partition(".")[0] for file, _ in sources}
    files = {folder / "__init__.py": "" for file, _ in sources for folder in file.parents}
    for file, source in sources:
        files[file] = ast.unparse(_Relocate(packages, private).visit(ast.parse(source, file)))
    with NamedTemporaryFile(prefix=private, suffix=".zip", delete=False) as archive:
        atexit.register(Path(archive.name).unlink, missing_ok=True)
        with ZipFile(archive, "w") as zipped:
            for file, text in files.items():
                zipped.writestr(f"{private}/{file.as_posix()}", text)
    sys.path.append(archive.name)
    return private


class _Relocate(ast.NodeTransformer):
    """Points absolute imports of the stored packages at their private copies."""

    def __init__(self, packages: set[str], private: str) -> None:
        self._packages = packages
        self._private = private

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
