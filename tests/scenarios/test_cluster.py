"""A real standalone master and two workers, whose Python has the libraries but not Cupola."""

import os
import subprocess
import sys
import sysconfig
import time
import venv
from pathlib import Path

import pyspark
import pytest
from numpy.testing import assert_allclose

from cupola import Workspace
from support import free_port, noisy_rows, run_python

pytestmark = pytest.mark.slow

JOBS = """
    import palantir_models as pm
    from palantir_models.transforms import ModelInput, ModelOutput
    from pyspark import TaskContext
    from transforms.api import Input, Output, configure, transform, transform_df
    from xgboost.spark import SparkXGBClassifier

    from cupola import BoosterModelAdapter, score, split, train, tune
    from shop.adapter import Doubler

    ABC = ["a", "b", "c"]
    TWO = ["KUBERNETES_OPEN_PORTS_ALL", "NUM_EXECUTORS_2", "SMALL"]
    NAMES = ["xgboost", "lightgbm", "sparkxgb", "tuned", "own"]


    @configure(profile=TWO)
    @transform(rows=Input("/rows"), **{name: ModelOutput(f"/{name}") for name in NAMES})
    def fit(rows, own, xgboost, lightgbm, sparkxgb, tuned):
        early, late = split(rows, 0.8, key="id")
        options = {"label": "binary", "features": [*ABC, "kind"], "rounds": 20}
        xgboost.publish(train(rows, workers=2, **options))
        lightgbm.publish(train(early, validation=late, learner="lightgbm", workers=2, **options))
        estimator = SparkXGBClassifier(features_col=ABC, label_col="binary", num_workers=2)
        sparkxgb.publish(BoosterModelAdapter(estimator.fit(rows)))
        tuned.publish(tune(rows.pandas(), space={"max_depth": [1, 3]}, **options).adapter)
        own.publish(Doubler())


    @configure(profile=TWO)
    @transform(
        rows=Input("/rows"), model=ModelInput("/lightgbm"), own=ModelInput("/own"),
        direct=Output("/direct"), general=Output("/general"), doubled=Output("/doubled"),
    )
    def predict(rows, model, own, direct, general, doubled):
        score(rows, model, into=direct)
        score(rows.where("id >= 0"), model, into=general)
        doubled.write_dataframe(score(rows.pandas(), own))


    @configure(profile=["NUM_EXECUTORS_2", "SMALL", "EXECUTOR_GPU_ENABLED"], on_request=True)
    @transform_df(Output("/executors"))
    def executors(ctx):
        def look(_):
            import cupola, psutil

            jvm = next(p for p in psutil.Process().parents() if p.name() == "java")
            heap = next(a for a in jvm.cmdline() if a.startswith("-Xmx"))
            return heap, TaskContext.get().resources()["gpu"].addresses[0], cupola.__file__

        from cupola.ml.resources import task_slots

        task_slots(ctx.spark_session, wait_for=2)
        seen = ctx.spark_session.sparkContext.parallelize(range(2), 2).barrier()
        rows = seen.mapPartitions(lambda part: [look(part)]).collect()
        return ctx.spark_session.createDataFrame(rows, "heap string, gpu string, home string")
"""
ADAPTER = """
    import palantir_models as pm

    class Doubler(pm.ModelAdapter):
        @classmethod
        def api(cls):
            return {"df": pm.Pandas()}, {"out": pm.Pandas()}

        def predict(self, df):
            return df.assign(twice=2 * df["id"])
"""


def python_without_cupola(folder):
    """A path in a .pth file is not searched for other .pth files, such as Cupola's."""
    venv.create(folder, symlinks=True)
    [packages] = folder.glob("lib/python*/site-packages")
    libraries = dict.fromkeys(
        [str(Path(pyspark.__file__).parents[1]), sysconfig.get_path("purelib")]
    )
    (packages / "libraries.pth").write_text("\n".join(libraries))
    return folder / "bin/python", packages


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """The master's URL, and the environment for a driver."""
    folder = tmp_path_factory.mktemp("cluster")
    python, _ = python_without_cupola(folder / "python")
    home = Path(pyspark.__file__).parent
    env = {"SPARK_HOME": str(home), "SPARK_LOCAL_IP": "127.0.0.1", "PYSPARK_PYTHON": str(python)}
    bare = {k: v for k, v in os.environ.items() if k != "PYTHONPATH"} | env
    assert subprocess.run([python, "-c", "import cupola"], env=bare, cwd=folder).returncode
    port = free_port()
    url, started = f"spark://127.0.0.1:{port}", []

    def start(name, kind, args, options, until):
        log = folder / f"{name}.log"
        command = ["bash", home / "bin/spark-class", f"org.apache.spark.deploy.{kind}"]
        command += ["--host", "127.0.0.1", "--webui-port", "0", *args]
        settings = bare | {"SPARK_DAEMON_JAVA_OPTS": options, "SPARK_DAEMON_MEMORY": "256m"}
        with log.open("w") as file:
            started.append(
                subprocess.Popen(command, env=settings, cwd=folder, stdout=file, stderr=file)
            )
        deadline = time.monotonic() + 90
        while until not in log.read_text():
            assert time.monotonic() < deadline, log.read_text()
            time.sleep(0.2)

    try:
        start(
            "master",
            "master.Master",
            ["--port", str(port)],
            "-Dspark.master.rest.enabled=false",
            "ALIVE",
        )
        for gpu in "35":
            script = folder / f"gpu{gpu}.sh"
            script.write_text(f"""#!/bin/sh\necho '{{"name": "gpu", "addresses": ["{gpu}"]}}'\n""")
            script.chmod(0o755)
            resource = "-Dspark.worker.resource.gpu"
            options = f"{resource}.amount=1 {resource}.discoveryScript={script}"
            args = ["-c", "1", "-m", "1g", "-d", folder / f"work{gpu}", url]
            start(f"worker{gpu}", "worker.Worker", args, options, "Successfully registered")
        yield url, env
    finally:
        for process in reversed(started):
            process.terminate()
            process.wait()


@pytest.fixture(scope="module")
def shop(new_repo):
    repo = new_repo()
    repo.write("profiles/own.toml", '[SMALL]\nexecutor.memory = "800m"\nexecutor.cores = 1')
    repo.write("src/shop/adapter.py", ADAPTER)
    repo.write("src/shop/jobs.py", JOBS)
    rows = noisy_rows(3000)
    rows.assign(kind=rows["c"].gt(0).map({True: "p", False: "n"})).to_parquet(
        repo.root / "rows.parquet"
    )
    repo.cupola("import", repo.root / "rows.parquet", "/rows")
    return repo


def test_train_publish_and_score(cluster, shop):
    url, env = cluster
    said = shop.cupola("build", "--master", url, **env).stdout
    assert "each as a Spark task, 2 at once" in said
    workspace = Workspace(shop.root / ".cupola")
    rows = workspace.dataset("/rows").pandas()
    for name in ("xgboost", "lightgbm", "sparkxgb", "tuned"):
        assert (
            workspace.model(f"/{name}").predict(rows)["prediction"] == rows["binary"]
        ).mean() > 0.75
    model = workspace.model("/lightgbm")
    assert model.training.params["workers"] == "2"
    for name in ("/direct", "/general"):
        scored = workspace.dataset(name).pandas().sort_values("id")
        assert_allclose(scored["probability_1"], model.predict(rows)["probability_1"], atol=1e-6)
    assert workspace.dataset("/doubled").pandas().eval("twice == 2 * id").sum() == len(rows)


def test_profiles_and_gpus_reach_the_executors(cluster, shop):
    url, env = cluster
    shop.cupola("build", "/executors", "--master", url, **env)
    seen = Workspace(shop.root / ".cupola").dataset("/executors").pandas()
    assert (set(seen["heap"]), set(seen["gpu"])) == ({"-Xmx800M"}, {"3", "5"})
    assert seen["home"].str.contains("cupola-packages.zip").all()


def test_a_job_with_another_profile_gets_the_cluster_from_the_one_before(cluster, repo):
    url, env = cluster
    sizes = "[A]\nexecutor.memory = '700m'\n[B]\nexecutor.memory = '800m'"
    repo.write("profiles/own.toml", sizes)
    repo.write(
        "jobs.py",
        """
        from transforms.api import Output, configure, transform_df

        def job(profile):
            @configure(profile=profile)
            @transform_df(Output("/" + profile))
            def numbers(ctx):
                return ctx.spark_session.range(10)

            return numbers

        JOBS = [job("A"), job("B")]
        """,
    )
    built = repo.build("--master", url, "--jobs", 2, **env)
    first, second = sorted(built.values(), key=lambda job: job["started"])
    assert first["started"] + first["seconds"] <= second["started"] + 0.01
    assert [repo.workspace.dataset(alias).rows for alias in ("/A", "/B")] == [10, 10]


def test_other_library_versions_are_refused(cluster, shop, tmp_path):
    python, packages = python_without_cupola(tmp_path / "python")
    (packages / "xgboost-1.7.6.dist-info").mkdir()
    (packages / "xgboost-1.7.6.dist-info/METADATA").write_text("Name: xgboost\nVersion: 1.7.6\n")
    url, env = cluster
    env = env | {"PYSPARK_PYTHON": str(python)}
    jobs = shop.build("/executors", "--force", "--master", url, status=1, **env)
    assert "xgboost 1.7.6 (the driver has" in jobs["/executors"]["error"]


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_a_folder_that_executors_cannot_see_is_refused(cluster, tmp_path, monkeypatch):
    url, env = cluster
    for name, value in env.items():
        monkeypatch.setenv(name, value)
    (tmp_path / "data").mkdir()
    code = """
        import sys
        from pyspark.sql import SparkSession
        from cupola import CupolaError
        from cupola.spark.executors import check_visible

        try:  # Each process finds another folder at this path.
            spark = SparkSession.builder.master(sys.argv[1]).getOrCreate()
            check_visible(spark, "/proc/self/cwd/data")
        except CupolaError as error:
            print(error)
    """
    assert "cannot see /proc/self/cwd/data. Mount it" in run_python(code, tmp_path, url)
