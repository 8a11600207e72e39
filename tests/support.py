"""Small data and helpers that several test files share."""

import subprocess
import sys
import textwrap

import numpy as np
import pandas as pd
from pyspark.ml.feature import VectorAssembler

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
