"""Stands in for the transforms of a module that does not import, by reading its source.

Without them, a dataset that such a module once built would pass for an imported one.
"""

import ast
import sys
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from cupola.core.errors import CupolaError
from cupola.core.user_modules import SourceIndex, SourceModule
from cupola.engine.discovery.load_failures import LoadFailure
from cupola.engine.discovery.syntax_errors import PARAMS, parsable
from transforms.api import Param, Transform


class UnloadedTransform(Transform):
    """Holds what is known of a transform whose file does not load. Its job always fails."""

    def __init__(
        self,
        name: str,
        failure: LoadFailure,
        source_file: Path,
        params: Mapping[str, Param] | None = None,
        definition: ast.FunctionDef | None = None,
    ) -> None:
        self._name, self.failure = name, failure
        self.source_file, self.definition = source_file, definition
        outputs = {key: param for key, param in (params or {}).items() if param.is_output}
        inputs = {key: param for key, param in (params or {}).items() if not param.is_output}
        super().__init__(self._fail, inputs, outputs)
        self.is_lightweight = True
        self.suspects: tuple[LoadFailure, ...] = ()
        """If it is gone from where it was, these are the files that it may have moved to."""

    @property
    def name(self) -> str:
        """Return the name that the transform would have, or else its file's."""
        return self._name

    @property
    def home_modules(self) -> list[str]:
        """Name no module, since there is none that a job could import."""
        return []

    def _fail(self, **_: Any) -> None:
        raise CupolaError(self.failure.error)


class _ModelParam(Param):
    kind = "model"


def declared_param(alias: str, kind: str, is_output: bool) -> Param:
    """Return an input or output of which only the name and the kind are known."""
    param = (_ModelParam if kind == "model" else Param)(alias)
    param.is_output = is_output
    return param


def transforms_in_source(
    source: SourceModule, failure: LoadFailure, known: dict[str, dict[str, Any]]
) -> Iterator[UnloadedTransform]:
    """Yield a transform for each top-level statement that spells out the name of an output.

    `known` keeps each module's constants from one call to the next.
    """
    constants = _constants(source, known)
    for statement in _statements(source):
        definition = statement if isinstance(statement, ast.FunctionDef) else None
        decorators = definition.decorator_list if definition else []
        params = dict(_params_in(decorators or [statement], constants))
        if not decorators:  # It may make several transforms, so who reads what is unknown.
            params = {key: param for key, param in params.items() if param.is_output}
        if any(param.is_output for param in params.values()):
            name = f"{source.name}:{definition.name}" if definition else source.name
            yield UnloadedTransform(name, failure, source.path, params, definition)


def top_level_imports(source: SourceModule) -> set[str]:
    """Name the packages and modules that importing a module is sure to import."""
    imports = (s for s in _statements(source) if isinstance(s, ast.Import | ast.ImportFrom))
    return {name.partition(".")[0] for node in imports for name in source.imported_by(node)} - {""}


def imported_variables(source: SourceModule) -> dict[str, Any]:
    """Return the variables that a module's import statements would bind, of loaded modules."""
    return {
        variable: value
        for statement in _statements(source)
        for variable, value in _bound_by(statement, source, sys.modules.get)
    }


def _params_in(nodes: Iterable[ast.AST], constants: dict[str, Any]) -> Iterator[tuple[str, Param]]:
    parts = [part for node in nodes for part in ast.walk(node)]
    keywords = {part.value: part.arg for part in parts if isinstance(part, ast.keyword)}
    for place, call in enumerate(part for part in parts if isinstance(part, ast.Call)):
        kind = getattr(call.func, "id", None) or getattr(call.func, "attr", "")
        options = {keyword.arg: keyword.value for keyword in call.keywords}
        given = call.args[0] if call.args else options.get("alias") or options.get("path")
        alias = _value(given, constants) if kind in PARAMS and "branch" not in options else None
        if isinstance(alias, str) and alias:
            stored_as = "model" if kind.startswith("Model") else "dataset"
            param = declared_param(alias, stored_as, kind.endswith("Output"))
            yield keywords.get(call) or f"#{place}", param


def _constants(source: SourceModule, known: dict[str, dict[str, Any]]) -> dict[str, Any]:
    """Return a module's variables, or if it is not imported, the texts that its source assigns."""
    if source.name in sys.modules:
        return vars(sys.modules[source.name])
    if source.name in known:
        return known[source.name]

    def namespace(name: str) -> SimpleNamespace | None:
        other = SourceIndex().find(name)
        return SimpleNamespace(**_constants(other, known)) if other else None

    constants = known[source.name] = {}
    for statement in _statements(source):
        constants.update(_bound_by(statement, source, namespace))
        match statement:
            case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, value):
                constants[name] = _value(value, constants)
    return constants


def _bound_by(statement: ast.stmt, source: SourceModule, find: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(statement, ast.Import):
        for alias in statement.names:
            name = alias.name if alias.asname else alias.name.partition(".")[0]
            if module := find(name):
                yield alias.asname or name, module
    elif isinstance(statement, ast.ImportFrom):
        base = source.base_of(statement)
        variables = getattr(find(base), "__dict__", {})
        for alias in statement.names:
            if alias.name == "*":
                yield from variables.items()
            elif alias.name in variables:
                yield alias.asname or alias.name, variables[alias.name]
            elif module := find(f"{base}.{alias.name}"):
                yield alias.asname or alias.name, module


def _value(node: ast.AST | None, constants: Mapping[str, Any]) -> Any:
    """Evaluate text that is made of literals and constants, or return None."""
    match node:
        case ast.Constant(value):
            return value
        case ast.Name(name):
            return constants.get(name)
        case ast.Attribute(owner, name):
            return getattr(_value(owner, constants), "__dict__", {}).get(name)
        case ast.FormattedValue(inner, -1, None):
            return _value(inner, constants)
        case ast.JoinedStr(parts):
            return _joined([_value(part, constants) for part in parts])
        case ast.BinOp(left, ast.Add(), right):
            return _joined([_value(left, constants), _value(right, constants)])
    return None


def _joined(parts: list[Any]) -> str | None:
    return "".join(parts) if all(isinstance(part, str) for part in parts) else None


def _statements(source: SourceModule) -> list[ast.stmt]:
    return ast.parse(parsable(source).source).body
