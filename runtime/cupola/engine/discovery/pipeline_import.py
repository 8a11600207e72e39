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

    def tolerant_import(target: str, scope: Any, local: Any, names: Any, level: int) -> Any:
        try:
            return builtins.__import__(target, scope, local, names, level)
        except KeyboardInterrupt:
            raise
        except BaseException:
            if sys._getframe(1).f_lineno not in lines:
                raise
        return _what_imports(resolve_name("." * level + target, spec.parent), names, on_failure)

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
    for variable in [k for k, v in variables.items() if isinstance(v, NotImported | _Package)]:
        del variables[variable]
    if parent:
        setattr(parent, last, module)
    return module


class _Package:
    """Stands for a package, and gives a `NotImported` for each submodule that it lacks."""

    def __init__(self, package: ModuleType) -> None:
        self._package = package

    def __getattr__(self, name: str) -> Any:
        value = getattr(self._package, name, NotImported())
        return _Package(value) if isinstance(value, ModuleType) else value


def _what_imports(target: str, names: Sequence[str] | None, on_failure: OnFailure) -> Any:
    """Do as much of an import statement as can be done, and report the rest."""

    def attempt(module: str) -> Any:
        try:
            return import_module(module)
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            on_failure(module, error)
            return NotImported()

    found = attempt(target)
    if not names:
        top = sys.modules.get(target.partition(".")[0])
        return _Package(top) if top else NotImported()
    wanted = getattr(found, "__all__", ()) if "*" in names else names
    return SimpleNamespace(
        **{n: getattr(found, n) if hasattr(found, n) else attempt(f"{target}.{n}") for n in wanted}
    )
