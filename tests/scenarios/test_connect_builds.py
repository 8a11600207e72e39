"""Builds through a real Spark Connect server, from a client that has no Java."""

import signal
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from support import free_port

pytestmark = pytest.mark.slow

TOKEN = "Zq81hW3kLp02xYv"
NO_JAVA = {"JAVA_HOME": "/nowhere"}
RULES = """
    def grade(number):
        return 1 // (number - 7) if number >= 7 else number + {bonus}
"""
MODEL = """
    import palantir_models as pm
    from palantir_models.transforms import ModelOutput
    from transforms.api import lightweight, transform

    from shop.rules import grade


    class Grader(pm.ModelAdapter):
        @classmethod
        def api(cls):
            return {"df": pm.Pandas()}, {"out": pm.Pandas()}

        def predict(self, df):
            return df.map(grade)


    @lightweight
    @transform(model=ModelOutput("/model"))
    def publish(model):
        model.publish(Grader())
"""
JOBS = """
    import os
    from datetime import datetime

    import pandas as pd
    from palantir_models.transforms import ModelInput
    from pyspark.sql import SparkSession, functions as F
    from transforms.api import Input, Output, configure, transform_df

    from shop.rules import grade


    @configure(profile=["OWN", "EXECUTOR_MEMORY_LARGE"])
    @transform_df(Output("/values"), model=ModelInput("/model", model_version=1))
    def values(ctx, model):
        def graded_by_model(number):
            return int(model.predict(pd.DataFrame({"n": [number]}))["n"][0])

        def home():
            import cupola
            from cupola.data.storage import driver_settings

            return f"{cupola.__file__} {driver_settings.REGION}"

        spark = SparkSession.builder.getOrCreate()
        assert spark is ctx.spark_session
        return spark.createDataFrame([(1, datetime(2024, 6, 1, 9))], "n int, at timestamp").select(
            F.udf(grade, "int")("n").alias("grade"),
            F.udf(graded_by_model, "int")("n").alias("by_model"),
            F.udf(home)().alias("home"),
            F.udf(lambda: os.getppid(), "int")().alias("daemon"),
            F.udf(lambda at: at.hour, "int")("at").alias("hour"),
            F.expr("cast('x' as int)").alias("lenient"),
            F.expr("current_timezone()").alias("zone"),
            F.lit(spark.conf.get("spark.sql.shuffle.partitions")).alias("partitions"),
        )


    @transform_df(Output("/task_error"))
    def task_error(ctx):
        return ctx.spark_session.range(7, 8).select(F.udf(grade, "int")("id").alias("grade"))


    @transform_df(Output("/typo"))
    def typo(ctx):
        rows = ctx.spark_session.range(1).select("idd")
        return rows.limit(1)


    @transform_df(Output("/context"))
    def context(ctx):
        return ctx.spark_session.sparkContext.parallelize([(1,)]).toDF()


    @configure(profile=["EXECUTOR_GPU_ENABLED"])
    @transform_df(Output("/gpu"))
    def gpu(ctx):
        return ctx.spark_session.range(1)


    @configure(profile=["REFUSED"])
    @transform_df(Output("/refused"))
    def refused(ctx):
        return ctx.spark_session.range(1)


    @configure(on_request=True)
    @transform_df(Output("/endless"))
    def endless(ctx):
        mark = __file__ + ".pid"

        def wait():
            import os, pathlib, time

            pathlib.Path(mark).write_text(f"{os.getpid()} ")
            time.sleep(300)

        return ctx.spark_session.range(1).select(F.udf(wait)().alias("never"))
"""
PROFILES = """
    [OWN]
    sql.shuffle.partitions = 3
    [REFUSED]
    sql.codegen.cache.maxEntries = 7
"""


@pytest.fixture(scope="module")
def shop(new_repo):
    repo = new_repo()
    repo.write("profiles/own.toml", PROFILES)
    repo.write("src/shop/rules.py", RULES.format(bonus=10))
    repo.write("src/shop/jobs.py", JOBS)
    repo.write("src/shop/model.py", MODEL)
    repo.build("/model")
    return repo


@pytest.fixture(scope="module")
def built(shop, connect_server):
    url = connect_server.replace("127.0.0.1", "localhost") + f"/;token={TOKEN}"
    return shop.build("--master", url, status=1, AWS_REGION="eu-west-3", **NO_JAVA)


def test_values_are_those_of_a_classic_session(shop, built):
    [row] = shop.workspace.dataset("/values").arrow().to_pylist()
    assert "cupola-packages.zip/cupola/__init__.py eu-west-3" in row.pop("home")
    with suppress(psutil.NoSuchProcess):  # The session's Python processes end with it.
        psutil.Process(row.pop("daemon")).wait(timeout=15)
    assert row.pop("by_model") == 11
    assert row == {"grade": 11, "hour": 9, "lenient": None, "zone": "UTC", "partitions": "3"}
    [note] = built["/values"]["notes"]
    assert note.startswith("EXECUTOR_MEMORY_LARGE: spark.executor.memory, ")
    assert "is not applied through Spark Connect" in note


@pytest.mark.parametrize(
    ("output", "said"),
    [
        ("/task_error", ["src/shop/rules.py:3\n    return 1 //", "\nZeroDivisionError: integer"]),
        ("/typo", ['range(1).select("idd")\nAnalysisException: ', "Did you mean"]),
        ("/context", ["src/shop/jobs.py:", "Spark Connect has no sparkContext"]),
        ("/gpu", ["ask for a GPU, and the Spark Connect server gives its tasks none"]),
        ("/refused", ["does not accept spark.sql.codegen.cache.maxEntries=7"]),
    ],
)
def test_a_failure_names_its_cause(built, output, said):
    error = built[output]["error"]
    assert [text for text in said if text not in error] == [], error
    assert len(error.splitlines()) <= 6, error


def test_the_token_is_stored_nowhere(shop, built):
    files = [file for file in (shop.root / ".cupola").rglob("*") if file.is_file()]
    assert any(file.suffix == ".log" for file in files)
    assert [file for file in files if TOKEN.encode() in file.read_bytes()] == []
    assert TOKEN not in str(built)


def test_edited_code_is_never_stale_on_the_server(shop, built, connect_server):
    shop.write("src/shop/rules.py", RULES.format(bonus=20))
    shop.build("/values", SPARK_REMOTE=connect_server, **NO_JAVA)
    [row] = shop.workspace.dataset("/values").arrow().to_pylist()
    assert (row["grade"], row["by_model"]) == (21, 11)  # The pinned model keeps its own code.
    assert shop.build("/values", **NO_JAVA)["/values"]["status"] == "fresh"


def test_ctrl_c_ends_the_task_on_the_server(shop, connect_server):
    mark = Path(shop.root, "src/shop/jobs.py.pid")
    with shop.start("build", "/endless", "--master", connect_server, **NO_JAVA) as build:
        while not (mark.exists() and mark.read_text().endswith(" ")):
            assert build.poll() is None, build.stdout.read()
            time.sleep(0.1)
        task = psutil.Process(int(mark.read_text()))
        build.send_signal(signal.SIGINT)
        assert "Traceback" not in build.communicate(timeout=30)[0]
    task.wait(timeout=30)


def test_a_server_that_is_not_there_is_named_at_once(shop):
    url, began = f"sc://127.0.0.1:{free_port()}", time.monotonic()
    error = shop.build("/gpu", "--master", url, status=1)["/gpu"]["error"]
    assert error.startswith(f"Cannot use the Spark Connect server at {url} (")
    assert time.monotonic() - began < 60


def test_a_missing_grpcio_is_named(shop, tmp_path, monkeypatch):
    (tmp_path / "grpc.py").write_text("raise ModuleNotFoundError(\"No module named 'grpc'\")")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    error = shop.build("/gpu", "--master", f"sc://127.0.0.1:{free_port()}", status=1)["/gpu"][
        "error"
    ]
    assert "grpcio" in error
    assert 'pip install "pyspark[connect]"' in error
