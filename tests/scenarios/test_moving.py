"""`cupola move` takes a workspace to a bucket and PostgreSQL, and loses nothing on the way."""

import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Event

import pyarrow as pa
import pytest

from cupola import ConflictError, CupolaError, Workspace
from cupola.catalog import copying, promotion
from cupola.catalog.retention import Retention
from cupola.garbage_collection import collect
from cupola.project.moving import move
from postgres import PASSWORD

STORED = Path(__file__).parents[1] / "stored"
# It dies with no chance to tidy up, as soon as the named function has returned.
DYING_MOVE = """
import os, pkgutil, sys
from pathlib import Path
from cupola.project.moving import move

folder, storage, url, owner, name = sys.argv[1:]
real = getattr(owner := pkgutil.resolve_name(owner), name)
setattr(owner, name, lambda *args: (real(*args), os._exit(9)))
move(Path(folder), storage, url, False, print)
"""
DEATHS = [
    ("cupola.data.storage", "upload"),
    ("cupola.catalog.copying", "copy_rows"),
    ("cupola.project.moving", "_fill_new_catalog"),
    ("cupola.project.moving", "_switch"),
    ("cupola.catalog.ownership", "write_marker"),
]


def append(workspace, number):
    return workspace.write("/rows", pa.table({"n": [number]}).to_reader(), "APPEND")


def values(workspace):
    return workspace.dataset("/rows").arrow()["n"].to_pylist()


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


@pytest.mark.slow
def test_an_old_workspace_goes_on_from_a_second_machine(
    repo, new_repo, postgres, bucket, store_proxy, monkeypatch
):
    shutil.unpack_archive(STORED / "catalog-2.zip", repo.root)
    old, url = repo.workspace, postgres.new_database()
    history, files = old.catalog.history(), contents(old.path / "data")
    predictions = old.model("/xgboost", "champion").predict(old.dataset("/rows").pandas())

    said = repo.cupola("move", "--storage", bucket, "--catalog", url).stdout
    assert f"export CUPOLA_STORAGE='{bucket}'" in said
    assert f"export CUPOLA_CATALOG_URL='{url.replace(f':{PASSWORD}', '')}'" in said
    assert PASSWORD not in said
    assert contents(old.path / "data") == files
    for stale in (old, repo.workspace):
        with pytest.raises(CupolaError, match="Set CUPOLA_CATALOG_URL"):
            stale.dataset("/rows")
    settings = {
        "CUPOLA_STORAGE": bucket,
        "CUPOLA_CATALOG_URL": url,
        "MLFLOW_TRACKING_URI": "none://",
    }
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    again = json.loads(repo.cupola("move", "--storage", bucket, "--catalog", url, "--json").stdout)
    assert (again["files"], again["copied_files"], again["rows"]) == (len(files), 0, 0)
    assert repo.workspace.catalog.history() == history

    second = new_repo()
    shutil.copytree(repo.root, second.root, ignore=shutil.ignore_patterns(".cupola"))
    shutil.rmtree(repo.root)
    store_proxy.requests.clear()
    assert [job["status"] for job in second.build().values()] == ["fresh"] * 5
    assert store_proxy.requests == []
    new = second.workspace
    assert (
        new.model("/xgboost", "champion").predict(new.dataset("/rows").pandas()).equals(predictions)
    )
    new.write("/log", pa.table({"n": [3], "note": ["three"]}).to_reader(), "APPEND")
    assert second.build("/copy")["/copy"]["mode"] == "incremental run"
    assert new.dataset("/copy").pandas()["n"].tolist() == [1, 2, 3]


@pytest.mark.slow
def test_a_killed_move_leaves_at_most_one_catalog_open_and_can_be_finished(
    tmp_path, postgres, bucket
):
    url, written = postgres.new_database(), [0]
    append(Workspace(tmp_path), 0)
    for number, death in enumerate(DEATHS, start=1):
        command = [sys.executable, "-c", DYING_MOVE, tmp_path, bucket, url, *death]
        assert subprocess.run(command).returncode == 9, death
        with pytest.raises(CupolaError, match=r"has not finished|belongs to another catalog"):
            append(Workspace(tmp_path / "b", catalog_url=url, storage=bucket), -1)
        if number <= 3:
            written.append(number)
            append(Workspace(tmp_path), number)
        else:
            with pytest.raises(CupolaError, match="was moved"):
                append(Workspace(tmp_path), -1)
    move(tmp_path, bucket, url, False, pytest.fail)
    append(moved := Workspace(tmp_path, catalog_url=url, storage=bucket), 9)
    assert values(moved) == [*written, 9]


@pytest.mark.slow
def test_the_catalog_can_move_alone_but_not_onto_another(tmp_path, postgres, monkeypatch):
    folder, (first, second, used) = tmp_path / "w", [postgres.new_database() for _ in range(3)]
    append(Workspace(tmp_path / "other", catalog_url=used), 7)
    append(Workspace(folder), 1)
    with pytest.raises(CupolaError, match="holds a catalog already"):
        move(folder, None, used, False, pytest.fail)
    assert move(folder, None, first, False, pytest.fail).copied_files == 0
    monkeypatch.setenv("CUPOLA_CATALOG_URL", first)
    append(Workspace(folder), 2)
    assert move(folder, f"{tmp_path}/files", None, False, pytest.fail).copied_files == 2
    monkeypatch.setenv("CUPOLA_STORAGE", f"{tmp_path}/files")
    move(folder, None, second, False, pytest.fail)
    with pytest.raises(CupolaError, match="was moved"):
        append(Workspace(folder), -1)
    append(moved := Workspace(folder, catalog_url=second), 3)
    assert values(moved) == [1, 2, 3]
    assert values(Workspace(tmp_path / "other", catalog_url=used, storage="")) == [7]


def test_a_move_waits_for_writers_and_then_keeps_them_out(tmp_path, monkeypatch):
    workspace, prefix, waiting = Workspace(tmp_path / "w"), f"{tmp_path}/files", Event()
    append(workspace, 1)

    def copy_file(*args, real=copying.copy_file):
        for change in (
            lambda: append(workspace, -1),
            lambda: collect(workspace, Retention(), (), False),
        ):
            with pytest.raises(ConflictError, match=r"moving|being moved"):
                change()
        return real(*args)

    monkeypatch.setattr(copying, "copy_file", copy_file)
    with ThreadPoolExecutor(1) as thread:
        with workspace.write_lock("/rows"):
            moved = thread.submit(move, workspace.path, prefix, None, False, waiting.set)
            assert waiting.wait(20)
            append(workspace, 2)
        assert moved.result().copied_files == 2
    with pytest.raises(CupolaError, match="Set CUPOLA_STORAGE"):
        append(workspace, -1)
    assert values(Workspace(workspace.path, storage=prefix)) == [1, 2]


def test_a_damaged_file_stops_a_move_and_a_damaged_copy_is_replaced(tmp_path):
    workspace, prefix = Workspace(tmp_path / "w"), f"{tmp_path}/files"
    workspace.write("/rows", pa.table({"n": [0]}).to_reader())
    kept = workspace.write("/rows", pa.table({"n": [1]}).to_reader())
    append(workspace, 2)
    promotion.roll_back(workspace.catalog, kept)
    collect(workspace, Retention(newest=1), (), dry_run=False)
    [file] = map(Path, workspace.dataset("/rows").files)
    whole = file.read_bytes()
    file.write_bytes(whole[:-1])
    with pytest.raises(CupolaError, match="of /rows@2, is missing or damaged"):
        move(workspace.path, prefix, None, False, pytest.fail)
    file.write_bytes(whole)
    assert values(workspace) == [1]
    # Its size and footer are right, so only reading all of it shows the damage.
    (copy := Path(prefix, file.relative_to(workspace.path))).parent.mkdir(parents=True)
    copy.write_bytes(whole[:20] + bytes([whole[20] ^ 1]) + whole[21:])
    assert move(workspace.path, prefix, None, False, pytest.fail).copied_files == 1
    assert copy.read_bytes() == whole
    assert values(Workspace(workspace.path, storage=prefix)) == [1]
