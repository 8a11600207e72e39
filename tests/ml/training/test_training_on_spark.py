"""`train` across real Spark workers."""

import os
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import numpy as np
import pandas as pd
import psutil
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from py4j.protocol import Py4JJavaError
from pyspark import TaskContext
from pyspark.ml.feature import VectorAssembler
from pyspark.ml.linalg import SparseVector
from sklearn.metrics import roc_auc_score, root_mean_squared_error
from xgboost.spark import SparkXGBClassifier

from cupola import CupolaError, score, train, tune
from cupola.core.conf import PORTS_OPEN, usable_cores
from cupola.core.tracebacks import was_cancelled
from cupola.engine.spark_settings import job_settings
from cupola.ml.training.distributed.coordinator import run_coordinator_on_driver
from cupola.ml.training.distributed.handshakes import MAX_STRANGERS
from cupola.ml.training.placement import Resources
from cupola_adapters.native.xgboost_model import why_no_gpu
from palantir_models.transforms import ModelOutput
from support import ABC, assembled, ndcg, noisy_rows, queries
from transforms.api import Input, configure, transform

ROWS, FRESH = noisy_rows(10_000), noisy_rows(4000, seed=1)
both_learners = pytest.mark.parametrize("learner", ["xgboost", "lightgbm"])
pytestmark = pytest.mark.usefixtures("spark_session")


def fit(rows=ROWS, label="binary", workers=2, rounds=20, **options):
    return train(rows, label, features=ABC, workers=workers, rounds=rounds, **options)


def predicted(adapter, rows=FRESH):
    return adapter.predict(rows).iloc[:, -1].to_numpy()


def auc(adapter):
    return roc_auc_score(FRESH["binary"], predicted(adapter))


def listeners():
    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    ours = {p.pid for p in processes if "python" in p.name() or "pytest" in p.name()}
    return {c.laddr for c in psutil.net_connections() if c.status == "LISTEN" and c.pid in ours}


@both_learners
def test_layout_changes_nothing_and_workers_hardly_anything(workspace, spark_session, learner):
    ordered = ROWS.sort_values("binary")
    for part in range(3):
        workspace.append("/rows", ordered[part * 4000 :][:4000])
    frame = spark_session.createDataFrame(ROWS).repartition(5)
    options = {"learner": learner, "params": {"subsample": 0.8}, "seed": 3}
    models = [fit(data, **options) for data in (workspace.dataset("/rows"), frame, ordered)]
    for model in models:
        assert model.scorer.model_file == models[0].scorer.model_file
    assert (models[0].training.params["workers"], models[0].training.params["seed"]) == ("2", "3")
    assert auc(models[0]) == pytest.approx(auc(fit(workers=1, **options)), abs=0.005)


def test_it_matches_sparkxgb(spark_session):
    frame = assembled(spark_session.createDataFrame(ROWS))
    theirs = SparkXGBClassifier(label_col="binary", num_workers=2, n_estimators=20).fit(frame)
    expected = roc_auc_score(FRESH["binary"], theirs.get_booster().inplace_predict(FRESH[ABC]))
    ours = train(frame, "binary", workers=2, rounds=20)
    assert ours.features == ABC
    assert auc(ours) == pytest.approx(expected, abs=0.004)


@both_learners
def test_categories_early_stopping_and_refit_across_workers(spark_session, learner):
    def with_kind(rows):
        kinds = rows["id"] % 7
        return rows.assign(
            **{"k.ind": kinds.map("abcdefg".__getitem__)}, y=rows["y"] + 3 * (kinds % 2)
        )

    rows, held_out, rounds = with_kind(ROWS), with_kind(FRESH), []
    options = {"features": [*ABC, "k.ind"], "learner": learner, "workers": 2, "early_stopping": 3}
    options |= {"validation": spark_session.createDataFrame(held_out), "metric": "rmse"}
    adapter = train(rows, "y", on_round=lambda done, _: rounds.append(done), **options)
    error = root_mean_squared_error(held_out["y"], predicted(adapter, held_out))
    assert adapter.training.last_metrics["validation_rmse"] == pytest.approx(error, abs=1e-5)
    assert error < 1.15
    assert rounds == list(range(1, adapter.scorer.spec.rounds + 4))
    refitted = train(rows, "y", refit=True, **options)
    assert refitted.scorer.spec.rounds == adapter.scorer.spec.rounds
    assert root_mean_squared_error(held_out["y"], predicted(refitted, held_out)) < error


@both_learners
def test_a_query_is_never_cut_across_workers(spark_session, learner):
    rows, held_out = queries(200), queries(50, seed=1)
    frames = [spark_session.createDataFrame(part).repartition(2) for part in (rows, held_out)]
    adapter = train(
        frames[0],
        "grade",
        group="query",
        validation=frames[1],
        metric="ndcg@5",
        learner=learner,
        workers=2,
        rounds=30,
    )
    assert adapter.training.params["workers"] == "2"
    expected = ndcg(held_out, predicted(adapter, held_out), 5)
    assert adapter.training.last_metrics["validation_ndcg@5"] == pytest.approx(expected, abs=1e-6)


@both_learners
def test_any_placement_of_rows_trains(spark_session, learner):
    lone = fit(ROWS.assign(flag=ROWS["id"] == 0), "y", validation="flag", learner=learner, rounds=2)
    error = abs(predicted(lone, ROWS)[0] - ROWS["y"][0])
    assert next(iter(lone.training.last_metrics.values())) == pytest.approx(error, abs=1e-5)
    tiny = fit(spark_session.createDataFrame(ROWS[:3]), "y", workers=4, learner=learner, rounds=2)
    assert "too few rows differ" in tiny.training.notes[0]


def test_a_united_input_is_computed_once_and_threads_fit_the_cores(spark_session):
    read = spark_session.sparkContext.accumulator(0)

    def counted(batches):
        for batch in batches:
            read.add(len(batch))
            yield batch

    halves = [
        spark_session.createDataFrame(half).coalesce(1) for half in (ROWS[:5000], ROWS[5000:])
    ]
    united = halves[0].union(halves[1])
    settings = fit(united.mapInArrow(counted, united.schema), rounds=2).training.params
    assert read.value == len(ROWS) == int(settings["training_rows"])
    assert int(settings["threads"]) == max(1, min(4, usable_cores()) // 2)


def test_frames_of_every_kind_give_one_model(spark_session):
    frame = spark_session.createDataFrame(ROWS)
    expected = predicted(fit(workers=None))
    for data in (frame, frame.pandas_api()):
        assert_array_equal(predicted(fit(data, workers=None)), expected)
    vectors = VectorAssembler(inputCols=ABC, outputCol="v", handleInvalid="keep").transform(frame)
    by_vector = train(vectors, "binary", features="v", rounds=20)
    assert_array_equal(predicted(by_vector), expected)
    scored = score(vectors.drop("a"), by_vector, keep="id").orderBy("id").toPandas()
    assert_allclose(scored["probability_1"], predicted(by_vector, ROWS), atol=1e-6)


def test_what_a_task_refuses_is_a_plain_error(spark_session):
    with pytest.raises(CupolaError, match=r"^The weight column 'b' has negative"):
        fit(spark_session.createDataFrame(ROWS), weight="b")
    wide = spark_session.createDataFrame([(SparseVector(100_000, {1: 1}), 0.5)], ["features", "y"])
    with pytest.raises(CupolaError, match="100,000 features"):
        train(wide, "y")


@both_learners
def test_a_failed_or_killed_worker_gives_the_cause_and_the_next_fit_works(learner):
    def breaks(labels, predictions):
        return 1 / (TaskContext.get().partitionId() - 1)

    def kill_one(done, _):
        if done == 2:
            children = psutil.Process().children(recursive=True)
            training = [
                p for p in children if "python" in p.name() and len(p.net_connections()) > 2
            ]
            training[0].kill()

    fit(learner=learner, rounds=1)
    before = listeners()
    with pytest.raises(CupolaError, match="worker 1 failed: ZeroDivisionError"):
        fit(learner=learner, validation=0.2, metric=breaks)
    started = time.monotonic()
    with pytest.raises(CupolaError, match="was killed"):
        fit(learner=learner, rounds=100_000, on_round=kill_one)
    assert time.monotonic() - started < 60
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda _: fit(learner=learner), range(2))
    assert first.scorer.model_file == second.scorer.model_file
    assert listeners() <= before


@pytest.mark.parametrize(
    ("other_dies", "cause"), [(True, "was killed"), (False, "worker 1 failed: ConnectionError")]
)
def test_a_worker_is_blamed_only_if_the_other_lives(other_dies, cause):
    def one_fails_first(labels, predictions):
        if TaskContext.get().partitionId() == 1:
            raise ConnectionError
        time.sleep(0.3 if other_dies else 30)
        os.kill(os.getpid(), signal.SIGKILL)

    with pytest.raises(CupolaError, match=cause):
        fit(rounds=1, validation=0.2, metric=one_fails_first)


@pytest.mark.parametrize(
    ("profiles", "options", "fix"),
    [
        ([], {"workers": 2}, "KUBERNETES_OPEN_PORTS_ALL"),
        (["KUBERNETES_OPEN_PORTS_ALL"], {"workers": 5}, "5 workers.*4 task slot.*NUM_EXECUTORS_8"),
        (
            ["KUBERNETES_OPEN_PORTS_ALL", "DYNAMIC_ALLOCATION_MAX_8"],
            {"workers": 2},
            "DYNAMIC_ALLOCATION_DISABLED",
        ),
        ([], {"params": {"device": "gpu"}}, "needs the profile EXECUTOR_GPU_ENABLED"),
        (["EXECUTOR_GPU_ENABLED"], {"params": {"device": "cuda"}}, "needs a real GPU"),
    ],
)
def test_an_impossible_fit_fails_before_reading(workspace, profiles, options, fix):
    if "real GPU" in fix and not why_no_gpu(0):
        pytest.skip("this machine has a GPU")
    workspace.put("/rows", pd.DataFrame({"x": [1.0]}))

    @configure(profile=profiles)
    @transform(rows=Input("/rows"), model=ModelOutput("/model"))
    def learn(rows, model):
        train(rows.selectExpr("x", "cast(raise_error('was read') as double) y"), "y", **options)

    with pytest.raises(CupolaError, match=fix):
        workspace.build(learn)


@both_learners
def test_one_machine_uses_all_threads_and_listens_only_on_loopback(workspace, monkeypatch, learner):
    monkeypatch.setattr("cupola.ml.training.placement.MAX_VALUES_ON_THE_DRIVER", 0)
    monkeypatch.setattr("cupola.ml.training.placement._VALUES_PER_WORKER", 10_000)
    workspace.put("/rows", ROWS)
    before, during, models = listeners(), set(), []

    def look(*_):
        during.update(listeners())

    def fit_and_look(rows):
        models.append(fit(rows, workers=None, learner=learner, rounds=2, on_round=look))

    @configure(profile=["KUBERNETES_OPEN_PORTS_ALL"])
    @transform(rows=Input("/rows"), model=ModelOutput("/model"))
    def learn(rows, model):
        fit_and_look(rows)
        model.publish(models[0])

    workspace.build(learn)
    fit_and_look(workspace.dataset("/rows"))
    assert {address.ip for address in during - before} == {"127.0.0.1"}
    options = {"features": ABC, "learner": learner, "where": "distributed"}
    models.append(tune(workspace.dataset("/rows"), "y", {"rounds": [2]}, **options).adapter)
    for record in (model.training for model in models):
        assert record.params["workers"] == "1"
        assert int(record.params["threads"]) == min(4, usable_cores())
        assert not [note for note in record.notes if "worker" in note or "thread" in note]
        assert np.isclose(sum(record.documents["importance"].values()), 1)


@pytest.mark.parametrize(
    ("ports_open", "workers"), [("false", 1), ("true", min(3, usable_cores()))]
)
def test_on_a_cluster_a_large_table_gets_the_workers_that_the_profiles_allow(
    spark_session, monkeypatch, ports_open, workers
):
    monkeypatch.setattr("cupola.ml.training.placement.MAX_VALUES_ON_THE_DRIVER", 0)
    monkeypatch.setattr("cupola.ml.training.placement._VALUES_PER_WORKER", 10_000)
    inspect = Resources._inspect

    def as_a_cluster(resources, spark):
        with monkeypatch.context() as patch:
            patch.setattr("cupola.spark.executors.is_cluster", lambda _: True)
            patch.setattr("cupola.spark.executors.prepare_executors", lambda _: None)
            inspect(resources, spark)

    monkeypatch.setattr(Resources, "_inspect", as_a_cluster)
    with job_settings(spark_session, {PORTS_OPEN: ports_open}):
        record = fit(spark_session.createDataFrame(ROWS), workers=None, rounds=2).training
    assert int(record.params["workers"]) == workers
    assert any("ports are not open" in note for note in record.notes) == (ports_open == "false")


@pytest.mark.parametrize("sent", [b"", b"\0\0", b"GET / HTTP/1.1\r\n\r\n", b"\0\0\0\2no"])
def test_strangers_at_the_drivers_socket_neither_hang_nor_fail_a_fit(
    spark_session, monkeypatch, sent
):

    def visit(address):
        for _ in range(2 * MAX_STRANGERS):
            strangers.enter_context(socket.create_connection(address)).sendall(sent)

    @contextmanager
    def visited_before_the_workers(*arguments):
        with run_coordinator_on_driver(*arguments) as address:
            visit((address.host, address.port))
            yield address

    def visit_the_tracker_too(done, _):
        if done == 1 and len(sent) != 2:  # It waits some seconds for the rest of a message.
            ours = {address for address in listeners() - before if address.ip == "127.0.0.1"}
            assert len(ours) == 2
            for address in ours:
                visit(address)

    monkeypatch.setattr(
        "cupola.ml.training.distributed.shuffle.run_coordinator_on_driver",
        visited_before_the_workers,
    )
    # This starts the daemon of the Python workers, which listens too.
    spark_session.range(1).mapInArrow(lambda rows: rows, "id long").collect()
    before = listeners()
    with ExitStack() as strangers:
        assert auc(fit(rounds=5, on_round=visit_the_tracker_too)) > 0.8


def test_a_failure_that_speaks_of_cancelling_is_not_taken_for_a_cancelled_job():
    def breaks(labels, predictions):
        raise KeyError("cancelled_flights")

    with pytest.raises(CupolaError, match="failed: KeyError: 'cancelled_flights'"):
        fit(validation=0.2, metric=breaks, rounds=1)


def test_a_cancelled_fit_is_not_blamed_on_memory(spark_session):
    def cancel(done, _):
        if done == 2:
            spark_session.sparkContext.cancelAllJobs()

    with pytest.raises(Py4JJavaError, match="cancelled") as caught:
        fit(rounds=100_000, on_round=cancel)
    assert was_cancelled(caught.value)
