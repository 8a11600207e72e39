"""Workspaces that earlier versions wrote must open whole. Never change or remove an archive."""

import shutil
from pathlib import Path

import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from cupola.catalog import tables
from cupola.engine.history import read_builds

ARCHIVES = sorted(Path(__file__).with_name("stored").glob("catalog-*.zip"))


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
    assert len(read_builds(workspace, 9)) == (archive != ARCHIVES[0])

    source.rename(repo.root / "stored_jobs.py")
    repo.cupola("import", repo.write("../more.csv", "n,note\n3,three\n"), "/log", "--append")
    jobs = repo.build(MLFLOW_TRACKING_URI="none://")
    assert jobs.pop("/copy")["mode"] == "incremental run"
    assert [job["status"] for job in jobs.values()] == ["fresh"] * 4
    assert workspace.dataset("/copy").pandas()["n"].tolist() == [1, 2, 3]
