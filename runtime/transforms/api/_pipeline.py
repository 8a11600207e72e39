"""The set of transforms that a repository builds."""

import inspect
from collections.abc import Iterator
from importlib import import_module
from itertools import tee
from pathlib import Path
from types import ModuleType

from cupola.core.sources import module_name
from transforms.api._transform import Transform


class Pipeline:
    def __init__(self) -> None:
        self._transforms: dict[Transform, None] = {}
        self._writers: dict[str | None, Transform] = {}

    @property
    def transforms(self) -> list[Transform]:
        return list(self._transforms)

    def add_transforms(self, *transforms: Transform) -> None:
        """Register transforms. One with an unnamed input or output is for tests, and is skipped."""
        for added in transforms:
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
        """Register the transforms in these modules, and in every module under them."""
        for module in modules:
            for name in _module_names(module):
                self.add_transforms(*_transforms_in(import_module(name)))


def _module_names(module: ModuleType) -> Iterator[str]:
    yield module.__name__
    # Files, not pkgutil, which passes over folders that have no __init__.py.
    for folder in getattr(module, "__path__", ()):
        for file in sorted(Path(folder).rglob("*.py")):
            relative = file.relative_to(folder)
            if file.stem != "__main__" and "." not in str(relative.with_suffix("")):
                yield module_name(module.__name__ / relative)


def _transforms_in(module: ModuleType) -> Iterator[Transform]:
    for name, value in list(vars(module).items()):
        if inspect.isgenerator(value):
            value = _expand_if_transforms(module, name)
        members = value if isinstance(value, list | tuple) else [value]
        yield from (member for member in members if isinstance(member, Transform))


def _expand_if_transforms(module: ModuleType, name: str) -> list[Transform]:
    """Run a generator of transforms. Any other is put back with nothing consumed."""
    ahead, untouched = tee(getattr(module, name))
    expanded = list(untouched) if isinstance(next(ahead, None), Transform) else []
    setattr(module, name, expanded or untouched)
    return expanded
