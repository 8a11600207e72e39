"""Cuts the user's modules down to the statements that a model can reach.

A statement is needed if the model's classes and functions refer to it, or if running it may change
something that they refer to. One that may matter only through a library's state, or whose name is
only in a string, is kept too, unless it leads to a secret. A secret in a needed one is refused.
Reading code cannot prove that enough was kept, so `_code_selection` tries the result.
"""

import ast
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from cupola.core.errors import CupolaError
from palantir_models._statements import Dotted, Module, Statement

# With these, any name of the module may be used, or any name of any module.
_OPENS_THE_MODULE = {"globals", "eval", "exec", "__dict__"}
_OPENS_ALL = {("sys", "modules"), ("importlib", "import_module"), ("importlib", "__import__")}
_READS_FILES = re.compile(r"open|read.*|load.*|exists|is_?file|r?glob|iterdir|listdir")


class ReachableCode:
    """Finds the statements of the user's modules that a model can reach."""

    def __init__(self, sources: Mapping[Path, bytes], roots: Iterable[Dotted]) -> None:
        """Parse the sources, and keep what the roots reach.

        Each root is a class or function, or `(*module, "__name__")` for a module to import.
        """
        self._modules: dict[Dotted, Module] = {}
        for file, source in sources.items():
            with suppress(SyntaxError):  # Then it was never imported, and the model cannot use it.
                module = Module(file, source)
                self._modules[module.name] = module
        self._packages = {prefix for name in self._modules for prefix in _prefixes(name)}
        self._named: set[Dotted] = set()
        self._kept = self._closure(roots, self._named)
        self._changing: list[Statement] = []
        self._keep_what_changes_it()
        self._needed = set(self._kept)
        self._keep_what_may_matter()

    def keep_all_but_secrets(self) -> None:
        """Keep every statement of the imported modules, except those that may hold a secret."""
        for module in self._imported():
            for statement in module.statements:
                self._keep_unless_secret(statement, on_suspicion=True)

    def changing_modules(self) -> set[str]:
        """Return the modules whose import may change a value that the model needs."""
        return {".".join(statement.module.name) for statement in self._changing}

    def variables(self) -> set[tuple[str, str]]:
        """Return the module and name of each global that the model needs."""
        return {(".".join(s.module.name), name) for s in self._needed for name in s.binds}

    def unbound_variables(self) -> set[tuple[str, str]]:
        """Return the globals that the model may use, though no top-level statement binds them."""
        words = {word for s in self._needed for word in s.words if not word.startswith("__")}
        found = set()
        for module in self._imported():
            nodes = (node for s in module.statements for node in ast.walk(s.node))
            declared = {
                name for node in nodes if isinstance(node, ast.Global) for name in node.names
            }
            names = words & declared if module.bindings.get("*") else words
            found |= {(".".join(module.name), n) for n in names if not module.bindings.get(n)}
        return found

    def words_behind(self, module: str, name: str) -> set[str]:
        """Return the names and attributes in the statements that a global is computed from."""
        statements = self._closure([(*module.split("."), name)], set())
        return {word for statement in statements for word in statement.words}

    def statements(self) -> tuple[list[Statement], list[Statement]]:
        """Return the statements that the model needs, and all the others."""
        every = [statement for module in self._modules.values() for statement in module.statements]
        return [s for s in every if s in self._needed], [s for s in every if s not in self._needed]

    def refuse_files_beside_the_code(self) -> None:
        """Raise if the model's code reads a file that it finds through `__file__`."""
        places = [(s.module.file, s.node.lineno) for s in self._needed if "__file__" in s.words]
        if places and any(_READS_FILES.fullmatch(word) for s in self._needed for word in s.words):
            file, line = min(places)
            raise CupolaError(
                f"The model's code finds a file through __file__ at {file}:{line}, and that file "
                "would not be stored. Read it in the job, and pass its contents to the adapter."
            )

    def secrets(self) -> set[str]:
        """Return the secrets that are written out in the modules, none of which is stored."""
        statements = (s for module in self._modules.values() for s in module.statements)
        return {secret for statement in statements for secret in statement.secrets}

    def sources(self) -> dict[Path, bytes]:
        """Return the source of each module that the model needs, without comments."""
        stored = self._named | {prefix for s in self._kept for prefix in _prefixes(s.module.name)}
        # A module may do nothing but import one that is stored.
        imports = [s for module in self._imported() for s in module.statements if s.is_import]
        while more := {s.module.name for s in imports if self._target(s, stored)} - stored:
            stored |= {prefix for name in more for prefix in _prefixes(name)}
        return {
            module.file: "".join(self._lines(module, stored)).encode()
            for name, module in self._modules.items()
            if name in stored
        }

    def _lines(self, module: Module, stored: set[Dotted]) -> Iterator[str]:
        loaded = {module.name}
        for statement in module.statements:
            target = self._target(statement, stored) if statement.is_import else ()
            if statement in self._kept or ("__future__",) in (s[:1] for s in statement.loads):
                yield f"{ast.unparse(statement.node)}\n"
            elif target and target not in loaded:
                yield f"import {'.'.join(target)} as _imported_for_its_effects\n"
            loaded.add(target)

    def _target(self, statement: Statement, among: set[Dotted]) -> Dotted:
        """Return the innermost of these modules that an import loads, but for its own packages."""
        own = _prefixes(statement.module.name)
        loaded = [name for name in _prefixes(statement.loads[0]) if name in among]
        return loaded[-1] if loaded and loaded[-1] not in own else ()

    def _imported(self) -> list[Module]:
        """Return the modules that are run when those that the model names are imported."""
        seen, waiting = set[Dotted](), list(self._named)
        while waiting:
            if (name := waiting.pop()) not in seen and name in self._modules:
                seen.add(name)
                for statement in self._modules[name].statements:
                    waiting += _prefixes(statement.loads[0]) if statement.is_import else ()
        return [module for name, module in self._modules.items() if name in seen]

    def _effects(self) -> list[Statement]:
        statements = (s for module in self._imported() for s in module.statements)
        return [
            statement
            for statement in statements
            if statement not in self._kept
            and not (statement.is_import and statement.loads[0][:1] in self._packages)
            and statement.has_effects
        ]

    def _keep_what_changes_it(self) -> None:
        while found := list(filter(self._may_change_it, self._effects())):
            self._changing += found
            self._kept |= self._closure(found, self._named)

    def _may_change_it(self, effect: Statement) -> bool:
        reached = self._closure(effect.references_on_import, set())
        # Even a constant changes by `settings.CUT = 1`, or in a function that declares it global.
        may_rebind = any(statement.may_rebind for statement in [effect, *reached])
        return any(
            s.binds_mutable or (may_rebind and not s.is_import) for s in reached & self._kept
        )

    def refuse_secrets(self) -> None:
        """Raise if a statement that is kept has a secret written in it."""
        places = sorted((s.module.file, line) for s in self._kept for line in s.secrets.values())
        if places:
            raise CupolaError(
                f"The model's code can reach a secret that is written at {places[0][0]}:"
                f"{places[0][1]}, and would store it. Read it from os.environ where it is used. "
                "If the model does not need it, give it a statement or a module of its own."
            )

    def _keep_what_may_matter(self) -> None:
        tried: set[Dotted | Statement] = set()
        while True:
            spelt = {item for statement in self._kept for item in self._spelt_in(statement)}
            if not (untried := {*self._effects(), *spelt} - self._kept - tried):
                return
            tried |= untried
            for item in untried:
                is_call = isinstance(item, Statement) and not item.is_definition
                self._keep_unless_secret(item, on_suspicion=is_call)

    def _spelt_in(self, statement: Statement) -> Iterator[Dotted | Statement]:
        module = statement.module
        for name in statement.names_in_strings:
            # A word that happens to name a module is no reason to store all of that module.
            if len(name) == 1 and self._packages.intersection(module.imported_as(name[0])):
                yield from module.bindings[name[0]]
            elif module.bindings.get(name[0]) or module.bindings.get("*"):
                yield (*module.name, *name)

    def _keep_unless_secret(self, item: Dotted | Statement, on_suspicion: bool) -> None:
        named: set[Dotted] = set()
        added = self._closure([item], named, known=self._kept)
        if not any(s.secrets or (on_suspicion and s.may_hold_secret) for s in added):
            self._kept |= added
            self._named |= named

    def _closure(
        self,
        start: Iterable[Dotted | Statement],
        named: set[Dotted],
        known: Iterable[Statement] = (),
    ) -> set[Statement]:
        """Return the statements that these lead to, and add the modules on the way to `named`."""
        waiting: list[Dotted | Statement] = list(start)
        seen: set[Dotted | Statement] = set(known)
        found = set()
        while waiting:
            if (item := waiting.pop()) not in seen:
                seen.add(item)
                if isinstance(item, Statement):
                    found.add(item)
                    waiting += item.references
                else:
                    named |= self._packages.intersection(_prefixes(item))
                    waiting += self._look_up(item)
        return found

    def _look_up(self, name: Dotted) -> Iterator[Dotted | Statement]:
        """Yield what a dotted name stands for: statements, and other names that it is bound to."""
        if name[:2] in _OPENS_ALL or name[-1:] == ("__import__",):
            yield from self._modules
        if name in self._packages:  # The module itself is passed around, so any of it may be used.
            yield from (other for other in self._packages if other[:-1] == name)
            if module := self._modules.get(name):
                yield from module.statements
                yield from (target for s in module.statements for _, target in s.imports)
        for length in range(1, len(name)):
            if not (module := self._modules.get(name[:length])):
                continue
            head, rest = name[length], name[length + 1 :]
            if head in _OPENS_THE_MODULE:
                yield module.name
            for bound in (head, "*", "__getattr__"):
                yield from module.bindings.get(bound, ())
            if (*module.name, head) not in self._packages:
                yield from (self._cut((*target, *rest)) for target in module.imported_as(head))
            for star in module.imported_as("*"):
                has_list = star in self._modules and "__all__" in self._modules[star].bindings
                yield star if has_list else self._cut((*star, head, *rest))

    def _cut(self, name: Dotted) -> Dotted:
        """Bound a name's length, since modules that import each other could lengthen it forever."""
        return name[: 2 * max(map(len, self._packages)) + 8]


def _prefixes(name: Dotted) -> list[Dotted]:
    return [name[:length] for length in range(1, len(name) + 1)]
