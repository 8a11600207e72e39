"""A digest of each part of a transform's logic, so that a rebuild can name what changed."""

import ast
import inspect
import json
import textwrap
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import cached_property
from hashlib import file_digest, sha256
from pathlib import Path, PurePath
from typing import Any

from cupola.core.errors import check_format
from cupola.core.sources import SourceIndex, SourceModule
from cupola.engine.tree import files_under
from transforms.api import Transform

# To change how parts are digested, raise this and keep the old way for comparing old records.
VERSION = 1

Fingerprint = dict[str, Any]
_DEFINITION = "its definition"
_PROFILES = "its profiles"
_LARGEST_FILE_TO_READ = 16 << 20


class Fingerprinter:
    """Digests each file once, however many transforms reach it."""

    def __init__(self, repository: Path | None) -> None:
        self._repository = repository
        self._index = SourceIndex()
        self._parts_by_module: dict[str, dict[str, str]] = {}

    def of(
        self, transform: Transform, settings: Mapping[str, str], parameters: Mapping[str, Any]
    ) -> Fingerprint:
        homes = {transform.function.__module__, transform.declared_in} - {"__main__"}
        parts: dict[str, str] = {}
        for module in self._index.reachable_from(homes):
            if module.name not in self._parts_by_module:
                self._parts_by_module[module.name] = dict(self._module_parts(module))
            parts |= self._parts_by_module[module.name]
        parts |= {f"the parameter {k}": _digest(repr(value)) for k, value in parameters.items()}
        parts[_PROFILES] = _digest(json.dumps(settings, sort_keys=True))
        parts[_DEFINITION] = _digest(_definition(transform))
        return {"version": VERSION, "parts": parts}

    def _module_parts(self, module: SourceModule) -> Iterator[tuple[str, str]]:
        """The module's code, and the files that its strings name."""
        tree = _without_docstrings(module.source)
        yield module.relative_path.as_posix(), _digest(ast.unparse(tree))
        if not self._repository:
            return
        strings = {
            PurePath(node.value).name
            for node in ast.walk(tree)
            if isinstance(node, ast.Constant) and isinstance(node.value, str) and "." in node.value
        }
        package = module.path.parents[max(0, len(module.relative_path.parts) - 2)]
        for name in strings:
            # f"{table}.sql" and "*.sql" name no one file, so they stand for all in the package.
            is_pattern = name.startswith(".") or "*" in name or "{" in name
            key = "." + name.rpartition(".")[2] if is_pattern else name
            for file in self._data_files.get(key, ()):
                if not is_pattern or file.is_relative_to(package):
                    yield file.relative_to(self._repository).as_posix(), _file_digest(file)

    @cached_property
    def _data_files(self) -> dict[str, list[Path]]:
        """The repository's other files, by name and by extension."""
        found = defaultdict(list)
        for file in files_under(self._repository) if self._repository else ():
            if file.suffix != ".py" and file.is_file():
                found[file.name].append(file)
                found[file.suffix].append(file)
        return found


def changed_parts(before: Fingerprint, now: Fingerprint) -> list[str]:
    check_format("A job's fingerprint", before["version"], VERSION)
    old, new = before["parts"], now["parts"]
    changed = [part for part in {**new, **old} if old.get(part) != new.get(part)]
    return [part for part in changed if part != _DEFINITION] or changed


def _definition(transform: Transform) -> str:
    """Tells apart transforms of one file, and values that come from outside it."""
    params = {**transform.inputs, **transform.outputs}
    declared = {
        name: (param.alias, param.version, repr(param.checks)) for name, param in params.items()
    }
    try:
        code = ast.unparse(
            _without_docstrings(textwrap.dedent(inspect.getsource(transform.function)))
        )
    except (OSError, TypeError):
        code = repr(getattr(transform.function, "__code__", transform.function))
    return json.dumps([declared, repr(transform.incremental), transform.captured, code])


def _without_docstrings(source: str | bytes) -> ast.AST:
    try:
        tree = ast.parse(source)
    except SyntaxError:
        return ast.Constant(source)
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and ast.get_docstring(
            node
        ):
            node.body = node.body[1:]
    return tree


def _digest(text: str) -> str:
    return sha256(text.encode(errors="backslashreplace")).hexdigest()[:16]


def _file_digest(file: Path) -> str:
    stat = file.stat()
    if stat.st_size > _LARGEST_FILE_TO_READ:
        return _digest(f"{stat.st_size} {stat.st_mtime_ns}")
    with file.open("rb") as stream:
        return file_digest(stream, "sha256").hexdigest()[:16]
