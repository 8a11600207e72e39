"""Digests a function that a search was given: its code, and the values that it uses.

Code is known by its bytecode, since a notebook's function has no file. So comments, docstrings
and the file's name and place do not count.
"""

import dis
import inspect
import logging
import os
import random
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from importlib import import_module
from importlib.util import resolve_name
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle
import numpy as np
import pandas as pd
import pyarrow as pa

from cupola.core.digests import path_digest
from cupola.core.user_modules import OWN_PACKAGES, SourceIndex
from cupola.core.value_digest import (
    ValueDigest,
    closure_of,
    is_user_class,
    is_user_function,
    is_user_module,
)
from cupola.data import storage
from cupola.data.dataset_view import DatasetView
from cupola.spark.session import is_spark_frame
from palantir_models import ModelAdapter

# These differ from one process to the next, while the search stays the same.
_KNOWN_BY_TYPE = (logging.Logger, random.Random, np.random.RandomState, np.random.Generator)
_LIBRARIES_KNOWN_BY_TYPE = {*OWN_PACKAGES, "mlflow", "multiprocessing", "optuna", "py4j", "tqdm"}
_PICKLE_PROTOCOL = 4


class FunctionDigests:
    """Digests a function, or any other value, with each variable that its code reads apart."""

    def __init__(self, value: object) -> None:
        self._value = value
        self._spark_frames: dict[int, tuple[object, object]] = {}

    def take(self) -> dict[str, tuple[object, str]]:
        """Return each variable's present value and digest by name. The function's own is ""."""
        given = inspect.unwrap(self._value) if inspect.isfunction(self._value) else self._value
        file = getattr(given, "__globals__", {}).get("__file__")
        folder = str(Path(file).resolve().parent) if file else ""
        taken: dict[str, tuple[object, str]] = {}
        followed: set[FunctionType] = set()
        seen: set[tuple[str, int]] = set()
        variables: list[tuple[str, object]] = [("", self._value)]
        for name, value in variables:  # It grows as functions are found.
            if (name, id(value)) in seen:
                continue
            seen.add((name, id(value)))
            digest = _Digest(value, folder, given, self._spark_frames)
            while name in taken:
                name += "'"
            taken[name] = value, digest.digest
            for function in digest.functions:
                if function not in followed:
                    followed.add(function)
                    variables += _variables_of(function)
        return taken


class _Digest(ValueDigest):
    """Digests a value, including code and libraries' objects, which have no source text here."""

    def __init__(
        self,
        value: object,
        folder: str,
        given: object,
        spark_frames: dict[int, tuple[object, object]],
    ) -> None:
        """Digest a value, reading each Spark frame only once.

        The code of `given` counts even if it is a library's.
        """
        self._given, self._spark_frames = given, spark_frames
        self.functions: list[FunctionType] = []
        """The functions whose variables are still to be digested."""
        super().__init__(value, folder)

    def _text(self, value: Any) -> str:
        if issubclass(type(value), _KNOWN_BY_TYPE):
            return type(value).__name__
        return super()._text(value)

    def _of_code(self, value: Any) -> list[str] | None:
        if isinstance(value, ModuleType):
            return [] if is_user_module(value) else [value.__name__]
        if isinstance(value, type):
            if not is_user_class(value):
                return [value.__qualname__]
            methods = {name: v for name, v in vars(value).items() if inspect.isfunction(v)}
            return [*(super()._of_code(value) or ()), self._text(methods)]
        if is_user_function(value) or not (_is_importable(value) or hasattr(value, "__wrapped__")):
            self.functions.append(value)
        elif hasattr(value, "__wrapped__"):
            return self._texts([value.__wrapped__])
        elif value is not self._given:
            return [value.__module__.partition(".")[0], value.__qualname__]
        return self._texts([value.__code__, value.__defaults__, value.__kwdefaults__, vars(value)])

    def _held_by(self, value: Any) -> list[object] | None:
        kind = type(value)
        library = kind.__module__.partition(".")[0]
        if kind is CodeType:
            arguments = value.co_varnames[: value.co_argcount + value.co_kwonlyargcount]
            return [arguments, value.co_exceptiontable, repr(_steps(value)), _constants(value)]
        if kind in (property, cached_property):
            return [value.fget if kind is property else value.func]
        if view := DatasetView.of_input(value):
            files = [_file_digest(view, file) for file in view.files]
            return [view.schema.json, files, [rows[1:] for rows in view.row_ranges]]
        if library == "pyspark":
            return self._held_by_spark(value)
        if library == "xgboost" and hasattr(value, "get_data"):
            return [value.get_data(), value.get_label(), value.get_weight()]
        if kind is pa.Table:  # Far faster than row by row, as for text below.
            return [str(value.schema), value.to_pandas(integer_object_nulls=True)]
        if kind is pd.Series and pd.api.types.infer_dtype(value) in ("string", "categorical"):
            return [value.name, value.index, pd.util.hash_pandas_object(value).to_numpy()]
        if (held := super()._held_by(value)) is not None or is_user_class(kind):
            return held
        if library in _LIBRARIES_KNOWN_BY_TYPE and not isinstance(value, ModelAdapter):
            return [kind]
        return _as_pickled(value)

    def _held_by_spark(self, value: Any) -> list[object]:
        from pyspark import Broadcast
        from pyspark.ml.param import Params
        from pyspark.sql import Column
        from pyspark.sql import functions as F

        if is_spark_frame(value):
            if id(value) not in self._spark_frames:
                row_hash = F.xxhash64(F.to_json(F.struct("*"))).cast("decimal(38, 0)")
                self._spark_frames[id(value)] = value, value.select(F.sum(row_hash)).collect()[0][0]
            return [value.dtypes, self._spark_frames[id(value)][1]]
        if isinstance(value, Params):  # Its id, and some of its defaults, are random.
            chosen = [param for param in value.params if value.isSet(param)]
            return [type(value), {param.name: value.getOrDefault(param) for param in chosen}]
        if isinstance(value, Broadcast):
            return [value.value]
        return [repr(value) if isinstance(value, Column) else type(value)]


def _file_digest(view: DatasetView, file: str) -> object:
    """Identify a dataset's file. One in a bucket is not downloaded for that."""
    if checksum := view.checksums.get(file):
        return checksum
    if storage.is_remote(file):
        return [file, view.sizes.get(file), view.modified.get(file)]
    return path_digest(file)


def _as_pickled(value: Any) -> list[object]:
    """Return what pickle would store of an object. A lock or a connection has only its type."""
    try:
        with Path(os.devnull).open("wb") as nowhere:
            cloudpickle.dump(value, nowhere)
        reduced = value.__reduce_ex__(_PICKLE_PROTOCOL)
    except Exception:  # An object may raise anything on being pickled.
        return [type(value), getattr(value, "__name__", None)]
    if isinstance(reduced, str):
        return [reduced]
    return [list(part) if isinstance(part, Iterator) else part for part in reduced]


def _is_importable(function: FunctionType) -> bool:
    return "<" not in function.__qualname__ and function.__module__ in sys.modules


def _steps(code: CodeType) -> list[tuple[str, object]]:
    """List the instructions, without constants, whose positions a docstring would shift."""
    return [
        (step.opname, None if step.opcode in dis.hasconst else (step.arg, step.argrepr))
        for step in dis.get_instructions(code)
        if step.opname not in ("NOP", "EXTENDED_ARG")
    ]


def _constants(code: CodeType) -> list[object]:
    steps = dis.get_instructions(code)
    return [code.co_consts[step.arg or 0] for step in steps if step.opcode in dis.hasconst]


def _variables_of(function: FunctionType) -> list[tuple[str, object]]:
    """List what a function closes over, and what it may read from the user's modules."""
    codes = [function.__code__]
    for code in codes:
        codes += [constant for constant in code.co_consts if isinstance(constant, CodeType)]
    variables, namespace = list(closure_of(function).items()), function.__globals__
    words: set[str] = set()
    for code in codes:
        words.update(code.co_names, (c for c in _constants(code) if isinstance(c, str)))
        variables += _imported_modules(code, namespace.get("__package__"))
        variables += [
            (step.argval, namespace[step.argval])
            for step in dis.get_instructions(code)
            if step.opname in ("LOAD_GLOBAL", "LOAD_NAME") and step.argval in namespace
        ]
    opened = set()
    for _, value in variables:
        if is_user_module(value) and value not in opened:
            opened.add(value)
            variables += [(name, vars(value)[name]) for name in sorted(words & vars(value).keys())]
    return [(name, value) for name, value in variables if name not in ("__file__", "__name__")]


def _imported_modules(code: CodeType, package: str | None) -> Iterator[tuple[str, ModuleType]]:
    """Import the user's modules that the code imports when it is called."""
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    for level, names, step in zip(steps, steps[1:], steps[2:], strict=False):
        if step.opname == "IMPORT_NAME":
            with suppress(Exception):  # The trial that meets this error reports it.
                base = resolve_name("." * level.argval + step.argval, package)
                for name in [base, *(f"{base}.{name}" for name in names.argval or ())]:
                    if SourceIndex().find(name):
                        yield name, import_module(name)
