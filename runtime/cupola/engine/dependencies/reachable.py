"""Finds the statements and values of the user's modules that a transform can reach.

It starts from the transform's function and from what its modules do on import, and follows each
name that they read. Where names are looked up at run time, as by `getattr(settings, name)`, it
takes the whole module.
"""

import ast
import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from importlib import import_module
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

from cupola.core.digests import text_digest, today_digest
from cupola.core.statements import (
    Reference,
    Statement,
    syntax_of,
    whole_module_digest,
)
from cupola.core.user_modules import SourceIndex, SourceModule, imported_sources
from cupola.core.value_digest import closure_of, is_user_module, user_modules
from cupola.engine.dependencies.environment_writes import may_set_environment
from cupola.engine.dependencies.import_effects import Module, changed_objects, has_effects, is_setup
from cupola.engine.dependencies.values import ValueDigest
from transforms.api import Transform

DEFINITION = "its definition"
TODAY = "the date"

_READS_OWN_GLOBALS = {"globals", "locals", "eval", "exec"}
_READS_ANY_MODULE = {"__import__", "modules", "__globals__", "resolve_name"}
_READS_ANY_MODULE |= {"exec", "exec_module", "run_module", "run_path"}
_READS_DOCSTRINGS = {"__doc__", "getdoc", "getsource", "getsourcelines"}
_WORD = re.compile(r"[^\W\d]\w*")


class _Code(NamedTuple):
    module: Module
    statement: Statement


class _Variable(NamedTuple):
    module: Module
    name: str


@dataclass(frozen=True)
class _Import:
    """Stands for what importing a module does, besides binding its names."""

    module: Module


@dataclass(frozen=True)
class _Whole:
    """Stands for every statement and variable of a module."""

    module: Module


@dataclass(frozen=True)
class _NotImported:
    """Stands for a module that only a function imports, so that only its source is known."""

    name: str


_Node = _Code | _Variable | _Import | _Whole | _NotImported


@dataclass
class _Edges:
    """Holds what one node adds to a fingerprint, and the nodes that it leads to."""

    nodes: list[_Node] = field(default_factory=list)
    digests: dict[str, str] = field(default_factory=dict)
    strings: set[str] = field(default_factory=set)
    classes: list[type] = field(default_factory=list)
    sets_environment: bool = False


@dataclass
class Reachable:
    """Collects the statements, digests, strings and names that one transform can reach."""

    statements: dict[Module, set[Statement]] = field(default_factory=dict)
    """For each module that it imports, the statements that count."""
    digests: dict[str, str] = field(default_factory=dict)
    """Digests of code by file name, and of values by variable. What follows a # is never shown."""
    strings: set[str] = field(default_factory=set)
    words: set[str] = field(default_factory=set)
    sets_environment: bool = False

    @property
    def reads_any_module(self) -> bool:
        """Tell whether the code could reach any module at run time, as through `sys.modules`."""
        return not self.words.isdisjoint(_READS_ANY_MODULE)


class CodeGraph:
    """Finds what transforms reach. It reads each statement and value once for all of them."""

    def __init__(self, root: Path) -> None:
        self._root = str(root)
        self.index = SourceIndex()
        self._modules: dict[int, Module | None] = {}
        self._edges: dict[_Node, _Edges] = {}

    def reachable(self, transform: Transform, setup: Iterable[str] = ()) -> Reachable:
        """Follow a transform's code. `setup` names modules whose import counts for every job."""
        found, start = Reachable(), self._edges_of_function(transform.function)
        for name in (*transform.home_modules, *setup):
            start.nodes += self._imports_of(name)
        seen: set[_Node] = set()
        classes = self._follow(start, found, seen)
        if "__subclasses__" in found.words:
            family = _Edges()
            for kind in classes:
                self._add_value(family, f"the subclasses of {kind.__name__}", _subclasses(kind))
            self._follow(family, found, seen)
        if found.reads_any_module:
            self._follow(_Edges([_Whole(module) for module in found.statements]), found, seen)
        reads_docstrings = not found.words.isdisjoint(_READS_DOCSTRINGS)
        for module, statements in found.statements.items():
            if reads_docstrings:
                found.digests[module.file] = whole_module_digest(module.source)
            elif statements:
                in_order = sorted(statements, key=lambda s: (s.lines.start, s.digest))
                found.digests[module.file] = text_digest(" ".join(s.digest for s in in_order))
        return found

    def setup_modules(self) -> list[str]:
        """Name the imported modules that set a library's options, or set a pipeline up."""
        return [module.name for module in self._imported() if is_setup(module)]

    def module_named(self, name: str) -> Module | None:
        """Return a module of the user's, if it has been imported."""
        loaded = sys.modules.get(name)
        return self._module_of(vars(loaded)) if is_user_module(loaded) else None

    def _imported(self) -> list[Module]:
        """List the repository's modules. Those that a test runner loaded are not among them."""
        loaded = map(vars, user_modules().values())
        compiled = (each for each in loaded if each.get("__file__") in imported_sources)
        return list(filter(None, map(self._module_of, compiled)))

    @cached_property
    def _changing(self) -> dict[int, list[_Code]]:
        """Map the id of each variable's object to the statements that change it on import."""
        found = defaultdict(list)
        for module in self._imported():
            for statement in module.syntax.statements:
                for value in changed_objects(module, statement):
                    if not callable(value):
                        found[id(value)].append(_Code(module, statement))
        return found

    def _follow(self, start: _Edges, found: Reachable, seen: set[_Node]) -> list[type]:
        waiting, classes = [start], []
        while waiting:
            edges = waiting.pop()
            found.digests |= edges.digests
            found.strings |= edges.strings
            found.sets_environment |= edges.sets_environment
            classes += edges.classes
            for node in edges.nodes:
                if node in seen:
                    continue
                seen.add(node)
                if isinstance(node, _Import):
                    found.statements.setdefault(node.module, set())
                elif isinstance(node, _Code):
                    found.statements.setdefault(node.module, set()).add(node.statement)
                    found.words |= node.statement.words
                if node not in self._edges:
                    self._edges[node] = self._edges_of(node)
                waiting.append(self._edges[node])
        return classes

    def _edges_of(self, node: _Node) -> _Edges:
        match node:
            case _Code(module, statement):
                return self._edges_of_statement(module, statement)
            case _Variable(module, name):
                return self._edges_of_variable(module, name)
            case _Import(module):
                return self._edges_of_import(module)
            case _Whole(module):
                names = [name for name in module.variables if not name.startswith("__")]
                code: list[_Node] = [_Code(module, each) for each in module.syntax.statements]
                return _Edges([_Import(module), *code, *(_Variable(module, n) for n in names)])
            case _NotImported(name):
                return self._edges_of_source(name)

    def _edges_of_function(self, function: Any) -> _Edges:
        """Follow a transform's function, with a digest for each variable that it closes over."""
        edges = _Edges()
        if not isinstance(function, FunctionType) or not self._module_of(function.__globals__):
            self._add_value(edges, DEFINITION + "#", function)
            if not isinstance(function, FunctionType):
                return edges
        defaults = [self._identify(function), function.__defaults__, function.__kwdefaults__]
        for name, value in {**closure_of(function), "(defaults)": defaults}.items():
            self._add_value(edges, f"{DEFINITION}#{name}", value)
        self._add_code(edges, function)
        return edges

    def _edges_of_statement(self, module: Module, statement: Statement) -> _Edges:
        edges = _Edges([_Import(module)], strings=statement.strings)
        edges.sets_environment = may_set_environment(statement)
        for reference in statement.references:
            edges.nodes += self._resolve(module, reference)
        edges.nodes += (_Variable(module, name) for name in _named_in_text(module, statement))
        if any(reference[0] in _READS_OWN_GLOBALS for reference in statement.references):
            edges.nodes.append(_Whole(module))
        for node in statement.imports:
            is_at_top = node in statement.nodes_run_on_import
            edges.nodes += self._targets_of_import(module, node, is_at_top)
        return edges

    def _targets_of_import(
        self, module: Module, node: ast.Import | ast.ImportFrom, is_at_top: bool
    ) -> Iterator[_Node]:
        """Yield the nodes that an import statement leads to.

        A module that is bound at the top level is followed by the attributes that are read.
        """
        base = module.source.base_of(node) if isinstance(node, ast.ImportFrom) else ""
        for alias in node.names:
            name = f"{base}.{alias.name}".strip(".") if alias.name != "*" else base
            if not is_at_top:
                self._import_if_it_reads_the_clock(name)
            yield from self._imports_of(name)
            if (target := self.module_named(name)) and not is_at_top:
                yield _Whole(target)
            elif not target and (parent := self.module_named(base)):
                yield _Variable(parent, alias.name)
            if not is_at_top and name not in sys.modules:
                yield _NotImported(name)

    def _edges_of_variable(self, module: Module, name: str) -> _Edges:
        binding = module.syntax.binding.get(name, [])
        edges = _Edges([_Import(module), *(_Code(module, statement) for statement in binding)])
        for statement in module.syntax.binding.get("*", []):
            for node in (n for n in statement.imports if isinstance(n, ast.ImportFrom)):
                origin = self.module_named(module.source.base_of(node))
                if origin and name in origin.variables:
                    edges.nodes.append(_Variable(origin, name))
        if name not in module.variables or module.is_imported_from_library(name):
            return edges
        value = module.variables[name]
        is_complete = self._add_value(edges, f"{module.name}.{name}#", value)
        if not is_complete and any(s.reads_clock and s.is_assignment for s in binding):
            edges.digests[TODAY] = today_digest()
        if not is_complete:  # No digest shows what other modules did to it.
            edges.nodes += self._changing.get(id(value), ())
        return edges

    def _edges_of_import(self, module: Module) -> _Edges:
        edges = _Edges(list(self._imports_of(module.name.rpartition(".")[0])))
        for statement in module.syntax.statements:
            if has_effects(module, statement):
                edges.nodes.append(_Code(module, statement))
            for node in statement.nodes_run_on_import:
                if isinstance(node, ast.Import | ast.ImportFrom):
                    for name in module.source.imported_by(node):
                        edges.nodes += self._imports_of(name)
        return edges

    def _edges_of_source(self, name: str) -> _Edges:
        edges = _Edges()
        for package in (name, name.rpartition(".")[0]):
            if package not in sys.modules and (source := self.index.find(package)):
                edges.digests[source.relative_path.as_posix()] = whole_module_digest(source)
                statements = syntax_of(source).statements
                edges.strings |= {text for each in statements for text in each.strings}
                edges.sets_environment |= any(map(may_set_environment, statements))
                for other in {*source.imports, package.rpartition(".")[0]} - {""}:
                    loaded = self.module_named(other)
                    if loaded and other in source.imports:
                        edges.nodes.append(_Whole(loaded))
                    elif other not in sys.modules:
                        edges.nodes.append(_NotImported(other))
        return edges

    def _add_value(self, edges: _Edges, name: str, value: object) -> bool:
        """Add a value's digest and the code in it, and tell whether the digest covers it all."""
        found = ValueDigest(value, self._root, self._identify)
        edges.digests[name] = found.digest
        edges.strings = edges.strings | found.strings
        for code in found.code:
            self._add_code(edges, code)
        return found.is_complete

    def _add_code(self, edges: _Edges, code: FunctionType | type | ModuleType) -> None:
        if isinstance(code, ModuleType):
            module = self._module_of(vars(code))
            edges.nodes += [_Whole(module)] if module else []
        elif isinstance(code, type):
            edges.classes.append(code)
            if module := self.module_named(code.__module__):
                binding = module.syntax.binding.get(code.__qualname__.partition(".")[0], [])
                edges.nodes += [_Code(module, statement) for statement in binding]
        elif place := self._place_of(code):
            edges.nodes.append(place)
        elif not self._module_of(code.__globals__):  # It was typed into a notebook.
            for name in _global_names(code.__code__) & code.__globals__.keys():
                if name not in edges.digests:
                    edges.digests[name] = ""
                    self._add_value(edges, name, code.__globals__[name])

    def _place_of(self, function: FunctionType) -> _Code | None:
        module, code = self._module_of(function.__globals__), function.__code__
        if not module or Path(code.co_filename).name != module.source.path.name:
            return None
        statement = module.syntax.statement_at(code.co_firstlineno)
        return _Code(module, statement) if statement else None

    def _identify(self, function: FunctionType) -> str:
        """Tell a function from the others in its statement, whatever the formatting."""
        place, code = self._place_of(function), function.__code__
        if place and len(found := place.statement.functions_starting_at(code.co_firstlineno)) == 1:
            return f"{place.module.name} {code.co_qualname} {found}"
        return _compiled_text(code)

    def _resolve(self, module: Module, reference: Reference) -> Iterator[_Node]:
        """Follow `package.module.NAME` to the one name that is read."""
        name, *attributes = reference
        if name not in module.variables and name not in module.syntax.binding:
            return
        value = module.variables.get(name)
        if name.startswith("__") and name not in module.syntax.binding:
            return
        if not is_user_module(value) or not attributes:
            yield _Variable(module, name)
            return
        yield from (_Code(module, each) for each in module.syntax.binding.get(name, ()))
        while is_user_module(value) and attributes:
            inner, name = self._module_of(vars(value)), attributes.pop(0)
            value = vars(value).get(name)
            if inner and (name not in inner.variables or name == "__dict__"):
                yield _Whole(inner)
            elif inner and is_user_module(value) and attributes:
                yield _Import(inner)
                yield from (_Code(inner, each) for each in inner.syntax.binding.get(name, ()))
            elif inner and not name.startswith("__"):
                yield _Variable(inner, name)
            elif inner:
                yield _Whole(inner)
            elif is_user_module(value) and not attributes:  # In a package with no __init__.py.
                yield from map(_Whole, filter(None, [self._module_of(vars(value))]))

    def _import_if_it_reads_the_clock(self, name: str) -> None:
        """Import a module that reads the clock, since only its values tell if it changed."""
        for package in (name, name.rpartition(".")[0]):
            source = None if package in sys.modules else self.index.find(package)
            if source and any(s.reads_clock for s in syntax_of(source).statements):
                with suppress(Exception):  # The job will tell of it.
                    import_module(package)

    def _imports_of(self, name: str) -> Iterator[_Node]:
        while name:
            if module := self.module_named(name):
                yield _Import(module)
            name = name.rpartition(".")[0]

    def _module_of(self, variables: dict[str, Any]) -> Module | None:
        if id(variables) not in self._modules:
            source = SourceModule.of_variables(variables)
            self._modules[id(variables)] = Module(source, variables) if source else None
        return self._modules[id(variables)]


def _named_in_text(module: Module, statement: Statement) -> set[str]:
    """List the variables that a statement may read by text: in SQL, `query` or an annotation."""
    text = " ".join(statement.strings)
    words, marked = set(_WORD.findall(text)), set(re.findall(r"@(\w+)", text))
    for node in statement.nodes:
        match node:
            case ast.Call(func=ast.Attribute(attr="query" | "eval"), args=[given, *_]):
                if not isinstance(given, ast.Constant | ast.JoinedStr):
                    words |= module.variables.keys()  # Its text comes from elsewhere.
    values = {word: module.variables[word] for word in words if word in module.variables}
    return {
        word
        for word, value in values.items()
        if not word.startswith("__") and not isinstance(value, ModuleType)
        if word in marked or isinstance(value, type) or not callable(value)
    }


def _subclasses(kind: type) -> list[object]:
    children: list[type] = type.__subclasses__(kind)
    return [(child, _subclasses(child)) for child in children]


def _global_names(code: CodeType) -> set[str]:
    inner = (constant for constant in code.co_consts if isinstance(constant, CodeType))
    return set(code.co_names).union(*map(_global_names, inner))


def _compiled_text(code: CodeType) -> str:
    constants = [_compiled_text(c) if isinstance(c, CodeType) else c for c in code.co_consts]
    return repr([code.co_code, constants, code.co_names])
