"""Several processes, and either kind of catalog, on one workspace."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pytest

from cupola import CupolaError, Project, Workspace
from cupola.catalog import promotion
from cupola.tracking.store import TrackingStore
from postgres import PASSWORD
from stamped import check_gc_leaves_only_versions, check_mlflow, stamp_of, stamps, write_repository
from support import run_python

APPENDS = 10
READER = """
    import sys
    from pathlib import Path
    from cupola import Workspace

    workspace, reads = Workspace(sys.argv[1]), 0
    while not Path(sys.argv[2]).exists() or not reads:
        heads = workspace.catalog.heads()
        views = {a: workspace.catalog.view(h.version) for a, h in heads.items() if a != "/model"}
        tables = {alias: view.arrow() for alias, view in views.items()}
        assert all(len(tables[alias]) == heads[alias].version.rows for alias in tables)
        if "/left" in heads:
            model = workspace.model("/model", heads["/model"].version.number)
            seen = {v for alias in ("/left", "/right") for v in tables[alias]["stamp"].unique()}
            assert [value.as_py() for value in seen] == [model.stamp]
            reads += 1
    print(reads)
"""


@pytest.mark.slow
def test_eight_processes_from_first_use(repo, either_catalog, tmp_path, request):
    if either_catalog == "postgresql":
        request.getfixturevalue("bucket_workspace")
    write_repository(repo)

    def build(number):
        for turn in range(3):
            said = repo.cupola("build", "--param", f"stamp={10 * number + turn}").stdout
            assert "MLflow was not" not in said

    def append(number):
        for turn in range(APPENDS):
            rows = repo.write(f"../{number}-{turn}.csv", f"id\n{100 * number + turn}\n")
            repo.cupola("import", rows, "/log", "--append")
            Project(repo.root).gc()

    with ThreadPoolExecutor(8) as threads:
        done = tmp_path / "done"
        reader = (run_python, READER, tmp_path, repo.root / ".cupola", done)
        readers = [threads.submit(*reader) for _ in range(2)]
        writers = [threads.submit(work, n) for work in (build, append) for n in range(3)]
        errors = [writer.exception() for writer in writers]
        done.touch()
        reads = sum(int(each.result()) for each in readers)
    assert errors == [None] * 6
    workspace = repo.workspace
    ids = [100 * number + turn for number in range(3) for turn in range(APPENDS)]
    assert sorted(workspace.dataset("/log").pandas()["id"]) == ids
    made = [stamp_of(workspace, version) for version in workspace.catalog.history("/left")]
    assert sorted(made) == [10 * number + turn for number in range(3) for turn in range(3)]
    assert stamps(workspace) == (made[-1], made[-1])
    check_mlflow(workspace)
    check_gc_leaves_only_versions(repo)
    print(f"\n{either_catalog}: {len(workspace.catalog.history())} versions, {reads} reads")


def test_appends_at_one_moment_all_arrive(tmp_path, either_catalog):
    def append(number):
        Workspace(tmp_path).write("/log", pa.table({"n": [number]}).to_reader(), "APPEND")

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(append, range(40)))
    workspace = Workspace(tmp_path)
    assert sorted(workspace.dataset("/log").pandas()["n"]) == list(range(40))
    assert [version.rows for version in workspace.catalog.history()] == list(range(1, 41))


def test_the_catalog_answers_alike_in_either_database(repo, either_catalog):
    rows = repo.write("../rows.csv", "x\n1\n")
    for name in ("B.txt", "a-2.txt", "a_1.txt"):
        repo.write(f"../raw/{name}", name)
    repo.cupola("import", rows.with_name("raw"), "/raw", "--raw")
    repo.cupola("import", rows, "/rows")
    assert "already" in repo.cupola("import", rows, "/rows", "--append").stdout
    workspace = repo.workspace
    assert list(dict(workspace.dataset("/raw").entries)) == ["B.txt", "a-2.txt", "a_1.txt"]
    branch = Workspace(workspace.path, "trial")
    branch.write("/rows", pa.table({"x": [2]}).to_reader(), "APPEND")
    assert [w.dataset("/rows").rows for w in (workspace, branch)] == [1, 2]
    promotion.roll_back(branch.catalog, branch.catalog.version("/rows", 1))
    assert branch.dataset("/rows").pandas()["x"].tolist() == [1]
    for number in ("newest", 10**20):
        with pytest.raises(CupolaError, match="has no version"):
            workspace.dataset("/rows", number)


@pytest.mark.slow
def test_a_server_catalog_is_tied_to_its_folder(tmp_path, postgres):
    url, rows = postgres.new_database(), pa.table({"x": [1]})
    early = Workspace(tmp_path / "early", catalog_url=url)
    assert early.catalog.heads() == {}
    Workspace(tmp_path / "team", catalog_url=url).write("/rows", rows.to_reader())
    Workspace(tmp_path / "own").write("/rows", rows.to_reader())
    with pytest.raises(CupolaError, match="does not go with"):
        early.write("/rows", rows.to_reader())
    for folder, given, advice in [
        ("team", None, "Set CUPOLA_CATALOG_URL"),
        ("team", postgres.new_database(), "does not go with"),
        ("elsewhere", url, "does not go with"),
        ("own", url, "has a catalog of its own"),
        ("team", url.replace(PASSWORD, f"{PASSWORD}x"), "password authentication failed"),
        ("team", url.replace(PASSWORD, f"x@{PASSWORD}"), "as %40"),
    ]:
        with pytest.raises(CupolaError, match=advice) as refusal:
            Workspace(tmp_path / folder, catalog_url=given).write("/rows", rows.to_reader())
        assert PASSWORD not in str(refusal.value)
    moved = Workspace(shutil.move(tmp_path / "team", tmp_path / "moved"), catalog_url=url)
    assert moved.dataset("/rows").arrow().equals(rows)


@pytest.mark.slow
def test_a_copied_repository_is_fresh_and_needs_nothing_of_the_original(new_repo, tmp_path):
    original, copy = write_repository(new_repo()), new_repo()
    copy.root = copy.root.with_name("why? 100%")
    original.build()
    shutil.copytree(original.root, copy.root)
    shutil.rmtree(original.root)
    assert [job["status"] for job in copy.build().values()] == ["fresh", "fresh"]
    code = """
        import sys, mlflow, pandas as pd
        mlflow.set_tracking_uri(sys.argv[1])
        model = mlflow.pyfunc.load_model("models:/model/1")
        print(model.predict(pd.DataFrame({"x": [1]})).stamp[0])
    """
    assert run_python(code, tmp_path, TrackingStore.for_workspace(copy.workspace.path)) == "0"
    copy.build("--param", "stamp=1")
    check_mlflow(copy.workspace)
    assert not original.root.exists()
