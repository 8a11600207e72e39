"""An expectation as SQL over one table."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import duckdb

from cupola.core.errors import CupolaError, did_you_mean
from cupola.core.schema import Schema
from cupola.engine.checks.types import schema_differences
from transforms.expectations import Expectation, Quantity

_AGGREGATES = {
    "null_percentage": "avg(({} IS NULL)::INT)",
    "null_count": "count(*) - count({})",
    "distinct_count": "count(DISTINCT {})",
}
_BEYOND_RE2 = re.compile(r"\(\?<?[=!>]|\\[1-9]|[*+?]\+")


@dataclass(frozen=True)
class Condition:
    """Of each row or of the whole table. Null passes, as a comparison with a null does."""

    sql: str
    by_row: bool = False
    evidence: tuple["Condition | str", ...] = ()
    """For the whole table: parts to look into if they fail, or queries that show why it does."""

    @property
    def whole(self) -> str:
        return f"coalesce({f'bool_and({self.sql})' if self.by_row else self.sql}, true)"


class _AbsentColumnError(Exception):
    pass


class Compiler:
    def __init__(self, table: str, schemas: Mapping[str, Schema]) -> None:
        self._table, self._schemas = table, schemas
        self._types = {name.lower(): kind for name, kind in schemas[table].types.items()}

    def condition(self, expectation: Expectation) -> Condition:
        """A missing column makes its own branch false, so that `any` can try another spelling."""
        rule: Callable[..., Condition] = getattr(self, f"_{expectation.kind}")
        try:
            return rule(*expectation.args)
        except _AbsentColumnError as absent:
            return _verdict([str(absent)])

    def _all(self, *parts: Expectation) -> Condition:
        return _joined("AND", "true", list(map(self.condition, parts)))

    def _any(self, *parts: Expectation) -> Condition:
        conditions = list(map(self.condition, parts))
        by_row = [condition for condition in conditions if condition.by_row]
        others = [condition for condition in conditions if not condition.by_row]
        return _joined(
            "OR", "false", [_joined("OR", "false", by_row), *others] if by_row else others
        )

    def _negate(self, part: Expectation) -> Condition:
        if part.kind not in ("all", "any", "when", "exists", "schema"):
            inner = getattr(self, f"_{part.kind}")(*part.args)  # An absent column stays a failure.
        else:
            inner = self.condition(part)
        return Condition(f"NOT ({inner.sql})", inner.by_row)

    def _when(self, *parts: Expectation) -> Condition:
        conditions = list(map(self.condition, parts))
        by_row = conditions[0].by_row
        if by_row and any(not c.by_row and c.sql not in ("true", "false") for c in conditions):
            raise CupolaError("when() on a column takes expectations of columns, not of the whole.")
        test, then, otherwise = (c.sql if by_row else c.whole for c in conditions)
        sql = f"CASE WHEN coalesce({test}, true) THEN {then} ELSE {otherwise} END"
        return Condition(sql, by_row, tuple(conditions[1:]))

    def _compare(self, operator: str, quantity: Quantity, other: Any) -> Condition:
        right = self._value(other) if isinstance(other, Quantity) else literal(other)
        return self._of(quantity, f"{self._like(quantity, [other])} {operator} {right}")

    def _is_in(self, quantity: Quantity, values: tuple[Any, ...]) -> Condition:
        listed = ", ".join(literal(value) for value in values if value is not None) or "NULL"

        def test(value: str) -> str:
            return f"if({value} IS NULL, {None in values}, ({value} IN ({listed})) IS TRUE)"

        value = self._like(quantity, values)
        if not self._type(quantity).startswith("array"):
            return self._of(quantity, test(value))
        strays = f"len(list_filter({value}, lambda item: NOT {test('item')}))"
        return self._of(quantity, f"coalesce({strays} = 0, {None in values})")

    def _rlike(self, column: Quantity, pattern: str) -> Condition:
        function = "python_search" if _BEYOND_RE2.search(pattern) else "regexp_matches"
        return Condition(f"{function}({self._value(column)}::VARCHAR, {literal(pattern)})", True)

    def _is_null(self, column: Quantity) -> Condition:
        return Condition(f"{self._value(column)} IS NULL", True)

    def _array_contains(self, column: Quantity, value: Any) -> Condition:
        return Condition(f"list_contains({self._value(column)}, {literal(value)})", True)

    def _is_in_foreign(self, column: Quantity, argument: str, name: str) -> Condition:
        table, key = self._foreign(argument), identifier(name)
        keys = f"SELECT other.{key} FROM {table} other WHERE other.{key} IS NOT NULL"
        return Condition(
            f"({self._value(column)} IS NULL OR {self._value(column)} IN ({keys}))", True
        )

    def _exists(self, name: str) -> Condition:
        self._column(name)
        return _verdict([])

    def _schema(self, relation: str, expected: Mapping[str, Any]) -> Condition:
        return _verdict(schema_differences(self._schemas[self._table], relation, expected))

    def _of(self, quantity: Quantity, test: str) -> Condition:
        base = quantity.args[0] if quantity.kind == "from_now" else quantity
        if base.kind in ("column", "size"):
            return Condition(test, by_row=True)
        keys = ", ".join(map(self._column, quantity.groups))
        shown = (
            f"{self._value(quantity)} AS {base.args[0] if base.kind == 'aggregate' else 'count'}"
        )
        if not keys:
            return Condition(test, evidence=(f"SELECT {shown} FROM {identifier(self._table)}",))
        table = identifier(self._table)
        groups = f"SELECT {keys}, {shown} FROM {table} GROUP BY {keys} HAVING NOT ({test})"
        return Condition(f"NOT EXISTS ({groups})", evidence=(groups,))

    def _value(self, quantity: Quantity) -> str:
        match quantity.kind, quantity.args:
            case "column", (name,):
                return self._column(name)
            case "size", (column,):
                size = "cardinality" if self._type(column).startswith("map") else "len"
                return f"{size}({self._value(column)})"
            case "shifted", (column, seconds):
                return f"({self._value(column)} + to_seconds({literal(seconds)}))"
            case "from_now", (moment, sign):
                return f"({sign} * (epoch({self._value(moment)}) - epoch(now())))"
            case "aggregate", (name, column):
                return _AGGREGATES.get(name, name + "({})").format(self._value(column))
            case "foreign_count", (argument,):
                return f"(SELECT count(*) FROM {self._foreign(argument)})"
        return "count(*)"

    def _like(self, quantity: Quantity, others: Iterable[Any]) -> str:
        """As in Spark, text is read as a number when it is compared with one."""
        as_number = self._type(quantity) == "string" and any(isinstance(v, Real) for v in others)
        return (
            f"TRY_CAST({self._value(quantity)} AS DOUBLE)" if as_number else self._value(quantity)
        )

    def _type(self, quantity: Quantity) -> str:
        return self._types.get(quantity.args[0].lower(), "") if quantity.kind == "column" else ""

    def _column(self, name: str) -> str:
        parts = [name] if name.lower() in self._types else name.split(".")
        if parts[0].lower() not in self._types:
            known = self._schemas[self._table].types
            raise _AbsentColumnError(f"There is no column {name!r}.{did_you_mean(name, known)}")
        return ".".join(map(identifier, parts))

    def _foreign(self, argument: str) -> str:
        if argument not in self._schemas:
            raise CupolaError(f"dataset_ref({argument!r}) must name an input's argument.")
        return identifier(argument)


def _joined(operator: str, of_none: str, parts: list[Condition]) -> Condition:
    by_row = bool(parts) and all(part.by_row for part in parts)
    sql = f" {operator} ".join(f"({part.sql if by_row else part.whole})" for part in parts)
    return Condition(sql or of_none, by_row, tuple(parts))


def _verdict(faults: Iterator[str] | list[str]) -> Condition:
    told = tuple(f"SELECT {literal(fault)} AS fault" for fault in faults)
    return Condition("false" if told else "true", evidence=told)


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def literal(value: Any) -> str:
    if isinstance(value, str):
        return "'" + value.replace("'", "''") + "'"
    return str(duckdb.ConstantExpression(value.item() if hasattr(value, "item") else value))
