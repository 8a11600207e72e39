"""MLflow's registry follows the catalog, whatever happens on either side."""

import os
import shutil
from contextlib import chdir

import mlflow
import pytest
import sqlalchemy
from mlflow.entities.model_registry import ModelVersionSearch
from mlflow.utils._unity_catalog_oss_utils import parse_model_name

from cupola import CupolaError, Workspace, train
from cupola.catalog import promotion
from cupola.mlflow_sync import model_uri, sync_models, try_to_sync_mlflow
from cupola.tracking.registry import is_copy_of
from cupola.tracking.sqlite_store import sqlite_file, sqlite_uri
from cupola.tracking.store import TrackingStore
from palantir_models.transforms import ModelOutput
from support import free_port, noisy_rows
from transforms.api import transform

NAME = "main.shop.churn"


@pytest.fixture(scope="module")
def model():
    return train(noisy_rows(50)[["b", "y"]], "y", rounds=1, verbose=False)


@pytest.fixture(scope="module")
def empty_store(tmp_path_factory):
    file = tmp_path_factory.mktemp("mlflow") / "mlflow.db"
    with chdir(file.parent):
        mlflow.MlflowClient(f"sqlite:///{file}").search_experiments()
    return file


@pytest.fixture
def client(empty_store, tmp_path, monkeypatch):
    uri = f"sqlite:///{shutil.copy(empty_store, tmp_path / 'team.db')}"
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    return mlflow.MlflowClient(uri, uri)


@pytest.fixture
def master(tmp_path):
    return Workspace(tmp_path / "workspace")


def promote(workspace, number, alias="/m"):
    champion = workspace.catalog.heads([alias])[alias].champion
    promotion.promote(workspace.catalog, workspace.catalog.version(alias, number), champion)
    sync_models(workspace)


def champions(client):
    """Cupola's number of the version that each name's alias points at."""
    names = [model.name for model in client.search_registered_models() if model.aliases]
    versions = [client.get_model_version_by_alias(name, "champion") for name in names]
    return {version.name: int(version.tags["cupola.version"]) for version in versions}


def test_the_champion_is_mended_after_any_change_in_mlflow(client, master, model):
    master.publish("/m", model, promote=True)
    master.publish("/m", model)
    for change in (
        lambda: client.set_registered_model_alias("m", "champion", "2"),
        lambda: client.delete_registered_model_alias("m", "champion"),
        lambda: client.delete_model_version("m", "1"),
        lambda: client.rename_registered_model("m", "renamed"),
        lambda: client.delete_registered_model("m"),
    ):
        change()
        sync_models(master)
        assert champions(client)["m"] == 1
    assert model_uri(master, master.catalog.version("/m", 1)) == "models:/m/1"


def test_a_deleted_version_loses_the_address_that_another_takes(client, master, model):
    first, second = master.publish("/m", model), master.publish("/m", model, promote=True)
    client.delete_registered_model("m")
    for _ in range(2):
        sync_models(master)
    assert [model_uri(master, version) for version in (first, second)] == [None, "models:/m/1"]
    assert len(client.search_model_versions()) == 1


def test_the_champion_follows_rollbacks_and_a_change_of_registry(
    client, master, model, empty_store, tmp_path, monkeypatch
):
    for _ in range(2):
        master.publish("/m", model, promote=True)
    promotion.roll_back(master.catalog, master.catalog.version("/m", 1))
    sync_models(master)
    assert champions(client) == {"m": 1}

    other = f"sqlite:///{shutil.copy(empty_store, tmp_path / 'registry.db')}"
    monkeypatch.setenv("MLFLOW_REGISTRY_URI", other)
    promote(master, 3)
    assert champions(mlflow.MlflowClient(other, other)) == {"m": 3}
    monkeypatch.delenv("MLFLOW_REGISTRY_URI")
    sync_models(master)
    assert champions(client) == {"m": 3}
    assert len(client.search_model_versions()) == 3


def test_a_chosen_name_holds_until_another_is_chosen(client, master, model):
    master.publish("/m", model, promote=True)
    master.publish("/m", model, registered_name=NAME)
    assert champions(client) == {NAME: 1}
    promotion.roll_back(master.catalog, master.catalog.version("/m", 1))
    on_branch = Workspace(master.path, "fix/v1.2").publish("/m", model)
    assert model_uri(master, master.catalog.version("/m", 3)) == f"models:/{NAME}/3"
    name_on_branch = model_uri(master, on_branch).split("/")[1]
    assert parse_model_name(f"name = '{name_on_branch}'").startswith(f"{NAME}_fix_v1_2_")
    promote(master, on_branch.number)
    assert champions(client) == {NAME: 4}

    with pytest.warns(UserWarning, match=f"/m is registered as '{NAME}' already"):
        master.publish("/other", model, promote=True, registered_name=NAME)
    assert champions(client) == {NAME: 4}


def test_a_transform_chooses_the_name(client, workspace):
    def build(**name):
        @transform.using(out=ModelOutput("/m", **name))
        def fit(out):
            out.publish(train(noisy_rows(50)[["b", "y"]], "y", rounds=1), promote=True)

        workspace.build(fit)
        sync_models(workspace)

    build()
    build(registered_name=NAME)
    assert champions(client) == {NAME: 2}


@pytest.mark.parametrize("name", ["", "a/b", "a:b", "a@b", " a", "a\n", "x" * 256, 5])
def test_a_name_that_mlflow_cannot_hold_is_refused(name):
    with pytest.raises(CupolaError, match="MLflow cannot name a model"):
        ModelOutput("/m", registered_name=name)


def test_a_version_is_recognised_in_the_form_that_unity_catalog_lists(client, master, model):
    folder = master.publish("/m", model).folder
    [version] = client.search_model_versions()
    listed = ModelVersionSearch("m", "1", 0, description=version.description)
    assert [is_copy_of(listed, folder, number) for number in ("1", "11")] == [True, False]


def test_what_a_user_deleted_stays_deleted(client, master, model):
    master.publish("/m", model)
    [version] = client.search_model_versions()
    client.delete_run(version.run_id)
    client.delete_experiment(client.get_experiment_by_name("/m").experiment_id)
    master.publish("/m", model)
    assert client.get_run(version.run_id).info.lifecycle_stage == "deleted"
    assert len(client.search_runs([client.get_experiment_by_name("/m (2)").experiment_id])) == 1


def test_a_dead_server_fails_quickly_and_the_callers_settings_stay(master, model, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{free_port()}")
    master.add_version("/m", "model", lambda area: area.write_model(model))
    before = dict(os.environ)
    assert "/health" in try_to_sync_mlflow(master)
    assert dict(os.environ) == before


@pytest.mark.parametrize(
    ("uri", "registry", "is_database"),
    [
        ("postgresql+psycopg://db/mlflow", None, True),
        ("azureml://region/mlflow/v1.0/workspace", None, False),
        ("arn:aws:sagemaker:region:1:mlflow-tracking-server/name", None, False),
        ("databricks://team", "databricks-uc://team", False),
    ],
)
def test_only_a_database_keeps_its_files_in_the_workspace(
    uri, registry, is_database, tmp_path, monkeypatch
):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    store = TrackingStore.for_workspace(tmp_path)
    assert (store.registry_uri, bool(store.artifacts)) == (registry, is_database)


@pytest.mark.parametrize("folder", ["plain", "a%41 [1]", "why? 100%25"])
def test_a_sqlite_uri_opens_the_file_that_it_was_made_from(tmp_path, folder):
    file = tmp_path / folder / "mlflow.db"
    file.parent.mkdir()
    engine = sqlalchemy.create_engine(uri := sqlite_uri(file), poolclass=sqlalchemy.NullPool)
    with engine.connect() as connection:
        opened = connection.exec_driver_sql("PRAGMA database_list").one().file
    assert opened == str(sqlite_file(uri)) == str(file)
