"""A Spark Connect server of the tests' own, from the PySpark package, on loopback."""

import sys
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import pyspark
import pytest

from support import free_port, serving


@contextmanager
def spark_connect_server(master="local[2]", settings=None, **env):
    """Yields its URL. It has Spark's stock settings, and `env` for itself and its tasks."""
    if int(pyspark.__version__.split(".")[0]) < 4:
        pytest.skip("PySpark 3's package has no Connect server")
    port, home = free_port(), Path(pyspark.__file__).parent
    with TemporaryDirectory() as folder, Path(folder, "log").open("w") as log:
        settings = {
            "spark.connect.grpc.binding.address": "127.0.0.1",
            "spark.connect.grpc.binding.port": port,
            "spark.driver.host": "127.0.0.1",
            "spark.local.dir": folder,
            "spark.sql.warehouse.dir": f"{folder}/warehouse",
            "spark.ui.enabled": "false",
            **(settings or {}),
        }
        command = [
            *(home / "bin/spark-submit", "--master", master, "--driver-memory", "2g"),
            *("--class", "org.apache.spark.sql.connect.service.SparkConnectServer"),
            *(f"--conf={name}={value}" for name, value in settings.items()),
        ]
        env = {"SPARK_HOME": str(home), "SPARK_LOCAL_IP": "127.0.0.1", **env}
        with serving(command, port, log=log, cwd=folder, PYSPARK_PYTHON=sys.executable, **env):
            yield f"sc://127.0.0.1:{port}"
