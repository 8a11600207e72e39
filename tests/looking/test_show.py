import json
from datetime import date
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from cupola.data import profiling
from cupola.data.dataset_view import DatasetView


def test_every_kind_of_column_is_profiled(put, cupola):
    columns = {
        "n": [1, 1, 3, None, 3, 3],
        "x": [0.0, -0.0, float("nan"), float("inf"), 1e308, -1e308],
        "text": ["b", "b", "", "a\x1b", None, None],
        "day": pa.array([0, 1, 2**31 - 1, None, 0, 0], pa.date32()),
        "price": [Decimal("1.50")] * 6,
        "tags": [[], ["a", "b"], None, [], [], []],
        "pairs": pa.array([{"a": 1}] * 6, pa.map_(pa.string(), pa.int8())),
        "point": [{"a": date(2024, 1, 1)}] * 5 + [None],
        "flag": [True] * 6,
        "bytes": [b"\xff"] * 6,
        "empty": pa.nulls(6, pa.float64()),
    }
    put("/t", columns)
    profile = json.loads(cupola("show /t --json").out)["profile"]
    assert (profile["rows"], profile["is_sampled"]) == (6, False)
    expected = {
        "n": {"nulls": 1, "distinct": 2, "min": 1, "max": 3, "histogram": [2, 0, 3]},
        "x": {"non_finite": 2, "distinct": 5, "histogram": [1, 0, 0, 0, 0, 2, 0, 0, 0, 1]},
        "text": {"nulls": 2, "distinct": 3, "min": "", "commonest": [{"value": "b", "count": 2}]},
        "day": {"min": "1970-01-01", "max": "infinity"},
        "price": {"distinct": 1, "max": "1.50"},
        "tags": {"nulls": 1, "min_length": 0, "max_length": 2},
        "pairs": {"max_length": 1},
        "point": {"nulls": 1, "distinct": None},
        "empty": {"nulls": 6, "distinct": 0},
    }
    for name, facts in expected.items():
        assert {key: profile["columns"][name][key] for key in facts} == facts, name
    printed = cupola("show /t").out
    assert ["n", "long", "1", "2", "1", "3", "▆", "█"] in map(str.split, printed.splitlines())
    assert "sample" not in printed
    assert "\x1b" not in printed
    put("/t", pa.table(columns)[:0])
    assert "0 rows" in cupola("show /t").out


@pytest.mark.parametrize(("group_rows", "greatest"), [(700, 29_999), (30_000, 999)])
def test_a_sample_is_spread_and_repeats_no_row(tmp_path, monkeypatch, group_rows, greatest):
    monkeypatch.setattr(profiling, "_MAX_ROWS", 1000)
    monkeypatch.setattr(profiling, "_MAX_VALUES_SKIPPED", 700)
    pq.write_table(pa.table({"n": range(30_000)}), tmp_path / "a", row_group_size=group_rows)
    profile = profiling.profile_columns(DatasetView.of_files([tmp_path / "a"]))
    assert (profile.is_sampled, profile.rows, profile.columns["n"].distinct) == (True, 1000, 1000)
    assert profile.columns["n"].extremes.to_pylist() == [0, greatest]


def test_sampled_figures_say_so(put, cupola, monkeypatch):
    monkeypatch.setattr(profiling, "_MAX_ROWS", 1000)
    for start in range(0, 3000, 1000):
        put("/t", {"n": range(start, start + 1000)}, "APPEND")
    printed = cupola("show /t").out
    assert "a sample: 1,000 of 3,000 rows" in printed
    assert "≥1,000    0    2999" in printed
    assert "sample" not in cupola("show /t --no-profile").out
