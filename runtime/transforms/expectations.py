"""Builds the expectations that a `Check` tests. By convention it is imported as `E`.

Expectations only describe a condition; the engine evaluates them. A null passes a comparison or
`rlike`, so add `non_null` where nulls are wrong.

Example:
    Check(E.all(E.col("distance").non_null(), E.col("distance").gt(0)), "has a distance")
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any


@dataclass(frozen=True)
class Expectation:
    """Describes a condition on a dataset. Combine several with `all`, `any` and `negate`."""

    kind: str
    args: tuple[Any, ...] = ()

    def __bool__(self) -> bool:
        """Refuse `a and b`, which Python would reduce to `b` alone."""
        raise TypeError("Combine expectations with E.all, E.any and E.negate, not and, or and not.")


def _comparison(operator: str) -> Callable[[Quantity, Any], Expectation]:
    def compare(self: Quantity, value: Any) -> Expectation:
        """Expect this comparison with a constant or another quantity to hold."""
        other = value.total_seconds() if isinstance(value, timedelta) else value
        return Expectation("compare", (operator, self, other))

    return compare


def _with_column(operator: str) -> Callable[..., Expectation]:
    def compare(self: Quantity, other: str, offset_seconds: float = 0) -> Expectation:
        """Expect this comparison with the column named `other` to hold in each row."""
        shifted = (
            Quantity("shifted", (col(other), offset_seconds)) if offset_seconds else col(other)
        )
        return Expectation("compare", (operator, self, shifted))

    return compare


def _with_moment(operator: str) -> Callable[[Quantity, datetime | str], Expectation]:
    def compare(self: Quantity, moment: datetime | str) -> Expectation:
        """Expect this comparison with a time, which must have a time zone, to hold."""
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
    """Describes a value to compare, of each row, of each group or of the whole dataset.

    `gt`, `gte`, `lt`, `lte`, `equals` and `not_equals` compare it with a constant or another
    quantity. `is_after`, `is_on_or_after`, `is_before` and `is_on_or_before` compare it with a
    datetime or ISO 8601 text, and raise `ValueError` if that has no time zone.
    """

    kind: str
    args: tuple[Any, ...] = ()
    groups: tuple[str, ...] = ()

    gt, gte, lt, lte, equals, not_equals = map(_comparison, (">", ">=", "<", "<=", "=", "<>"))
    is_after, is_on_or_after, is_before, is_on_or_before = map(_with_moment, (">", ">=", "<", "<="))

    def is_in(self, *values: Any) -> Expectation:
        """Expect one of these values, given one by one or as one collection of any kind.

        A null fails unless `None` is listed.

        Example:
            E.col("origin").is_in("JFK", "LGA")
        """
        if len(values) == 1 and _is_collection(values[0]):
            values = tuple(values[0])
        return Expectation("is_in", (self, tuple(sorted(values, key=repr))))

    def timestamp_offset_from_current_time(self) -> Quantity:
        """Return this time minus the current time, to compare with a `timedelta`.

        Example:
            E.col("departure").timestamp_offset_from_current_time().lt(timedelta(days=365))
        """
        return Quantity("from_now", (self, 1), self.groups)

    def timestamp_offset_to_current_time(self) -> Quantity:
        """Return the current time minus this time, to compare with a `timedelta`.

        Example:
            E.col("departure").timestamp_offset_to_current_time().lt(timedelta(days=7))
        """
        return Quantity("from_now", (self, -1), self.groups)


class Column(Quantity):
    """Describes a column, as `col` returns it.

    Beside the comparisons of `Quantity`, it has those that end in `_col`, such as `gt_col`, which
    take another column's name. Aggregates such as `null_count`, `distinct_count`, `sum` and
    `max_value` return a quantity to compare.

    Example:
        E.col("arrival").gt_col("departure")
        E.col("delay").null_count().lt(100)
    """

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
        """Expect each value to contain a match of a Java regular expression.

        Example:
            E.col("origin").rlike("^[A-Z]{3}$")
        """
        return Expectation("rlike", (self, pattern))

    def is_null(self) -> Expectation:
        """Expect each value to be null."""
        return Expectation("is_null", (self,))

    def non_null(self) -> Expectation:
        """Expect no value to be null."""
        return negate(self.is_null())

    def exists(self) -> Expectation:
        """Expect the dataset to have this column."""
        return Expectation("exists", self.args)

    def has_type(self, kind: Any) -> Expectation:
        """Expect the column to have this Spark type.

        Example:
            E.col("id").has_type(T.LongType())
        """
        return schema().contains({self.args[0]: kind})

    def array_contains(self, value: Any) -> Expectation:
        """Expect each array to contain this value.

        Example:
            E.col("stops").array_contains("JFK")
        """
        return Expectation("array_contains", (self, value))

    def size(self) -> Quantity:
        """Return the length of each array, map or string, to compare.

        Example:
            E.col("stops").size().lte(3)
        """
        return Quantity("size", (self,))

    def is_in_foreign_col(self, other: Quantity) -> Expectation:
        """Expect each value to occur in a column of another input.

        Raises:
            TypeError: `other` was not made by `dataset_ref(argument).col(name)`.

        Example:
            E.col("origin").is_in_foreign_col(E.dataset_ref("airports").col("code"))
        """
        if not isinstance(other, Quantity) or other.kind != "foreign_column":
            raise TypeError("is_in_foreign_col takes E.dataset_ref(argument).col(name).")
        return Expectation("is_in_foreign", (self, *other.args))


@dataclass(frozen=True)
class _Groups:
    columns: tuple[str, ...]

    def is_unique(self) -> Expectation:
        """Expect each group to have exactly one row."""
        return self.count().equals(1)

    def count(self) -> Quantity:
        """Return each group's number of rows, to compare."""
        return Quantity("count", (), self.columns)

    def col(self, name: str) -> Column:
        """Return a column whose aggregates are computed for each group."""
        return Column("column", (name,), self.columns)


class _Schema:
    def contains(self, types: Mapping[str, Any]) -> Expectation:
        """Expect at least these columns, with these types."""
        return Expectation("schema", ("contains", dict(types)))

    def equals(self, types: Mapping[str, Any]) -> Expectation:
        """Expect exactly these columns, with these types."""
        return Expectation("schema", ("equals", dict(types)))

    def is_subset_of(self, types: Mapping[str, Any]) -> Expectation:
        """Expect no columns but these, with these types."""
        return Expectation("schema", ("is_subset_of", dict(types)))


@dataclass(frozen=True)
class _Reference:
    argument: str

    def col(self, name: str) -> Quantity:
        """Return a column of the other input, for `is_in_foreign_col`."""
        return Quantity("foreign_column", (self.argument, name))

    def count(self) -> Quantity:
        """Return the other input's number of rows, to compare."""
        return Quantity("foreign_count", (self.argument,))


@dataclass(frozen=True)
class _Conditional(Expectation):
    def otherwise(self, other: Expectation) -> Expectation:
        """Expect `other` wherever the condition is false or null."""
        return Expectation("when", (*self.args[:2], other))


def col(name: str) -> Column:
    """Refer to a column, as in `E.col("distance").gt(0)`."""
    return Column("column", (name,))


def count() -> Quantity:
    """Return the dataset's number of rows, to compare, as in `E.count().gt(0)`."""
    return Quantity("count")


def group_by(*columns: str) -> _Groups:
    """Group the rows by these columns, as in `E.group_by("origin").count().gte(10)`."""
    return _Groups(columns)


def primary_key(*columns: str) -> Expectation:
    """Expect these columns to have no nulls and, taken together, no duplicates.

    Example:
        E.primary_key("flight", "day")
    """
    return all(*(col(name).non_null() for name in columns), group_by(*columns).is_unique())


def schema() -> _Schema:
    """Refer to the schema, as in `E.schema().contains({"id": T.LongType()})`."""
    return _Schema()


def dataset_ref(argument: str) -> _Reference:
    """Refer to another input of the transform, by its argument's name.

    Example:
        E.col("origin").is_in_foreign_col(E.dataset_ref("airports").col("code"))
    """
    return _Reference(argument)


def true() -> Expectation:
    """Return an expectation that always passes."""
    return all()


def false() -> Expectation:
    """Return an expectation that always fails."""
    return any()


def all(*expectations: Expectation) -> Expectation:
    """Expect all of these to hold.

    Example:
        E.all(E.col("distance").non_null(), E.col("distance").gt(0))
    """
    return Expectation("all", expectations)


def any(*expectations: Expectation) -> Expectation:
    """Expect at least one of these to hold. Expectations of columns are combined row by row.

    Example:
        E.any(E.col("cancelled").equals(True), E.col("arrival").non_null())
    """
    return Expectation("any", expectations)


def negate(expectation: Expectation) -> Expectation:
    """Expect the opposite. An expectation of each row or group is negated for each.

    Example:
        E.negate(E.col("origin").equals_col("destination"))
    """
    return Expectation("negate", (expectation,))


def when(condition: Expectation, then: Expectation) -> _Conditional:
    """Expect `then` wherever `condition` holds. Add `.otherwise(...)` for the other rows.

    Example:
        E.when(E.col("cancelled").equals(True), E.col("arrival").is_null())
    """
    return _Conditional("when", (condition, then, true()))
