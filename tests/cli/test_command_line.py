"""Whole repositories, built as a user builds them: real child processes, JVMs and MLflow."""

import json
import signal
import sqlite3
from contextlib import closing

import pandas as pd
import psutil
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

from cupola import Workspace
from support import ABC, noisy_rows, run_python

NO_JAVA = {"JAVA_HOME": "/nowhere"}
PACKAGE = "transforms-python/src/myproject"

GUIDE = """
    import palantir_models as pm
    import xgboost
    from palantir_models_serializers import XGBoostSerializer
    from transforms.api import Output, configure, transform, transform_df
    from transforms.api.schema import Input, ModelInput, ModelOutput
    from xgboost.spark import SparkXGBClassifier

    from cupola import BoosterModelAdapter
    from myproject.settings import COLUMNS, ROUNDS


    class GuideAdapter(pm.ModelAdapter):
        @pm.auto_serialize(model=XGBoostSerializer())
        def __init__(self, booster):
            self.booster = booster

        @classmethod
        def api(cls):
            return {"df_in": pm.Pandas()}, {"df_out": pm.Pandas()}

        def predict(self, df_in):
            return df_in.assign(p=self.booster.predict(xgboost.DMatrix(df_in[COLUMNS])))


    @configure(profile=["KUBERNETES_OPEN_PORTS_ALL", "NUM_EXECUTORS_2"])
    @transform(
        rows=Input(path="/My Project/rows"),
        own=ModelOutput(path="/My Project/own"),
        ours=ModelOutput("/census/model"),
    )
    def fit(rows, own, ours):
        estimator = SparkXGBClassifier(
            features_col=COLUMNS, label_col="binary", num_workers=2, n_estimators=ROUNDS
        )
        booster = estimator.fit(rows).get_booster()
        own.publish(model_adapter=GuideAdapter(booster))
        experiment = ours.create_experiment("first try")
        experiment.log_params({"depth": 6, "long": "x" * 7000})
        experiment.log_metric("loss", 0.5)
        experiment.log_metric("loss", 0.25)
        ours.publish(BoosterModelAdapter(booster), experiment=experiment)
        print("published")


    @transform(rows=Input("/My Project/rows"), own=ModelInput("/My Project/own"), out=Output("/p"))
    def predict(rows, own, out):
        out.write_pandas(own.transform(rows).df_out)
"""


@pytest.fixture(scope="module")
def guide(new_repo):
    """A repository as Foundry's guide to distributed training would have it, built once."""
    repo = new_repo()
    repo.write(f"{PACKAGE}/__init__.py", "")
    repo.write(f"{PACKAGE}/settings.py", f"COLUMNS = {ABC}\nROUNDS = 5\n")
    repo.write(f"{PACKAGE}/datasets/model.py", GUIDE)
    noisy_rows().to_csv(repo.root / "rows.csv", index=False)
    repo.cupola("import", repo.root / "rows.csv", "/My Project/rows")
    repo.first_build = repo.cupola("build").stdout
    return repo


def test_the_guides_repository_builds(guide):
    workspace = Workspace(guide.root / ".cupola")
    ours = workspace.model("/census/model").predict(noisy_rows())
    assert_allclose(workspace.dataset("/p").pandas()["p"], ours["probability_1"], atol=1e-6)
    assert "published" in guide.first_build
    assert "/census/model version 1, models:/census.model/1" in guide.first_build


def test_a_second_build_needs_no_java(guide):
    jobs = guide.build(**NO_JAVA)
    assert [job["status"] for job in jobs.values()] == ["fresh", "fresh"]
    assert jobs["/p"]["rows"] == {"/p": 300}
    assert jobs["/My Project/own"]["metrics"] == {"loss": 0.25}


def test_an_edit_to_a_helper_makes_its_importers_stale_and_a_comment_does_not(guide):
    settings = guide.root / PACKAGE / "settings.py"
    original = settings.read_text()
    try:
        settings.write_text('"""Settings."""\n# A comment.\n' + original)
        assert guide.build("--dry-run")["/p"]["status"] == "fresh"
        settings.write_text(original.replace("5", "6"))
        assert (
            guide.build("--dry-run")["/My Project/own"]["reason"] == "myproject/settings.py changed"
        )
    finally:
        settings.write_text(original)


def test_looking_and_exporting(guide, tmp_path):
    listed = json.loads(guide.cupola("ls", "--json", **NO_JAVA).stdout)
    assert [entry["kind"] for entry in listed] == ["model", "dataset", "model", "dataset"]
    assert "/My Project/rows@1, /My Project/own@1" in guide.cupola("show", "/p@1").stdout
    shown = json.loads(guide.cupola("show", "/p", "--json", "--rows", 2).stdout)
    assert (shown["columns"]["id"], shown["first_rows"]["id"]) == ("long", [0, 1])
    assert len(json.loads(guide.cupola("log", "--json", "--limit", 2).stdout)) == 2
    [_, scoring] = json.loads(guide.cupola("check", "--json").stdout)["jobs"]
    assert scoring["inputs"] == ["/My Project/rows", "/My Project/own"]
    profiles = json.loads(guide.cupola("profiles", "NUM_EXECUTORS_2", "--json").stdout)
    assert profiles["asked"]["spark.executor.instances"] == "2"
    assert "never built" in guide.cupola("log", "/p").stdout
    assert "Did you mean '/census/model'" in guide.cupola("show", "/census/modl", status=1).stderr
    guide.cupola("export", "/My Project/rows", tmp_path / "out.parquet")
    assert_frame_equal(pd.read_parquet(tmp_path / "out.parquet"), noisy_rows())


def test_mlflow_holds_each_model_once_and_it_predicts_the_same(guide, tmp_path):
    with closing(sqlite3.connect(guide.root / ".cupola/catalog.db")) as database, database:
        database.execute("DELETE FROM registrations")  # As after a crash just before this record.
    guide.build(**NO_JAVA)
    code = """
        import json, sys, mlflow, pandas as pd
        mlflow.set_tracking_uri(f"sqlite:///{sys.argv[1]}/.cupola/mlflow/mlflow.db")
        client, rows = mlflow.MlflowClient(), pd.read_csv(f"{sys.argv[1]}/rows.csv")
        versions = {v.tags["cupola.alias"]: v for v in client.search_model_versions()}
        assert len(client.search_model_versions()) == 2
        run = client.get_run(versions["/census/model"].run_id)
        assert (run.info.status, run.info.run_name) == ("FINISHED", "first try")
        assert (run.data.params["depth"], run.data.metrics) == ("6", {"loss": 0.25})
        assert run.data.tags["cupola.inputs"] == "/My Project/rows@1"
        assert mlflow.artifacts.load_text(run.info.artifact_uri + "/params/long.txt") == "x" * 7000
        own = mlflow.pyfunc.load_model(f"models:/{versions['/My Project/own'].name}/1")
        ours = mlflow.pyfunc.load_model("models:/census.model/1")
        scores = own.predict(rows)["p"], ours.predict(rows)["probability_1"]
        print(json.dumps([column.tolist() for column in scores]))
    """
    expected = Workspace(guide.root / ".cupola").dataset("/p").pandas()["p"]
    assert_allclose(json.loads(run_python(code, tmp_path, guide.root)), [expected] * 2, atol=1e-6)
    assert not list(tmp_path.iterdir())


def test_another_tracking_store_is_caught_up_and_a_broken_one_is_reported(guide, tmp_path):
    broken = guide.cupola("build", MLFLOW_TRACKING_URI="nosuch://user:secret@localhost").stdout
    assert "MLflow was not updated" in broken
    assert "secret" not in broken
    guide.cupola("build", MLFLOW_TRACKING_URI=f"sqlite:///{tmp_path}/team.db")
    with closing(sqlite3.connect(tmp_path / "team.db")) as database:
        assert database.execute("SELECT count(*) FROM model_versions").fetchone() == (2,)


@pytest.mark.slow
def test_jvm_profiles_failures_and_crashes_in_one_build(repo):
    repo.write("profiles/own.toml", '[HEAP_700]\ndriver.memory = "700m"')
    repo.write("helpers.py", "def invert(x):\n    return 1 // x\n")
    repo.write(
        "jobs.py",
        """
        import os
        from pyspark.sql import functions as F
        from transforms.api import Input, Output, configure, transform_df
        from helpers import invert

        @configure(profile=["HEAP_700", "ACME_SPECIAL"])
        @transform_df(Output("/heap"))
        def heap(ctx):
            limit = ctx.spark_session._jvm.Runtime.getRuntime().maxMemory()
            return ctx.spark_session.createDataFrame([(limit >> 20,)], "megabytes long")

        @configure(profile="HEAP_700")
        @transform_df(Output("/udf"), rows=Input("/heap"))
        def udf(rows):
            return rows.select(F.udf(invert)(rows.megabytes * 0))

        @transform_df(Output("/crash"))
        def crash():
            os._exit(3)
        """,
    )
    jobs = repo.build(status=1)
    assert 500 < jobs["/heap"]["metrics"]["megabytes"] <= 700
    assert "ACME_SPECIAL is not applied" in jobs["/heap"]["notes"][0]
    assert jobs["/udf"]["error"].startswith("helpers.py:2\n    return 1 // x\nZeroDivisionError")
    assert "ended with status 3" in jobs["/crash"]["error"]
    [log] = (repo.root / ".cupola/logs").iterdir()
    assert "at org.apache.spark" in log.read_text()
    assert len(list((repo.root / ".cupola/data").iterdir())) == 1


def test_a_module_that_does_not_load_is_named_with_its_line(repo):
    repo.write("src/jobs.py", "from transforms.api import Input\n\nimport pandsa\n")
    printed = repo.cupola("check", status=1).stderr
    assert "src/jobs.py:3\n      import pandsa\n  ModuleNotFound" in printed


@pytest.mark.parametrize(
    "stop", [signal.SIGINT, pytest.param(signal.SIGTERM, marks=pytest.mark.slow)]
)
def test_an_interrupt_commits_nothing_and_leaves_no_process(repo, stop):
    repo.write(
        "jobs.py",
        """
        import time
        from transforms.api import Output, transform

        @transform(out=Output("/out"))
        def endless(ctx, out):
            out.write_dataframe(ctx.spark_session.range(1))
            print("written")
            time.sleep(600)
        """,
    )
    with repo.start("build") as build:
        assert any("written" in line for line in build.stdout)
        started = psutil.Process(build.pid).children(recursive=True)
        build.send_signal(stop)
        assert "Traceback" not in build.communicate(timeout=30)[0]
    assert build.returncode == 130
    assert all(p.status() == psutil.STATUS_ZOMBIE for p in psutil.wait_procs(started, 3)[1])
    assert not list((repo.root / ".cupola/data").iterdir())


def test_debug_after_the_command_adds_the_traceback(repo):
    assert "Traceback" not in repo.cupola("show", "/absent", status=1).stderr
    assert "Traceback" in repo.cupola("show", "/absent", "--debug", status=1).stderr
