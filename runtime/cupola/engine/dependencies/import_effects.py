"""Which top-level statements matter to a job that reads none of the names that they bind."""

import ast
import sys
from enum import Enum, auto
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

from cupola.core.digests import text_digest
from cupola.core.sources import SourceModule
from cupola.core.statements import Reference, Statement, dotted_name, syntax_of
from cupola.engine.dependencies.values import ValueDigest, is_user_module
from transforms.api import Pipeline, Transform


class Module:
    """One of the user's modules as it was imported: its statements and its variables."""

    def __init__(self, source: SourceModule, variables: dict[str, Any]) -> None:
        self.source, self.variables = source, variables
        self.name, self.file = source.name, source.relative_path.as_posix()
        self.syntax = syntax_of(source)
        self.text_digest = text_digest(source.source.decode(errors="replace"))


class _Owner(Enum):
    """Whose object starts a chain such as `a.b().c`."""

    USER = auto()
    LIBRARY = auto()
    """One of its modules, classes or functions, or a Spark session."""
    DATA = auto()
    REPORTING = auto()
    """Printing, logging, warnings and the list of a pipeline's transforms."""


def has_effects(module: Module, statement: Statement) -> bool:
    """Tell whether a statement counts for every job that imports its module."""
    if statement.is_definition:
        decorators = map(dotted_name, getattr(statement.node, "decorator_list", ()))
        return any("register" in name[-1] for name in decorators)
    owners = [_owner(module, call) for call in statement.calls]
    if _Owner.USER in owners:
        return True
    if not statement.is_assignment:
        return not isinstance(statement.node, ast.Expr) or owners[:1] != [_Owner.REPORTING]
    if all(owner is _Owner.REPORTING for owner in owners):
        return False
    # A call into a library that gave plain data was made for that data.
    values = [module.variables.get(name) for name in statement.binds]
    return any(value is None or not ValueDigest(value).is_complete for value in values)


def is_setup(module: Module) -> bool:
    """Tell whether a module sets a library's options on import, or sets a pipeline up.

    Foundry imports all modules for each job, so a job may rely on that without importing it.
    """
    has_pipeline = any(type(value) is Pipeline for value in module.variables.values())
    for statement in module.syntax.statements:
        if statement.is_definition or statement.is_assignment:
            continue
        calls = [node.value for node in statement.nodes_run_on_import if isinstance(node, ast.Expr)]
        touched = [*map(dotted_name, calls), *statement.stores_into]
        # A seed is for the jobs that import its module; among several, the last would win.
        owners = {_owner(module, name) for name in touched if "seed" not in name[-1]}
        if _Owner.LIBRARY in owners or (has_pipeline and _Owner.USER in owners):
            return True
    return False


def _owner(module: Module, reference: Reference) -> _Owner:
    name, *attributes = reference
    if name not in module.variables:
        builtins = {"print": _Owner.REPORTING, "setattr": _Owner.LIBRARY, "exec": _Owner.LIBRARY}
        return builtins.get(name, _Owner.DATA)
    value = module.variables[name]
    while is_user_module(value) and attributes:
        value = vars(value).get(attributes.pop(0))
    is_object = not isinstance(value, type | FunctionType | BuiltinFunctionType | ModuleType)
    if isinstance(value, ModuleType):
        home = value.__name__
    else:
        home = (type(value) if is_object else value).__module__ or ""
    library = home.partition(".")[0]
    if value is Pipeline or type(value) is Pipeline or library in ("logging", "warnings"):
        return _Owner.REPORTING
    if is_user_module(sys.modules.get(home)) or isinstance(value, Transform):
        return _Owner.USER
    return _Owner.DATA if is_object and library != "pyspark" else _Owner.LIBRARY
