"""Whether importing some modules gives the same transforms each time, judged from their source.

It errs towards no. Code that runs on import may use only what is known to read no clock,
environment, file or network.
"""

import ast
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from cupola.core.sources import SourceModule

_INERT = re.compile(
    r"(transforms|palantir_models|palantir_models_serializers|pyspark\.sql\.(functions|types)"
    r"|abc|collections|dataclasses|decimal|enum|functools|itertools|logging|math|operator|re|string"
    r"|textwrap|typing|warnings)(\..+)?"
    r"|cupola\.(BoosterModelAdapter|choice|loguniform|randint|uniform)"
    r"|datetime\.(date|datetime|timedelta|timezone\.utc|UTC)|polars\.(col|lit)|numpy\.(nan|inf)"
)
_DECORATOR = re.compile(r"transform(_df|_pandas|_polars|\.[\w.]+)?\(")
_READING_BUILTINS = {"open", "input", "eval", "exec", "globals", "getattr", "vars", "__import__"}
_CLOCK_METHODS = {"now", "today", "utcnow"}

_Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
_Imports = dict[str, set[str]]


def imports_are_pure(modules: Sequence[SourceModule]) -> bool:
    own = {module.name.partition(".")[0] for module in modules}
    waiting: list[tuple[Iterable[ast.AST], _Imports]] = []
    definitions: dict[str, list[tuple[_Definition, _Imports]]] = defaultdict(list)
    borrowed: set[str] = set()
    originals: dict[str, set[str]] = defaultdict(set)
    for module in modules:
        if not (tree := module.tree):
            return False
        imports: _Imports = defaultdict(set)
        for node in ast.walk(tree):
            for name, source in _bindings(node):
                imports[name].add(source)
                if _is_own(source, own):
                    originals[name].add(source.rpartition(".")[2])
                elif not _INERT.fullmatch(source):
                    borrowed.add(name)
            if isinstance(node, _Definition):
                definitions[node.name].append((node, imports))
        if not all(_INERT.fullmatch(source) for source in imports["*"]):
            return False
        waiting.append((tree.body, imports))

    while waiting:
        statements, imports = waiting.pop()
        for root, *attributes in _references(statements):
            if root in _READING_BUILTINS or _CLOCK_METHODS.intersection(attributes):
                return False
            names = [root, *attributes]
            for name in names:  # It grows, through any number of renamed imports.
                names += originals.get(name, set()).difference(names)
            for source in imports.get(root, ()):
                if _is_own(source, own):  # It may pass on what it has from a library.
                    if borrowed.intersection(names):
                        return False
                elif not _INERT.fullmatch(".".join([source, *attributes])):
                    return False
            for name in names:
                waiting += [(_run_by(node), used) for node, used in definitions.pop(name, ())]
    return True


def _is_own(source: str, packages: set[str]) -> bool:
    return source.startswith(".") or source.partition(".")[0] in packages


def _bindings(node: ast.AST) -> Iterator[tuple[str, str]]:
    """The names that an import binds, each with what it stands for."""
    for alias in node.names if isinstance(node, ast.Import | ast.ImportFrom) else ():
        if isinstance(node, ast.ImportFrom):
            module = "." * node.level + (node.module or "")
            yield alias.asname or alias.name, f"{module}.{alias.name}"
        elif alias.asname:
            yield alias.asname, alias.name
        else:
            yield (package := alias.name.partition(".")[0]), package


def _run_by(definition: _Definition) -> list[ast.AST]:
    """What may run once a function or class is used. A transform's body waits for its job."""
    if isinstance(definition, ast.ClassDef):
        methods = [node for node in definition.body if isinstance(node, _Definition)]
        return [statement for method in methods for statement in _run_by(method)]
    is_transform = any(_DECORATOR.match(ast.unparse(each)) for each in definition.decorator_list)
    return [] if is_transform else [*definition.body]


def _references(nodes: Iterable[ast.AST]) -> Iterator[list[str]]:
    """Each name that is read, with its attributes, leaving out bodies that are only defined."""
    for node in nodes:
        attributes: list[str] = []
        while isinstance(node, ast.Attribute):
            attributes, node = [node.attr, *attributes], node.value
        if isinstance(node, ast.Name):
            yield [node.id, *attributes]
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            defaults = filter(None, [*node.args.defaults, *node.args.kw_defaults])
            yield from _references([*node.decorator_list, *defaults])
        elif isinstance(node, ast.AnnAssign):
            yield from _references(filter(None, [node.value]))
        else:
            yield ["", *attributes]
            yield from _references(ast.iter_child_nodes(node))
