"""Loads an MLflow model with the Cupola code that is stored beside this file.

`bundle.py` copies this file into each model, as the `__init__.py` of a package that is named after
its contents. The stored modules are imported under that package, so they never replace those of
an installed Cupola or of another model. This file itself must not import Cupola.
"""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder, SourceLoader
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any
from zipfile import ZipFile

ARCHIVE = "runtime.zip"
_ENTRY_POINT = "cupola.tracking.served"


def _load_pyfunc(data_path: str) -> Any:
    _leave_input_checks_to_the_model()
    if _is_installed():
        return import_module(_ENTRY_POINT).load(data_path, use_kernel=True)
    served = import_module(f"{_bundle().package}.{_ENTRY_POINT}")
    with _usual_names_mean_the_bundle(Path(data_path, "code")):
        model = served.load(data_path, use_kernel=False)
    if not type(model.get_raw_model()).__module__.startswith(__name__):
        # A user's `predict` may import Cupola. This comes last, so an installed one wins.
        sys.meta_path.append(_UsualNames())
    return model


@cache
def _leave_input_checks_to_the_model() -> None:
    """Turn MLflow's schema enforcement off for this package's models, and for no others.

    It would refuse integers for a double, pandas' categories for a string and all-null columns,
    and drop extra ones. No signature allows them all, and the adapter checks its own input.
    """
    pyfunc: Any = import_module("mlflow.pyfunc")
    enforce = pyfunc._validate_prediction_input

    def validate(
        data: Any, params: Any, input_schema: Any, params_schema: Any, flavor: Any = None
    ) -> Any:
        if flavor == __name__:
            return data, params
        return enforce(data, params, input_schema, params_schema, flavor)

    pyfunc._validate_prediction_input = validate


class _Bundle(MetaPathFinder, SourceLoader):  # type: ignore[misc]
    """Imports the stored modules under this package, from memory: the folder may be temporary."""

    package = __name__

    def __init__(self) -> None:
        with ZipFile(Path(__file__).with_name(ARCHIVE)) as archive:
            self.sources = {file: archive.read(file) for file in archive.namelist()}
        self.packages = {file.partition("/")[0] for file in self.sources}

    def file_of(self, module: str) -> str | None:
        stem = module.replace(".", "/")
        return next((f for f in (f"{stem}.py", f"{stem}/__init__.py") if f in self.sources), None)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        package, _, module = name.partition(".")
        if package != self.package or not self.file_of(module):
            return None
        return ModuleSpec(name, self, is_package=self.is_package(name))

    def get_filename(self, fullname: str) -> str:
        return f"{self.package}/{self.file_of(fullname.partition('.')[2])}"

    def get_data(self, path: str) -> bytes:
        """Return a module's source, with its imports of Cupola pointed at this package."""
        source = self.sources[path.partition("/")[2]].decode()
        own_import = rf"(?m)^( *from )(?=({'|'.join(self.packages)})[. ])"
        return re.sub(own_import, rf"\1{self.package}.", source).encode()


class _UsualNames(MetaPathFinder, Loader):
    """Answers `import palantir_models`, and the like, with the stored module."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if _bundle().file_of(name) else None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = import_module(f"{__name__}.{module.__name__}")


@cache
def _bundle() -> _Bundle:
    sys.meta_path.insert(0, bundle := _Bundle())
    return bundle


def _is_installed() -> bool:
    """Tell whether the installed Cupola is the stored one, file for file."""
    roots = {}
    for package in _bundle().packages:
        if not (spec := PathFinder.find_spec(package)) or not spec.origin:
            return False
        roots[package] = Path(spec.origin).parents[1]
    files = {roots[f.partition("/")[0]] / f: source for f, source in _bundle().sources.items()}
    return all(file.is_file() and file.read_bytes() == source for file, source in files.items())


@contextmanager
def _usual_names_mean_the_bundle(user_code: Path) -> Iterator[None]:
    """Set an installed Cupola aside while a model loads, since its pickles and code name Cupola."""

    def modules_of(packages: set[str]) -> set[str]:
        return {name for name in list(sys.modules) if name.partition(".")[0] in packages}

    user_packages = {entry.stem for entry in user_code.glob("*")}
    user_modules = modules_of(user_packages)
    installed = {name: sys.modules.pop(name) for name in modules_of(_bundle().packages)}
    sys.meta_path.insert(0, finder := _UsualNames())
    try:
        yield
    finally:
        sys.meta_path.remove(finder)
        # A user's module that was imported just now is bound to the bundle, so it goes too.
        for name in modules_of(_bundle().packages | user_packages) - user_modules:
            del sys.modules[name]
        sys.modules.update(installed)
