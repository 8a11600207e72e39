"""Small data and helpers that several test files share."""

import os
import signal
import socket
import subprocess
import sys
import textwrap
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
from pyspark.ml.feature import VectorAssembler
from sklearn.metrics import ndcg_score

ABC = ["a", "b", "c"]


def noisy_rows(count=300, seed=0):
    random = np.random.default_rng(seed)
    rows = pd.DataFrame(random.normal(size=(count, 3)), columns=ABC)
    signal = rows["a"] - rows["b"] ** 2 + random.normal(size=count)
    rows["a"] = rows["a"].mask(random.random(count) < 0.1)
    return rows.assign(
        id=range(count), y=signal, binary=(signal > -1) * 1, level=np.digitize(signal, [-2, 0])
    )


def assembled(frame, columns=ABC):
    return VectorAssembler(inputCols=columns, outputCol="features", handleInvalid="keep").transform(
        frame
    )


def through_udf(adapter, frame, *columns):
    scored = frame.withColumn("scores", adapter.udf()(*columns))
    return scored.orderBy("id").select("scores.*").toPandas()


def run_python(code, cwd, *args):
    """Run in a fresh process, and return what it printed."""
    command = [sys.executable, "-c", textwrap.dedent(code), *map(str, args)]
    done = subprocess.run(command, capture_output=True, text=True, cwd=cwd)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def queries(count, seed=0):
    """Eight rows for each query, dealt so that no two neighbours share one."""
    rows = noisy_rows(8 * count, seed)
    names = [f"{seed}-{number % count}" for number in rows["id"]]
    return rows[ABC].assign(query=names, grade=rows["level"])


def ndcg(rows, scores, depth):
    def of_query(query):
        if not query["grade"].any():
            return 1
        return ndcg_score([2 ** query["grade"] - 1], [query["score"]], k=depth)

    return np.mean([of_query(query) for _, query in rows.assign(score=scores).groupby("query")])


def lacks(program):
    """CI installs what the tests need, so there its absence is a failure."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{program} is not installed")


def processes_marked(mark):
    """Those that are alive with this value in their environment, once the dying have had time."""
    for _ in range(100):
        found = [
            process.info["cmdline"]
            for process in psutil.process_iter(["environ", "cmdline"])
            if (process.info["environ"] or {}).get("TEST_MARK") == mark
        ]
        if not found:
            break
        time.sleep(0.1)
    return found


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


@contextmanager
def serving(command, port, host="127.0.0.1", log=None, cwd=None, **env):
    """Listening for the length of the block; then it is ended with all that it started."""
    options = {"stdout": log, "stderr": log, "cwd": cwd, "start_new_session": True}
    with subprocess.Popen(command, env=os.environ | env, **options) as process:
        try:
            while socket.socket().connect_ex((host, port)):
                assert process.poll() is None, log and Path(log.name).read_text()[-4000:]
                time.sleep(0.2)
            yield
        finally:
            os.killpg(process.pid, signal.SIGKILL)
