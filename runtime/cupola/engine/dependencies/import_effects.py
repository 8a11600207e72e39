"""Finds the top-level statements that matter even to a job that uses none of their names."""

import ast
import decimal
import sys
from collections.abc import Iterator
from enum import Enum, auto
from functools import cached_property
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

from cupola.core.digests import text_digest
from cupola.core.statements import Reference, Statement, dotted_name, syntax_of
from cupola.core.user_modules import OWN_PACKAGES, SourceModule
from cupola.core.value_digest import is_user_module
from cupola.engine.dependencies.values import ValueDigest
from transforms.api import Pipeline, Transform

_Named = type | FunctionType | BuiltinFunctionType
# The decorators and metaclasses of these give a new object, and keep no hold on the old one.
_ONLY_WRAP = {*sys.stdlib_module_names, *OWN_PACKAGES, "pyspark"}


class Module:
    """Holds one of the user's modules as it was imported: its statements and its variables."""

    def __init__(self, source: SourceModule, variables: dict[str, Any]) -> None:
        self.source, self.variables = source, variables
        self.name, self.file = source.name, source.relative_path.as_posix()
        self.syntax = syntax_of(source)

    @cached_property
    def text_digest(self) -> str:
        """Digest the module's exact text, comments included."""
        return text_digest(self.source.source.decode(errors="replace"))

    def is_imported_from_library(self, name: str) -> bool:
        """Tell whether only `from ... import` statements of libraries bind this name."""
        binding = self.syntax.binding.get(name, [])
        return bool(binding) and all(
            isinstance(statement.node, ast.ImportFrom)
            and not is_user_module(sys.modules.get(self.source.base_of(statement.node)))
            for statement in binding
        )


class _Owner(Enum):
    """Says whose object starts a chain such as `a.b().c`."""

    USER = auto()
    LIBRARY = auto()
    """One of its modules, classes or functions, or an object that holds its settings."""
    DATA = auto()
    REPORTING = auto()
    """Printing, logging, warnings and the list of a pipeline's transforms."""


def has_effects(module: Module, statement: Statement) -> bool:
    """Tell whether a statement counts for every job that imports its module."""
    values = [module.variables.get(name) for name in statement.binds]
    if isinstance(statement.node, ast.Import | ast.ImportFrom):
        return False
    if statement.is_definition:
        return not all(isinstance(v, Transform) for v in values) and _registers(module, statement)
    if any(_may_change_state(module, call) for call in statement.calls):
        return True
    owners = [_owner(module, call) for call in statement.calls]
    if not all(map(_only_binds_names, _statements_in(statement.nodes_run_on_import))):
        return not isinstance(statement.node, ast.Expr) or owners[:1] != [_Owner.REPORTING]
    if all(owner is _Owner.REPORTING for owner in owners):
        return False
    # A call that gave plain data was made for that data. None is what a set-up function gives.
    may_be_unset = any(call[-1] in ("get", "getenv") for call in statement.calls)
    return any(
        (value is None and not may_be_unset) or not _is_plain_data(value) for value in values
    )


def may_keep_state(
    module: Module, definition: Statement, calling: tuple[Statement, ...] = ()
) -> bool:
    """Tell whether calling a function, or a class, may do more than give a result."""
    nodes = definition.nodes
    if definition in calling:
        return False
    if isinstance(definition.node, ast.FunctionDef) and definition.node.decorator_list:
        return True
    for node in _statements_in(nodes):
        if isinstance(node, ast.Expr):
            if _owner(module, dotted_name(node.value)) is not _Owner.REPORTING:
                return True
        elif not isinstance(node, ast.Return | ast.Raise) and not _only_binds_names(node):
            return True
    calls = (dotted_name(node.func) for node in nodes if isinstance(node, ast.Call))
    return any(_may_change_state(module, call, (*calling, definition)) for call in calls)


def changed_objects(module: Module, statement: Statement) -> Iterator[object]:
    """List the variables' objects that a statement, or a function that it calls, changes."""
    for reference in _changed_by(statement.nodes_run_on_import):
        yield (value := _value(module, reference))
        if place := _definition_of(value):
            home, definition = place
            yield from (_value(home, inner) for inner in _changed_by(definition.nodes))


def is_setup(module: Module) -> bool:
    """Tell whether a module changes a library on import, or sets a pipeline up.

    Foundry imports all modules for each job, so a job may rely on that without importing it.
    """
    has_pipeline = any(type(value) is Pipeline for value in module.variables.values())
    for statement in module.syntax.statements:
        touched = _changed_by(statement.nodes_run_on_import)
        if statement.is_definition:
            touched = [name for name in touched if "register" in name[-1]]
        # A seed is for the jobs that import its module; among several, the last would win.
        owners = {_owner(module, name) for name in touched if "seed" not in name[-1]}
        if _Owner.LIBRARY in owners or (has_pipeline and _Owner.USER in owners):
            return True
    return False


def _changed_by(nodes: list[ast.AST]) -> list[Reference]:
    """List what these nodes call for its effect, decorate with, or store into."""
    found: list[ast.AST] = []
    for node in nodes:
        if isinstance(node, ast.Expr):
            found.append(node.value)
        elif isinstance(node, ast.Attribute | ast.Subscript) and not isinstance(node.ctx, ast.Load):
            found.append(node)
        found += getattr(node, "decorator_list", ())
    return list(map(dotted_name, found))


def _registers(module: Module, definition: Statement) -> bool:
    """Tell whether a decorator or a metaclass may hand a definition to something else."""
    for name in map(dotted_name, getattr(definition.node, "decorator_list", ())):
        if "register" in name[-1] or _library_of(_value(module, name)) not in _ONLY_WRAP:
            return True
    kinds = (type(module.variables.get(name)) for name in definition.binds)
    return any(issubclass(kind, type) and _library_of(kind) not in _ONLY_WRAP for kind in kinds)


def _statements_in(nodes: list[ast.AST]) -> Iterator[ast.stmt]:
    return (node for node in nodes if isinstance(node, ast.stmt))


def _only_binds_names(node: ast.stmt) -> bool:
    if isinstance(node, ast.Assign | ast.AnnAssign):
        targets = node.targets if isinstance(node, ast.Assign) else [node.target]
        parts = (part for target in targets for part in ast.walk(target))
        return not any(isinstance(part, ast.Attribute | ast.Subscript) for part in parts)
    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        return all(dotted_name(d)[-1] == "dataclass" for d in node.decorator_list)
    return isinstance(node, ast.If | ast.Try | ast.Pass | ast.Import | ast.ImportFrom)


def _may_change_state(module: Module, call: Reference, calling: tuple[Statement, ...] = ()) -> bool:
    """Tell whether a call whose result is used may change something, as `fit_transform` does."""
    value, owner = _value(module, call), _owner(module, call)
    if owner is _Owner.USER:
        place = _definition_of(value)
        return not place or may_keep_state(*place, calling)
    if "random" in call or "setattr" in call:
        return True
    return owner is _Owner.DATA and not ValueDigest(value).is_complete


def _is_plain_data(value: object) -> bool:
    digest = ValueDigest(value)
    return digest.is_complete and not any(isinstance(c, FunctionType) for c in digest.code)


def _definition_of(value: object) -> tuple[Module, Statement] | None:
    """Find the top-level statement that defines a function or class of the user's."""
    if not isinstance(value, FunctionType | type):
        return None
    home = sys.modules.get(value.__module__)
    if not home or not (source := SourceModule.of_variables(vars(home))):
        return None
    module = Module(source, vars(home))
    binding = module.syntax.binding.get(value.__qualname__, [])
    return (module, binding[0]) if len(binding) == 1 else None


def _value(module: Module, reference: Reference) -> object:
    """Return the object that starts a chain, looking through the user's modules."""
    name, *attributes = reference
    value = module.variables.get(name)
    while is_user_module(value) and attributes:
        value = vars(value).get(attributes.pop(0))
    return value


def _home_of(value: object) -> str:
    if isinstance(value, ModuleType):
        return value.__name__
    return (value if isinstance(value, _Named) else type(value)).__module__ or ""


def _library_of(value: object) -> str:
    return _home_of(value).partition(".")[0]


def _owner(module: Module, reference: Reference) -> _Owner:
    if reference[0] not in module.variables:
        builtins = {"print": _Owner.REPORTING, "setattr": _Owner.LIBRARY, "exec": _Owner.LIBRARY}
        return builtins.get(reference[0], _Owner.DATA)
    value = _value(module, reference)
    library = _library_of(value)
    if value is Pipeline or type(value) is Pipeline or library in ("logging", "warnings"):
        return _Owner.REPORTING
    if is_user_module(sys.modules.get(_home_of(value))) or isinstance(value, Transform):
        return _Owner.USER
    is_libraries_own = (
        isinstance(value, _Named | ModuleType)
        or library == "pyspark"
        or isinstance(value, decimal.Context)
        or module.is_imported_from_library(reference[0])
    )
    return _Owner.LIBRARY if is_libraries_own else _Owner.DATA
