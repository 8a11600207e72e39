"""A driver, a standalone master and two workers, each on a host of its own.

The workers' Python has the libraries but not Cupola, and they cannot see the driver's files.
"""

import json
import os
import re
import shutil
import sys
import sysconfig
import tempfile
import venv
from collections import defaultdict
from importlib.util import find_spec
from pathlib import Path
from textwrap import dedent
from urllib.parse import urlsplit

import mlflow
import pandas as pd
import pyarrow as pa
import pyspark
import pytest
import xgboost
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from sklearn.metrics import roc_auc_score

from cupola import Workspace, train
from flights.features import FEATURES, WEATHER
from hosts import separate_hosts
from postgres import PASSWORD
from support import free_port, noisy_rows, serving

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
SPARK_HOME = Path(pyspark.__file__).resolve().parent
LIBRARIES = {SPARK_HOME.parent, Path(sysconfig.get_path("purelib")).resolve()}
MASTER = "spark://spark-master:7077"
GPU_OF = {"worker-1": "3", "worker-2": "5"}

# These join the flights pipeline.
MORE_JOBS = """
    from palantir_models.transforms import ModelInput, ModelOutput
    from transforms import expectations as E
    from transforms.api import Check, Input, Output, transform

    from cupola import score
    from flights.adapter import Doubler

    CHECKS = [
        Check(E.col("distance").lt(2000), "near", "WARN"),
        Check(E.group_by("date", "dest").is_unique(), "daily", "WARN"),
        Check(E.col("flight").is_in_foreign_col(E.dataset_ref("past").col("flight")),
              "known", "WARN"),
    ]


    @transform.using(model=ModelOutput("/own"))
    def publish_own(model):
        model.publish(Doubler())


    @transform(
        rows=Input("/flights/test", checks=CHECKS),
        past=Input("/flights/train"),
        model=ModelInput("/flights/model_with_routes"),
        own=ModelInput("/own"),
        direct=Output("/direct"), general=Output("/general"), doubled=Output("/doubled"),
    )
    def predict(rows, past, model, own, direct, general, doubled):
        score(rows, model, into=direct)
        score(rows.dataframe().where("distance > 0"), model, into=general)
        doubled.write_dataframe(score(rows, own))
"""
ADAPTER = """
    import palantir_models as pm

    class Doubler(pm.ModelAdapter):
        @classmethod
        def api(cls):
            return {"df": pm.Pandas()}, {"out": pm.Pandas()}

        def predict(self, df):
            return df[["distance"]].assign(twice=2 * df["distance"])
"""


def python_without_cupola(folder):
    """A path in a .pth file is not searched for other .pth files, such as Cupola's."""
    venv.create(folder, symlinks=True)
    [packages] = folder.glob("lib/python*/site-packages")
    (packages / "libraries.pth").write_text("\n".join(map(str, LIBRARIES)))
    return folder / "bin/python", packages


class Cluster:
    def __init__(self, hosts, store, folder):
        master, self.driver, *self.workers = hosts
        self.software, self.events, conf = (folder / name for name in ("opt", "events", "conf"))
        self.shared_disk = folder / "shared"
        for each in (self.software, self.events, conf, self.shared_disk):
            each.mkdir()
        self.python, _ = python_without_cupola(self.software / "python")
        self.store = {host.name: host.tunnel(store.port) for host in hosts}
        java = Path(os.environ.get("JAVA_HOME") or Path(shutil.which("java")).resolve().parents[1])

        def environment(host):
            return store.environment | {
                "AWS_ENDPOINT_URL": self.store[host.name].endpoint,
                "JAVA_HOME": str(java.resolve()),
                "SPARK_HOME": str(SPARK_HOME),
                "OMP_WAIT_POLICY": "passive",
            }

        self.worker_env = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "SPARK_DAEMON_MEMORY": "256m"}
        private = [ROOT, Path.home(), Path(tempfile.gettempdir()), folder]
        private += map(Path, ["/tmp", "/var/tmp", "/dev/shm"])
        installed = [*LIBRARIES, Path(sys.base_prefix), java, self.software, self.shared_disk]

        def start(host, kind, *args, options):
            host.hide(private, but=installed)
            env = self.worker_env | environment(host)
            env["SPARK_DAEMON_JAVA_OPTS"] = f"-XX:TieredStopAtLevel=1 {options}"
            main = f"org.apache.spark.deploy.{kind.lower()}.{kind}"
            return host.start("bash", SPARK_HOME / "bin/spark-class", main, *args, env=env)

        start(master, "Master", options="-Dspark.master.rest.enabled=false")("ALIVE")
        starting = []
        for worker in self.workers:
            script = self.software / f"{worker.name}.sh"
            found = json.dumps({"name": "gpu", "addresses": [GPU_OF[worker.name]]})
            script.write_text(f"#!/bin/sh\necho '{found}'\n")
            script.chmod(0o755)
            gpu = "-Dspark.worker.resource.gpu"
            args = ["-c", "1", "-m", "1g", "-d", "/tmp/work", "--host", worker.name, MASTER]
            options = f"{gpu}.amount=1 {gpu}.discoveryScript={script}"
            starting.append(start(worker, "Worker", *args, options=options))
        for wait_for in starting:
            wait_for("Successfully registered")

        settings = {
            "spark.cupola.checks.maxRowsOnDriver": 1000,
            "spark.eventLog.enabled": "true",
            "spark.eventLog.dir": self.events,
            "spark.eventLog.compress": "false",
            "spark.eventLog.rolling.enabled": "false",
            # The rest make short jobs cheap, and let both workers have a share of each.
            "spark.scheduler.minRegisteredResourcesRatio": 1,
            "spark.cores.max": 2,
            "spark.sql.shuffle.partitions": 2,
            "spark.ui.enabled": "false",
            "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1",
            "spark.executor.extraJavaOptions": "-XX:TieredStopAtLevel=1",
        }
        (conf / "spark-defaults.conf").write_text(
            "".join(f"{k} {v}\n" for k, v in settings.items())
        )
        self.driver_env = {k: v for k, v in os.environ.items() if k != "SPARK_LOCAL_IP"} | {
            **environment(self.driver),
            "PATH": f"{Path(sys.executable).parent}:{SPARK_HOME}/bin:{os.environ['PATH']}",
            "SPARK_CONF_DIR": str(conf),
            "PYSPARK_PYTHON": str(self.python),
            "PYSPARK_DRIVER_PYTHON": sys.executable,
        }

    def build(self, repo, *args, status=0, **env):
        """The jobs of a build, by first output."""
        command = repo.command("build", "--json", "--master", MASTER, *args)
        done = self.driver.run(*command, env=self.driver_env | env, status=status)
        return {job["outputs"][0]: job for job in json.loads(done.stdout)["jobs"]}

    def hosts_of_tasks(self):
        """For each application's name, and each job's description, where tasks succeeded."""
        hosts = defaultdict(set)
        for log in self.events.glob("app*"):
            application, descriptions = None, {}
            for event in map(json.loads, log.read_text().splitlines()):
                application = event.get("App Name", application)
                if event["Event"] == "SparkListenerJobStart":
                    description = event["Properties"].get("spark.job.description")
                    descriptions |= dict.fromkeys(event["Stage IDs"], description)
                elif event.get("Task End Reason", {}).get("Reason") == "Success":
                    for name in (application, descriptions[event["Stage ID"]]):
                        hosts[name].add(event["Task Info"]["Host"])
        return hosts


@pytest.fixture(scope="module")
def cluster(object_store, tmp_path_factory):
    with separate_hosts("spark-master", "laptop", *GPU_OF) as hosts:
        yield Cluster(hosts, object_store, tmp_path_factory.mktemp("cluster").resolve())


@pytest.fixture(scope="module")
def mlflow_port(tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("mlflow"), free_port()
    command = [sys.executable, "-m", "mlflow", "server", "--port", str(port), "--workers", "1"]
    command += ["--backend-store-uri", f"sqlite:///{folder}/mlflow.db"]
    with (
        (folder / "log").open("w") as log,
        serving(command, port, log=log, cwd=folder, MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false"),
    ):
        yield port


def small_flights_repository(repo):
    shutil.copytree(ROOT / "transforms-python", repo.root / "transforms-python")
    datasets = "transforms-python/src/flights/datasets"
    for name, old, new in [
        ("raw", '("flights.csv.zip")', '("flights.csv.zip")[::20]'),
        ("train_direct", "time_budget=10", "trials=2, rounds=20"),
    ]:
        source = (repo.root / datasets / f"{name}.py").read_text()
        assert old in source
        repo.write(f"{datasets}/{name}.py", source.replace(old, new))
    # The cluster is set up in this way already, so all jobs can share one set of executors.
    repo.write("profiles/own.toml", "[NUM_EXECUTORS_2]\n[DYNAMIC_ALLOCATION_DISABLED]")
    repo.write(f"{datasets}/more.py", MORE_JOBS)
    repo.write(f"{datasets}/../adapter.py", ADAPTER)
    return repo


@pytest.fixture(scope="module")
def team(cluster, new_repo, object_store, postgres, mlflow_port):
    """Follows the guide, and gives the repository and the workspace that result."""
    repo = small_flights_repository(new_repo())
    bucket, catalog = object_store.new_prefix(), postgres.new_database()
    database = urlsplit(catalog)
    tunnel = cluster.driver.tunnel(database.port).server_address[1]
    guide = (ROOT / "docs/team.md").read_text()
    for example, real in {
        "s3://team-bucket/flights": bucket,
        "db.example/flights": f"127.0.0.1:{tunnel}{database.path}",
        "https://mlflow.example": cluster.driver.tunnel(mlflow_port).endpoint,
    }.items():
        guide = guide.replace(example, real)
    repo.write("retrain.py", re.search(r"```python\n(.*?)```", guide, re.S)[1])

    script = "".join(re.findall(r"```sh\n(.*?)```", guide, re.S))
    script = re.sub(r"(?m)^(.*)\n# > (.*)", r"\1 | tee printed; grep -q '\2' printed", script)
    env = cluster.driver_env | {"PGPASSWORD": PASSWORD, "TMPDIR": str(repo.root.parent)}
    cluster.driver.run("bash", "-exo", "pipefail", "-c", script, env=env, cwd=repo.root)
    with pytest.MonkeyPatch.context() as patch:
        for name, value in object_store.environment.items():
            patch.setenv(name, value)
        yield repo, Workspace(repo.root.parent / "reader", catalog_url=catalog, storage=bucket)


def test_the_workers_see_none_of_the_drivers_files(cluster, repo):
    home = Path(find_spec("cupola").origin)
    files = [repo.write("jobs.py", ""), ROOT / "pyproject.toml", cluster.events]
    code = f"""
        import importlib.util, os
        print([path for path in {list(map(str, files))} if os.path.exists(path)])
        print(importlib.util.find_spec("cupola"), os.path.exists({str(home)!r}))
        print(os.path.exists(os.path.expanduser("~/.cache")), os.path.exists("/proc/{os.getpid()}"))
    """
    for worker in cluster.workers:
        seen = worker.run(cluster.python, "-c", dedent(code), env=cluster.worker_env).stdout
        assert seen.split() == ["[]", "None", "False", "False", "False"]


def test_both_workers_ran_tasks_and_used_the_bucket(cluster, team):
    hosts = cluster.hosts_of_tasks()
    for name in ("cupola", "retrain.py", "The checks of /flights/clean"):
        assert hosts[name] == set(GPU_OF), name
    for worker in GPU_OF:
        assert {"GET", "PUT"} <= {method for method, _ in cluster.store[worker].requests}


def test_neither_the_move_nor_another_machine_built_anything_again(team):
    _, workspace = team
    assert {head.version.number for head in workspace.catalog.heads().values()} == {1}


def test_the_tables_are_those_that_pandas_makes(team):
    _, workspace = team
    flights, weather, clean, past, recent = (
        workspace.dataset(f"/flights/{name}").pandas()
        for name in ("raw/flights", "raw/weather", "clean", "train", "test")
    )
    hour = ["origin", "time_hour"]
    weather = weather.assign(time_hour=weather["time_hour"] + pd.Timedelta(hours=1))
    expected = (
        flights.assign(departures_in_hour=flights.groupby(hour)["flight"].transform("size"))
        .dropna(subset="arr_delay")
        .merge(weather[hour + WEATHER], "left", hour)
    )
    expected["late"] = (expected["arr_delay"] > 15).astype(int)
    expected["weekday"] = pd.to_datetime(expected[["year", "month", "day"]]).dt.weekday
    columns = ["carrier", "flight", "origin", "dest", *FEATURES, "late"]

    def in_order(rows):
        return rows[columns].sort_values(columns, ignore_index=True)

    assert len(clean) > 15_000
    assert_frame_equal(in_order(clean), in_order(expected), check_dtype=False)
    for part, rows in ((past, "month < 10"), (recent, "month >= 10")):
        assert_frame_equal(in_order(part), in_order(expected.query(rows)), check_dtype=False)


def test_the_scores_are_those_of_the_library_and_of_one_process(team):
    repo, workspace = team
    scored, recent = (workspace.dataset(f"/flights/{n}").pandas() for n in ("scored", "test"))
    native = workspace.model("/flights/model").booster.predict(
        xgboost.DMatrix(scored[FEATURES].astype(float)), validate_features=False
    )
    assert len(scored) == len(recent)
    assert_allclose(scored["probability_1"], native, atol=1e-6)
    [aucs] = pd.read_csv(repo.root / "comparison.csv").to_dict("records")
    assert aucs["sparkxgb_auc"] == pytest.approx(roc_auc_score(scored["late"], native), abs=1e-4)
    assert min(aucs.values()) > 0.58

    model = workspace.model("/flights/model_with_routes")
    for name in ("/direct", "/general"):
        rows = workspace.dataset(name).pandas()
        assert sorted(rows["flight"]) == sorted(recent["flight"])
        expected = model.predict(rows[recent.columns])["probability_1"]
        assert_allclose(rows["probability_1"], expected, atol=1e-6)
    assert sorted(workspace.dataset("/doubled").pandas()["twice"]) == sorted(2 * recent["distance"])


def test_checks_on_the_executors_count_what_pandas_counts(cluster, team):
    _, workspace = team
    past, recent = (workspace.dataset(f"/flights/{n}").pandas() for n in ("train", "test"))
    expected = [
        f"{(recent['distance'] >= 2000).sum():,} row(s)",
        f"{(recent.groupby(['date', 'dest']).size() > 1).sum():,} group(s)",
        f"{(~recent['flight'].isin(past['flight'])).sum():,} row(s)",
    ]
    job = workspace.catalog.job(workspace.find_version("/direct").job_id)
    assert [check["evidence"].partition(" fail")[0] for check in job.metadata.checks] == expected
    assert cluster.hosts_of_tasks()["The checks of /flights/test"] == set(GPU_OF)


def test_the_submitted_scripts_model_is_in_mlflow(team, mlflow_port, request):
    _, workspace = team
    recent, model = (
        workspace.dataset("/flights/test").pandas(),
        workspace.model("/flights/model_retrained"),
    )
    assert model.training.params["workers"] == "2"
    request.addfinalizer(lambda: mlflow.set_tracking_uri(None))
    mlflow.set_tracking_uri(f"http://127.0.0.1:{mlflow_port}")
    served = mlflow.pyfunc.load_model("models:/flights.model_retrained/1")
    scores = served.predict(recent[model.features])["probability_1"]
    assert_allclose(scores, model.predict(recent)["probability_1"])
    assert roc_auc_score(recent["late"], scores) > 0.58


ON_A_SHARED_DISK = """
    from palantir_models.transforms import ModelInput
    from pyspark import TaskContext
    from transforms.api import Input, Output, configure, transform, transform_df

    from cupola import score
    from cupola.spark.executors import run_tasks


    @configure(profile=["NUM_EXECUTORS_2", "SMALL", "EXECUTOR_GPU_ENABLED"])
    @transform_df(Output("/executors"))
    def executors(ctx):
        def look(_):
            import platform, cupola, psutil

            jvm = next(p for p in psutil.Process().parents() if p.name() == "java")
            heap = next(a for a in jvm.cmdline() if a.startswith("-Xmx"))
            gpu = TaskContext.get().resources()["gpu"].addresses[0]
            return platform.node(), heap, gpu, cupola.__file__

        rows = run_tasks(ctx.spark_session, look, range(2), barrier=True)
        schema = "host string, heap string, gpu string, home string"
        return ctx.spark_session.createDataFrame(rows, schema)


    @transform(rows=Input("/rows"), model=ModelInput("/model"), out=Output("/scored"))
    def predict(rows, model, out):
        score(rows, model, into=out)
"""


def test_on_a_shared_disk_each_profile_gets_the_cluster_in_turn(cluster, repo):
    repo.write("profiles/own.toml", '[SMALL]\nexecutor.memory = "800m"\nexecutor.cores = 1')
    repo.write("jobs.py", ON_A_SHARED_DISK)
    workspace, rows = Workspace(cluster.shared_disk / "workspace"), noisy_rows()
    model = train(rows, "binary", features=["a", "b"], rounds=2)
    workspace.write("/rows", pa.table(rows).to_reader())
    workspace.publish("/model", model)

    built = cluster.build(repo, "--jobs", 2, CUPOLA_WORKSPACE=str(workspace.path))

    first, second = sorted(built.values(), key=lambda job: job["started"])
    assert first["started"] + first["seconds"] <= second["started"] + 0.01
    seen = workspace.dataset("/executors").pandas()
    assert (set(seen["heap"]), dict(seen[["host", "gpu"]].values)) == ({"-Xmx800M"}, GPU_OF)
    assert seen["home"].str.contains(".zip/", regex=False).all()
    scored = workspace.dataset("/scored").pandas()
    assert_allclose(scored["probability_1"], model.predict(rows)["probability_1"], atol=1e-6)


def test_executors_that_lack_a_library_or_a_folder(cluster, tmp_path):
    """Checks then stay on the driver, and other work is refused."""
    python, packages = python_without_cupola(cluster.software / "older")
    for name, version in {"xgboost": "1.7.6", "duckdb": "0.9.0"}.items():
        (packages / f"{name}-{version}.dist-info").mkdir()
        metadata = f"Name: {name}\nVersion: {version}\n"
        (packages / f"{name}-{version}.dist-info/METADATA").write_text(metadata)
    files = [folder / "rows.parquet" for folder in (tmp_path, cluster.shared_disk)]
    for file in files:
        pd.DataFrame({"id": [7, *range(2000)]}).to_parquet(file)
    code = """
        import sys
        from pathlib import Path
        from pyspark.sql import SparkSession
        from cupola import CupolaError
        from cupola.data.dataset_view import DatasetView
        from cupola.engine.checks.evaluator import run_checks
        from cupola.spark.executors import check_visible, prepare_executors
        from transforms import expectations as E
        from transforms.api import Check

        spark = SparkSession.builder.master(sys.argv[1]).getOrCreate()
        for file in sys.argv[2:]:
            views = {"rows": DatasetView.of_files([file])}
            print(run_checks([Check(E.primary_key("id"), "key")], "/rows", "rows", views, spark))
        for attempt in (lambda: check_visible(spark, Path.cwd()), lambda: prepare_executors(spark)):
            try:
                attempt()
            except CupolaError as error:
                print(error)
    """
    env = cluster.driver_env | {"PYSPARK_PYTHON": str(python)}
    command = [sys.executable, "-c", dedent(code), MASTER, *files]
    done = cluster.driver.run(*command, env=env, cwd=tmp_path)
    assert done.stdout.count("id=7, count=2") == 2
    assert f"run on the driver, since the executors cannot read {files[0]}" in done.stderr
    assert "run on the driver, since the executors lack DuckDB" in done.stderr
    assert f"on worker-1, worker-2 cannot see {tmp_path}." in done.stdout
    assert "xgboost 1.7.6 (the driver has" in done.stdout
