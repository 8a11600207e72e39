import json
import random
from collections import Counter
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest

from cupola import Project, train
from cupola.catalog.details import JobDetails
from cupola.catalog.records import JobRecord
from cupola.project import diffing
from support import ABC, noisy_rows

NAN = float("nan")
MAP = pa.map_(pa.string(), pa.int8())


@pytest.fixture
def diff(repo):
    return lambda *references, **options: diffing.diff(
        repo.root, repo.workspace, *references, **options
    )


def test_rows_are_paired_by_key_with_nulls_nan_and_repeats(put, cupola):
    put(
        "/t", {"k": [1, 2, 3, None, 5, 5, 6, 6], "x": [NAN, 0.0, 3, 4, 1, 2, 1, 2], "gone": [0] * 8}
    )
    put("/t", {"x": [NAN, -0.0, None, 7, 1, 9, 8, 9], "k": [1, 2, None, 7, 5, 5, 6, 6]})
    found = json.loads(cupola("diff /t --key K --json", status=3).out)
    assert found["columns"] == {"gone": {"old": "long", "new": None}}
    rows = found["rows"]
    assert [rows[kind] for kind in ("added", "removed", "changed", "unchanged")] == [3, 3, 2, 3]
    assert (rows["changed_columns"], rows["ambiguous_keys"]) == ({"x": 2}, 1)
    assert rows["changed_rows"] == [
        {"old": {"k": 5, "x": 2}, "new": {"k": 5, "x": 9}},
        {"old": {"k": None, "x": 4}, "new": {"k": None, "x": None}},
    ]
    lines = [line.split() for line in cupola("diff /t --key k", status=3).out.splitlines()]
    assert ["null", "x", "4.0", "null"] in lines
    assert "both versions" in cupola("diff /t --key k,gone", status=1).err


def test_with_no_key_rows_are_a_multiset(put, diff):
    choose = random.Random(0).choices
    sides = [choose([(a, b) for a in (1, 2, None) for b in ("", "x", None)], k=60) for _ in "ab"]
    for side in sides:
        put("/t", dict(zip("ab", zip(*side, strict=True), strict=True)))
    rows, (old, new) = diff("/t", examples=100).rows, map(Counter, sides)
    assert Counter(tuple(row.values()) for row in rows.added_rows.to_pylist()) == new - old
    assert (rows.added, rows.removed) == ((new - old).total(), (old - new).total())


@pytest.mark.parametrize(
    ("old", "new", "differing"),
    [
        ([1, 2**53 + 1], [1.0, 2.0**53], 1),
        (pa.array([1, 2], pa.int8()), [1, 258], 1),
        (pa.array([0.1, 0.5], pa.float32()), pa.array([0.1, 0.5], pa.float32()).cast("f8"), 0),
        ([Decimal("0.50"), Decimal("0.00")], [0.5, -0.0], 0),
        ([Decimal("10.0"), Decimal("1.4")], [10, 1], 1),
        (["01", "2"], [1, 2], 1),
        ([date(2024, 1, 1)] * 2, [datetime(2024, 1, 1, hour, tzinfo=UTC) for hour in (0, 1)], 1),
        (pa.array([{"a": 1, "b": 2}, None], MAP), pa.array([{"b": 2, "a": 1}, {}], MAP), 1),
        ([[NAN], [None]], [[NAN], []], 1),
        ([Decimal("0.00001"), Decimal("0.00002")], [1e-5, 3e-5], 1),
        ([10**16, 10**16 + 1, None], [1e16, 1e16, None], 1),
        ([[[1, 2]], [[3]], None], [[[1.0, 2.0]], [[3.5]], None], 1),
        (
            pa.array([{"it's": {"a": 1, "b": 2}}, None], pa.struct({"it's": MAP})),
            pa.array([{"it's": {"b": 2, "a": 1}}, {"it's": None}], pa.struct({"it's": MAP})),
            1,
        ),
    ],
)
def test_a_change_of_type_hides_no_change_of_value(put, diff, old, new, differing):
    put("/t", {"x": old})
    put("/t", {"x": new})
    assert diff("/t").rows.added == differing


def test_the_version_before_follows_branches_and_rollbacks(repo, put, cupola, diff):
    put("/t", {"n": [1, 2]})
    assert "no version before" in cupola("diff /t", status=1).err
    put("/t", {"n": [2, 1]})
    assert "same data" in cupola("diff /t").out
    put("/t", {"n": [2]}, "APPEND", branch="trial")
    put("/t", {"n": [9]})
    Project(repo.root).rollback("/t", 1)
    assert [diff(name).old.number for name in ("/t@trial", "/t@4", "/t")] == [2, 2, 4]
    counts = {"added": 1, "removed": 0, "changed": 0, "unchanged": 2}
    assert diff("/t@trial").rows.counts == diff("/t@master", "/t@trial").rows.counts == counts
    assert "ALIAS@master" in cupola("diff master trial", status=1).err


def test_raw_files_are_compared_by_their_contents(repo, diff):
    for files in ({"a": "1", "b": "1", "c": "1"}, {"a": "1", "b": "2", "d": "1"}):
        [*_, file] = [repo.write(f"{max(files)}/{name}", text) for name, text in files.items()]
        Project(repo.root).import_file(file.parent, "/raw", raw=True)
    found = diff("/raw")
    assert (found.files, found.is_same) == ({"b": "changed", "c": "removed", "d": "added"}, False)


def test_models_differ_in_settings_metrics_and_parameters(repo, put, cupola, diff):
    put("/t", {"n": [1]})
    for rounds in (2, 3):
        model = train(noisy_rows(), "y", features=ABC, rounds=rounds)
        details = JobDetails(parameters={"month": rounds, "password": f"hunter2{rounds}"})
        job = JobRecord("fit", "forced", {}, [], {}, 0, [], details)
        repo.workspace.add_version(
            "/m",
            "model",
            lambda area, model=model: area.write_model(model),
            job=lambda job=job: job,
        )
    found = diff("/m")
    assert found.parameters == {"month": (2, 3)}
    assert ("2", "3") in found.settings.values()
    assert found.metrics
    assert "month: 2 → 3" in found._repr_html_()
    assert "hunter" not in cupola("diff /m", status=3).out
    assert diff("/m", "/m@2").is_same
    assert "is a model" in cupola("diff /t /m", status=1).err
    assert "is a model" in cupola("sql 'FROM `/m`'", status=1).err
