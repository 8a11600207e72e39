"""Splitting and shuffling a table changes no verdict and no count."""

from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

from cupola import CupolaError
from cupola.engine.checks import executors
from cupola.engine.checks.database import Database
from cupola.engine.checks.evaluator import run_checks
from transforms import expectations as E
from transforms.api import Check

pytestmark = [pytest.mark.slow, pytest.mark.parametrize("session", ["executors"], indirect=True)]

ROWS = 6000
OTHER_NAN = np.array([0xFFF8000000000001], np.uint64).view(np.float64)[0]


@pytest.fixture
def scanned_on_driver(monkeypatch):
    queries, run = [], Database.run
    monkeypatch.setattr(Database, "run", lambda *args: queries.append(args[1]) or run(*args))
    return queries


def test_equal_keys_meet_whatever_their_type_and_split(checked, monkeypatch):
    monkeypatch.setattr(executors, "_MAX_ROWS_PER_TASK", ROWS // 3)
    half = np.arange(ROWS // 2)
    twice = np.r_[half, half]
    floats = np.r_[0.0, np.nan, half[2:], -0.0, OTHER_NAN, half[2:]]
    nested = [{"text": f"{n:040}", "items": [n, None]} if n else None for n in twice.tolist()]
    rows = pa.table({"int": pa.array(twice, pa.int32()), "float": floats, "nested": nested})
    other = pa.table({"cents": [Decimal(f"{n}.00") for n in half[7:]] + [None, Decimal("0.5")]})
    other = other.append_column("long", [[*half[9:], None, None, None, None]])

    def known(name, key):
        return E.col(name).is_in_foreign_col(E.dataset_ref("other").col(key))

    checks = [E.group_by(name).is_unique() for name in ("float", "nested")]
    checks += [known("int", "cents"), E.any(known("float", "long"), known("int", "cents"))]
    results = checked(checks, rows=rows, other=other)
    assert [result.evidence.partition(" fail")[0] for result in results] == [
        *["3,000 group(s)"] * 2,
        *["14 row(s)"] * 2,
    ]


def test_aggregates_merge_to_numpys(verdicts, monkeypatch):
    monkeypatch.setattr(executors, "_MAX_ROWS_PER_TASK", ROWS // 4 - 1)
    far = 1e9 + np.sort(np.random.default_rng(0).normal(size=ROWS))
    last = np.arange(ROWS) == ROWS - 1
    rows = pa.table(
        {
            "far": far,
            "constant": np.full(ROWS, 0.1),
            "huge": np.full(ROWS, 2**63 - 1),
            "late": pa.array(far, mask=np.arange(ROWS) < ROWS / 2),
            "nan": np.where(last, np.nan, far),
            "one": pa.array(far, mask=~last),
            "none": pa.nulls(ROWS, pa.float64()),
        }
    )

    def near(quantity, value):
        return E.all(quantity.gt(value * (1 - 1e-6)), quantity.lt(value * (1 + 1e-6)))

    def is_null(quantity):
        return quantity.is_in(None)

    checks = [
        near(E.col("far").standard_deviation_sample(), far.std(ddof=1)),
        near(E.col("late").standard_deviation_population(), far[ROWS // 2 :].std()),
        E.col("constant").standard_deviation_sample().equals(0),
        E.col("huge").sum().equals(ROWS * (2**63 - 1)),
        E.col("late").null_percentage().equals(0.5),
        E.col("late").min_value().equals(far[ROWS // 2]),
        E.col("nan").max_value().equals(np.nan),
        E.col("nan").standard_deviation_population().equals(np.nan),
        E.col("one").standard_deviation_population().is_in(0),
        is_null(E.col("one").standard_deviation_sample()),
        is_null(E.col("none").standard_deviation_population()),
        is_null(E.col("none").sum()),
    ]
    assert verdicts(checks, rows=rows) == [True] * len(checks)


def test_the_driver_reads_only_what_is_small(views_of, session, scanned_on_driver):
    checks = [Check(E.primary_key("a"), "key")]
    views = views_of(rows=pa.table({"a": [1, 2, 2]}))
    for limit, is_on_driver in (("2", False), ("3", True)):
        session.conf.set(executors.MAX_ROWS_SETTING, limit)
        [result] = run_checks(checks, "/rows", "rows", views, session)
        assert result.evidence == "1 group(s) fail, such as:\na=2, count=2"
        assert bool(scanned_on_driver) == is_on_driver
    session.conf.set(executors.MAX_ROWS_SETTING, "many")
    with pytest.raises(CupolaError, match="Set it to a number of rows"):
        run_checks(checks, "/rows", "rows", views, session)
