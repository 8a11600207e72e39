"""Tells from a statement's syntax whether it may set an environment variable."""

import ast

from cupola.core.statements import Statement, dotted_name

_SETTERS = {"putenv", "unsetenv", "load_dotenv", "read_env"}
_READING_METHODS = {"get", "copy", "items", "keys", "values"}


def may_set_environment(statement: Statement) -> bool:
    """Tell whether it calls a function that sets variables, or does more than read `environ`."""
    if not statement.words.isdisjoint(_SETTERS):
        return True
    return "environ" in statement.words and any(
        isinstance(child, ast.Name | ast.Attribute)
        and dotted_name(child)[-1] == "environ"
        and not _only_reads(node)
        for node in statement.nodes
        for child in ast.iter_child_nodes(node)
    )


def _only_reads(use: ast.AST) -> bool:
    match use:
        case ast.Subscript(ctx=ast.Load()) | ast.Compare() | ast.Call(func=ast.Name(id="dict")):
            return True
    return isinstance(use, ast.Attribute) and use.attr in _READING_METHODS
