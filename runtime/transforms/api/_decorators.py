"""The decorators that turn a function into a transform."""

from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from enum import Enum
from typing import Any, ClassVar

from transforms.api._params import Output, Param
from transforms.api._runtime import TransformContext
from transforms.api._transform import Transform, profile_names

Decorator = Callable[[Callable[..., Any]], Transform]


class ComputeBackend(Enum):
    SPARK = "SPARK"
    VELOX = "VELOX"


def transform(**params: Param) -> Decorator:
    """The function receives input and output objects, and writes its outputs itself."""
    _check_params(params)
    inputs = {name: param for name, param in params.items() if not param.is_output}
    outputs = {name: param for name, param in params.items() if param.is_output}
    return lambda function: Transform(function, inputs, outputs)


def transform_df(output: Output, **inputs: Param) -> Decorator:
    """The function receives Spark DataFrames and returns one."""
    return _returning(_SparkTransform, output, inputs)


def transform_pandas(output: Output, **inputs: Param) -> Decorator:
    """The function receives pandas DataFrames and returns one."""
    return _returning(_PandasTransform, output, inputs)


def configure(
    profile: str | Sequence[str] | None = None,
    allowed_run_duration: timedelta | None = None,
    run_as_user: bool = False,
    backend: ComputeBackend | str = ComputeBackend.SPARK,
    checkpoint_outputs: Sequence[Any] | None = None,
    *,
    on_request: bool = False,
) -> Callable[[Transform], Transform]:
    """Choose Spark profiles; where two set the same key, the later one wins.

    With `on_request`, which Foundry lacks, a build runs the transform only when a target needs it.
    `run_as_user`, `backend` and `checkpoint_outputs` mean nothing outside Foundry.
    """

    def decorate(configured: Transform) -> Transform:
        if not isinstance(configured, Transform):
            raise TypeError("@configure goes above @transform, @transform_df or @transform_pandas.")
        configured.profiles += profile_names(profile)
        configured.allowed_run_duration = allowed_run_duration
        configured.on_request = on_request
        return configured

    return decorate


class _ReturningTransform(Transform):
    """Reads its datasets for the function, and writes what the function returns."""

    read: ClassVar[str]
    write: ClassVar[str]

    def _argument_names(self) -> list[str]:
        return list(self.inputs)

    def _run(self, ctx: TransformContext | None, arguments: Mapping[str, Any]) -> None:
        frames = {
            name: getattr(arguments[name], self.read)()
            if param.kind == "dataset"
            else arguments[name]
            for name, param in self.inputs.items()
        }
        result = super()._run(ctx, frames)
        if result is None:
            raise TypeError(f"{self.name} returned None. Return the DataFrame to write.")
        getattr(arguments["output"], self.write)(result)


class _SparkTransform(_ReturningTransform):
    read, write = "dataframe", "write_dataframe"


class _PandasTransform(_ReturningTransform):
    read, write = "pandas", "write_pandas"


def _returning(
    kind: type[_ReturningTransform], output: Output, inputs: Mapping[str, Param]
) -> Decorator:
    _check_params(inputs)
    if not isinstance(output, Output) or any(param.is_output for param in inputs.values()):
        raise TypeError(
            "This decorator takes one Output, then inputs by name. "
            "Use @transform for several outputs or a ModelOutput."
        )
    return lambda function: kind(function, inputs, {"output": output})


def _check_params(params: Mapping[str, object]) -> None:
    for name, param in params.items():
        if not isinstance(param, Param):
            raise TypeError(
                f"{name}={param!r} must be an Input, Output, ModelInput or ModelOutput."
            )
