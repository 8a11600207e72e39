"""The decorators that turn a function into a transform, and those that go above them."""

from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from enum import Enum
from typing import Any, Self

from cupola.core.errors import did_you_mean
from cupola.core.names import as_names
from transforms.api._params import Output, Param, ValueParam
from transforms.api._transform import Incremental, ReturningTransform, Transform

Function = Callable[..., Any]
Wrapper = Callable[[Transform], Transform]


class ComputeBackend(Enum):
    SPARK = "SPARK"
    VELOX = "VELOX"


class transform:
    """The function receives input and output objects, and writes its outputs itself."""

    spark: Any

    def __init__(self, /, **params: Param | ValueParam) -> None:
        self._params = _checked(params)
        self._wrappers: list[Wrapper] = []

    def __call__(self, function: Function) -> Transform:
        inputs, outputs, values = _by_role(self._params)
        made = Transform(function, inputs, outputs, parameters=values)
        for wrap in self._wrappers:
            wrap(made)
        return made

    @classmethod
    def using(cls, /, **params: Param | ValueParam) -> Self:
        """On one node, with no Spark."""
        return cls(**params)._then(lightweight)

    lightweight = using

    def with_resources(self, **resources: Any) -> Self:
        return self._then(lightweight(**resources))

    def with_container(self, **container: Any) -> Self:
        return self._then(lightweight(**container))

    def with_config(self, profiles: Sequence[str] | None = None, **options: Any) -> Self:
        return self._then(configure(profiles, **options))

    def _then(self, wrapper: Wrapper) -> Self:
        self._wrappers.append(wrapper)
        return self


class _OnSpark:
    using = transform


transform.spark = _OnSpark


def transform_df(output: Output, **inputs: Param | ValueParam) -> Callable[[Function], Transform]:
    """The function receives Spark DataFrames and returns one."""
    return _returning("dataframe", "write_dataframe", output, inputs)


def transform_pandas(
    output: Output, **inputs: Param | ValueParam
) -> Callable[[Function], Transform]:
    """The function receives pandas DataFrames and returns one."""
    return _returning("pandas", "write_pandas", output, inputs)


def transform_polars(
    output: Output, **inputs: Param | ValueParam
) -> Callable[[Function], Transform]:
    """The function receives Polars DataFrames and returns one, with no Spark."""
    decorate = _returning("polars", "write_table", output, inputs)
    return lambda function: lightweight()(decorate(function))


def lightweight(
    _maybe_function: Transform | None = None,
    *,
    cpu_cores: float | None = None,
    memory_mb: float | None = None,
    memory_gb: float | None = None,
    gpu_type: str | None = None,
    container_image: str | None = None,
    container_tag: str | None = None,
    container_shell_command: str | None = None,
) -> Any:
    """Run with no Spark. The job has this machine's resources, whatever it asks for."""
    if memory_mb and memory_gb:
        raise ValueError("Give memory_mb or memory_gb, not both.")
    container = [container_image, container_tag]
    if (any(container) or container_shell_command) and not all(container):
        raise ValueError("A container needs both container_image and container_tag.")

    def decorate(wrapped: Transform) -> Transform:
        _check_is_transform("lightweight", wrapped).is_lightweight = True
        if container_image:
            wrapped.notes.append(f"The container {container_image} is not used: the job runs here")
        if cpu_cores or memory_mb or memory_gb or gpu_type:
            wrapped.notes.append("Its resources are not applied: the job has this machine's")
        return wrapped

    return decorate if _maybe_function is None else decorate(_maybe_function)


def configure(
    profile: str | Sequence[str] | None = None,
    allowed_run_duration: timedelta | None = None,
    run_as_user: bool = False,
    backend: ComputeBackend | str = ComputeBackend.SPARK,
    checkpoint_outputs: Sequence[Any] | None = None,
    *,
    on_request: bool = False,
) -> Wrapper:
    """Choose Spark profiles; where two set the same key, the later one wins.

    With `on_request`, which Foundry lacks, a build runs the transform only when a target needs it.
    `run_as_user`, `backend` and `checkpoint_outputs` mean nothing outside Foundry.
    """

    def decorate(configured: Transform) -> Transform:
        if _check_is_transform("configure", configured).is_lightweight and profile:
            raise TypeError("A lightweight transform has no Spark, so it takes no profiles.")
        configured.profiles += tuple(as_names(profile))
        configured.allowed_run_duration = allowed_run_duration
        configured.on_request = on_request
        return configured

    return decorate


def incremental(
    require_incremental: bool = False,
    semantic_version: int = 1,
    snapshot_inputs: Sequence[str] | None = None,
    allow_retention: bool = False,
    strict_append: bool = False,
    v2_semantics: bool = False,
) -> Wrapper:
    """Read only what was added since the last run, and add to the outputs, where that is sound.

    `allow_retention` changes nothing here, since no retention policy removes files from a view.
    """
    if callable(require_incremental):
        raise TypeError("Write @incremental() with its parentheses.")
    names = tuple(as_names(snapshot_inputs))

    def decorate(wrapped: Transform) -> Transform:
        if unknown := set(names) - _check_is_transform("incremental", wrapped).inputs.keys():
            name = min(unknown)
            raise KeyError(
                f"snapshot_inputs names {name!r}, not an input.{did_you_mean(name, wrapped.inputs)}"
            )
        wrapped.incremental = Incremental(
            require_incremental, semantic_version, names, strict_append, v2_semantics
        )
        return wrapped

    return decorate


def _returning(
    read: str, write: str, output: Output, params: Mapping[str, Param | ValueParam]
) -> Callable[[Function], Transform]:
    inputs, outputs, values = _by_role(_checked(params))
    if not (isinstance(output, Param) and output.is_output and output.kind == "dataset") or outputs:
        raise TypeError(
            "This decorator takes one Output, then inputs by name. "
            "Use @transform for several outputs or a ModelOutput."
        )
    return lambda function: ReturningTransform(function, inputs, output, values, read, write)


def _by_role(params: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any]]:
    named = {name: param for name, param in params.items() if isinstance(param, Param)}
    outputs = {name: param for name, param in named.items() if param.is_output}
    inputs = {name: param for name, param in named.items() if name not in outputs}
    return inputs, outputs, {name: value for name, value in params.items() if name not in named}


def _checked(params: Mapping[str, Any]) -> Mapping[str, Any]:
    for name, param in params.items():
        if not isinstance(param, Param | ValueParam):
            raise TypeError(
                f"{name}={param!r} must be an Input, Output, ModelInput, ModelOutput or parameter."
            )
    return params


def _check_is_transform(decorator: str, wrapped: object) -> Transform:
    if not isinstance(wrapped, Transform):
        raise TypeError(f"@{decorator} goes above @transform, @transform_df or @transform_pandas.")
    return wrapped
