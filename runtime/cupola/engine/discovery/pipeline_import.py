"""Imports a pipeline's module even though some of the modules that it names do not import."""

import ast
import builtins
import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from importlib.util import find_spec, module_from_spec, resolve_name
from types import ModuleType, SimpleNamespace
from typing import Any

from cupola.core.user_modules import SourceIndex
from transforms.api._pipeline import NotImported

OnFailure = Callable[[str, BaseException], None]


def import_pipeline(name: str, on_failure: OnFailure) -> ModuleType:
    """Import a module, in which each top-level import that fails gives a `NotImported`.

    Only this module sees those. Any other that imports a broken module fails as it always would.
    """
    package, _, last = name.rpartition(".")
    parent = import_module(package) if package else None
    source = SourceIndex().find(name)
    if name in sys.modules or not source or not (tree := source.tree):
        return import_module(name)
    spec = find_spec(name)
    assert spec
    assert spec.loader
    # An import inside `try` has a handler of its own.
    lines = {node.lineno for node in tree.body if isinstance(node, ast.Import | ast.ImportFrom)}
    incomplete: set[str] = set()

    def tolerant_import(target: str, scope: Any, local: Any, names: Any, level: int) -> Any:
        top = target.partition(".")[0]
        try:
            found: Any = builtins.__import__(target, scope, local, names, level)
        except BaseException as error:
            if isinstance(error, KeyboardInterrupt) or sys._getframe(1).f_lineno not in lines:
                raise
            if names:
                return _names_in(resolve_name("." * level + target, spec.parent), names, on_failure)
            on_failure(target, error)
            incomplete.add(top)
            found = sys.modules.get(top) or NotImported()
        return _Package(found) if top in incomplete and not names else found

    sys.modules[name] = module = module_from_spec(spec)
    variables = vars(module)
    variables["__builtins__"] = vars(builtins) | {"__import__": tolerant_import}
    try:
        spec.loader.exec_module(module)
    except BaseException:
        sys.modules.pop(name, None)
        raise
    finally:
        variables["__builtins__"]["__import__"] = builtins.__import__  # Its functions keep these.
        variables["__builtins__"] = vars(builtins)
    for variable, value in list(variables.items()):
        if isinstance(value, _Package):
            value = variables[variable] = value.real_package
        if isinstance(value, NotImported):
            del variables[variable]
    if parent:
        setattr(parent, last, module)
    return module


class _Package:
    """Stands for a package, and gives a `NotImported` for each submodule that it lacks."""

    def __init__(self, package: ModuleType) -> None:
        self.real_package = package

    def __getattr__(self, name: str) -> Any:
        value = getattr(self.real_package, name, NotImported())
        return _Package(value) if isinstance(value, ModuleType) else value


def _names_in(target: str, names: Sequence[str], on_failure: OnFailure) -> SimpleNamespace:
    """Do as much of `from target import names` as can be done, and report the rest."""

    def attempt(module: str) -> Any:
        try:
            return import_module(module)
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            lacks_name = isinstance(error, ModuleNotFoundError) and error.name == module != target
            no_name = ImportError(f"cannot import {module.rpartition('.')[2]!r} from {target!r}")
            on_failure(module, no_name if lacks_name else error)
            return NotImported()

    found = attempt(target)
    wanted = getattr(found, "__all__", ()) if "*" in names else names
    return SimpleNamespace(
        **{n: getattr(found, n) if hasattr(found, n) else attempt(f"{target}.{n}") for n in wanted}
    )
