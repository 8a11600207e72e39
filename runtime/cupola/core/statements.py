"""Parses a module into top-level statements, each with the names that it binds and reads."""

import ast
import re
from collections import defaultdict
from collections.abc import Iterator
from copy import copy
from functools import cached_property, lru_cache
from typing import Any

from cupola.core.digests import text_digest
from cupola.core.user_modules import SourceModule

Reference = tuple[str, ...]
"""A name and the attributes that follow it, such as `("settings", "TODAY")`."""

_Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
_Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
_Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp
_CLOCK_FUNCTIONS = {"now", "utcnow", "today", "time", "time_ns", "strftime", "localtime", "gmtime"}
_MAIN_GUARD = re.compile(r"__name__ == '__main__'|'__main__' == __name__")


class Statement:
    """Describes one top-level statement of a module, without its comments and docstrings."""

    def __init__(self, node: ast.stmt) -> None:
        self.node = node
        decorators = getattr(node, "decorator_list", ())
        first_line = min([node.lineno, *(decorator.lineno for decorator in decorators)])
        self.lines = range(first_line, (node.end_lineno or node.lineno) + 1)

    @cached_property
    def digest(self) -> str:
        """Digest the statement's code, whatever its formatting."""
        return text_digest(ast.unparse(self.node))

    @cached_property
    def nodes(self) -> list[ast.AST]:
        """List every syntax node in the statement."""
        return list(ast.walk(self.node))

    @cached_property
    def nodes_run_on_import(self) -> list[ast.AST]:
        """List its nodes, without the bodies of functions. A lambda may be called at once."""
        return list(_walk_scope([self.node], stop_at=ast.FunctionDef | ast.AsyncFunctionDef))

    @cached_property
    def binds(self) -> set[str]:
        """List the module-level names that the statement binds."""
        return _names_bound([self.node])

    @cached_property
    def references(self) -> set[Reference]:
        """List the names that it uses, but for the arguments and variables of its functions."""
        return set(_references(self.node, enters_functions=True))

    @cached_property
    def references_on_import(self) -> set[Reference]:
        """List the names that it uses on import, outside the bodies of its functions."""
        return set(_references(self.node, enters_functions=False))

    @cached_property
    def imports(self) -> list[ast.Import | ast.ImportFrom]:
        """List the imports in the statement, at any depth."""
        return [node for node in self.nodes if isinstance(node, ast.Import | ast.ImportFrom)]

    @cached_property
    def strings(self) -> set[str]:
        """List the string constants in the statement."""
        constants = (node.value for node in self.nodes if isinstance(node, ast.Constant))
        return {value for value in constants if isinstance(value, str)}

    @cached_property
    def words(self) -> set[str]:
        """List every name and attribute in it."""
        names = {node.id for node in self.nodes if isinstance(node, ast.Name)}
        return names | {node.attr for node in self.nodes if isinstance(node, ast.Attribute)}

    @cached_property
    def calls(self) -> list[Reference]:
        """List what it calls on import. `a.b().c()` gives `("a", "b")` and `("a", "b", "c")`."""
        found = (node for node in self.nodes_run_on_import if isinstance(node, ast.Call))
        return [dotted_name(call.func) for call in found]

    @property
    def reads_clock(self) -> bool:
        """Tell whether it calls a function such as `now` or `today` on import."""
        return any(call[-1] in _CLOCK_FUNCTIONS for call in self.calls)

    @property
    def is_assignment(self) -> bool:
        """Tell whether it assigns to names alone, and not to an item or an attribute."""
        if not isinstance(self.node, ast.Assign | ast.AnnAssign):
            return False
        return not any(self.stores_into)

    @cached_property
    def stores_into(self) -> list[Reference]:
        """List the objects whose items or attributes it sets on import."""
        return [
            dotted_name(node)
            for node in self.nodes_run_on_import
            if isinstance(node, ast.Attribute | ast.Subscript) and isinstance(node.ctx, ast.Store)
        ]

    @property
    def is_definition(self) -> bool:
        """Tell whether it is a function, a class or an import."""
        return isinstance(self.node, _Definition | ast.Import | ast.ImportFrom)

    def functions_starting_at(self, line: int) -> list[int]:
        """Return the positions, among its functions and lambdas, of those that start on a line."""
        functions = (node for node in self.nodes if isinstance(node, _Function))
        return [
            position
            for position, node in enumerate(functions)
            if min(n.lineno for n in [node, *getattr(node, "decorator_list", ())]) == line
        ]


class ModuleSyntax:
    """Holds a module's statements. An import of several names is split into one for each."""

    def __init__(self, module: SourceModule) -> None:
        tree = module.tree
        body = strip_docstrings(tree).body if tree else []
        self.statements = [Statement(part) for part in split_statements(body)]
        self.binding: dict[str, list[Statement]] = defaultdict(list)
        for statement in self.statements:
            for name in statement.binds:
                self.binding[name].append(statement)

    def statement_at(self, line: int) -> Statement | None:
        """Return the statement that covers this line, if one does."""
        return self._by_line.get(line)

    @cached_property
    def _by_line(self) -> dict[int, Statement]:
        return {line: statement for statement in self.statements for line in statement.lines}


def syntax_of(module: SourceModule) -> ModuleSyntax:
    """Parse a module, or return the statements that this text gave before."""
    return _parsed(module, module.source)


@lru_cache(maxsize=2048)
def _parsed(module: SourceModule, source: bytes) -> ModuleSyntax:
    return ModuleSyntax(module)


def whole_module_digest(module: SourceModule) -> str:
    """Digest all of a module but its comments and formatting."""
    tree = module.tree
    return text_digest(ast.unparse(tree) if tree else repr(module.source))


def strip_docstrings(tree: ast.Module) -> ast.Module:
    """Remove the docstrings from a syntax tree in place, and return the tree."""
    for node in ast.walk(tree):
        has_one = isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef)
        if has_one and ast.get_docstring(node):  # type: ignore[arg-type]
            node.body = node.body[1:]  # type: ignore[attr-defined]
    return tree


def dotted_name(node: ast.AST) -> Reference:
    """Return the names along a chain of attributes, calls and items; `""` if no name starts it."""
    names: list[str] = []
    while isinstance(node, ast.Attribute | ast.Subscript | ast.Call):
        if isinstance(node, ast.Attribute):
            names.append(node.attr)
        node = node.func if isinstance(node, ast.Call) else node.value
    return (node.id if isinstance(node, ast.Name) else "", *reversed(names))


def split_statements(body: list[ast.stmt]) -> Iterator[ast.stmt]:
    """Yield the statements that an import runs, with one imported name in each."""
    for node in body:
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                single = copy(node)
                single.names = [alias]
                yield single
        elif isinstance(node, ast.If) and _MAIN_GUARD.fullmatch(ast.unparse(node.test)):
            yield from split_statements(node.orelse)
        else:
            yield node


def _walk_scope(roots: list[ast.AST], stop_at: Any) -> Iterator[ast.AST]:
    """Walk the nodes, and of those of the given kinds only what the enclosing scope evaluates."""
    waiting = list(roots)
    while waiting:
        yield (node := waiting.pop())
        waiting += _header(node) if isinstance(node, stop_at) else ast.iter_child_nodes(node)


def _header(node: ast.AST) -> list[ast.AST]:
    """Return a node's children apart from its body: decorators, defaults, bases and the like."""
    body = set(_body(node))
    return [child for child in ast.iter_child_nodes(node) if child not in body]


def _body(node: ast.AST) -> list[ast.AST]:
    if isinstance(node, _Comprehension):
        return list(ast.iter_child_nodes(node))
    body = getattr(node, "body", [])
    return body if isinstance(body, list) else [body]


def _names_bound(roots: list[ast.AST]) -> set[str]:
    names, declared_global = set(), set()
    for node in _walk_scope(roots, stop_at=_Function | ast.ClassDef | _Comprehension):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            names.add(node.id)
        elif isinstance(node, _Definition):
            names.add(node.name)
        elif isinstance(node, ast.alias):
            names.add(_name_bound_by(node))
        elif isinstance(node, _Comprehension):  # Its `:=` binds in the enclosing scope.
            names.update(n.target.id for n in ast.walk(node) if isinstance(n, ast.NamedExpr))
        elif isinstance(node, ast.MatchAs | ast.MatchStar) and node.name:
            names.add(node.name)
        elif isinstance(node, ast.Global):
            declared_global.update(node.names)
    return names - declared_global


def _references(root: ast.AST, enters_functions: bool) -> Iterator[Reference]:
    waiting: list[tuple[ast.AST, frozenset[str]]] = [(root, frozenset())]
    while waiting:
        node, local = waiting.pop()
        attributes: list[str] = []
        if isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
            waiting.append((ast.Name(node.target.id, ast.Load()), local))
        while isinstance(node, ast.Attribute):
            attributes.append(node.attr)
            node = node.value
        if isinstance(node, ast.Name):
            if isinstance(node.ctx, ast.Load) and node.id not in local:
                yield (node.id, *reversed(attributes))
        elif isinstance(node, ast.Global):
            yield from ((name,) for name in node.names)
        elif isinstance(node, _Function):
            waiting += [(child, local) for child in _header(node)]
            if enters_functions or isinstance(node, ast.Lambda):
                inner = _local_names(node, local)
                waiting += [(child, inner) for child in _body(node)]
        elif isinstance(node, _Comprehension):
            inner = local | _names_bound([loop.target for loop in node.generators])
            waiting.append((node.generators[0].iter, local))  # It is evaluated outside.
            waiting += [(child, inner) for child in _body(node)]
        else:
            waiting += [(child, local) for child in ast.iter_child_nodes(node)]


def _local_names(function: _Function, outer: frozenset[str]) -> frozenset[str]:
    """Return the names that hide globals in a function. What it imports still stands for more."""
    arguments = {node.arg for node in ast.walk(function.args) if isinstance(node, ast.arg)}
    names = outer | arguments | _names_bound(_body(function))
    for node in ast.walk(function):
        if isinstance(node, ast.Global):
            names = names.difference(node.names)
        elif isinstance(node, ast.alias):
            names -= {_name_bound_by(node)}
    return names


def _name_bound_by(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition(".")[0]
