"""Digests a Python value, and finds the user's code that it holds."""

import datetime
import decimal
import enum
import fractions
import functools
import inspect
import logging
import os
import re
import sys
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Set
from contextlib import suppress
from hashlib import sha256
from pathlib import PurePath
from types import BuiltinMethodType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

from cupola.core.user_modules import is_user_file

_KNOWN_BY_REPR = (
    type(None),
    bool,
    float,
    complex,
    range,
    slice,
    datetime.date,
    datetime.time,
    datetime.timedelta,
    decimal.Decimal,
    fractions.Fraction,
    uuid.UUID,
    logging.Logger,
)
_MAX_PATH_LENGTH = 255
_RANDOM_GENERATORS = {"Random": "getstate", "RandomState": "get_state"}


def is_user_module(value: object) -> bool:
    """Tell whether a value is a module or package of the user's."""
    if not isinstance(value, ModuleType):
        return False
    if isinstance(file := vars(value).get("__file__"), str):
        return is_user_file(file)
    return any(map(is_user_file, vars(value).get("__path__", ())))


def user_modules() -> dict[str, ModuleType]:
    """Return the user's modules that have been imported, by name."""
    return {name: module for name, module in list(sys.modules.items()) if is_user_module(module)}


def is_user_class(kind: type) -> bool:
    """Tell whether a class was defined in the user's code or in `__main__`."""
    return kind.__module__ == "__main__" or is_user_module(sys.modules.get(kind.__module__))


def is_user_function(value: object) -> bool:
    """Tell whether a value is a function defined in the user's code or in a notebook."""
    if not isinstance(value, FunctionType):
        return False
    file = value.__globals__.get("__file__")
    return is_user_file(file) if file else value.__globals__.get("__name__") == "__main__"


class ValueDigest:
    """Digests one value, with the same result in every process and release.

    An object of a library is not looked into, since it may hold ids, addresses and names that
    change while its meaning does not. The statement that made it is digested in its place.
    """

    def __init__(
        self, value: object, root: str = "", identify: Callable[[FunctionType], str] = repr
    ) -> None:
        """Digest `value`.

        `root` is the repository, which may move. `identify` names a function of the user's.
        """
        self._root, self._identify = root, identify
        self._ancestors: list[int] = []
        self._done: dict[int, tuple[object, str]] = {}
        self.code: list[FunctionType | type | ModuleType] = []
        """The user's functions, classes and modules in the value."""
        self.strings: set[str] = set()
        """Its texts that could name a file."""
        self.is_complete = True
        """Whether the digest covers all of the value."""
        try:
            self.digest = _hashed([self._text(value)])
        except RecursionError:
            self.digest, self.is_complete = "", False

    def _text(self, value: Any) -> str:
        kind = type(value)
        if issubclass(kind, str | PurePath):
            text = str.__str__(value) if issubclass(kind, str) else f"{value}"
            if "." in text and len(text) <= _MAX_PATH_LENGTH:
                self.strings.add(text)
            return repr(text.replace(self._root, ""))
        if kind is int:
            return hex(value)  # Python refuses to write a very long one in decimal.
        if issubclass(kind, _KNOWN_BY_REPR):
            return value.name if issubclass(kind, logging.Logger) else repr(value)
        if id(value) in self._ancestors:
            return f"cycle {self._ancestors.index(id(value))}"
        if id(value) not in self._done:
            self._ancestors.append(id(value))
            self._done[id(value)] = value, _hashed(self._parts(value))
            self._ancestors.pop()
        return self._done[id(value)][1]

    def _parts(self, value: Any) -> list[str]:
        kind = type(value)
        parts = []
        if is_user_class(kind):
            parts.append(self._text(kind))
            if any(base.__module__.startswith("pyspark.") for base in kind.__mro__):
                return self._incomplete(parts)  # Spark gives each of its objects a random id.
            parts.append(self._text(self._attributes(value)))
        try:
            contents = self._contents(value)
        except Exception:  # An object may raise anything on being looked into.
            contents = None
        if contents is not None:
            return parts + contents
        is_plain_object = parts and all(map(is_user_class, kind.__mro__[:-1]))
        return parts if is_plain_object else self._incomplete(parts)

    def _contents(self, value: Any) -> list[str] | None:
        """Return texts for what a value of a known kind holds."""
        kind = type(value)
        if issubclass(kind, type | ModuleType | FunctionType):
            return self._of_code(value)
        if issubclass(kind, enum.Enum):
            return [value.name, self._text(value.value)]
        if issubclass(kind, bytes | bytearray):
            return [sha256(value).hexdigest()]
        if issubclass(kind, int):
            return [hex(value)]
        if value is os.environ:
            return []  # Each variable is recorded as it is read.
        if issubclass(kind, list | tuple | deque):
            return self._texts([kind is tuple, *value])
        if issubclass(kind, Mapping):
            return self._texts([getattr(value, "default_factory", None), *value.items()])
        if issubclass(kind, Set):
            return ["set", *sorted(self._texts(value))]
        if (held := self._held_by(value)) is not None:
            return self._texts(held)
        return None

    def _held_by(self, value: Any) -> list[object] | None:
        """Return the data in an object that is no container. Subclasses know more kinds."""
        return _held_by(value)

    def _of_code(self, value: Any) -> list[str] | None:
        if isinstance(value, ModuleType):
            if is_user_module(value):
                self.code.append(value)
            return [value.__name__]
        if isinstance(value, type) and is_user_class(value):
            self.code.append(value)
            own = {
                k: v for k, v in vars(value).items() if not re.fullmatch(r"__\w+__|_abc_impl", k)
            }
            return [value.__qualname__, *self._texts([value.__bases__, own])]
        if is_user_function(value):
            self.code.append(value)
            held = [value.__defaults__, value.__kwdefaults__, closure_of(value), vars(value)]
            return [self._identify(value), *self._texts(held)]
        if hasattr(value, "__wrapped__"):  # `registry` is functools.singledispatch's.
            held = [value.__wrapped__, getattr(value, "registry", None)]
            return self._incomplete(self._texts(held))
        if "<locals>" in value.__qualname__:
            return None
        return ["" if value.__module__.startswith("cupola") else value.__name__]

    def _attributes(self, value: object) -> object:
        try:
            return object.__getstate__(value)
        except TypeError:  # It extends a built-in type, such as dict.
            return getattr(value, "__dict__", None)

    def _texts(self, values: Iterable[object]) -> list[str]:
        return [self._text(value) for value in values]

    def _incomplete(self, parts: list[str]) -> list[str]:
        self.is_complete = False
        return parts


def closure_of(function: FunctionType) -> dict[str, object]:
    """Return the variables that a function closes over, by name."""
    values = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # A variable that is assigned later.
            values[name] = cell.cell_contents
    return values


def _held_by(value: Any) -> list[object] | None:
    """Return the data in an object of Python's or of a table library, if its kind is known."""
    kind = type(value)
    library = kind.__module__.partition(".")[0]
    if kind is functools.partial:
        return [value.func, value.args, value.keywords]
    if kind in (MethodType, BuiltinMethodType):
        return [value.__name__, getattr(value, "__func__", None), value.__self__]
    if kind in (staticmethod, classmethod):
        return [value.__func__]
    if kind is SimpleNamespace or library in ("argparse", "string"):
        return [vars(value)]
    if kind is re.Pattern:
        return [value.pattern, value.flags]
    if library in ("random", "numpy") and kind.__name__ in _RANDOM_GENERATORS:
        return [getattr(value, _RANDOM_GENERATORS[kind.__name__])()]
    if library == "numpy":
        return _held_by_numpy(value)
    if library == "pandas":
        return _held_by_pandas(value)
    if library == "pyarrow" and hasattr(value, "to_pylist"):
        return [str(getattr(value, "schema", None) or value.type), value.to_pylist()]
    if library == "polars" and kind.__name__ in ("DataFrame", "Series"):
        return [value.to_arrow()]
    if library == "functools" and (wrapped := inspect.getattr_static(value, "__wrapped__", None)):
        return [wrapped]
    return None


def _held_by_numpy(value: Any) -> list[object] | None:
    if hasattr(value, "bit_generator"):
        return [value.bit_generator.state]
    if not hasattr(value, "tobytes"):
        return None
    return [
        str(value.dtype),
        value.shape,
        value.tolist() if value.dtype.hasobject else value.tobytes(),
    ]


def _held_by_pandas(value: Any) -> list[object] | None:
    match type(value).__name__:
        case "DataFrame":
            return [value.columns, value.index, [column for _, column in value.items()]]
        case "Series":
            return [value.name, value.index, str(value.dtype), value.to_numpy()]
        case "Period" | "Interval" | "NAType":
            return [repr(value)]
    return [str(value.dtype), value.to_numpy()] if hasattr(value, "to_numpy") else None


def _hashed(texts: Iterable[str]) -> str:
    return sha256("\0".join(texts).encode(errors="backslashreplace")).hexdigest()[:16]
