"""Workspaces that earlier versions wrote must open whole. Never change or remove an archive."""

import shutil
from pathlib import Path

import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from cupola import tune
from cupola.catalog import tables
from cupola.engine.execution.history import read_builds

STORED = Path(__file__).parents[1] / "stored"
ARCHIVES = sorted(STORED.glob("catalog-*.zip"))


def test_todays_format_has_an_archive():
    assert ARCHIVES[-1].stem == f"catalog-{tables.REVISION}"


@pytest.mark.parametrize("archive", ARCHIVES, ids=lambda archive: archive.stem)
def test_a_stored_workspace_opens_whole_and_goes_on(repo, archive):
    shutil.unpack_archive(archive, repo.root)
    # With its source gone, a model must still be all there.
    source = (repo.root / "stored_jobs.py").rename(repo.root / "aside")
    workspace = repo.workspace
    rows = workspace.dataset("/rows").pandas()
    assert rows.iloc[-1].tolist() == [119, 4.03, "c", "v", pd.Timestamp("2024-01-08").date()]
    for name in ("xgboost", "lightgbm", "own"):
        then = workspace.dataset(f"/by/{name}").pandas().drop(columns="id")
        assert then["prediction"].nunique() > 1
        assert_frame_equal(workspace.model(f"/{name}").predict(rows), then, check_dtype=False)
    assert workspace.model("/xgboost", "champion").classes == ["a", "b", "c"]
    assert workspace.dataset("/log").arrow().to_pydict() == {"n": [1, 2], "note": [None, "two"]}
    assert [workspace.dataset("/log", n).pandas()["n"].tolist() for n in (1, 3)] == [[1], [9]]
    assert Path(dict(workspace.dataset("/raw").entries)["in.csv"]).read_text() == "raw"
    assert len(list(read_builds(workspace))) == (archive != ARCHIVES[0])

    source.rename(repo.root / "stored_jobs.py")
    repo.cupola("import", repo.write("../more.csv", "n,note\n3,three\n"), "/log", "--append")
    jobs = repo.build(MLFLOW_TRACKING_URI="none://")
    assert jobs.pop("/copy")["mode"] == "incremental run"
    others = 4 if archive in ARCHIVES[:2] else 7
    assert [job["status"] for job in jobs.values()] == ["fresh"] * others
    assert workspace.dataset("/copy").pandas()["n"].tolist() == [1, 2, 3]


@pytest.mark.parametrize("archive", ["fingerprint-1", "booster-2"])
def test_stored_pickles_checks_and_journals_go_on(repo, archive):
    shutil.unpack_archive(STORED / f"{archive}.zip", repo.root)
    workspace = repo.workspace
    rows, then = (workspace.dataset(alias).pandas() for alias in ("/rows", "/by/wrapping"))
    assert then["prediction"].nunique() > 1
    now = workspace.model("/wrapping").predict(rows)
    assert_frame_equal(now, then.drop(columns="id"), check_dtype=False)
    for _ in range(2):
        jobs = repo.build(MLFLOW_TRACKING_URI="none://")
        assert [job["status"] for job in jobs.values()] == ["fresh"] * 8

    repo.write("offset.txt", "6")
    checked = repo.build("/checked", MLFLOW_TRACKING_URI="none://")["/checked"]
    assert [check["passed"] for check in checked["checks"]] == [True] * 4 + [False]
    assert set(workspace.dataset("/checked").pandas()["more"]) == {12}

    journal = (repo.root / "trials").read_text()
    space = {"max_depth": [1, 2], "rounds": [3]}
    resumed = tune(rows, "x", space, exclude="id", storage=repo.root / "trials")
    assert resumed.trials["state"].tolist() == ["complete"] * 2
    # Each trial is created once, by operation 4 of Optuna's journal.
    assert (
        (repo.root / "trials").read_text().count('"op_code":4,')
        == journal.count('"op_code":4,')
        == 2
    )
