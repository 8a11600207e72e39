import json
import threading
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from cupola import CupolaError, Project, train
from cupola.catalog.registered_names import RegisteredNames, with_registered_name
from cupola.catalog.retention import Retention
from cupola.garbage_collection import collect
from cupola.project import removal
from support import ABC, noisy_rows

JOB = """
    from transforms.api import Input, Output, incremental, transform

    @incremental()
    @transform.using(rows=Input("/in"), out=Output("/out"))
    def compute(rows, out):
        out.write_table(rows.arrow())
"""


def remove(repo, alias):
    return removal.remove(repo.root, repo.workspace, alias, lambda alias: ([], []))


def expired(repo, **rules):
    return list(map(str, collect(repo.workspace, Retention(**rules), (), False).expired))


@pytest.mark.slow
def test_an_output_goes_once_its_transform_has_and_comes_back_fresh(repo, put, cupola):
    put("/in", {"n": [1]})
    file = repo.write("jobs.py", JOB)
    repo.build()
    assert "still writes /out" in repo.cupola("rm", "/out", status=1).stderr
    assert "still read by" in repo.cupola("rm", "/in", status=1).stderr
    repo.write("other.py", "import transforms.api\nimport not_installed")
    file.unlink()
    assert "unknown" in repo.cupola("rm", "/out", status=1).stderr
    (repo.root / "other.py").unlink()
    assert "cupola rm --undo /out\n" in cupola("rm /out").out
    assert "/out" not in cupola("ls").out + cupola("graph").out
    assert "removed" in cupola("log /out").out
    assert "cupola rm --undo /out" in cupola("show /out", status=1).err
    cupola("rm --undo /out")
    repo.write("jobs.py", JOB)
    put("/in", {"n": [2]}, "APPEND")
    assert repo.build()["/out"]["mode"] == "incremental run"

    file.unlink()
    assert "'/out'" in cupola("rm /in").out
    assert expired(repo) == []
    cupola("report")
    repo.write("jobs.py", JOB)
    put("/in", {"n": [3]}, "APPEND")
    assert "was replaced" in repo.build()["/out"]["mode"]
    assert repo.workspace.dataset("/out").arrow()["n"].to_pylist() == [3]


def test_what_a_transform_uses_stays(repo, put):
    put("/t", {"n": [1]})
    for users, message in [((["f"], []), "f still writes"), (([], ["f"]), "still read by 'f'")]:
        with pytest.raises(CupolaError, match=message):
            removal.remove(repo.root, repo.workspace, "/t", lambda alias, users=users: users)
    assert repo.workspace.catalog.current("/t")


def test_gc_frees_what_was_removed_and_nothing_else(either_catalog, repo, put, cupola):
    put("/t", {"n": [1]})
    put("/t", {"n": [2]}, "APPEND", branch="trial")
    put("/t", {"n": [3]})
    [file] = repo.workspace.dataset("/t").files
    assert "'trial'" in cupola("rm /t").out
    assert expired(repo, age=timedelta(days=1)) == []
    assert expired(repo) == ["/t@3"]
    assert not Path(file).exists()
    assert "has freed" in cupola("rm --undo /t", status=1).err
    assert cupola("sql 'FROM `/t@trial`'").out.split() == ["n", "1", "2"]
    assert put("/t", {"n": [4]}, "APPEND").number == 4
    put("/t", {"n": [5]})
    assert "now reads it from master" in cupola("rm /t --branch trial").out
    assert expired(repo) == ["/t@1", "/t@2"]
    assert [entry["removed"] for entry in json.loads(cupola("log --json").out)].count(False) == 2


def test_what_cannot_be_removed_or_restored_names_the_next_step(repo, put, cupola):
    put("/t", {"n": [1]})
    put("/u", {"n": [1]}, branch="trial")
    pq.write_table(pa.table({"n": [1]}), "lake.parquet")
    cupola("link /lake lake.parquet")
    for command, step in {
        "rm /lake": "cupola unlink /lake",
        "rm /t@1": "Remove all of /t",
        "rm /tt": "Did you mean '/t'",
        "rm /u": "only on 'trial'",
        "rm /t --branch trial": "only on 'master'",
        "rm --undo /t": "was not removed",
    }.items():
        assert step in cupola(command, status=1).err
    cupola("unlink /lake")
    cupola("rm /lake")
    assert expired(repo) == ["/lake@1"]
    assert Path("lake.parquet").exists()
    cupola("rm /t")
    put("/t", {"n": [2]})
    assert "cupola rollback" in cupola("rm --undo /t", status=1).err
    Project(repo.root).rollback("/t", 1)
    assert expired(repo) == []
    assert repo.workspace.dataset("/t").arrow()["n"].to_pylist() == [1]


@pytest.mark.parametrize("lock", ["master /t", "outside master /t"])
def test_a_running_writer_goes_first(repo, put, lock):
    put("/t", {"n": [1]})
    removing = threading.Thread(target=remove, args=(repo, "/t"))
    with repo.workspace.lock(lock):
        removing.start()
        removing.join(0.3)
        assert repo.workspace.catalog.current("/t")
    removing.join()
    assert not repo.workspace.catalog.current("/t")


def test_a_model_keeps_its_champion_and_gives_up_its_name(repo, put):
    model, workspace = train(noisy_rows(), "y", features=ABC, rounds=1), repo.workspace

    def publish(alias, promotes=False):
        def write(area):
            return with_registered_name(replace(area.write_model(model), promotes=promotes), "m")

        return workspace.add_version(alias, "model", write)

    champion, newest = publish("/old", promotes=True), publish("/old")
    assert "MLflow goes on serving /old@1" in remove(repo, "/old").notes[0]
    restored = removal.restore(workspace, "/old")
    assert (restored.version, restored.champion) == (newest, champion)
    remove(repo, "/old")
    renamed = publish("/new")
    assert RegisteredNames(workspace.catalog).on_branch(renamed, "master") == "m"
    with pytest.raises(CupolaError, match="was a model until it was removed"):
        put("/old", {"n": [1]})


@pytest.mark.slow
def test_gc_deletes_a_removed_model_from_mlflow_but_not_what_it_serves(repo):
    model = train(noisy_rows(), "y", features=ABC, rounds=1)
    repo.workspace.publish("/m", model, promote=True)
    repo.workspace.publish("/m", model)
    remove(repo, "/m")
    garbage = collect(repo.workspace, Retention(), (), False)
    assert (len(garbage.expired), garbage.mlflow_models) == (2, ["models:/m/2"])
    repo.workspace.publish("/m", model, promote=True)
    assert repo.workspace.find_version("/m@champion").number == 3
