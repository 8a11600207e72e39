"""Defines the inputs, outputs, checks and parameters that a transform declares."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from cupola.core.errors import CupolaError
from transforms.expectations import Expectation


@dataclass(frozen=True)
class Check:
    """Attaches a named expectation to an input or output.

    Args:
        expectation: What the data must satisfy, built with `transforms.expectations`.
        name: The name in reports. No other check of that input or output may have it.
        on_error: "FAIL" fails the job if the expectation is broken; "WARN" only reports it.
        description: A longer explanation for readers.

    Raises:
        TypeError: `expectation` is not an expectation.
        ValueError: `on_error` is neither "FAIL" nor "WARN".

    Example:
        Output("/flights/clean", checks=Check(E.primary_key("id"), "unique id"))
    """

    expectation: Expectation
    name: str
    on_error: str = "FAIL"
    description: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.expectation, Expectation):
            raise TypeError(f"Check {self.name!r} needs an expectation, such as E.col('a').gt(0).")
        if self.on_error not in ("FAIL", "WARN"):
            raise ValueError(f"on_error is 'FAIL' or 'WARN'; got {self.on_error!r}.")


@dataclass(frozen=True)
class Markings:
    """Holds access labels, which are recorded with a job and change no data.

    Example:
        Input("/people", stop_propagating=Markings(["personal"], ["master"]))
    """

    marking_ids: Sequence[str]
    on_branches: Sequence[str]


class OrgMarkings(Markings):
    """Holds an organization's access labels, which are treated as `Markings` are.

    Example:
        Input("/people", stop_requiring=OrgMarkings(["partner"], ["master"]))
    """


class Param:
    """Names a dataset or model, by a path such as `/flights/raw` or by a resource id (RID).

    Example:
        aliases = [param.alias for param in late.inputs.values()]
    """

    kind: ClassVar[Literal["dataset", "model"]] = "dataset"
    is_output = False
    failure_strategy: str | None = None
    unavailable: str | None = None
    """Why a transform that has it cannot run here."""

    def __init__(
        self,
        alias: str | None,
        path: str | None = None,
        description: str | None = None,
        checks: Check | Sequence[Check] | None = None,
        branch: str | None = None,
    ) -> None:
        if alias is not None and path is not None:
            raise TypeError(f"Give {type(self).__name__} an alias or a path, not both.")
        self.alias = path if alias is None else alias
        self.description, self.branch = description, branch
        self.checks = [checks] if isinstance(checks, Check) else list(checks or ())
        self.version: int | str | None = None
        self.transaction_limit: int | None = None
        self.markings: list[Markings] = []
        self.rid: str | None = None

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.alias!r})"


class Input(Param):
    """Declares a dataset that a transform reads.

    Args:
        alias: The dataset's path or resource id.
        branch: The branch to read, if it is not the build's.
        description: A note for readers.
        stop_propagating: Access labels, which are only recorded.
        stop_requiring: An organization's access labels, which are only recorded.
        checks: One `Check` or several, which the data must pass.
        failure_strategy: "continue" runs the job even if this input's own job failed.
        transaction_limit: The most new transactions that one incremental run reads.
        path: Another name for `alias`.

    Raises:
        TypeError: Both `alias` and `path` are given.
        ValueError: `failure_strategy` is not "fail" or "continue", or the limit is below 1.

    Example:
        Input("/flights/raw", checks=Check(E.count().gt(0), "has rows"))
    """

    def __init__(
        self,
        alias: str | None = None,
        branch: str | None = None,
        description: str | None = None,
        stop_propagating: Markings | None = None,
        stop_requiring: OrgMarkings | None = None,
        checks: Check | Sequence[Check] | None = None,
        failure_strategy: str | None = None,
        transaction_limit: int | None = None,
        *,
        path: str | None = None,
    ) -> None:
        super().__init__(alias, path, description, checks, branch)
        if failure_strategy not in (None, "fail", "continue"):
            raise ValueError(f"failure_strategy is 'fail' or 'continue'; got {failure_strategy!r}.")
        if transaction_limit is not None and transaction_limit < 1:
            raise ValueError(f"transaction_limit must be above 0; got {transaction_limit}.")
        self.failure_strategy, self.transaction_limit = failure_strategy, transaction_limit
        self.markings = list(filter(None, [stop_propagating, stop_requiring]))


class Output(Param):
    """Declares a dataset that a transform writes.

    Args:
        alias: The dataset's path or resource id.
        sever_permissions: Has no effect outside Foundry.
        description: A note for readers.
        checks: One `Check` or several, which the data must pass before it is committed.
        path: Another name for `alias`.

    Raises:
        TypeError: Both `alias` and `path` are given.

    Example:
        Output("/flights/clean", checks=Check(E.col("id").non_null(), "has an id"))
    """

    is_output = True

    def __init__(
        self,
        alias: str | None = None,
        sever_permissions: bool = False,
        description: str | None = None,
        checks: Check | Sequence[Check] | None = None,
        *,
        path: str | None = None,
    ) -> None:
        super().__init__(alias, path, description, checks)


@dataclass(frozen=True)
class ParamValueInput:
    """Carries a parameter's value to the transform's function, as `.value`.

    Example:
        late = flights.where(flights.delay > minutes.value)
    """

    value: Any


class ValueParam:
    """Declares a value that `cupola build --param NAME=VALUE` can override.

    Args:
        default: The value when none is given.
        description: A note for readers.
        allowed_values: The only values that may be given.

    Example:
        @transform_df(Output("/late"), flights=Input("/raw"), minutes=IntegerParam(15))
        def late(flights, minutes):
            return flights.where(flights.delay > minutes.value)
    """

    convert: ClassVar[Any]

    def __init__(
        self,
        default: Any,
        *,
        description: str | None = None,
        allowed_values: Sequence[Any] | None = None,
    ) -> None:
        self.default, self.description, self.allowed_values = default, description, allowed_values

    def value_of(self, name: str, given: object) -> Any:
        """Convert an override to the parameter's type, or raise `CupolaError` if it is unfit."""
        try:
            value = type(self).convert(str(given))
        except (ValueError, KeyError):
            raise CupolaError(f"{name}={given} does not suit its {type(self).__name__}.") from None
        if self.allowed_values is not None and value not in self.allowed_values:
            raise CupolaError(f"{name}={given} is not among {list(self.allowed_values)}.")
        return value


class StringParam(ValueParam):
    """Declares a text parameter. See `ValueParam` for the arguments.

    Example:
        @transform(out=Output("/out"), origin=StringParam("JFK"))
    """

    convert = str


class IntegerParam(ValueParam):
    """Declares an integer parameter. See `ValueParam` for the arguments.

    Example:
        @transform(out=Output("/out"), days=IntegerParam(30))
    """

    convert = int


class FloatParam(ValueParam):
    """Declares a floating-point parameter. See `ValueParam` for the arguments.

    Example:
        @transform(out=Output("/out"), share=FloatParam(0.2))
    """

    convert = float


class BooleanParam(ValueParam):
    """Declares a boolean parameter. See `ValueParam` for the arguments.

    Example:
        @transform(out=Output("/out"), sample=BooleanParam(False))
    """

    @staticmethod
    def convert(text: str) -> bool:
        """Parse "true" or "false", in any case."""
        return {"true": True, "false": False}[text.lower()]
