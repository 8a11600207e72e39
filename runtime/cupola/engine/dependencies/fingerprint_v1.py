"""Computes version 1 of the fingerprint, to tell whether a job that stored one is still fresh.

It was made from source text alone. Nothing here may change, or those jobs would run again.
"""

import ast
import inspect
import json
import textwrap
from collections.abc import Iterator
from pathlib import Path, PurePath

from cupola.core.digests import path_digest, text_digest
from cupola.core.statements import strip_docstrings
from cupola.core.user_modules import SourceIndex, SourceModule
from cupola.engine.dependencies.named_files import RepositoryFiles
from transforms.api import Transform


class FingerprinterV1:
    """Digests a transform's source text as version 1 of the fingerprint did."""

    def __init__(self, root: Path) -> None:
        self._root, self._index, self._files = root, SourceIndex(), RepositoryFiles(root)
        self._parts_by_module: dict[str, dict[str, str]] = {}

    def code_parts(self, transform: Transform) -> dict[str, str]:
        """Digest each module that a transform may import, and each file that one names."""
        homes = {transform.function.__module__, transform.declared_in} - {"__main__"}
        parts: dict[str, str] = {}
        for module in self._index.reachable_from(homes):
            if module.name not in self._parts_by_module:
                self._parts_by_module[module.name] = dict(self._module_parts(module))
            parts |= self._parts_by_module[module.name]
        return parts

    def _module_parts(self, module: SourceModule) -> Iterator[tuple[str, str]]:
        tree = _without_docstrings(module.source)
        yield module.relative_path.as_posix(), text_digest(ast.unparse(tree))
        strings = {
            PurePath(node.value).name
            for node in ast.walk(tree)
            if isinstance(node, ast.Constant) and isinstance(node.value, str) and "." in node.value
        }
        for name in strings:
            for file in self._files.named_by(name, module):
                yield file.relative_to(self._root).as_posix(), path_digest(file)


def definition_digest(transform: Transform, declaration: list[object]) -> str:
    """Digest a transform's declaration, captured values and function, as version 1 did."""
    try:
        source = textwrap.dedent(inspect.getsource(transform.function))
        code = ast.unparse(_without_docstrings(source))
    except (OSError, TypeError):
        code = repr(getattr(transform.function, "__code__", transform.function))
    return text_digest(json.dumps([*declaration, transform.captured, code]))


def _without_docstrings(source: str | bytes) -> ast.AST:
    try:
        return strip_docstrings(ast.parse(source))
    except SyntaxError:
        return ast.Constant(source)
