"""Tells a cache, which a model fills again as it predicts, from a global that a job has set."""

import ast
import inspect
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

from cupola.core.statements import dotted_name
from palantir_models._statements import Statement

_Function = ast.FunctionDef | ast.AsyncFunctionDef
_RUNS_AFTER_LOADING = re.compile(
    r"(predict|transform)\w*|run_inference|decision_function|load|__(?!(post_)?init__|new__)\w+__"
)
_CHANGES_ITS_OBJECT = re.compile(
    r"add|append\w*|clear|discard|extend\w*|(partial_)?fit\w*|insert|move_to_end|pop\w*|put|remove"
    r"|set\w*|sort|update"
)


class GlobalWrites:
    """Knows by their names which variables the user's functions write to."""

    def __init__(
        self, needed: Iterable[Statement], others: Iterable[Statement], in_state: Iterable[str]
    ) -> None:
        """Find the globals that the model's functions write, and those that others write.

        `needed` is the model's code, and `in_state` names the functions that its state holds.
        """
        needed = list(needed)
        used = _used_after_loading(needed, in_state)
        self._by_model: set[str] = set()
        self._by_others: set[str] = set()
        for statement in [*needed, *others]:
            for function in _functions(statement.node):
                writes = self._by_model if function in used else self._by_others
                writes.update(_written_names(function))

    def is_cache(self, names: Iterable[str], value: object) -> bool:
        """Tell whether only the model, once loaded, writes to the value that has these names."""
        parts = {*names, *_names_inside(value)}
        return bool(parts & self._by_model) and not parts & self._by_others


def _used_after_loading(needed: list[Statement], in_state: Iterable[str]) -> set[ast.AST]:
    by_name: dict[str, list[ast.AST]] = defaultdict(list)
    waiting: list[ast.AST] = []
    for statement in needed:
        for name in () if statement.is_definition else statement.binds:
            by_name[name].append(statement.node)
        for function in _functions(statement.node):
            by_name[function.name].append(function)
            is_rerun = any("auto_serialize" in dotted_name(d) for d in function.decorator_list)
            is_method = isinstance(statement.node, ast.ClassDef)
            if is_rerun or (is_method and _RUNS_AFTER_LOADING.fullmatch(function.name)):
                waiting.append(function)
    waiting += [node for name in in_state for node in by_name[name]]
    used = set()
    while waiting:
        if (node := waiting.pop()) not in used:
            used.add(node)
            words = (getattr(each, "id", getattr(each, "attr", "")) for each in ast.walk(node))
            waiting += [found for word in words for found in by_name.get(word, ())]
    return used


def _functions(node: ast.AST) -> Iterator[_Function]:
    """Yield the functions and methods, but not those that are nested in another."""
    if isinstance(node, _Function):
        yield node
    else:
        for child in ast.iter_child_nodes(node):
            yield from _functions(child)


def _written_names(function: _Function) -> Iterator[str]:
    nodes = list(ast.walk(function))
    declared = {
        n for node in nodes if isinstance(node, ast.Global | ast.Nonlocal) for n in node.names
    }
    own = _own_variables(function) - declared
    for node in nodes:
        match node:
            case ast.Name(id=name, ctx=ast.Store()) if name in declared:
                yield name
            case ast.Attribute(value=ast.Name(id="self"), ctx=ast.Store()):
                continue  # That leaves the class's attribute as it is.
            case ast.Attribute(ctx=ast.Store()) | ast.Subscript(ctx=ast.Store() | ast.Del()):
                yield from _shared_names(node, own)
            case ast.Call(func=ast.Attribute(attr=method, value=changed)):
                if _CHANGES_ITS_OBJECT.fullmatch(method):
                    yield from _shared_names(changed, own)


def _own_variables(function: _Function) -> set[str]:
    """Return the names that a function assigns, unless a nested function or class uses them."""
    scopes = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)
    inside = [node for statement in function.body for node in ast.walk(statement)]
    nested = [node for scope in inside if isinstance(scope, scopes) for node in ast.walk(scope)]
    assigned = {n.id for n in inside if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
    parameters = {node.arg for node in ast.walk(function.args) if isinstance(node, ast.arg)}
    aliases = {node.attr for node in inside if isinstance(node, ast.Attribute)}  # As in x = m.x
    return assigned - parameters - aliases - {n.id for n in nested if isinstance(n, ast.Name)}


def _shared_names(target: ast.expr, own: set[str]) -> Iterable[str]:
    """Return the names in what is written to, without the function's own variable at its root."""
    names = list(dotted_name(target))
    return names[1:] if names and names[0] in own else names


def _names_inside(value: object) -> Iterable[str]:
    """List the names by which code reaches the data in a function, a class or an instance."""
    if inspect.isfunction(value):
        parameters = inspect.signature(value).parameters.values()
        with_defaults = [each.name for each in parameters if each.default is not each.empty]
        return [*value.__code__.co_freevars, *with_defaults]
    return [name for name in getattr(value, "__dict__", ()) if not name.startswith("__")]
