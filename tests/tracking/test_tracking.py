"""MLflow outside a build, with real stores."""

import json
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir

import mlflow
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from cupola import CupolaError, Workspace, register, search, train, tune
from cupola.catalog import promotion
from cupola.catalog.retention import Retention
from cupola.garbage_collection import collect
from cupola.mlflow_sync import sync_models, try_to_sync_mlflow
from cupola.tracking.export import export_model
from palantir_models.transforms import ModelOutput
from support import ABC, free_port, noisy_rows, run_python, serving
from transforms.api import Input, transform

ROWS = noisy_rows()[[*ABC, "y"]]
GRID = {"max_depth": [1, 2], "rounds": [2, 3]}


@pytest.fixture(scope="module")
def empty_store(tmp_path_factory):
    file = tmp_path_factory.mktemp("mlflow") / "mlflow.db"
    with chdir(file.parent):  # The default experiment keeps its files under the current folder.
        mlflow.MlflowClient(f"sqlite:///{file}").search_experiments()
    return file


@pytest.fixture
def client(empty_store, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    mlflow.set_tracking_uri(f"sqlite:///{shutil.copy(empty_store, tmp_path / 'team.db')}")
    yield mlflow.MlflowClient()
    mlflow.set_tracking_uri(None)


def family(client, experiment):
    runs = client.search_runs([client.get_experiment_by_name(experiment).experiment_id])
    children = [run for run in runs if run.info.run_name.startswith("trial")]
    return [run for run in runs if run not in children], children


def test_trials_on_executors_land_once_in_the_drivers_store(client, spark_session, tmp_path):
    result = search(lambda p: 1 / p["x"], {"x": [0, 1, 2]}, experiment="/Shared/Search")
    [parent], children = family(client, "/Shared/Search")
    assert parent.info.run_id == result.run_id
    assert {run.data.tags["mlflow.parentRunId"] for run in children} == {result.run_id}
    found = {r.data.params["x"]: (r.info.status, r.data.metrics.get("score")) for r in children}
    assert found == {"0": ("FAILED", None), "1": ("FINISHED", 1), "2": ("FINISHED", 0.5)}
    assert [file.name for file in tmp_path.glob("*.db")] == ["team.db"]


def test_autologging_and_the_callers_run_are_left_alone(client, tmp_path):
    code = """
        import os, sys, mlflow, pandas as pd, xgboost, cupola
        mlflow.set_tracking_uri(sys.argv[1])
        mlflow.xgboost.autolog()
        mlflow.lightgbm.autolog()
        rows = pd.DataFrame({"x": range(50), "y": 0.5})
        with mlflow.start_run(run_name="mine") as mine:
            os.environ["MLFLOW_RUN_ID"] = mine.info.run_id
            cupola.tune(rows, "y", {"rounds": [1, 2]}, learner="lightgbm")
            fit = lambda p: xgboost.train(p, xgboost.DMatrix(rows, rows.y), 1).num_features()
            cupola.search(fit, {"max_depth": [1, 2]}, concurrency=2)
            assert mlflow.active_run() is mine
    """
    run_python(code, tmp_path, client.tracking_uri)
    parents, children = family(client, "Default")
    names = {run.info.run_id: run.info.run_name for run in parents}
    above = {r.info.run_name: names.get(r.data.tags.get("mlflow.parentRunId")) for r in parents}
    assert (above, len(parents)) == ({"mine": None, "tune": "mine", "search": "mine"}, 3)
    assert (
        sorted(names[r.data.tags["mlflow.parentRunId"]] for r in children)
        == ["search"] * 2 + ["tune"] * 2
    )


def test_the_record_matches_what_happened(client, tmp_path):
    killed = """
        import os, sys, time, mlflow, cupola
        mlflow.set_tracking_uri(sys.argv[1])
        def die(params):
            while not mlflow.search_runs(search_all_experiments=True, output_format="list"):
                time.sleep(0.1)
            os._exit(0)
        cupola.search(die, {"x": [1]}, experiment="e")
    """
    run_python(killed, tmp_path, client.tracking_uri)
    with pytest.raises(ZeroDivisionError):
        train(ROWS, "y", experiment="e", on_round=lambda *_: 1 / 0)
    train(ROWS, "y", experiment="e", validation=0.2, rounds=7, params={"eta": 0.5})
    finished, failed, abandoned = family(client, "e")[0]
    assert [run.info.status for run in (finished, failed, abandoned)] == [
        "FINISHED",
        "FAILED",
        "KILLED",
    ]
    assert len(client.get_metric_history(finished.info.run_id, "validation_rmse")) == 7
    assert finished.data.params["learning_rate"] == "0.5"
    assert set(mlflow.artifacts.load_dict(f"{finished.info.artifact_uri}/importance.json")) == set(
        ABC
    )


def test_models_are_logged_on_request_and_registered_once(client):
    result = tune(ROWS, "y", GRID, validation=0.2, refit=False, experiment="e", log_models=True)
    logged = client.search_logged_models([client.get_experiment_by_name("e").experiment_id])
    assert sorted(
        mlflow.pyfunc.load_model(m.model_uri).get_raw_model().scorer.spec.rounds for m in logged
    ) == [2, 2, 3, 3]
    other = train(ROWS, "y", rounds=1)
    versions = [
        int(register(model, "houses").version) for model in (result.adapter, other, result.adapter)
    ]
    assert versions == [1, 2, 1]
    assert_frame_equal(
        mlflow.pyfunc.load_model("models:/houses/1").predict(ROWS), result.adapter.predict(ROWS)
    )
    with pytest.raises(CupolaError, match="slashes"):
        register(other, "/a/b")


def test_a_tuned_model_published_in_a_build_brings_its_trials(client, workspace):
    workspace.put("/rows", ROWS)

    @transform(rows=Input("/rows"), model=ModelOutput("/model"))
    def tuned(rows, model):
        model.publish(tune(rows, "y", GRID).adapter)

    workspace.build(tuned)
    sync_models(workspace)
    [parent], children = family(client, "/model")
    assert (parent.data.tags["cupola.inputs"], len(children)) == ("/rows@1", 4)


def test_a_broken_store_is_reported_and_the_model_survives(client):
    mlflow.set_tracking_uri("nosuch://user:secret@localhost")
    with pytest.warns(UserWarning, match="MLflow was not fully updated") as caught:
        result = tune(ROWS, "y", GRID, experiment="e")
    assert len(result.adapter.predict(ROWS)) == len(ROWS)
    assert "secret" not in str(caught[0].message)


def publish(workspace, alias, answer, promote=False):
    model = train(ROWS.assign(y=answer + ROWS["y"] / 1e4), "y", rounds=1, verbose=False)
    return workspace.publish(alias, model, promote)


def promote(workspace, alias, number):
    champion = workspace.catalog.heads([alias])[alias].champion
    promotion.promote(workspace.catalog, workspace.catalog.version(alias, number), champion)
    sync_models(workspace)


def answer_of(uri):
    return round(mlflow.pyfunc.load_model(uri).predict(ROWS)["prediction"][0])


def test_mlflows_champion_is_the_catalogs(client, tmp_path):
    master = Workspace(tmp_path / "w")
    publish(master, "/m", 100, promote=True)
    publish(Workspace(master.path, "dev"), "/m", 200)
    promote(master, "/m", 2)
    assert answer_of("models:/m@champion") == 200
    assert len(family(client, "/m")[0]) == 2

    client.delete_registered_model("m")  # Its numbers start again from 1.
    publish(master, "/m", 300)
    assert answer_of("models:/m@champion") == 200
    promote(master, "/m", 1)
    assert answer_of("models:/m@champion") == 100

    promotion.roll_back(master.catalog, master.catalog.version("/m", 3))
    sync_models(master)
    assert answer_of("models:/m/latest") == 300


def test_a_damaged_model_fails_alone_and_can_expire(client, tmp_path, workspace):
    for alias in ("/a", "/a", "/b"):
        workspace.put(alias, train(ROWS, "y", rounds=1, verbose=False))
    damaged = workspace.catalog.version("/a", 1)
    (workspace.catalog.folder(damaged) / "state/spec.json").write_text("{}")
    assert "/a@1: The model file" in try_to_sync_mlflow(workspace)
    assert sorted(version.name for version in client.search_model_versions()) == ["a", "b"]
    assert collect(workspace, Retention(newest=1), (), dry_run=False).expired == [damaged]
    assert try_to_sync_mlflow(workspace) is None


def files_with(text, *folders):
    files = (file for folder in folders for file in folder.rglob("*") if file.is_file())
    return [file.name for file in files if text.encode() in file.read_bytes()]


def test_no_secret_or_project_file_reaches_a_model_or_mlflow(client, tmp_path, workspace):
    url = "postgresql://me:made-up-7@db/shop"
    (tmp_path / "pyproject.toml").write_text(f'index = "{url}"')
    (tmp_path / "uv.lock").write_text("version = 1")
    model = train(ROWS, "y", rounds=1, verbose=False)

    @transform(out=ModelOutput("/model"))
    def fit(out):
        experiment = out.create_experiment(url)
        experiment.log_params({"source": url, "db": {"pwd": "made-up-7"}, "max_tokens": 5})
        experiment.log_table("sources", pd.DataFrame({"url": [url]}))
        out.publish(model, experiment=experiment, origin=url, api_key="made-up-7")

    workspace.build(fit)
    assert files_with("made-up-7", workspace.path) == []
    # As earlier releases stored it.
    run_file = workspace.catalog.folder(workspace.catalog.version("/model")) / "run.json"
    run_file.write_text(run_file.read_text().replace("(hidden)", "made-up-7"))
    sync_models(workspace)
    export_model(model, tmp_path / "exported")
    assert files_with("made-up-7", tmp_path, workspace.path / "mlflow") == ["pyproject.toml"]
    params = family(client, "/model")[0][0].data.params
    assert (params["source"], params["max_tokens"]) == ("postgresql://me:(hidden)@db/shop", "5")


def test_an_exports_sample_holds_no_training_value(tmp_path):
    rows = pd.DataFrame(
        {
            "city": ["Bern", "example 1"] * 50,
            "code": pd.Categorical([0, 1, 2, 3] * 25),
            "salary": range(50_000, 50_100),
            "constant": 3.0,
            "born": pd.date_range("1980-01-01", periods=100),
        }
    )
    model = train(rows.assign(y=range(100)), "y", features=list(rows), rounds=5, verbose=False)
    export_model(model, tmp_path / "out")
    sample = pd.DataFrame(json.loads((tmp_path / "out/sample_input.json").read_text()))
    dated = sample.assign(born=pd.to_datetime(sample["born"]))
    assert [name for name in rows if dated[name].isin(list(rows[name])).any()] == []
    expected = json.loads((tmp_path / "out/sample_predictions.json").read_text())
    answers = [row["prediction"] for row in expected]
    assert model.predict(dated)["prediction"].tolist() == pytest.approx(answers)
    assert len(set(answers)) > 2
    assert (tmp_path / "out/data/model/state/profile.json").read_text() == "{}"


WRITER = """
    import sys, mlflow, cupola
    mlflow.set_tracking_uri(sys.argv[1])
    assert cupola.search(lambda p: p["x"], {"x": [1, 2]}, experiment="shared").run_id
"""


@pytest.mark.slow
def test_eight_writers_create_one_store_at_once(tmp_path):
    uri = f"sqlite:///{tmp_path}/new.db"
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: run_python(WRITER, tmp_path, uri), range(8)))
    assert list(map(len, family(mlflow.MlflowClient(uri), "shared"))) == [8, 16]


@pytest.mark.slow
def test_a_server_on_loopback(client, tmp_path):
    port = free_port()
    command = [sys.executable, "-m", "mlflow", "server", "--port", str(port), "--workers", "1"]
    command += ["--backend-store-uri", client.tracking_uri]
    with serving(command, port, MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false"):
        mlflow.set_tracking_uri(f"http://127.0.0.1:{port}")
        result = tune(ROWS, "y", GRID, experiment="served")
        version = register(result.adapter, "served").version
        loaded = mlflow.pyfunc.load_model(f"models:/served/{version}")
    assert_frame_equal(loaded.predict(ROWS), result.adapter.predict(ROWS))
    assert len(family(client, "served")[1]) == 4
