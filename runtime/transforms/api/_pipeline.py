"""Discovers and holds the transforms that a repository builds."""

import inspect
import re
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from fnmatch import fnmatchcase
from importlib import import_module
from itertools import tee
from pathlib import Path
from types import ModuleType

from cupola.core.user_modules import module_name
from transforms.api._transform import Transform

excluded_modules: ContextVar[Sequence[str]] = ContextVar("excluded_modules", default=())
import_errors: ContextVar[dict[str, BaseException] | None] = ContextVar("errors", default=None)
"""While it is set, discovery passes over a module that does not import, and adds its error here."""

_TEST_NAME = re.compile(r"(^|\.)(tests?\.|test_|conftest$)|_tests?$")
_DECLARES_A_TRANSFORM = re.compile(rb"^[ \t]*@transform", re.MULTILINE)
_IS_A_TEST = re.compile(rb"^(import pytest|from pytest|[ \t]*def test_)", re.MULTILINE)


class NotImported:
    """Stands, in a pipeline's own module, for anything that comes from an import that failed."""

    def __getattr__(self, name: str) -> "NotImported":
        if name.startswith("__"):
            raise AttributeError(name)
        return self

    def __call__(self, *args: object, **kwargs: object) -> "NotImported":
        return self

    def __getitem__(self, key: object) -> "NotImported":
        return self

    def __iter__(self) -> Iterator[Transform]:
        return iter(())

    def __bool__(self) -> bool:
        raise ImportError("This tests a value from an import that failed.")

    def __add__(self, other: object) -> object:
        return other if isinstance(other, list | tuple) else self

    __radd__ = __add__


class Pipeline:
    """Holds the transforms that a repository builds. Each output has one writer.

    Example:
        pipeline = Pipeline()
        pipeline.discover_transforms(myproject.datasets)
    """

    def __init__(self) -> None:
        self._transforms: dict[Transform, None] = {}
        self._writers: dict[str | None, Transform] = {}

    @property
    def transforms(self) -> list[Transform]:
        """Return the transforms in the order in which they were added."""
        return list(self._transforms)

    def add_transforms(self, *transforms: Transform) -> None:
        """Register transforms.

        One with an unnamed input or output is meant for tests, and is skipped.

        Args:
            *transforms: Functions that have a transform's decorator.

        Raises:
            TypeError: An argument is not a transform.
            ValueError: Two transforms write the same output.

        Example:
            pipeline.add_transforms(clean, fit)
        """
        for added in transforms:
            if isinstance(added, NotImported):
                continue
            if not isinstance(added, Transform):
                raise TypeError(f"{added!r} is not a transform. Decorate it with @transform.")
            params = [*added.inputs.values(), *added.outputs.values()]
            if added in self._transforms or any(param.alias is None for param in params):
                continue
            for output in added.outputs.values():
                if output.alias in self._writers:
                    raise ValueError(
                        f"{output.alias} has two writers: {self._writers[output.alias].name} and "
                        f"{added.name}. Give one of them another output."
                    )
                self._writers[output.alias] = added
            self._transforms[added] = None

    def discover_transforms(self, *modules: ModuleType) -> None:
        """Register the transforms in these modules, and in every module under them.

        Args:
            *modules: Imported modules or packages.

        Raises:
            ValueError: Two transforms write the same output.

        Example:
            pipeline.discover_transforms(myproject.datasets)
        """
        for module in modules:
            for name in () if isinstance(module, NotImported) else _module_names(module):
                self.add_transforms(*discovered_in(name))


def is_discovered(name: str, file: Path) -> bool:
    """Tell whether discovery imports a module: it does unless it is excluded or holds tests.

    The name alone does not decide, since a file called `test_split.py` may hold a transform.
    """
    if any(fnmatchcase(f"{name}.", f"{pattern}.*") for pattern in excluded_modules.get()):
        return False
    if not _TEST_NAME.search(name):
        return True
    source = file.read_bytes()
    is_generated = _DECLARES_A_TRANSFORM.search(source) and not _IS_A_TEST.search(source)
    return bool(is_generated) or b"\n@transform" in source


def discovered_in(name: str) -> list[Transform]:
    """Import a module and list its transforms, or add its error to `import_errors`."""
    errors = import_errors.get()
    try:
        return [] if name in (errors or ()) else list(transforms_in(import_module(name)))
    except BaseException as error:
        if errors is None or isinstance(error, KeyboardInterrupt):
            raise
        errors[name] = error
        return []


def _module_names(module: ModuleType) -> Iterator[str]:
    """Name a module, and each module under it that discovery imports."""
    yield module.__name__
    for folder in getattr(module, "__path__", ()):
        yield from modules_under(module.__name__, Path(folder))


def modules_under(package: str, folder: Path) -> Iterator[str]:
    """Name the modules in a package's folder that discovery imports."""
    # Files, not pkgutil, which passes over folders that have no __init__.py.
    for file in sorted(folder.rglob("*.py")):
        relative = file.relative_to(folder)
        if file.stem != "__main__" and "." not in str(relative.with_suffix("")):
            name = module_name(package / relative)
            if is_discovered(name, file):
                yield name


def transforms_in(module: ModuleType) -> Iterator[Transform]:
    """List the transforms at the top level of a module, also those in lists and generators."""
    for name, value in list(vars(module).items()):
        if inspect.isgenerator(value):
            value = _expand_if_transforms(module, name)
        members = value if isinstance(value, list | tuple) else [value]
        yield from (member for member in members if isinstance(member, Transform))


def _expand_if_transforms(module: ModuleType, name: str) -> list[Transform]:
    """Run a generator of transforms. Any other is put back with nothing consumed."""
    lookahead, untouched = tee(getattr(module, name))
    expanded = list(untouched) if isinstance(next(lookahead, None), Transform) else []
    setattr(module, name, expanded or untouched)
    for each in expanded:
        each.found_in = module.__name__
    return expanded
