"""Defines the decorators that turn a function into a transform, and those that configure one."""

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
    """Names Foundry's execution engines. The choice has no effect here.

    Example:
        @configure(backend=ComputeBackend.VELOX)
        @transform_df(Output("/copy"), flights=Input("/flights"))
        def copy(flights):
            return flights
    """

    SPARK = "SPARK"
    VELOX = "VELOX"


class transform:
    """Declares a transform whose function reads its inputs and writes its outputs itself.

    Use it for several outputs, files or models. An argument named `ctx` receives the
    `TransformContext`.

    Args:
        **params: An `Input`, `Output`, `ModelInput`, `ModelOutput` or parameter for each argument
            of the function, by name.

    Raises:
        TypeError: A value is none of those, or the function has no argument of its name.

    Example:
        @transform(raw=Input("/flights/raw"), clean=Output("/flights/clean"))
        def compute(raw, clean):
            clean.write_dataframe(raw.dataframe().dropna())
    """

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
        """Declare a lightweight transform, which runs on one machine with no Spark.

        Args:
            **params: The inputs, outputs and parameters, by the function's argument names.

        Example:
            @transform.using(rows=Input("/flights"), out=Output("/complete"))
            def clean(rows, out):
                out.write_table(rows.pandas().dropna())
        """
        return cls(**params)._then(lightweight)

    lightweight = using

    def with_resources(self, **resources: Any) -> Self:
        """Apply `lightweight` with these resource requests.

        Example:
            @transform.using(out=Output("/out")).with_resources(cpu_cores=4)
        """
        return self._then(lightweight(**resources))

    def with_container(self, **container: Any) -> Self:
        """Apply `lightweight` with these container settings."""
        return self._then(lightweight(**container))

    def with_config(self, profiles: Sequence[str] | None = None, **options: Any) -> Self:
        """Apply `configure` with these Spark profiles and options.

        Example:
            @transform(out=Output("/out")).with_config(["DRIVER_MEMORY_LARGE"])
        """
        return self._then(configure(profiles, **options))

    def _then(self, wrapper: Wrapper) -> Self:
        self._wrappers.append(wrapper)
        return self


class _OnSpark:
    using = transform


transform.spark = _OnSpark


def transform_df(output: Output, **inputs: Param | ValueParam) -> Callable[[Function], Transform]:
    """Declare a transform whose function receives Spark DataFrames and returns one.

    Args:
        output: The dataset to which the result is written.
        **inputs: An `Input`, `ModelInput` or parameter for each argument of the function.

    Raises:
        TypeError: There is not exactly one `Output`, or a name is no argument of the function.

    Example:
        @transform_df(Output("/flights/late"), flights=Input("/flights/raw"))
        def late(flights):
            return flights.where("delay > 15")
    """
    return _returning("dataframe", "write_dataframe", output, inputs)


def transform_pandas(
    output: Output, **inputs: Param | ValueParam
) -> Callable[[Function], Transform]:
    """Declare a transform whose function receives pandas DataFrames and returns one.

    The arguments and errors are those of `transform_df`.

    Example:
        @transform_pandas(Output("/flights/late"), flights=Input("/flights/raw"))
        def late(flights):
            return flights[flights.delay > 15]
    """
    return _returning("pandas", "write_pandas", output, inputs)


def transform_polars(
    output: Output, **inputs: Param | ValueParam
) -> Callable[[Function], Transform]:
    """Declare a transform whose function receives Polars DataFrames and returns one.

    It runs with no Spark. The arguments and errors are those of `transform_df`.

    Example:
        @transform_polars(Output("/flights/late"), flights=Input("/flights/raw"))
        def late(flights):
            return flights.filter(pl.col("delay") > 15)
    """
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
    """Run a transform with no Spark. It goes above `@transform`.

    The resource and container arguments are accepted and not applied: the job has this machine's
    resources, whatever it asks for.

    Raises:
        TypeError: What it decorates is not a transform.
        ValueError: Both memory sizes are given, or a container lacks its image or tag.

    Example:
        @lightweight
        @transform(raw=Input("/flights/raw"), clean=Output("/flights/clean"))
        def compute(raw, clean):
            clean.write_table(raw.pandas().dropna())
    """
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
    """Set a transform's Spark profiles and time limit. It goes above the transform's decorator.

    Args:
        profile: The name of a profile, or several. Where two set the same key, the later wins.
        allowed_run_duration: How long the job may run before it fails.
        run_as_user: Has no effect outside Foundry.
        backend: Has no effect outside Foundry.
        checkpoint_outputs: Has no effect outside Foundry.
        on_request: Run the transform only when a target of the build needs it. Foundry lacks this.

    Raises:
        TypeError: What it decorates is not a transform, or is lightweight and is given profiles.

    Example:
        @configure(allowed_run_duration=timedelta(minutes=30))
        @transform_df(Output("/flights/clean"), raw=Input("/flights/raw"))
        def clean(raw):
            return raw.dropna()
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
    """Make a transform read only what was added since its last run, and add to its outputs.

    Where that would be unsound, as after an input was replaced, the job reads everything and
    replaces its outputs. `ctx.is_incremental` tells which happened.

    Args:
        require_incremental: Fail instead of recomputing outputs that were built before.
        semantic_version: A number to change when the outputs must be recomputed from scratch.
        snapshot_inputs: The names of inputs that are always read whole, such as lookup tables.
        allow_retention: Has no effect, since no retention policy removes files from a view.
        strict_append: Commit incremental writes as APPEND transactions, which only add files.
        v2_semantics: Foundry's flag of that name. Turning it on recomputes the outputs once.

    Raises:
        TypeError: The parentheses are missing, or what it decorates is not a transform.
        KeyError: `snapshot_inputs` names something that is not an input.

    Example:
        @incremental(snapshot_inputs=["airports"])
        @transform_df(Output("/named"), flights=Input("/raw"), airports=Input("/airports"))
        def named(flights, airports):
            return flights.join(airports, "origin")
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
