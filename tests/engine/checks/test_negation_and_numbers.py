"""Checks compare numbers exactly, and negate the verdict of each row and each group."""

import operator
import random
from datetime import date
from decimal import Decimal

import pyarrow as pa
import pytest

from cupola import CupolaError
from transforms import expectations as E

a, BIG = E.col("a"), 2**53
OPERATORS = {"lt": operator.lt, "gte": operator.ge, "equals": operator.eq, "is_in": operator.eq}
TEXTS = [
    *(str(BIG + 1), str(-BIG - 1), f"{BIG}.0", f"{BIG}.00000000000000000000000000001", "9" * 50),
    *("9.007199254740993E15", "0.10000000000000000001", ".1", "-0.0999999999999999999", "-0"),
    *("1e-999", "-1e-999", "0e999", "1e999", "-inf", " +1e3\t", "\t1000\n", "999." + "9" * 30),
]


@pytest.mark.parametrize(
    ("values", "constants"),
    [
        (TEXTS, [0, 1000, BIG, BIG + 1, -BIG, float(BIG), Decimal("0.10"), Decimal("-0.1")]),
        ([BIG, BIG + 1, 0], [float(BIG), f"{BIG}.5", "1e-30", str(BIG + 1)]),
        ([float(BIG), -0.0, float("inf")], [BIG, BIG + 1, 0]),
        ([Decimal("0.10"), Decimal("-0.10"), Decimal(BIG)], ["0.1", "-0.100000000000000000001"]),
    ],
)
def test_numbers_compare_as_pythons_decimals_do(verdicts, values, constants):
    table, checks = {"a": values}, {}
    for constant in constants:
        for name, compare in OPERATORS.items():
            case, test = str(len(checks)), getattr(a, name)(constant)
            table[case] = [compare(Decimal(value), Decimal(constant)) for value in values]
            checks[name, repr(constant)] = E.when(E.col(case).equals(True), test).otherwise(
                E.negate(test)
            )
    passed = verdicts(list(checks.values()), rows=pa.table(table))
    assert [case for case, agrees in zip(checks, passed, strict=True) if not agrees] == []


def test_columns_of_different_types_compare_exactly(verdicts):
    rows = pa.table(
        {
            "a": [BIG + 1, None, 0],
            "double": [float(BIG), 1.0, None],
            "text": [f"{BIG}.9", "1", None],
            "cents": [Decimal("0.10"), Decimal("0.20"), None],
            "time": ["2024-01-01 23:00:00"] * 3,
            "junk": ["2024-01-01 junk"] * 3,
        }
    )
    day, total = date(2024, 1, 1), E.col("cents").sum()
    good = [a.gt_col("double"), a.gt_col("text"), total.equals("0.3"), E.col("time").gt(day)]
    bad = [a.lte_col("double"), a.lte_col("text"), total.gt("0.3"), E.col("junk").gte(day)]
    bad.append(E.col("double").is_in_foreign_col(E.dataset_ref("other").col("a")))
    other = pa.table({"a": [BIG + 1, 1]})
    assert verdicts(good + bad, rows=rows, other=other) == [True] * 4 + [False] * 5


def random_expectation(rng, depth):
    """Return an expectation, and its verdict on each of the rows 1, 2 and 3."""
    n = rng.randint(1, 3)
    whole = E.count().equals(n + 1), [n == 2] * 3
    if depth == 0:
        by_row = a.equals(n), [row == n for row in (1, 2, 3)]
        by_group = E.group_by("a").col("a").sum().gte(n), [row >= n for row in (1, 2, 3)]
        return rng.choice([whole, by_row, by_row, by_group])
    (first, x), (second, y) = (random_expectation(rng, rng.randrange(depth)) for _ in range(2))
    return rng.choice(
        [
            (E.negate(first), [not verdict for verdict in x]),
            (E.all(first, second), list(map(operator.and_, x, y))),
            (E.any(first, second), list(map(operator.or_, x, y))),
            (E.when(whole[0], first).otherwise(second), x if n == 2 else y),
        ]
    )


def test_no_composition_passes_a_bad_row(verdicts):
    rng = random.Random(0)
    cases = [random_expectation(rng, 3) for _ in range(50)]
    cases += [(E.negate(check), [not verdict for verdict in rows]) for check, rows in cases]
    passed = verdicts([check for check, _ in cases], rows=pa.table({"a": [1, 2, 3]}))
    assert sum(passed) > 10
    assert all(all(rows) for (_, rows), verdict in zip(cases, passed, strict=True) if verdict)


def test_negation_reaches_rows_and_groups_but_a_key_is_one_fact(verdicts):
    never, sums = E.count().equals(99), E.group_by("a").col("a").sum()
    bad = [E.any(a.equals(1), never), sums.equals(1), E.all(a.equals(1), E.negate(never))]
    good = [E.any(a.equals(7), never), sums.equals(7), E.all(a.equals(1), never)]
    good += [E.primary_key("a"), E.group_by("a").is_unique()]
    checks = [*map(E.negate, bad + good), E.when(E.primary_key("a"), E.false())]
    checks.append(E.any(E.any(a.equals(1), never), a.equals(2)))
    assert verdicts(checks, rows=pa.table({"a": [1, 2, 2]})) == [False] * 3 + [True] * 7


@pytest.mark.parametrize(
    "condition", [E.all(a.equals(1), E.count().gt(0)), E.group_by("a").count().gt(1)]
)
def test_a_condition_with_two_readings_is_refused(verdicts, condition):
    with pytest.raises(CupolaError, match="condition of when"):
        verdicts([E.when(condition, a.gt(5))], rows=pa.table({"a": [1, 2, 2]}))
