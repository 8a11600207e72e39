"""What a JVM that serves several builds keeps, and what it must not."""

import json
import os
import re
import signal
import subprocess
import sys

import psutil
import pytest

from cupola.warm.folders import sessions_folder
from warm_sessions import is_alive, pids, wait_until, warm_sessions

pytestmark = pytest.mark.slow

JOB = """
import json, os, time
from pathlib import Path
from pyspark.sql import functions as F
from transforms.api import Output, transform_df
import helper

@transform_df(Output("/out"))
def compute(ctx):
    spark, seen = ctx.spark_session, {{}}
    sc = spark.sparkContext
    in_worker = lambda f: spark.range(1).select(F.udf(lambda _: str(f()))("id")).first()[0]
    {work}
    seen["jvm"] = sc._gateway.proc.pid
    return spark.createDataFrame([(json.dumps(seen),)], "seen string")
"""
LOOK = """
    seen["driver"] = helper.value(), os.environ.get("OLDPWD"), os.environ.get("LEFT"), os.getcwd()
    seen["worker"] = in_worker(lambda: (helper.value(), os.getenv("OLDPWD"), os.getenv("LEFT")))
    seen["file"] = sc._jvm.java.io.File("data.txt").getAbsolutePath()
    seen["left"] = [
        *(t.name for db in ("default", "global_temp") for t in spark.catalog.listTables(db)),
        *(d.name for d in spark.catalog.listDatabases() if d.name != "default"),
        *filter(spark.catalog.functionExists, ["left_udf"]),
        *sc.listFiles,
        *sc._jsc.getPersistentRDDs().keys(),
        *filter(None, [spark.conf.get("left.sql", None), sc.getLocalProperty("left")]),
        *filter(None, [sc._jsc.hadoopConfiguration().get("left.hadoop")]),
        *filter(None, [not spark._jsparkSession.sharedState().cacheManager().isEmpty()]),
    ]
    seen["checkpoints"] = sc.getCheckpointDir()
    seen["log level"] = sc._jvm.org.apache.log4j.LogManager.getRootLogger().getLevel().toString()
    sc._jvm.System.err.println(f"The JVM says {helper.value()}")
"""
LITTER = """
    rows = spark.range(5).cache()
    rows.createTempView("left_view")
    rows.createGlobalTempView("left_global")
    rows.write.saveAsTable("left_table")
    spark.sql("CREATE DATABASE left_database")
    spark.udf.register("left_udf", helper.value)
    spark.conf.set("left.sql", "1")
    sc._jsc.hadoopConfiguration().set("left.hadoop", "1")
    sc.setLocalProperty("left", "1")
    sc.addFile("data.txt")
    sc.broadcast("left " + "broadcast")
    sc.setCheckpointDir("left-checkpoints")
    rows.checkpoint()
    sc.setLogLevel("ERROR")
    os.environ["LEFT"] = "1"
    in_worker(lambda: os.environ.update(LEFT="1"))
    os.chdir("/")
"""
CALL_THE_DRIVER = """
    java, seen["answers"] = sc._jvm.org.apache.spark, {}
    driver = java.rpc.RpcAddress("127.0.0.1", int(sc.getConf().get("spark.driver.port")))
    no_key = sc._jvm.scala.Option.empty()
    for name, conf in {"with the secret": sc._conf._jconf, "without": java.SparkConf()}.items():
        conf = conf.clone().set("spark.authenticate", str(name != "without").lower())
        security = java.SecurityManager(conf, no_key, None)
        client = java.rpc.RpcEnv.create("client", "127.0.0.1", 0, conf, security, True)
        try:
            seen["answers"][name] = bool(client.setupEndpointRef(driver, "HeartbeatReceiver"))
        except Exception:
            seen["answers"][name] = False
        client.shutdown()
"""
WAIT = """
    def wait():
        Path("started").write_text(str(os.getpid()))
        while not Path("go").exists():
            time.sleep(0.05)
    in_worker(wait)
"""


@pytest.fixture(scope="module")
def repo(new_repo):
    with warm_sessions():
        repo = new_repo()
        repo.write("data.txt", "mine")
        yield repo


def write(repo, work="", value=1):
    repo.write("helper.py", f"def value():\n    return {value}")
    repo.write("jobs.py", JOB.format(work=work.strip()))


def seen_by(repo, *arguments, **environment):
    repo.cupola("build", "--force", *arguments, **environment)
    return json.loads(repo.workspace.dataset("/out").pandas()["seen"][0])


def test_nothing_of_one_build_reaches_the_next_in_the_same_jvm(repo):
    write(repo, LOOK + LITTER, value=1)
    first = seen_by(repo, OLDPWD="/first")
    assert first["worker"] == "(1, '/first', None)"

    write(repo, f"{LITTER.strip()}\n    spark.range(1).select('typo')")
    assert "typo" in repo.build(status=1)["/out"]["error"]

    # A job that sets no variable would get another session.
    write(repo, f"{LOOK}    os.environ['UNREAD'] = '1'", value=2)
    second = seen_by(repo, OLDPWD="/second")
    assert "left-checkpoints" not in second.pop("checkpoints")
    assert second == {
        "jvm": first["jvm"],
        "driver": [2, "/second", None, str(repo.root)],
        "worker": "(2, '/second', None)",
        "file": f"{repo.root}/data.txt",
        "left": [],
        "log level": "WARN",
    }
    log = max((repo.root / ".cupola/logs").iterdir()).read_text()
    assert re.findall("The JVM says .", log) == ["The JVM says 2"]
    assert repo.build(CUPOLA_WARM="0", OLDPWD="/second")["/out"]["status"] == "fresh"
    kept = [file for file in sessions_folder().rglob("*") if file.is_file()]
    assert not any(b"left broadcast" in file.read_bytes() for file in kept if file.exists())


def test_the_jvm_listens_only_on_this_machine_and_asks_for_a_secret(repo):
    write(repo, CALL_THE_DRIVER)
    seen = seen_by(repo)
    assert seen["answers"] == {"with the secret": True, "without": False}
    java = psutil.Process(seen["jvm"])
    listening = [each.laddr.ip for each in java.net_connections() if each.status == "LISTEN"]
    assert listening
    assert all(address.endswith("127.0.0.1") for address in listening)


def test_a_changed_jvm_is_not_used_again(repo):
    write(repo, "seen['was'] = sc._jvm.System.setProperty('left', '1')")
    first, second = seen_by(repo), seen_by(repo)
    assert second["was"] is None
    assert not is_alive(first["jvm"])


def test_a_killed_jvm_is_replaced(repo):
    write(repo)
    killed = seen_by(repo)["jvm"]
    os.kill(killed, signal.SIGKILL)
    assert seen_by(repo)["jvm"] != killed


@pytest.mark.parametrize(("sent", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_an_interrupted_build_leaves_no_task_running(repo, sent, status):
    write(repo, WAIT)
    started = repo.root / "started"
    started.unlink(missing_ok=True)
    with repo.start("build", "--force") as build:
        task = int(wait_until(lambda: started.exists() and started.read_text()))
        processes = [task, *(each.pid for each in psutil.Process(task).parents()[:3])]
        assert processes[-1] in pids("spark")
        build.send_signal(sent)
        assert build.wait() == status
    wait_until(lambda: not any(map(is_alive, processes)))


def test_two_builds_run_at_once(repo):
    write(repo, f"if ctx.fallback_branches == []:{WAIT.replace('    ', '        ')}")
    (repo.root / "started").unlink(missing_ok=True)
    with repo.start("build", "--force") as first:
        try:
            wait_until((repo.root / "started").exists)
            assert repo.build("--force", "--branch", "other")["/out"]["status"] == "built"
        finally:
            (repo.root / "go").touch()
        assert first.wait() == 0


def test_test_runs_share_a_jvm_and_nothing_else(repo, tmp_path):
    (tmp_path / "test_it.py").write_text(
        "import helper\n"
        "from pyspark.sql import functions as F\n"
        "def test_it(spark_session):\n"
        "    spark_session.range(1).write.saveAsTable('left_table')\n"
        "    [row] = spark_session.table('left_table').select(F.udf(helper.value)()).collect()\n"
        "    print('saw', row[0], spark_session._jvm.ProcessHandle.current().pid())\n"
    )
    seen = []
    for value in ("one", "other"):
        (tmp_path / "helper.py").write_text(f"def value():\n    return {value!r}")
        command = [sys.executable, "-m", "pytest", "-s", "-p", "cupola.testing.plugin"]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        seen += re.findall(r"saw (\w+) (\d+)", done.stdout)
    assert seen == [("one", seen[0][1]), ("other", seen[0][1])]
