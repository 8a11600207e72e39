"""`train`, `tune` and `search` through a Spark Connect server, from a client of their own."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import pytest

from cupola import train
from support import ABC, noisy_rows

pytestmark = pytest.mark.slow

OPTIONS = {"features": ABC, "workers": 2, "early_stopping": 3, "rounds": 200, "refit": True}
CLIENT = """
import logging, os, pickle, sys, threading, time
import optuna, psutil, pyarrow, pytest, xgboost.spark
from pyspark import TaskContext
from pyspark.sql import SparkSession, functions as F
import cupola.ml.training.placement
from cupola import CupolaError, Workspace, search, train, tune
from cupola.ml.learners.sparkxgb_guard import guarded_fits
from cupola.spark.capabilities import capabilities
from cupola_adapters.native.versions import parse_version
from support import ABC, noisy_rows

url, options = sys.argv[1], eval(sys.argv[2])
found, listening, messages = {}, [], []
logging.getLogger("cupola.ml").addFilter(lambda record: not messages.append(record.getMessage()))
sys.addaudithook(lambda event, args: event == "socket.bind" and listening.append(args[1]))

def watch_native_sockets():
    while not time.sleep(0.2):
        sockets = psutil.Process().net_connections()
        listening.extend(each.laddr for each in sockets if each.status == "LISTEN")

def noted(text):
    return any(text in message for message in messages)

def running_trials(folder):
    return [pid for pid in map(int, os.listdir(folder)) if psutil.pid_exists(pid)]

rows = noisy_rows(4000)
workspace = Workspace("workspace")
workspace.write("/rows", pyarrow.table(rows).to_reader())
dataset = workspace.dataset("/rows")
spark = SparkSession.builder.remote(url).getOrCreate()
try:
    frame = spark.createDataFrame(rows).repartition(2)
    listening.clear()  # Importing urllib3 binds a socket, to find out whether there is IPv6.
    threading.Thread(target=watch_native_sockets, daemon=True).start()

    computed = os.path.abspath("computed")
    def counted(batches):
        for batch in batches:
            with open(computed, "ab") as file:
                file.write(b"." * len(batch))
            yield batch

    rounds = []
    inputs = {"xgboost": frame.mapInArrow(counted, frame.schema), "lightgbm": dataset}
    for learner, data in inputs.items():
        model = train(data, "binary", learner=learner, on_round=rounds.append, **options)
        assert model.training.params["workers"] == "2"
        assert "on_round= is not called" in " ".join(model.training.notes) and not rounds
        found[learner] = model.scorer.model_file
    assert os.path.getsize(computed) == len(rows)

    def breaks(labels, predictions):
        return 1 / (TaskContext.get().partitionId() - 1)

    with pytest.raises(CupolaError, match="^Training worker 1 failed: ZeroDivisionError"):
        train(rows, "y", features=ABC, workers=2, validation=0.2, metric=breaks, rounds=1)

    if parse_version(xgboost.__version__) < (3, 3):
        with guarded_fits(spark), pytest.raises(CupolaError, match="only from XGBoost 3.3"):
            xgboost.spark.SparkXGBRegressor(features_col=ABC, label_col="y").fit(frame)

    began = time.monotonic()
    spread = tune(dataset, "y", {"eta": [0.001]}, features=ABC, workers=2, rounds=10**6,
                  time_budget=12, refit=False)
    assert spread.trials["truncated"].item() and time.monotonic() - began < 20

    space, journal = {"max_depth": [2, 3], "rounds": [5]}, os.environ["CUPOLA_STORAGE"] + "/trials"
    tuning = {"features": ABC, "validation": 0.2, "storage": journal}
    tuned = tune(dataset, "y", space, pruner=optuna.pruners.MedianPruner(), **tuning)
    assert noted("each as a Spark task") and noted("pruner= is not applied")
    on_driver = tune(rows, "y", space, features=ABC, validation=0.2, where="driver")
    assert list(tuned.trials["score"]) == list(on_driver.trials["score"])
    assert tune(dataset, "y", space, **tuning).trials.equals(tuned.trials)

    os.mkdir(pids := os.path.abspath("pids"))
    def objective(params):
        if params["seconds"]:
            open(f"{pids}/{os.getpid()}", "w").close()
        return time.sleep(params["seconds"]) or 1

    result = search(objective, {"seconds": [0, 600]}, time_budget=6)
    assert list(result.trials["state"]) == ["complete", "cancelled"] and os.listdir(pids)
    patience = time.monotonic() + 30
    while running_trials(pids):
        assert time.monotonic() < patience, "The cancelled trial is still running."
        time.sleep(0.2)

    # As on a serverless platform.
    capabilities(spark).allows_caching = capabilities(spark).allows_barrier = False
    on_client = train(rows, "y", features=ABC, rounds=3)
    cupola.ml.training.placement.MAX_VALUES_ON_THE_DRIVER = 0
    alone = train(frame, "y", features=ABC, rounds=3)
    assert alone.scorer.model_file == on_client.scorer.model_file
    assert noted("not allow caching") and noted("not allow barrier") and noted("on 1 worker(s)")
    with pytest.raises(CupolaError, match="barrier stages"):
        train(frame, "y", features=ABC, workers=2)
    with pytest.raises(CupolaError, match="gave other rows"):
        train(frame.withColumn("a", F.unix_micros(F.now())), "y", features=ABC, rounds=1)
    assert not listening
finally:
    spark.stop()
with open("found", "wb") as file:
    pickle.dump(found, file)
"""


def test_the_models_are_those_of_classic_spark_and_the_client_never_listens(
    connect_server, bucket_workspace, spark_session, tmp_path
):
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    command = [sys.executable, "-c", CLIENT, connect_server, repr(OPTIONS)]
    subprocess.run(command, cwd=tmp_path, env=environment, check=True, timeout=500)
    for learner, model_file in pickle.loads((tmp_path / "found").read_bytes()).items():
        classic = train(noisy_rows(4000), "binary", learner=learner, **OPTIONS)
        assert classic.scorer.spec.rounds < OPTIONS["rounds"]
        assert classic.scorer.model_file == model_file
