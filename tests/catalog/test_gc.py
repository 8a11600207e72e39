import json
import os
import random
import time
from datetime import timedelta

import pandas as pd
import pyarrow as pa
import pytest
from mlflow import MlflowClient

from cupola import CupolaError, train
from cupola.catalog import promotion
from cupola.catalog.retention import Retention
from cupola.garbage_collection import Garbage, collect
from cupola.mlflow_sync import sync_models
from cupola.tracking.store import TrackingStore
from palantir_models.transforms import ModelOutput
from support import ABC, noisy_rows
from transforms.api import Input, Output, incremental, transform

NEWEST = Retention(newest=1)


def numbers(*values):
    return pd.DataFrame({"n": pd.Series(values, dtype="int64")})


def expire(workspace, retention=NEWEST, pins=(), dry_run=False):
    return [str(version) for version in collect(workspace, retention, pins, dry_run).expired]


def test_only_a_rule_expires_versions_and_a_dry_run_removes_nothing(workspace):
    for value in range(4):
        workspace.put("/rows", numbers(value))
    assert expire(workspace, Retention()) == []
    assert expire(workspace, Retention(1, timedelta(days=1))) == []
    planned = collect(workspace, Retention(newest=2), (), dry_run=True)
    assert workspace.dataset("/rows", 1).rows == len(workspace.dataset("/rows", 1).arrow())
    assert collect(workspace, Retention(newest=2), (), dry_run=False) == planned
    assert ([version.number for version in planned.expired], planned.size > 0) == ([1, 2], True)
    assert expire(workspace, Retention(age=timedelta())) == ["/rows@3"]
    assert len(list((workspace.path / "data").iterdir())) == 1
    with pytest.raises(CupolaError, match="removed the files of /rows@1"):
        workspace.dataset("/rows", 1)
    with pytest.raises(CupolaError, match="removed the files of /rows@2"):
        promotion.roll_back(workspace.catalog, workspace.catalog.version("/rows", 2))


def test_models_that_matter_keep_their_files_and_training_data(workspace):
    @transform.using(rows=Input("/rows"), model=ModelOutput("/model"))
    def fit(rows, model):
        model.publish(train(rows.pandas(), "binary", features=ABC, rounds=2))

    for seed in range(4):
        workspace.put("/rows", noisy_rows(seed=seed))
        workspace.build(fit)
    promotion.promote(workspace.catalog, workspace.catalog.version("/model", 1), None)
    assert expire(workspace) == []  # MLflow has none of them yet.
    sync_models(workspace)
    pins, client = (
        {("/model", 2)},
        MlflowClient(*[TrackingStore.for_workspace(workspace.path).uri] * 2),
    )

    def in_mlflow():
        copies = list((workspace.path / "mlflow").rglob("MLmodel"))
        return sorted(int(each.version) for each in client.search_model_versions()), len(copies)

    planned = collect(workspace, NEWEST, pins, dry_run=True)
    assert (planned.mlflow_models, in_mlflow()) == (["models:/model/3"], ([1, 2, 3, 4], 4))
    # What someone has given an alias in MLflow stays there, until the alias goes.
    client.set_registered_model_alias("model", "live", "3")
    assert expire(workspace, pins=pins) == ["/rows@3", "/model@3"]
    assert in_mlflow() == ([1, 2, 3, 4], 4)
    client.delete_registered_model_alias("model", "live")
    freed = collect(workspace, NEWEST, pins, dry_run=False)
    assert (freed.mlflow_models, freed.mlflow_problem) == (["models:/model/3"], None)
    assert 0 < freed.size < planned.size
    sync_models(workspace)
    assert in_mlflow() == ([1, 2, 4], 3)
    assert collect(workspace, NEWEST, pins, dry_run=False) == Garbage()
    assert [workspace.model("/model", n).features for n in ("champion", 2, 4)] == [ABC] * 3
    assert len(workspace.dataset("/rows", 1).arrow()) == 300


def test_what_a_running_job_reads_and_writes_is_spared(workspace):
    @transform.using(rows=Input("/rows"), out=Output("/out"), other=Output("/other"))
    def slow(rows, out, other):
        other.write_table(numbers(7))
        workspace.put("/rows", numbers(2))
        assert collect(workspace, NEWEST, (), dry_run=False).size == 0
        out.write_table(rows.arrow())

    workspace.put("/rows", numbers(1))
    workspace.build(slow)
    assert [workspace.dataset(alias).pandas()["n"].item() for alias in ("/out", "/other")] == [1, 7]


def test_the_base_of_an_append_on_a_new_branch_is_spared(workspace):
    def write(area):
        workspace.put("/rows", numbers(2))
        assert expire(workspace) == []
        return area.write_arrow(pa.table({"n": [3]}).to_reader())

    workspace.put("/rows", numbers(1))
    workspace.on("trial").add_version("/rows", "dataset", write, "APPEND")
    assert workspace.on("trial").dataset("/rows").pandas()["n"].tolist() == [1, 3]


@pytest.mark.parametrize("seed", range(2))
def test_no_history_loses_a_current_row(workspace, seed):
    @incremental()
    @transform.using(rows=Input("/in"), out=Output("/out"))
    def copy(rows, out):
        out.write_table(rows.arrow())

    def values(space, alias, number=None):
        return sorted(space.dataset(alias, number).pandas()["n"])

    dice, spaces, freed = random.Random(seed), [workspace, workspace.on("trial")], []
    workspace.put("/in", numbers(0))
    workspace.build(copy)
    for value in range(1, 25):
        space, step = dice.choice(spaces), dice.choice(["put", "append", "append", "back"])
        kept = [version for version in space.catalog.history("/in") if not version.expired]
        if step == "back":
            promotion.roll_back(space.catalog, dice.choice(kept))
        else:
            getattr(space, step)("/in", numbers(value))
        present = [(v.alias, v.number) for v in space.catalog.history() if not v.expired]
        before = {version: values(space, *version) for version in present}
        current = [values(each, "/in") for each in spaces]
        freed += expire(workspace)
        assert [values(each, "/in") for each in spaces] == current
        for (alias, number), rows in before.items():
            assert f"{alias}@{number}" in freed or values(space, alias, number) == rows
        if dice.random() < 0.6:
            space.build(copy)
            assert values(space, "/out") == values(space, "/in")
    assert freed


def test_the_command_spares_what_the_code_pins_and_stops_if_it_cannot_tell(repo):
    workspace, rows = repo.workspace, noisy_rows()
    for rounds in (1, 2, 3):
        workspace.publish("/model", train(rows, "binary", features=ABC, rounds=rounds))
    pinning = """
        from palantir_models.transforms import ModelInput
        from transforms.api import Output, transform

        @transform.using(model=ModelInput("/model", 1), out=Output("/out"))
        def never_built(model, out): ...
    """
    repo.write("jobs.py", f"{pinning}\n        1 / 0")
    assert "does not load" in repo.cupola("gc", "--keep", 1, status=1).stderr
    repo.write("jobs.py", pinning)
    assert "Would free" in repo.cupola("gc", "--keep", 1, "--dry-run").stdout
    assert json.loads(repo.cupola("gc", "--keep", 1, "--json").stdout)["expired"] == ["/model@2"]
    assert "expired" in repo.cupola("log").stdout.splitlines()[2]


def test_the_rules_also_free_logs_and_build_records(workspace):
    workspace.put("/rows", numbers(1))
    ended, day = 2**22 + 1, 86_400
    ages = {f"a-{ended}.log": 9, f"b-{os.getpid()}.log": 8, f"c-{ended}.log": 1, "notes.txt": 9}
    files = {workspace.folder("logs") / name: days for name, days in ages.items()}
    files |= {workspace.folder("builds") / f"{days}.json": days for days in (7, 2, 1)}
    for file, days in files.items():
        file.write_text("12345")
        os.utime(file, (time.time() - days * day,) * 2)
    assert collect(workspace, Retention(), (), dry_run=False).size == 0
    rule = Retention(1, timedelta(days=3))
    planned = collect(workspace, rule, (), dry_run=True)
    assert collect(workspace, rule, (), dry_run=False) == planned
    gone = [file for file in files if not file.exists()]
    assert ([*planned.logs, *planned.build_records], planned.size) == (gone, 10)
    assert [file.name for file in gone] == [f"a-{ended}.log", "7.json"]
