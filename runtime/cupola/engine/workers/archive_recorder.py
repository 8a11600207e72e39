"""Records the JVM's class archive in a background process, for which no build waits."""

import os
import re
import signal
import subprocess
import sys
from contextlib import closing, suppress
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

_NICENESS = 5
# What finds and configures Python, Java and Spark. The build's secrets are not passed on.
_NEEDED_VARIABLE = re.compile(
    r"PATH|HOME|TMPDIR|LANG|LC_.*|(DY)?LD_.*|PYTHON.*|SPARK_HOME|JAVA_HOME|\w*JAVA\w*_OPTIONS"
)


def record_in_background(cache: Path, heap: str) -> None:
    """Start the process, which holds no stream of the caller's and may be killed at any time."""
    needed = {name: v for name, v in os.environ.items() if _NEEDED_VARIABLE.fullmatch(name)}
    with suppress(OSError):
        subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, heap],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd="/",
            env=needed | {"CUPOLA_CACHE": str(cache)},
            start_new_session=True,
        )


def _record(heap: str, scratch: Path) -> None:
    from pyspark.sql import functions as F

    from cupola.engine.jvm import Jvm
    from cupola.spark.rehearsal import QUERIES_IN_A_ROUND, rehearse

    settings = {"spark.master": "local[2]", "spark.driver.memory": heap}
    jvm = Jvm(settings | {"spark.authenticate": "true"}, scratch)
    if not jvm.launch_recording():
        return
    with suppress(Exception):  # A smaller archive is better than another try after each build.
        spark = jvm.session()
        with closing(rehearse(spark, scratch)) as queries:
            list(islice(queries, 1 + QUERIES_IN_A_ROUND))
        rows = spark.createDataFrame([(1, "a")], "id long, text string")
        rows.withColumn("text", F.udf(str.upper)("text")).orderBy("id").toPandas()
    jvm.stop()


if __name__ == "__main__":
    os.nice(_NICENESS)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with TemporaryDirectory(prefix="cupola-", ignore_cleanup_errors=True) as folder:
        _record(sys.argv[1], Path(folder))
