"""What a transform declares that it reads, writes and is told."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from cupola.core.errors import CupolaError
from transforms.expectations import Expectation


@dataclass(frozen=True)
class Check:
    """With `on_error="FAIL"` a broken expectation fails the job; with "WARN" it is reported."""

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
    """Access labels. They are recorded with a job, and change no data."""

    marking_ids: Sequence[str]
    on_branches: Sequence[str]


class OrgMarkings(Markings):
    pass


class Param:
    """A dataset or model, named by a path such as `/flights/raw` or by a RID."""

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
    """A dataset to read."""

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
    """A dataset to write."""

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
    """What the function receives for a parameter."""

    value: Any


class ValueParam:
    """A value that `cupola build --param NAME=VALUE` can override."""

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
        try:
            value = type(self).convert(str(given))
        except (ValueError, KeyError):
            raise CupolaError(f"{name}={given} does not suit its {type(self).__name__}.") from None
        if self.allowed_values is not None and value not in self.allowed_values:
            raise CupolaError(f"{name}={given} is not among {list(self.allowed_values)}.")
        return value


class StringParam(ValueParam):
    convert = str


class IntegerParam(ValueParam):
    convert = int


class FloatParam(ValueParam):
    convert = float


class BooleanParam(ValueParam):
    @staticmethod
    def convert(text: str) -> bool:
        return {"true": True, "false": False}[text.lower()]
