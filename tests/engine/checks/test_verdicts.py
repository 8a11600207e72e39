"""A check reads the column that it names, passes no bad row, and stores little of what it saw."""

from datetime import date, datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from cupola import CupolaError
from cupola.data.dataset_view import DatasetView
from cupola.engine.checks import database, evaluator
from transforms import expectations as E
from transforms.api import Check

a, typo = E.col("a"), E.col("typo")


def test_a_name_means_its_own_column_whatever_else_is_called_so(verdicts):
    order = pa.table(
        {
            "id": [1, 2],
            "order": [{"ID": 3}, {"ID": 4}],
            "order.id": [5, 6],
            "count": [7, 8],
            "É": [9, 10],
            ".item": [11, 12],
            "": [13, 14],
            "c0": [15, 16],
            "tags": pa.array([[("k", 17)], [("k", 18)]], pa.map_(pa.string(), pa.int64())),
        }
    )
    names = ["ID", "order.id", "`order.id`", "count", "é", ".item", "", "c0", "tags.k"]
    lowest = [E.col(name).min_value().equals(2 * i + 1) for i, name in enumerate(names)]
    others = [
        E.group_by("count").is_unique(),
        E.col("id").is_in_foreign_col(E.dataset_ref("ORDER").col("other.id")),
        E.negate(E.col("order.count").exists()),
        E.negate(E.col("id.id").exists()),
    ]
    foreign = pa.table({"id": [0, 0], "other": [{"id": 1}, {"id": 2}]})
    assert verdicts(lowest + others, order=order, ORDER=foreign) == [True] * 13


@pytest.mark.parametrize(
    ("values", "expectation"),
    [
        (["false"], a.equals(True)),
        (["maybe"], a.equals(True)),
        (["n/a"], a.gt(0)),
        (["NaN"], a.gt(0)),
        (["1_000"], a.gt(0)),
        (["1.4"], a.equals(1)),
        ([str(2**53 + 1)], a.is_in(2**53)),
        (["01-02-24"], a.lt(date(2024, 1, 1))),
        ([10], a.equals("9.6")),
        ([2**53 + 1], a.is_in(2**53, 0.5)),
        ([Decimal("0.105")], a.lte(Decimal("0.10"))),
        ([[2]], a.array_contains(1.6)),
        ([float("nan"), 1.0], a.standard_deviation_sample().lt(5)),
        ([float("nan")], a.lt(5)),
        ([1], E.negate(E.all(typo.gt(0)))),
        ([1], E.negate(E.any(typo.is_null(), a.is_null()))),
        ([1], E.when(typo.equals(1), E.false())),
        ([1, None], E.when(a.gt(0), E.true()).otherwise(E.false())),
        ([1], E.negate(E.when(a.gt(0), typo.gt(0)))),
        (pa.array([], pa.int64()), E.all(a.gt(0), typo.gt(0))),
        ([1.5], a.is_in_foreign_col(E.dataset_ref("other").col("key"))),
        (["x"], a.is_in_foreign_col(E.dataset_ref("other").col("key"))),
        ([1], a.is_in_foreign_col(E.dataset_ref("other").col("a"))),
    ],
)
def test_bad_rows_fail(checked, values, expectation):
    other = pa.table({"key": [1, 2, None]})
    [result] = checked([expectation], rows=pa.table({"a": values}), other=other)
    assert not result.passed
    assert result.evidence


def test_a_guard_for_a_missing_column_is_no_misspelling(verdicts):
    guarded = E.all(typo.exists(), typo.gt(0))
    checks = [E.when(guarded, E.false()), E.negate(guarded), E.any(guarded, a.lt(2), a.gt(1))]
    assert verdicts(checks, rows=pa.table({"a": [1, 2]})) == [True] * 3


@pytest.mark.parametrize(
    ("expectation", "cause"),
    [
        (a.not_equals(None), "Use is_null"),
        (a.gt(date(2024, 1, 1)), r"'a' \(float\) cannot be compared with a constant \(date\)"),
        (a.rlike("1"), "wrong type for rlike"),
        (a.has_type("double"), "not a PySpark or Polars type"),
        (a.gt(E.dataset_ref("rows").col("a")), "only be given to is_in_foreign_col"),
        (E.group_by("a").count().lt(E.count()), "the same groups"),
        (E.col("text").max_value().lt(100), "wrong type for a comparison with a number"),
    ],
)
def test_a_check_with_no_sound_meaning_is_refused(verdicts, expectation, cause):
    with pytest.raises(CupolaError, match=cause):
        verdicts([expectation], rows=pa.table({"a": [1.0], "text": ["9"]}))


def test_pythons_and_cannot_drop_an_expectation():
    with pytest.raises(TypeError, match=r"E\.all"):
        _ = a.gt(0) and a.lt(5)


def test_is_in_takes_any_collection(verdicts):
    makers = [frozenset, iter, dict.fromkeys, np.array, pd.Series, pd.Index, pa.array]
    checks = [a.is_in(make(values)) for make in makers for values in (range(1, 3), range(2))]
    days = np.array(["2024-01-01", "NaT"], "datetime64[ns]")
    checks += [E.col("at").is_in(days), E.col("at").is_in(days[:1])]
    checks += [a.is_in(range(1000)), a.is_in(range(2, 1000)), E.negate(a.is_in([])), a.is_in([])]
    rows = pa.table({"a": [1, 2], "at": [datetime(2024, 1, 1), None]})
    assert verdicts(checks, rows=rows) == [True, False] * 10


def test_evidence_has_a_few_values_of_the_checked_columns_and_no_secrets(checked):
    rows = pa.table(
        {
            "email": [f"user{n}@example.com" for n in range(9)],
            "a": range(9),
            "password": ["made-up-1"] * 9,
            "login": [{"pwd": 1234}] * 9,
            "headers": pa.array([[("api_key", "k")]] * 9, pa.map_(pa.string(), pa.string())),
            "x\x1b[2J": ["\x1b[31m"] * 9,
            "day": pa.array([3_000_000] * 9, pa.date32()),
        }
    )
    password = E.col("password")
    checks = [a.lt(2), E.primary_key("password"), password.max_value().lt("a")]
    checks += [E.col(name).is_null() for name in rows.column_names[2:]]
    assert [result.evidence for result in checked(checks, rows=rows)] == [
        "7 row(s) fail, such as:\na=2\na=3\na=4",
        "1 group(s) fail, such as:\npassword='(hidden)', count=9",
        "max(password)='(hidden)'",
        "9 row(s) fail, such as:\npassword='(hidden)'",
        "9 row(s) fail, such as:\nlogin={'pwd': '(hidden)'}",
        "9 row(s) fail, such as:\nheaders=[('api_key', '(hidden)')]",
        "9 row(s) fail, such as:\nx\\x1b[2J='\\x1b[31m'",
        "9 row(s) fail, such as:\nday='10183-09-21'",
    ]
    [stopping] = checked([a.lt(8)], "FAIL", rows=rows)
    assert stopping.evidence == "1 row(s) fail, such as:\na=8, email='user8@example.com'"


@pytest.mark.parametrize("session", ["driver"], indirect=True)
def test_a_key_larger_than_the_memory_limit_is_checked_on_disk(checked, verdicts, monkeypatch):
    monkeypatch.setattr(database, "MIN_MEGABYTES", 48)
    monkeypatch.setattr(database, "MEGABYTES_PER_THREAD", 0)
    monkeypatch.setattr(database, "MAX_THREADS", 1)
    monkeypatch.setattr(database, "free_memory", lambda: 4 << 20)
    rows = pa.table({"a": np.append(np.arange(2_000_000), 7)})
    [result] = checked([E.primary_key("a")], rows=rows)
    assert result.evidence == "1 group(s) fail, such as:\na=7, count=2"
    monkeypatch.setattr(database, "MIN_MEGABYTES", 2)
    with pytest.raises(CupolaError, match="could not finish"):
        checked([E.primary_key("a")], rows=rows)
    monkeypatch.setattr(database, "free_memory", lambda: 2 << 30)
    assert verdicts([a.distinct_count().equals(2_000_000)], rows=rows) == [True]


def test_a_damaged_file_is_blamed_and_not_the_check(tmp_path, session):
    file = tmp_path / "rows.parquet"
    pq.write_table(pa.table({"a": range(1000)}), file, write_page_checksum=True)
    views = {"rows": DatasetView.of_files([file])}
    file.write_bytes(file.read_bytes()[:100] + b"damage" + file.read_bytes()[106:])
    with pytest.raises(CupolaError, match=r"^Cannot read .*rows\.parquet"):
        evaluator.run_checks([Check(a.gte(0), "mine")], "/rows", "rows", views, session)
