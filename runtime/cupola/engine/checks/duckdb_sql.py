"""Compiles an expectation to DuckDB SQL.

A test of each row is SQL on the dataset's columns. A test of the whole dataset is SQL on named
aggregates, which can be computed split by split.
"""

import re
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import pyarrow as pa

from cupola.core.errors import CupolaError, did_you_mean
from cupola.data.dataset_view import DatasetView
from cupola.engine.checks.aggregates import Aggregate, aggregate
from cupola.engine.checks.database import Database, Lookup, Query, QueryError
from cupola.engine.checks.java_regex import translate
from cupola.engine.checks.schema import schema_differences
from cupola.engine.checks.table import AbsentColumnError, Table
from cupola.engine.checks.values import (
    NUMBERS,
    TIMES,
    Value,
    as_text,
    comparable,
    constant,
    text_literal,
)
from transforms.expectations import Expectation, Quantity, group_by, negate, primary_key

T = TypeVar("T")

_ITEM = "item"
_MAX_LISTED = 20  # A longer list is looked up in a hash table.
_UNDECIDED = (
    "rlike cannot tell how Java reads \\b or a lookbehind beside a combining accent or an emoji, "
    "which the column has. Write the pattern without it."
)


@dataclass(frozen=True)
class Failures:
    """Describes the rows or the groups that fail a test, and the values to show of them."""

    values: tuple[Value, ...]
    count: str
    """The name of the aggregate that counts them."""
    clauses: str
    """What follows FROM in a query that selects them."""
    group_keys: tuple[str, ...] = ()


@dataclass(frozen=True)
class Figures:
    """Holds the aggregates of the whole table to show for a failure."""

    values: tuple[Value, ...]


@dataclass(frozen=True)
class Condition:
    """Tests each row, or the whole table, in SQL. A null result passes."""

    sql: str
    columns: tuple[Value, ...] = ()
    """What a test of each row reads. A test of the whole table has none."""
    evidence: tuple["Condition | Failures | Figures | str", ...] = ()
    """Why it may fail: parts to look into, figures to show, or sentences."""
    absent: tuple[str, ...] = ()
    """A sentence for each missing column that was counted as a failure."""
    has_every: bool = False
    """Whether it tests the whole table, but has a part about every row or every group."""
    negated_by_group: "Condition | None" = None

    @property
    def by_row(self) -> bool:
        """Tell whether it tests each row, and not the whole table."""
        return bool(self.columns)

    @property
    def is_constant(self) -> bool:
        """Tell whether the result is known without reading any rows."""
        return self.sql in ("true", "false")


class Compiler:
    """Compiles the checks of one dataset, and keeps what their SQL refers to by name."""

    def __init__(self, database: Database, argument: str, views: Mapping[str, DatasetView]) -> None:
        self._database, self._views = database, views
        self.table = Table(views[argument], "column")
        self.looked_up: set[str] = set()
        """The arguments of the other datasets whose files the SQL reads."""
        self._now = time.time()
        self._aggregates: dict[str, Aggregate] = {}
        self._aggregate_names: dict[Aggregate, str] = {}
        self._lookups: dict[str, Lookup] = {}
        self._python_patterns: list[str] = []

    def query(self, sql: str, group_keys: tuple[str, ...] = ()) -> Query:
        """Return SQL on the dataset's rows, with all that is needed to run it elsewhere."""
        scan, patterns = self.table.scan(sql), tuple(self._python_patterns)
        return Query(sql, scan, group_keys, self.lookups_in(sql), patterns)

    def aggregates_in(self, sql: str) -> dict[str, Aggregate]:
        """Return the aggregates of the whole dataset that this SQL names."""
        return _named_in(sql, "aggregate", self._aggregates)

    def lookups_in(self, sql: str) -> dict[str, Lookup]:
        """Return the other datasets' columns that this SQL names."""
        return _named_in(sql, "lookup", self._lookups)

    def verdict(self, condition: Condition) -> str:
        """Return SQL for one verdict on the whole table, which is never null."""
        if condition.by_row:
            return f"({self.failing_rows(condition).count} = 0)"
        return f"coalesce({condition.sql}, true)"

    def failing_rows(self, condition: Condition) -> Failures:
        """Describe the rows that fail a test of each row."""
        fails = f"NOT ({condition.sql})"
        count = self._name(Aggregate(f"count(CASE WHEN {fails} THEN 1 END)"))
        return Failures(condition.columns, count, f"WHERE {fails}")

    def condition(self, expectation: Expectation) -> Condition:
        """Compile an expectation, with the method that is named after its kind.

        A missing column makes its own branch false, so that `any` can try another spelling.
        """
        rule: Callable[..., Condition] = getattr(self, f"_{expectation.kind}")
        try:
            condition = rule(*expectation.args)
        except AbsentColumnError as error:
            return _failure_for_absent([str(error)])
        return replace(condition, has_every=False) if _is_about_key(expectation) else condition

    def _all(self, *parts: Expectation) -> Condition:
        return self._joined("AND", list(map(self.condition, parts)))

    def _any(self, *parts: Expectation) -> Condition:
        conditions = list(map(self.condition, _alternatives(parts)))
        by_row = [condition for condition in conditions if condition.by_row]
        others = [condition for condition in conditions if not condition.by_row]
        return self._joined("OR", [self._joined("OR", by_row), *others])

    def _negate(self, part: Expectation) -> Condition:
        """Negate each row's and each group's verdict. "Not every row" would pass bad ones."""
        inner = self.condition(part)
        if inner.absent:  # Or a misspelt name would pass.
            return _failure_for_absent(inner.absent)
        if inner.is_constant:
            return Condition("false" if inner.sql == "true" else "true")
        if not inner.has_every:
            return Condition(f"NOT ({inner.sql})", inner.columns)
        match part.kind:
            case "all":
                return self._any(*map(negate, part.args))
            case "any":
                return self._all(*map(negate, part.args))
            case "when":
                return self._when(part.args[0], *map(negate, part.args[1:]))
            case "negate":
                return self.condition(part.args[0])
        assert inner.negated_by_group
        return inner.negated_by_group

    def _when(self, *parts: Expectation) -> Condition:
        """Compile a conditional. A null condition takes `otherwise`, as in Spark's `when`."""
        test = self.condition(parts[0])
        if test.absent:
            return _failure_for_absent(test.absent)
        if test.is_constant:
            return self.condition(parts[1] if test.sql == "true" else parts[2])
        if test.has_every:
            raise CupolaError(
                "the condition of when() must be about each row or about the whole dataset, not "
                "about both or about groups. Nest one when() in another, or use any()."
            )
        then, otherwise = map(self.condition, parts[1:])
        absent = then.absent + otherwise.absent
        if not test.by_row:
            holds = f"({test.sql}) IS TRUE"
            first = Condition(f"NOT {holds} OR {self.verdict(then)}", evidence=(then,))
            second = Condition(f"{holds} OR {self.verdict(otherwise)}", evidence=(otherwise,))
            has_every = any(branch.by_row or branch.has_every for branch in (then, otherwise))
            return replace(self._joined("AND", [first, second]), absent=absent, has_every=has_every)
        if not all(branch.by_row or branch.is_constant for branch in (then, otherwise)):
            raise CupolaError("when() on a column takes expectations of columns, not of the whole.")
        sql = f"CASE WHEN {test.sql} THEN {then.sql} ELSE {otherwise.sql} END"
        return Condition(sql, test.columns + then.columns + otherwise.columns, absent=absent)

    def _compare(self, operator: str, quantity: Quantity, other: Any) -> Condition:
        left = self._value(quantity)
        right = self._value(other) if isinstance(other, Quantity) else constant(other)
        if right is None:
            raise CupolaError("a comparison with None always passes. Use is_null or non_null.")
        quantities = [quantity, other] if isinstance(other, Quantity) else [quantity]
        if len(quantities) > 1:
            _check_same_level(*quantities)
        _check_text_order(quantity, left, right)
        first, second = comparable(left, right, for_equality=operator in ("=", "<>"))
        test = f"{first} {operator} {second}"
        if left.family != right.family and "text" in (left.family, right.family):
            # Text that is no number is not a null: it is unequal, and neither above nor below.
            has_null = f"{left.sql} IS NULL OR {right.sql} IS NULL"
            test = f"CASE WHEN NOT ({has_null}) THEN coalesce({test}, {operator == '<>'}) END"
        return self._of(quantities, test)

    def _is_in(self, quantity: Quantity, values: tuple[Any, ...]) -> Condition:
        value, constants = self._value(quantity), list(map(constant, values))
        allowed, allows_null = [each for each in constants if each], None in constants
        if allowed:
            _check_text_order(quantity, value, allowed[0])

        def test(item: Value) -> str:
            return f"if({item.sql} IS NULL, {allows_null}, {_is_among(item, allowed)})"

        if value.family != "array":
            return self._of([quantity], test(value))
        strays = f"len(list_filter({value.sql}, lambda {_ITEM}: NOT {test(_item_of(value))}))"
        return self._of([quantity], f"coalesce({strays} = 0, {allows_null})")

    def _array_contains(self, column: Quantity, wanted: Any) -> Condition:
        array, value = self._value(column), constant(wanted)
        array.require(["array"], "array_contains")
        test = _is_among(_item_of(array), [value]) if value else f"{_ITEM} IS NULL"
        return Condition(f"len(list_filter({array.sql}, lambda {_ITEM}: {test})) > 0", (array,))

    def _rlike(self, column: Quantity, pattern: str) -> Condition:
        value, translation = self._value(column), translate(pattern)
        text = as_text(value)

        def matches(re2_pattern: str) -> str:
            return f"regexp_matches({text}, {text_literal(re2_pattern)})"

        if not self._is_valid_re2(translation.re2):
            sql = self._python_search(text, translation.python)
        elif translation.python_only_texts:
            slow = self._python_search(text, translation.python)
            needs_python = matches(translation.python_only_texts)
            sql = f"if({needs_python}, {slow}, {matches(translation.re2)})"
        else:
            sql = matches(translation.re2)
        if translation.undecided_texts:
            sql = f"if({matches(translation.undecided_texts)}, error('{_UNDECIDED}'), {sql})"
        return Condition(sql, (value,))

    def _is_null(self, column: Quantity) -> Condition:
        value = self._value(column)
        return Condition(f"{value.sql} IS NULL", (value,))

    def _is_in_foreign(self, column: Quantity, argument: str, name: str) -> Condition:
        value, table = self._value(column), self._other_table(argument)
        other, lookup = table.column(name), f"lookup_{len(self._lookups)}"
        own, key = comparable(value, other, for_equality=True)
        can_shuffle = value.type == other.type or not pa.types.is_nested(value.type)
        self._lookups[lookup] = Lookup(table.scan(key), own, key, can_shuffle)
        self.looked_up.add(argument)
        is_known = f"({own} IN (SELECT {key} FROM {lookup})) IS TRUE"
        return Condition(f"{value.sql} IS NULL OR {is_known}", (value,))

    def _exists(self, name: str) -> Condition:
        try:
            if name.lower() not in map(str.lower, self.table.schema.types):
                self.table.column(name)
        except AbsentColumnError as error:
            return _without_rows([str(error)])
        return _without_rows([])

    def _schema(self, relation: str, expected: Mapping[str, Any]) -> Condition:
        return _without_rows(schema_differences(self.table.schema, relation, expected))

    def _of(self, quantities: Sequence[Quantity], test: str) -> Condition:
        """Apply a test of these quantities to each row, to each group, or to the whole table."""
        if _is_by_row(quantities[0]):
            return Condition(test, tuple(self._value(_innermost(each)) for each in quantities))
        key_columns = tuple(map(self.table.column, quantities[0].groups))
        shown = key_columns + tuple(map(self._value, quantities))
        if not key_columns:
            return Condition(test, evidence=(Figures(shown),))
        keys = tuple(key.sql for key in key_columns)

        def of_every_group(test: str) -> Condition:
            count = self._name(Aggregate(f"NOT ({test})", group_keys=keys))
            failures = Failures(
                shown, count, f"GROUP BY {', '.join(keys)} HAVING NOT ({test})", keys
            )
            return Condition(f"{count} = 0", evidence=(failures,), has_every=True)

        return replace(of_every_group(test), negated_by_group=of_every_group(f"NOT ({test})"))

    def _value(self, quantity: Quantity) -> Value:
        match quantity.kind, quantity.args:
            case "column", (name,):
                return self.table.column(name)
            case "size", (column,):
                value = self._value(column)
                value.require(("array", "map", "text"), "size")
                size = "cardinality" if value.family == "map" else "len"
                return Value(f"{size}({value.sql})", pa.int64(), f"size({value.name})")
            case "shifted", (column, seconds):
                value = self._value(column)
                value.require(TIMES, "an offset in seconds")
                sql = f"make_timestamp(epoch_us({value.sql}) + {round(seconds * 1_000_000)})"
                return Value(sql, pa.timestamp("us"), value.name)
            case "from_now", (moment, sign):
                value = self._value(moment)
                value.require(TIMES, "an offset from the current time")
                sql = f"({sign} * (epoch({value.sql}) - '{self._now!r}'::DOUBLE))"
                return Value(sql, pa.float64(), f"seconds({value.name})")
            case "aggregate", (function, column):
                value, of_dataset = aggregate(function, self._value(column))
                return value if quantity.groups else replace(value, sql=self._name(of_dataset))
            case "foreign_count", (argument,):
                rows = self._other_table(argument).view.rows
                return Value(f"{rows}::BIGINT", pa.int64(), f"count({argument})")
            case "count", ():
                sql = "count(*)" if quantity.groups else f"{self.table.view.rows}::BIGINT"
                return Value(sql, pa.int64(), "count")
        raise CupolaError("a column of dataset_ref() can only be given to is_in_foreign_col.")

    def _joined(self, operator: str, parts: Sequence[Condition]) -> Condition:
        neutral, deciding = ("true", "false") if operator == "AND" else ("false", "true")
        absent = tuple(sentence for part in parts for sentence in part.absent)
        if decisive := [part for part in parts if part.sql == deciding]:
            is_certain = any(not part.absent for part in decisive)
            return Condition(deciding, evidence=tuple(parts), absent=() if is_certain else absent)
        tests = [part for part in parts if not part.is_constant]
        by_row = all(part.by_row for part in tests)
        sql = f" {operator} ".join(
            f"({part.sql if by_row else self.verdict(part)})" for part in tests
        )
        columns = tuple(column for part in tests for column in part.columns) if by_row else ()
        has_every = not by_row and any(part.by_row or part.has_every for part in tests)
        return Condition(sql or neutral, columns, tuple(parts), absent, has_every)

    def _name(self, aggregate: Aggregate) -> str:
        """Return the name by which SQL about the whole table refers to an aggregate."""
        name = self._aggregate_names.setdefault(aggregate, f"aggregate_{len(self._aggregates)}")
        self._aggregates[name] = aggregate
        return name

    def _other_table(self, argument: str) -> Table:
        if argument not in self._views:
            hint = did_you_mean(argument, self._views)
            raise CupolaError(f"dataset_ref({argument!r}) must name an input's argument.{hint}")
        return Table(self._views[argument], "other")

    def _is_valid_re2(self, pattern: str) -> bool:
        try:
            self._database.select(f"SELECT regexp_matches('', {text_literal(pattern)})")
        except QueryError:
            return False
        return True

    def _python_search(self, text: str, pattern: str) -> str:
        self._python_patterns.append(pattern)
        return f"python_search({text}, {len(self._python_patterns) - 1})"


def _named_in(sql: str, prefix: str, known: Mapping[str, T]) -> dict[str, T]:
    return {name: known[name] for name in re.findall(rf"{prefix}_\d+", sql) if name in known}


def _is_about_key(expectation: Expectation) -> bool:
    """Recognise `primary_key` and `is_unique`, each of which is one fact about the whole table."""
    last = expectation.args[-1] if expectation.kind == "all" and expectation.args else expectation
    if last.kind != "compare":
        return False
    columns = last.args[1].groups
    return bool(columns) and expectation in (primary_key(*columns), group_by(*columns).is_unique())


def _alternatives(parts: Iterable[Expectation]) -> Iterator[Expectation]:
    for part in parts:
        yield from _alternatives(part.args) if part.kind == "any" else [part]


def _innermost(quantity: Quantity) -> Quantity:
    is_derived = quantity.kind in ("size", "shifted", "from_now")
    return _innermost(quantity.args[0]) if is_derived else quantity


def _is_by_row(quantity: Quantity) -> bool:
    return _innermost(quantity).kind == "column"


def _check_same_level(left: Quantity, right: Quantity) -> None:
    if right.kind == "foreign_count":
        return
    if _is_by_row(left) != _is_by_row(right) or (
        not _is_by_row(left) and set(left.groups) != set(right.groups)
    ):
        raise CupolaError("both sides must be of rows, of the same groups, or of the whole.")


def _check_text_order(quantity: Quantity, value: Value, other: Value) -> None:
    """Refuse what would pass wrongly because, as text, 9 comes after 1000."""
    if quantity.kind == "aggregate" and other.family in NUMBERS:
        value.require({*NUMBERS, "boolean"}, "a comparison with a number")


def _item_of(array: Value) -> Value:
    return Value(_ITEM, array.type.value_type, array.name)


def _is_among(value: Value, constants: Iterable[Value]) -> str:
    """Return SQL that is never null. Constants of each type get a list, so that none is rounded."""
    lists = defaultdict(list)
    for each in constants:
        left, right = comparable(value, each, for_equality=True)
        lists[left].append(right)
    tests = []
    for left, rights in lists.items():
        listed = ", ".join(rights)
        if len(rights) > _MAX_LISTED and value.sql != _ITEM:  # A lambda takes no subquery.
            listed = f"SELECT unnest([{listed}])"
        tests.append(f"({left} IN ({listed})) IS TRUE")
    return f"({' OR '.join(tests) or 'false'})"


def _without_rows(faults: Iterable[str]) -> Condition:
    sentences = tuple(faults)
    return Condition("false" if sentences else "true", evidence=sentences)


def _failure_for_absent(sentences: Sequence[str]) -> Condition:
    return Condition("false", absent=tuple(sentences))
