"""Defines `Transform`, which joins a function to its declared inputs and outputs."""

import inspect
import json
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import date, timedelta
from functools import update_wrapper
from typing import Any

from cupola.core.errors import did_you_mean
from cupola.core.names import as_names
from transforms.api._params import Param, ParamValueInput, ValueParam
from transforms.api._runtime import TransformContext

CONTEXT = "ctx"

declared_transforms: ContextVar[list["Transform"] | None] = ContextVar("declared", default=None)
"""While it is set, each transform that is made is added to it."""


@dataclass(frozen=True)
class Incremental:
    """Holds the arguments of `@incremental`. Its repr is part of stored fingerprints."""

    required: bool
    semantic_version: int
    snapshot_inputs: tuple[str, ...]
    strict_append: bool
    v2_semantics: bool


class Transform:
    """Joins a function to its declared inputs and outputs. The decorators make it.

    Calling it calls the plain function, which suits a unit test; `compute` runs it on input and
    output objects.

    Args:
        compute_func: The function.
        inputs: What it reads, by argument name.
        outputs: What it writes, by argument name.
        profile: The name of a Spark profile, or several.
        parameters: The values that a build can override, by argument name.

    Raises:
        TypeError: A declared name is not an argument of the function.

    Example:
        def copy(flights, out):
            out.write_dataframe(flights.dataframe())

        job = Transform(copy, {"flights": Input("/flights")}, {"out": Output("/copy")})
    """

    def __init__(
        self,
        compute_func: Callable[..., Any],
        inputs: Mapping[str, Param] | None = None,
        outputs: Mapping[str, Param] | None = None,
        profile: str | Sequence[str] | None = None,
        *,
        parameters: Mapping[str, ValueParam] | None = None,
    ) -> None:
        update_wrapper(self, compute_func, updated=())
        self.function = compute_func
        self.inputs = dict(inputs or {})
        self.outputs = dict(outputs or {})
        self.parameters = dict(parameters or {})
        self.profiles = tuple(as_names(profile))
        self.allowed_run_duration: timedelta | None = None
        self.on_request = False
        self.is_lightweight = False
        self.incremental: Incremental | None = None
        self.notes: list[str] = []
        """What was asked for and is not applied."""
        needs = [compute_func, *self.inputs.values(), *self.outputs.values()]
        self.unavailable: str | None = next(
            filter(None, (getattr(n, "unavailable", None) for n in needs)), None
        )
        """Why it cannot run outside Foundry."""
        self.declared_in = _running_module()
        self.found_in: str | None = None
        """The module of the generator that made it, if one did."""
        self.captured = _captured_values(compute_func)
        """For comparing with a fingerprint of version 1."""
        if (collected := declared_transforms.get()) is not None:
            collected.append(self)
        self._check_declared_arguments()

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)

    def __repr__(self) -> str:
        return f"<transform {self.name}>"

    @property
    def name(self) -> str:
        """Return the transform's name, as `module:function`."""
        return f"{self.function.__module__}:{getattr(self.function, '__name__', 'compute')}"

    @property
    def home_modules(self) -> list[str]:
        """Name the modules that make it. A factory's arguments are logic too."""
        homes = [self.function.__module__, self.found_in or self.declared_in]
        return [name for name in dict.fromkeys(homes) if name and name != "__main__"]

    @property
    def version(self) -> int:
        """Return the `semantic_version` of an incremental transform, and otherwise 1."""
        return self.incremental.semantic_version if self.incremental else 1

    def compute(self, ctx: TransformContext | None = None, **bound: Any) -> dict[str, Any]:
        """Run on inputs and outputs given by name, and return the outputs."""
        self.run(ctx, **bound)
        return {name: bound[name] for name in self.outputs}

    def run(self, ctx: TransformContext | None, /, **bound: Any) -> Any:
        """Run as `compute` does, and return anything that the function returned unwritten."""
        defaults = {name: ParamValueInput(p.default) for name, p in self.parameters.items()}
        return self._run(ctx, defaults | bound)

    def problems(self) -> Iterator[str]:
        """Yield a message for each mistake in the declaration.

        Call it once all decorators are applied, since one of them may supply an argument.
        """
        declared = (*self._argument_names(), CONTEXT)
        for name, p in inspect.signature(self.function).parameters.items():
            required = p.default is p.empty and p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)
            if required and name not in declared:
                yield (
                    f"{self.name} has an argument {name!r} that its decorator does not declare. "
                    f"Add {name}=Input(...) or give it a default."
                )
        for param in [*self.inputs.values(), *self.outputs.values()]:
            for name, count in Counter(check.name for check in param.checks).items():
                if count > 1:
                    yield f"{self.name} has {count} checks named {name!r} on {param!r}. Rename one."
        for name, param in self.inputs.items():
            rules = self.incremental
            if param.transaction_limit and (not rules or name in rules.snapshot_inputs):
                yield f"{self.name}: transaction_limit is for an input that is read incrementally."

    def _run(self, ctx: TransformContext | None, arguments: Mapping[str, Any]) -> Any:
        if CONTEXT in inspect.signature(self.function).parameters:
            arguments = {CONTEXT: ctx, **arguments}
        return self.function(**arguments)

    def _argument_names(self) -> list[str]:
        return [*self.inputs, *self.outputs, *self.parameters]

    def _check_declared_arguments(self) -> None:
        parameters = inspect.signature(self.function).parameters
        declared = self._argument_names()
        takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
        for name in declared:
            if name not in parameters and not takes_any:
                raise TypeError(
                    f"{self.name} declares {name!r} but has no argument of that name; arguments "
                    f"are matched by name.{did_you_mean(name, set(parameters) - set(declared))}"
                )


class ReturningTransform(Transform):
    """Reads its datasets for the function, and writes what the function returns."""

    def __init__(
        self,
        function: Callable[..., Any],
        inputs: Mapping[str, Param],
        output: Param,
        parameters: Mapping[str, ValueParam],
        read: str,
        write: str,
    ) -> None:
        super().__init__(function, inputs, {"output": output}, parameters=parameters)
        self._read, self._write = read, write

    def _argument_names(self) -> list[str]:
        return [*self.inputs, *self.parameters]

    def _run(self, ctx: TransformContext | None, arguments: Mapping[str, Any]) -> None:
        given = {name: arguments[name] for name in self._argument_names()}
        datasets = [name for name, param in self.inputs.items() if param.kind == "dataset"]
        result = super()._run(ctx, given | {n: getattr(given[n], self._read)() for n in datasets})
        if result is None:
            raise TypeError(f"{self.name} returned None. Return the DataFrame to write.")
        getattr(arguments["output"], self._write)(result)


def _running_module() -> str:
    """Return the name of the module whose top-level code is on the stack."""
    frame = inspect.currentframe()
    while frame and frame.f_code.co_name != "<module>":
        frame = frame.f_back
    return str(frame.f_globals.get("__name__", "")) if frame else ""


def _captured_values(function: Callable[..., Any]) -> str:
    """Serialize the plain data in the function's closure, defaults and module globals."""
    function = inspect.unwrap(function)
    if not inspect.isfunction(function):
        return ""
    values: list[Any] = [function.__defaults__, function.__kwdefaults__]
    values += [function.__globals__.get(name) for name in function.__code__.co_names]
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # A variable that is assigned later.
            values.append(cell.cell_contents)
    # A list made from a set has another order in each process.
    values = [sorted(v) if _are_names(v) else v for v in values]
    with suppress(ValueError, RecursionError):  # A value that contains itself.
        return json.dumps(values, skipkeys=True, default=lambda v: isinstance(v, date) and str(v))
    return ""


def _are_names(value: Any) -> bool:
    return isinstance(value, list | tuple) and all(isinstance(item, str) for item in value)
