"""Writes each aggregate in SQL, both for a whole group and for merging the results of splits."""

from dataclasses import dataclass

import pyarrow as pa

from cupola.engine.checks.values import NUMBERS, Value

SPLITS = "splits"
"""The name in SQL of the table that has one row of partial results for each split."""

_SUM_OF_COUNTS = "sum({0})::BIGINT"


@dataclass(frozen=True)
class Aggregate:
    """Computes one value from a whole dataset, split by split."""

    partial: str
    """The SQL for one split's result. With `group_keys`, it is true of the groups to count."""
    merge: str = _SUM_OF_COUNTS
    """The SQL that merges the splits' results, in which `{0}` stands for their column."""
    group_keys: tuple[str, ...] = ()


def aggregate(function: str, column: Value) -> tuple[Value, Aggregate]:
    """Return a function of a column: its value in a group, and how to find it for a dataset."""
    name, nulls = f"{function}({column.name})", f"(count(*) - count({column.sql}))"
    match function:
        case "null_percentage":
            value = Value(f"({nulls} / nullif(count(*), 0))", pa.float64(), name)
            merge = "sum({0}[1]) / nullif(sum({0}[2]), 0)"
            return value, Aggregate(f"[{nulls}, count(*)]", merge)
        case "null_count":
            return Value(nulls, pa.int64(), name), Aggregate(nulls)
        case "distinct_count":
            value = Value(f"count(DISTINCT {column.sql})", pa.int64(), name)
            return value, Aggregate(f"count({column.sql}) > 0", group_keys=(column.sql,))
        case "min" | "max":
            value = Value(f"{function}({column.sql})", column.type, name, column.name)
            return value, Aggregate(value.sql, function + "({0})")
    column.require({*NUMBERS, "boolean"}, function)
    return _sum(column, name) if function == "sum" else _deviation(function, column, name)


def _sum(column: Value, name: str) -> tuple[Value, Aggregate]:
    kind, merge = pa.int64(), "sum({0}::HUGEINT)"  # Arrow has no such type, and carries a decimal.
    if column.family == "float":
        kind, merge = pa.float64(), "sum({0})"
    elif column.family == "decimal":
        kind, merge = pa.decimal128(38, column.type.scale), "sum({0})"
    value = Value(f"sum({column.sql})", kind, name, column.name)
    return value, Aggregate(value.sql, merge)


def _deviation(function: str, column: Value, name: str) -> tuple[Value, Aggregate]:
    number = f"{column.sql}::DOUBLE"  # DuckDB raises at a NaN or an infinity, and Spark gives NaN.
    finite = f"FILTER (isfinite({number}))"
    of_finite, ddof = {"stddev_samp": ("var_samp", 1), "stddev_pop": ("var_pop", 0)}[function]
    variance = f"if(bool_or(NOT isfinite({number})), 'nan'::DOUBLE, {of_finite}({number}) {finite})"

    # A constant column must come out as exactly 0, which a rounded mean would spoil.
    mean = f"if(min({number}) = max({number}), min({number}), favg({number}) {finite})"
    partial = f"{{'n': count({number}), 'mean': {mean}, 'variance': {variance}}}"
    n, means, variances = "{0}.n", "{0}.mean", "{0}.variance"
    overall_mean = f"(SELECT sum({n} * {means}) / sum({n}) FROM {SPLITS})"
    within = f"coalesce(sum(({n} - {ddof}) * {variances}), 0)"
    between = f"if(min({means}) = max({means}), 0, sum({n} * ({means} - {overall_mean}) ** 2))"
    pooled = f"({within} + {between}) / (sum({n}) - {ddof})"
    merge = f"sqrt(if(count({means}) > 1, {pooled}, max({variances})))"
    return Value(f"sqrt({variance})", pa.float64(), name), Aggregate(partial, merge)
