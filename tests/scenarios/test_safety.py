"""Names stay inside the workspace, secrets stay out of it, and nothing leaves the machine."""

import time
from ast import literal_eval
from contextlib import suppress
from ipaddress import ip_address
from itertools import product

import pandas as pd
import psutil
import pytest

from cupola import CupolaError, train, tune
from cupola.cli.inspect import profiles
from cupola.engine.dependencies.spark_workers import DAEMON_MODULE
from cupola.mlflow_sync import sync_models
from cupola_adapters.scorer import MAX_MODEL_BYTES, Scorer
from palantir_models.transforms import ModelOutput
from postgres import PASSWORD
from stamped import write_repository
from support import ABC, free_port, noisy_rows
from transforms.api import Output, transform


def test_no_name_reaches_outside_the_workspace(workspace, tmp_path):
    # Five levels up from any folder that Cupola makes is still inside tmp_path.
    deep = type(workspace)(tmp_path / "1/2/3/4/5/6/w", workspace._spark, tmp_path)
    for name in ("../../../../../escape", str(tmp_path / "absolute"), "..", "a/../../b\\c"):

        @transform(out=Output(name), model=ModelOutput(f"{name}/model"))
        def write(ctx, out, model, name=name):
            frame = ctx.spark_session.createDataFrame([(name, 1)], [name, "x"])
            out.write_dataframe(frame, partition_cols=[name])
            experiment = model.create_experiment(name)
            experiment.log_params({name: "x" * 7000, "a/b": 1, "a_b": 2, "n" * 300: 3})
            model.publish(train(noisy_rows(), "y", features=ABC, rounds=1), experiment=experiment)

        deep.on(name).build(write)
        assert deep.on(name).dataset(name).pandas()[name].tolist() == [name]
    sync_models(deep)
    deep.put_files("/files", {str(tmp_path / "absolute.txt"): "text"})
    with pytest.raises(CupolaError, match="not a file inside"):
        deep.put_files("/files", {"a/../../../escape.txt": "text"})
    outside = [f for f in tmp_path.rglob("*") if not f.is_relative_to(deep.path)]
    assert sorted(outside) == sorted(deep.path.parents[:6])


@pytest.mark.slow
@pytest.mark.parametrize("tracking", ["server", "dead server", "dead database"])
def test_credentials_are_in_no_output_and_no_file(repo, postgres, monkeypatch, tracking):
    import psycopg

    url, dead = postgres.new_database(), f"me:{PASSWORD}@127.0.0.1:{free_port()}"
    stores = {
        "server": postgres.new_database().replace("postgresql", "postgresql+psycopg"),
        "dead server": f"http://{dead}",
        "dead database": f"postgresql+psycopg://{dead}/mlflow",
    }
    monkeypatch.setenv("CUPOLA_CATALOG_URL", url)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", stores[tracking])
    write_repository(repo).write(
        "careless.py",
        """
        import os
        from transforms.api import Output, StringParam, transform

        @transform.using(out=Output("/told"), url=StringParam(""))
        def told(out, url): ...

        @transform.using(out=Output("/failing"))
        def failing(out):
            raise OSError(f"cannot reach {os.environ['CUPOLA_CATALOG_URL']}")
        """,
    )
    started = time.monotonic()
    runs = [repo.cupola("build", "--param", f"url={url}", status=1)]
    assert time.monotonic() - started < 90  # MLflow by itself would retry for longer.
    assert ("MLflow was not updated" in runs[0].stdout) == tracking.startswith("dead")
    commands = ["show /model", "show /told --json", "log", "graph --json", "report", "gc"]
    runs += [repo.cupola(*command.split()) for command in commands]
    with psycopg.connect(url) as database:
        stored = [database.execute(f"TABLE {t}").fetchall() for t in ("jobs", "registrations")]
    files = [file.read_bytes() for file in repo.workspace.path.rglob("*") if file.is_file()]
    runs_said = [run.stdout + run.stderr for run in runs]
    assert ":(hidden)@127.0.0.1" in runs[0].stdout
    assert PASSWORD not in repr([runs_said, stored, files])


@pytest.mark.slow
def test_a_profiles_secret_takes_effect_and_is_on_no_command_line(repo):
    repo.write(
        "profiles/own.toml",
        r"""
        [LOGIN]
        hadoop.fs.s3a.secret.key = 'made-up-1 =\#é'
        driver.extraJavaOptions = '-Ddb.password="made-up-2 x" -Dmode=fast'
        """,
    )
    defaults = repo.write("../conf/spark-defaults.conf", "spark.from.defaults yes")
    repo.write(
        "jobs.py",
        """
        import psutil
        from transforms.api import Output, configure, transform_df

        @configure(profile=["LOGIN"])
        @transform_df(Output("/seen"))
        def seen(ctx):
            context = ctx.spark_session.sparkContext
            seen = [
                context._jsc.hadoopConfiguration().get("fs.s3a.secret.key"),
                *map(context._jvm.System.getProperty, ["db.password", "mode"]),
                context.getConf().get("spark.from.defaults"),
                " ".join(psutil.Process(context._jvm.ProcessHandle.current().pid()).cmdline()),
            ]
            return ctx.spark_session.range(1).selectExpr(f"'{repr(seen).encode().hex()}' AS seen")
        """,
    )
    repo.build(SPARK_CONF_DIR=str(defaults.parent))
    seen = bytes.fromhex(repo.workspace.dataset("/seen").pandas()["seen"][0]).decode()
    *values, command_line = literal_eval(seen)
    assert values == [r"made-up-1 =\#é", "made-up-2 x", "fast", "yes"]
    assert "-Xmx" in command_line
    assert "made-up" not in command_line


def test_commands_print_no_secret_and_no_escape_code(repo, capsys):
    repo.write("profiles/own.toml", '[LOGIN]\nhadoop.fs.s3a.secret.key = "made-up-1"')
    for names, as_json in product([None, ["LOGIN"]], [False, True]):
        profiles(names, repo.root, as_json)
        assert "(hidden)" in (printed := capsys.readouterr().out)
        assert "made-up" not in printed

    repo.write(
        "jobs.py",
        r"""
        from transforms.api import Output, transform
        print("loading\x1b[2J")

        @transform.using(out=Output("/out\x1b[2J"))
        def fail(out):
            print("running\x1b[2J", "password=made-up-1")
            raise ValueError("failing\x1b[2J")
        """,
    )
    for environment in ({}, {"FORCE_COLOR": "1", "TERM": "xterm"}):
        done = repo.cupola("build", status=1, **environment)
        printed = done.stdout + done.stderr
        assert "made-up" not in printed
        assert ("\x1b[" in printed) == bool(environment)  # Cupola's own colours.
        assert "\x1b[2J" not in printed
        assert all(
            rf"{word}\x1b[2J" in printed for word in ("loading", "/out", "running", "failing")
        )


# It notes and refuses a look-up or a connection, so nothing is sent even if the test fails.
GUARD = """
    import os, socket, sys

    def guard(event, arguments):
        if event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
            host = arguments[1][0]
        elif event in ("socket.getaddrinfo", "socket.gethostbyname"):
            host = arguments[0]
        else:
            return
        with open(os.environ["HOSTS_FILE"], "a") as hosts:
            print(host, file=hosts)
        if host not in ("127.0.0.1", "localhost", "::1"):
            raise OSError("refused by the test")

    sys.addaudithook(guard)
"""


@pytest.mark.slow
@pytest.mark.parametrize("workers", [1, 2])
def test_a_local_build_stays_on_loopback(repo, monkeypatch, workers):
    for quieting in ("CI", "GITHUB_ACTIONS", "PYTEST_CURRENT_TEST", "MLFLOW_DISABLE_TELEMETRY"):
        monkeypatch.delenv(quieting, raising=False)
    guard = repo.write("../guard/sitecustomize.py", GUARD)
    env = {"PYTHONPATH": str(guard.parent), "HOSTS_FILE": str(guard.with_name("hosts"))}
    noisy_rows(20_000).to_parquet(rows := guard.with_name("rows.parquet"))
    repo.write(
        "jobs.py",
        f"""
        from cupola import train, tune
        from palantir_models.transforms import ModelOutput
        from transforms.api import Input, configure, transform

        @configure(profile=["KUBERNETES_OPEN_PORTS_ALL", "NUM_EXECUTORS_2"])
        @transform(rows=Input("/rows"), model=ModelOutput("/model"))
        def fit(rows, model):
            tune(rows, "y", dict(max_depth=[1, 2]), experiment="search", where="executors")
            model.publish(train(rows, "y", workers={workers}, rounds=500))
        """,
    )
    repo.cupola("import", rows, "/rows", **env)
    listening, reached = set(), set()
    with repo.start("build", **env) as build:
        while build.poll() is None:
            with suppress(psutil.Error):
                for process in [root := psutil.Process(build.pid), *root.children(recursive=True)]:
                    for link in process.net_connections("inet"):
                        if link.status == psutil.CONN_LISTEN:
                            is_task = DAEMON_MODULE in process.cmdline()
                            listening.add(("task" if is_task else process.name(), link.laddr.ip))
                        reached.update(link.raddr[:1])
            time.sleep(0.05)
        assert build.returncode == 0, build.stdout.read()
    repo.cupola("report", **env)

    def is_loopback(host):
        return host == "localhost" or ip_address(host.removeprefix("::ffff:")).is_loopback

    assert {name[:4] for name, _ in listening} == {"java", "pyth", "task"}
    # XGBoost has no setting for the address on which its workers await each other.
    assert {name for name, host in listening if not is_loopback(host)} <= (
        {"task"} if workers > 1 else set()
    )
    asked = set(guard.with_name("hosts").read_text().split())
    assert asked
    assert [host for host in asked | reached if not is_loopback(host)] == []


def test_past_a_limit_the_refusal_names_it():
    rows = noisy_rows(2002)
    wide = pd.DataFrame(0.0, range(2), list(map(str, range(20_002))))
    grid = {name: list(range(1, 51)) for name in ("max_depth", "max_leaves", "min_child_weight")}
    spec = train(rows, "y", rounds=1).scorer.spec
    for limit, attempt in {
        "20,000": lambda: train(wide, "0"),
        "1,000": lambda: train(rows.astype({"id": str}), "id"),
        "1 to 100,000": lambda: train(rows, "y", max_categories=100_001),
        "is 100,000": lambda: tune(rows, "y", grid),
        "2 GB": lambda: Scorer(spec, bytes(MAX_MODEL_BYTES + 1)),
    }.items():
        with pytest.raises(CupolaError, match=limit):
            attempt()
