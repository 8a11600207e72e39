"""Adds calls after a library's methods, without importing the library."""

import sys
from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

Installer = Callable[[ModuleType], None]


def on_import(installers: Mapping[str, Installer]) -> None:
    """Call each named module's installer now, or once that module is imported."""
    for name in installers.keys() & sys.modules.keys():
        installers[name](sys.modules[name])
    sys.meta_path.insert(0, _InstallOnImport(installers))


def call_after(owner: type, method_name: str, hook: Callable[..., None]) -> None:
    """Make a method call `hook` with its result, followed by its own arguments."""
    method = getattr(owner, method_name)

    @wraps(method)
    def hooked(*args: Any, **kwargs: Any) -> Any:
        result = method(*args, **kwargs)
        hook(result, *args, **kwargs)
        return result

    setattr(owner, method_name, hooked)


class _InstallOnImport:
    def __init__(self, installers: Mapping[str, Installer]) -> None:
        self._installers = installers

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in self._installers or not (spec := PathFinder.find_spec(name, path)):
            return None
        loader: Any = spec.loader
        execute = loader.exec_module

        def execute_and_install(module: ModuleType) -> None:
            execute(module)
            self._installers[name](module)

        loader.exec_module = execute_and_install
        return spec
