"""Finds what each top-level statement of a module binds, refers to and may change on import."""

import ast
import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path

from cupola.core.redaction import certain_secrets_in, known_secrets, redact, secrets_in
from cupola.core.statements import Statement as StatementSyntax
from cupola.core.statements import dotted_name, split_statements
from cupola.core.user_modules import OWN_PACKAGES, module_name

Dotted = tuple[str, ...]

# Calling these, decorating with them or deriving from them changes nothing that a model can see.
_PURE = re.compile(
    rf"""({"|".join(OWN_PACKAGES)}|abc|collections|contextlib|dataclasses|datetime|decimal|enum
    |functools|math|pathlib|re|typing|os\.(getenv|path|environ\.get)|logging\.getLogger
    |builtins\.(bool|classmethod|dict|float|frozenset|int|len|list|object|property|range|set|sorted
        |staticmethod|str|tuple|\w*Error|Exception))\b""",
    re.VERBOSE,
)
_LOGS_IN = re.compile(r"[A-Z].*|.*(connect|login|auth|client|engine|session).*")
_IMPORTS_QUIETLY = sys.stdlib_module_names | OWN_PACKAGES


class Module:
    """Holds a source file's top-level statements, with secrets hidden in its docstrings."""

    def __init__(self, file: Path, source: bytes) -> None:
        self.file = file
        self.name: Dotted = tuple(module_name(file).split("."))
        tree = ast.parse(source, file)
        for node in ast.walk(tree):
            if isinstance(node, ast.Expr) and (docstring := _text(node.value)):
                node.value = ast.copy_location(ast.Constant(redact(docstring)), node.value)
        self.statements = [Statement(self, node) for node in split_statements(tree.body)]
        self.bindings: dict[str, list[Statement]] = defaultdict(list)
        for statement in self.statements:
            for name in statement.binds:
                self.bindings[name].append(statement)

    def imported_as(self, name: str) -> list[Dotted]:
        """Return what the module's imports bind to this name."""
        statements = self.bindings.get(name, ())
        return [target for s in statements for bound, target in s.imports if bound == name]


class Statement:
    """Describes one top-level statement of a module."""

    def __init__(self, module: Module, node: ast.stmt) -> None:
        self.module, self.node = module, node
        self.is_import = isinstance(node, ast.Import | ast.ImportFrom)
        self._syntax = StatementSyntax(node)
        self.binds = self._syntax.binds
        self.imports: list[tuple[str, Dotted]] = []
        """Each name that an import anywhere in it binds, with what the name stands for."""
        self.loads: list[Dotted] = []
        """All that those imports name, which is more for `import a.b`."""
        for each in self._syntax.imports:
            self._note_import(each)

    @cached_property
    def references(self) -> set[Dotted]:
        """Return the dotted names that it may use, each starting with a module's name."""
        in_queries = self._names_in_strings(r"(?<!\w)@([\w.]+)")  # As in `df.query("x > @CUT")`.
        found = self._resolve(self._syntax.references | in_queries)
        if any(map(_lists_variables, self._syntax.nodes_run_on_import)):
            found.add(self.module.name)
        return found | {(*name, "__name__") for name in self.loads}

    @cached_property
    def references_on_import(self) -> set[Dotted]:
        """Return the references outside the bodies of its functions."""
        return self._resolve(self._syntax.references_on_import)

    @cached_property
    def names_in_strings(self) -> set[Dotted]:
        """Return the globals that its strings may name.

        Text can name one, as in `pandas.eval("x > CUT")` or a quoted annotation.
        """
        return self._names_in_strings(r"\w+") | self._names_in_strings(r"\w+(?:\.\w+)+")

    @property
    def words(self) -> set[str]:
        """Return every name and attribute in it."""
        return self._syntax.words

    @property
    def is_definition(self) -> bool:
        """Tell whether it is a function, a class or an import."""
        return self._syntax.is_definition

    @cached_property
    def has_effects(self) -> bool:
        """Tell whether running it may do more than bind its names."""
        return any(map(self._is_effect, self._syntax.nodes_run_on_import))

    @property
    def binds_mutable(self) -> bool:
        """Tell whether another statement could change what it binds."""
        if isinstance(self.node, ast.Assign | ast.AnnAssign):
            return not isinstance(self.node.value, ast.Constant | ast.JoinedStr)
        if isinstance(self.node, ast.FunctionDef):
            return bool(self.node.decorator_list)
        return not self.is_import

    @cached_property
    def may_rebind(self) -> bool:
        """Tell whether it may assign to a module's name from outside that module's top level."""
        return any(
            isinstance(node, ast.Global)
            or (isinstance(node, ast.Name) and node.id == "setattr")
            or (
                isinstance(node, ast.Attribute)
                and isinstance(node.ctx, ast.Store)
                and _dotted(node)[:1] != ("self",)
            )
            for node in ast.walk(self.node)
        )

    @cached_property
    def secrets(self) -> dict[str, int]:
        """Return the secrets that are written out in it, each with its line."""
        found: dict[str, int] = {}
        known = known_secrets()
        for node in ast.walk(self.node):
            for name, value in [("", node), *_named_values(node)]:
                if isinstance(value, ast.Constant) and (text := _text(value)):
                    held = certain_secrets_in(name, text)
                    held += [secret for secret in known if secret in text]
                    found |= dict.fromkeys(held, value.lineno)
        return found

    @cached_property
    def may_hold_secret(self) -> bool:
        """Tell whether it has text under a secret's name, or in a call like `Db("me", "text")`."""
        for node in self._syntax.nodes_run_on_import:
            if any(secrets_in(name, _text(value)) for name, value in _named_values(node)):
                return True
            has_text = isinstance(node, ast.Call) and any(map(_text, node.args))
            if has_text and _LOGS_IN.fullmatch(dotted_name(node)[-1]) and self._is_effect(node):
                return True
        return False

    def _names_in_strings(self, pattern: str) -> set[Dotted]:
        nodes = self._syntax.nodes
        docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
        texts = (_text(node) for node in nodes if node not in docstrings)
        return {tuple(name.split(".")) for text in texts for name in re.findall(pattern, text)}

    def _note_import(self, node: ast.Import | ast.ImportFrom) -> None:
        base: Dotted = ()
        if isinstance(node, ast.ImportFrom):
            folder = self.module.file.parent.parts
            base = folder[: len(folder) - node.level + 1] if node.level else ()
            base += tuple(node.module.split(".")) if node.module else ()
        for alias in node.names:
            name = base if alias.name == "*" else (*base, *alias.name.split("."))
            self.loads.append(name)
            if isinstance(node, ast.Import) and not alias.asname:
                self.imports.append((name[0], name[:1]))
            else:
                self.imports.append((alias.asname or alias.name, name))

    def _resolve(self, references: Iterable[Dotted]) -> set[Dotted]:
        """Return the full names that these stand for, in the module or by one of its imports."""
        found: set[Dotted] = set()
        assigned = () if self.is_import or hasattr(self.node, "name") else self.binds
        for name, *rest in [*references, *((name,) for name in assigned)]:
            found.add((*self.module.name, name, *rest))
            found |= {(*target, *rest) for bound, target in self.imports if bound == name}
        return found

    def _is_effect(self, node: ast.AST) -> bool:
        match node:
            case ast.Import() | ast.ImportFrom():
                return any(name[0] not in _IMPORTS_QUIETLY for name in self.loads if name)
            case ast.Attribute(ctx=context) | ast.Subscript(ctx=context):
                return not isinstance(context, ast.Load)
            case ast.AugAssign() | ast.With() | ast.Expr(value=ast.Call()):
                return True
            case ast.Call(func=called):
                return not self._is_pure(called)
            case ast.ClassDef(bases=bases, keywords=keywords, decorator_list=decorators):
                return bool(keywords) or not all(map(self._is_pure, [*bases, *decorators]))
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                return not all(map(self._is_pure, node.decorator_list))
        return False

    def _is_pure(self, called: ast.expr) -> bool:
        if dotted := _dotted(called):
            name, *attributes = dotted
            is_bound = name in self.module.bindings
            targets = self.module.imported_as(name) if is_bound else [("builtins", name)]
            paths = [".".join([*target, *attributes]) for target in targets]
            return bool(paths) and all(map(_PURE.match, paths))
        if isinstance(called, ast.Call):
            return self._is_pure(called.func)
        if isinstance(called, ast.Attribute | ast.Subscript):
            return self._is_pure(called.value)
        return isinstance(called, ast.Constant)


def _lists_variables(node: ast.AST) -> bool:
    is_bare_call = isinstance(node, ast.Call) and not node.args
    return is_bare_call and dotted_name(node) in (("vars",), ("locals",), ("dir",))


def _dotted(node: ast.AST) -> Dotted:
    """Return `a.b.c` as a tuple, and an empty one for any other expression."""
    if isinstance(node, ast.Attribute) and (start := _dotted(node.value)):
        return (*start, node.attr)
    return (node.id,) if isinstance(node, ast.Name) else ()


def _text(node: ast.AST | None) -> str:
    value = node.value if isinstance(node, ast.Constant) else None
    if isinstance(value, bytes):
        return value.decode("latin-1")
    return value if isinstance(value, str) else ""


def _named_values(node: ast.AST) -> Iterator[tuple[str, ast.expr]]:
    """Yield each name that the node gives to a value, with the expressions that it may take."""
    pairs: Iterable[tuple[str, ast.expr | None]] = ()
    match node:
        case ast.Assign(targets=[ast.Tuple(elts=targets)], value=ast.Tuple(elts=values)):
            pairs = zip(map(ast.unparse, targets), values, strict=False)
        case ast.Assign(targets=[target, *_]) | ast.AnnAssign(target=target):
            pairs = [(ast.unparse(target), node.value)]
        case ast.keyword(arg=str(name), value=value):
            pairs = [(name, value)]
        case ast.Dict(keys=keys, values=values):
            pairs = zip(map(_text, keys), values, strict=True)
        case ast.Call(func=function, args=[key, value]) if re.search(
            r"\b(get|getenv|set|setdefault|option|config)$", ast.unparse(function)
        ):
            pairs = [(_text(key), value)]
        case ast.arguments(posonlyargs=first, args=rest, kwonlyargs=keywords):
            names = [argument.arg for argument in reversed([*first, *rest, *keywords])]
            pairs = zip(names, reversed([*node.defaults, *node.kw_defaults]), strict=False)
    for name, given in pairs:
        yield from ((name, alternative) for alternative in _alternatives(given))


def _alternatives(value: ast.expr | None) -> list[ast.expr]:
    match value:
        case ast.BoolOp(values=values):
            return values
        case ast.IfExp(body=body, orelse=orelse):
            return [body, orelse]
        case ast.Tuple(elts=[_, password]):
            return [password]
        case ast.List(elts=items) | ast.Tuple(elts=items) | ast.Set(elts=items):
            return items
        case ast.Call(func=ast.Attribute(attr="getenv"), args=[_, default]):
            return [default]
    return [value] if value else []
