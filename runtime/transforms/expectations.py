"""Expectations for checks, imported as `E`. They only describe; the engine evaluates them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any


@dataclass(frozen=True)
class Expectation:
    kind: str
    args: tuple[Any, ...] = ()

    def __bool__(self) -> bool:
        """Refuse `a and b`, which Python would reduce to `b` alone."""
        raise TypeError("Combine expectations with E.all, E.any and E.negate, not and, or and not.")


def _comparison(operator: str) -> Callable[[Quantity, Any], Expectation]:
    def compare(self: Quantity, value: Any) -> Expectation:
        other = value.total_seconds() if isinstance(value, timedelta) else value
        return Expectation("compare", (operator, self, other))

    return compare


def _with_column(operator: str) -> Callable[..., Expectation]:
    def compare(self: Quantity, other: str, offset_seconds: float = 0) -> Expectation:
        shifted = (
            Quantity("shifted", (col(other), offset_seconds)) if offset_seconds else col(other)
        )
        return Expectation("compare", (operator, self, shifted))

    return compare


def _with_moment(operator: str) -> Callable[[Quantity, datetime | str], Expectation]:
    def compare(self: Quantity, moment: datetime | str) -> Expectation:
        parsed = datetime.fromisoformat(moment) if isinstance(moment, str) else moment
        if not parsed.tzinfo:
            raise ValueError(f"{moment} has no time zone. Add one, such as +00:00.")
        return Expectation("compare", (operator, self, parsed))

    return compare


def _is_collection(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes | bytearray)


def _aggregate(name: str) -> Callable[[Column], Quantity]:
    return lambda self: Quantity("aggregate", (name, col(self.args[0])), self.groups)


@dataclass(frozen=True)
class Quantity:
    """Something to compare: of each row, of each group, or of the whole dataset."""

    kind: str
    args: tuple[Any, ...] = ()
    groups: tuple[str, ...] = ()

    gt, gte, lt, lte, equals, not_equals = map(_comparison, (">", ">=", "<", "<=", "=", "<>"))
    is_after, is_on_or_after, is_before, is_on_or_before = map(_with_moment, (">", ">=", "<", "<="))

    def is_in(self, *values: Any) -> Expectation:
        """Take the allowed values one by one, or as one collection of any kind."""
        if len(values) == 1 and _is_collection(values[0]):
            values = tuple(values[0])
        return Expectation("is_in", (self, tuple(sorted(values, key=repr))))

    def timestamp_offset_from_current_time(self) -> Quantity:
        return Quantity("from_now", (self, 1), self.groups)

    def timestamp_offset_to_current_time(self) -> Quantity:
        return Quantity("from_now", (self, -1), self.groups)


class Column(Quantity):
    gt_col, gte_col, lt_col, lte_col = map(_with_column, (">", ">=", "<", "<="))
    equals_col, not_equals_col = map(_with_column, ("=", "<>"))
    is_after_col, is_on_or_after_col = gt_col, gte_col
    is_before_col, is_on_or_before_col = lt_col, lte_col

    null_percentage, null_count = map(_aggregate, ("null_percentage", "null_count"))
    distinct_count = approx_distinct_count = _aggregate("distinct_count")
    sum, min_value, max_value = map(_aggregate, ("sum", "min", "max"))
    standard_deviation_sample = _aggregate("stddev_samp")
    standard_deviation_population = _aggregate("stddev_pop")

    def rlike(self, pattern: str) -> Expectation:
        return Expectation("rlike", (self, pattern))

    def is_null(self) -> Expectation:
        return Expectation("is_null", (self,))

    def non_null(self) -> Expectation:
        return negate(self.is_null())

    def exists(self) -> Expectation:
        return Expectation("exists", self.args)

    def has_type(self, kind: Any) -> Expectation:
        return schema().contains({self.args[0]: kind})

    def array_contains(self, value: Any) -> Expectation:
        return Expectation("array_contains", (self, value))

    def size(self) -> Quantity:
        return Quantity("size", (self,))

    def is_in_foreign_col(self, other: Quantity) -> Expectation:
        if not isinstance(other, Quantity) or other.kind != "foreign_column":
            raise TypeError("is_in_foreign_col takes E.dataset_ref(argument).col(name).")
        return Expectation("is_in_foreign", (self, *other.args))


@dataclass(frozen=True)
class _Groups:
    columns: tuple[str, ...]

    def is_unique(self) -> Expectation:
        return self.count().equals(1)

    def count(self) -> Quantity:
        return Quantity("count", (), self.columns)

    def col(self, name: str) -> Column:
        return Column("column", (name,), self.columns)


class _Schema:
    def contains(self, types: Mapping[str, Any]) -> Expectation:
        return Expectation("schema", ("contains", dict(types)))

    def equals(self, types: Mapping[str, Any]) -> Expectation:
        return Expectation("schema", ("equals", dict(types)))

    def is_subset_of(self, types: Mapping[str, Any]) -> Expectation:
        return Expectation("schema", ("is_subset_of", dict(types)))


@dataclass(frozen=True)
class _Reference:
    argument: str

    def col(self, name: str) -> Quantity:
        return Quantity("foreign_column", (self.argument, name))

    def count(self) -> Quantity:
        return Quantity("foreign_count", (self.argument,))


@dataclass(frozen=True)
class _Conditional(Expectation):
    def otherwise(self, other: Expectation) -> Expectation:
        return Expectation("when", (*self.args[:2], other))


def col(name: str) -> Column:
    return Column("column", (name,))


def count() -> Quantity:
    return Quantity("count")


def group_by(*columns: str) -> _Groups:
    return _Groups(columns)


def primary_key(*columns: str) -> Expectation:
    return all(*(col(name).non_null() for name in columns), group_by(*columns).is_unique())


def schema() -> _Schema:
    return _Schema()


def dataset_ref(argument: str) -> _Reference:
    """Another input of the transform, by its argument's name."""
    return _Reference(argument)


def true() -> Expectation:
    return all()


def false() -> Expectation:
    return any()


def all(*expectations: Expectation) -> Expectation:
    return Expectation("all", expectations)


def any(*expectations: Expectation) -> Expectation:
    return Expectation("any", expectations)


def negate(expectation: Expectation) -> Expectation:
    return Expectation("negate", (expectation,))


def when(condition: Expectation, then: Expectation) -> _Conditional:
    return _Conditional("when", (condition, then, true()))
