"""Provides placeholders for names that work only inside Foundry.

One failing import would stop a whole repository from loading. So they import, and can be used in
declarations; a transform that needs one fails when it is built, and says why.
"""

import sys
from collections.abc import Callable
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from cupola.core.errors import CupolaError
from transforms.api._params import Param

_PACKAGES = (
    "foundry.transforms",
    "language_model_service_api",
    "models_api",
    "palantir_models.code_workspaces",
    *(
        f"transforms.{name}"
        for name in ["aip", "external", "mediasets", "objects", "sidecar", "tables", "timeseries"]
    ),
)


class _AnyMember(type):
    def __getattr__(cls, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return cls()


class _Placeholder(Param, metaclass=_AnyMember):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        alias = next((arg for arg in (*args, *kwargs.values()) if isinstance(arg, str)), None)
        super().__init__(alias or type(self).__name__)

    def __call__(self, decorated: Any = None, *args: Any, **kwargs: Any) -> Any:
        if not callable(decorated):
            raise CupolaError(self.unavailable)
        decorated.unavailable = self.unavailable
        return decorated

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(name) if name.startswith("_") else CupolaError(self.unavailable)


def placeholder(name: str, lacks: str = "it needs Foundry's own services") -> Any:
    """Return a class that can be imported and declared, and says why it cannot be used."""
    short = name.rpartition(".")[2]
    fields = {
        "unavailable": f"{name} is not available here: {lacks}.",
        "is_output": "Output" in short,
    }
    return _AnyMember(short, (_Placeholder,), fields)


def placeholders_in(module: str) -> Callable[[str], Any]:
    """Return a `__getattr__` for a module, which gives a placeholder for any public name."""

    def find(name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(f"module {module!r} has no attribute {name!r}")
        return vars(sys.modules[module]).setdefault(name, placeholder(f"{module}.{name}"))

    return find


class _PlatformModules(MetaPathFinder, Loader):
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        is_known = name == "foundry" or f"{name}.".startswith(tuple(f"{p}." for p in _PACKAGES))
        return ModuleSpec(name, self, is_package=True) if is_known else None

    def exec_module(self, module: ModuleType) -> None:
        if module.__name__ != "foundry":
            vars(module)["__getattr__"] = placeholders_in(module.__name__)


sys.meta_path.append(_PlatformModules())  # Last, so that a real package of such a name wins.
