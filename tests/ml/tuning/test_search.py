"""The search loop, with plain functions, on the driver and as Spark tasks."""

import os
import signal
import subprocess
import sys
import textwrap
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import optuna
import pytest
from xgboost.spark import SparkXGBRegressor

from cupola import CupolaError, choice, loguniform, randint, search, uniform
from support import ABC, noisy_rows

X = {"x": uniform(-1, 1)}


def bowl(params):
    return params["x"] ** 2


def here(objective, space=X, **options):
    return search(objective, space, where="driver", **options)


def test_a_grid_runs_each_point_once_and_a_small_space_has_no_repeats():
    calls = []
    space = {"a": [1, 2, 3], "b": choice("p", "q"), "c": 7}
    result = here(lambda p: calls.append((p["a"], p["b"])) or p["a"] + len(p["b"]), space)
    assert sorted(calls) == [(a, b) for a in (1, 2, 3) for b in "pq"]
    assert (result.best_params, result.best_score) == ({"a": 1, "b": "p", "c": 7}, 2)
    sampled = here(lambda p: p["n"], {"n": randint(1, 30)}, trials=25, seed=0)
    assert sampled.trials["n"].nunique() == len(sampled.trials) == 25


def test_a_seed_repeats_whatever_the_timing():
    def jittery(params):
        time.sleep(np.random.default_rng().uniform(0, 0.02))
        return bowl(params)

    first, second = (here(jittery, trials=30, concurrency=3, seed=1).trials for _ in range(2))
    assert first["x"].tolist() == second["x"].tolist()
    assert first["score"].min() < 0.01


def test_the_direction_follows_from_the_metric():
    result = here(lambda p: {"r2": p["x"], "rmse": 3}, {"x": [0.1, 0.9]}, metric="r2")
    assert (result.best_score, result.trials["rmse"].tolist()) == (0.9, [3, 3])
    for options, message in [
        ({"metric": "r2", "direction": "minimize"}, "must maximize r2"),
        ({"metric": "profit"}, "Pass direction="),
        ({}, "returned 'r2'. Name one with metric="),
    ]:
        with pytest.raises(CupolaError, match=message):
            here(lambda p: {"r2": 1}, {"x": [0]}, **options)


@pytest.mark.parametrize(
    ("space", "options", "message"),
    [
        (X, {}, "say when to stop"),
        ({"x": (0, 1)}, {}, r"Write uniform\(0, 1\)"),
        ({"x": []}, {}, "no values for 'x'"),
        (X, {"trials": 0}, "whole number above 0"),
        (dict.fromkeys("abcdef", range(10)), {}, "1,000,000 points"),
    ],
)
def test_mistakes_are_named(space, options, message):
    with pytest.raises(CupolaError, match=message):
        here(bowl, space, **options)


def test_failures_keep_their_errors_and_nan_never_wins():
    result = here(lambda p: 1 / p["x"], {"x": [0, float("nan"), 4, 2]})
    assert result.trials["state"].tolist() == ["failed", "failed", "complete", "complete"]
    assert "ZeroDivisionError" in result.trials["error"][0]
    assert result.best_params == {"x": 4}
    with pytest.raises(CupolaError, match=r"(?s)No trial succeeded.*KeyError: 'y'"):
        here(lambda p: p["y"], time_budget=600)


@pytest.mark.parametrize("space", ["{'x': uniform(0, 1)}", "{'x': [1, 2, 3, 4, 5, 6]}"])
def test_a_killed_search_resumes_with_exactly_what_is_left(tmp_path, space):
    code = f"""
        import os, signal
        from cupola import search, uniform

        def objective(params):
            with open("calls", "a") as calls:
                print(params["x"], file=calls)
            count = len(open("calls").readlines())
            if count == 4:
                os.kill(os.getpid(), signal.SIGKILL)
            return float("nan") if count == 2 else params["x"] / (count - 1)

        trials = search(objective, {space}, trials=6, seed=0, storage="trials.log").trials
        assert trials["state"].tolist() == ["failed"] * 2 + ["complete"] * 4
        assert "ZeroDivisionError" in trials["error"][0]
    """
    command = [sys.executable, "-c", textwrap.dedent(code)]
    assert [subprocess.run(command, cwd=tmp_path).returncode for _ in range(3)] == [
        -signal.SIGKILL,
        0,
        0,
    ]
    calls = (tmp_path / "calls").read_text().split()
    assert (len(calls), len(set(calls)), calls[3]) == (7, 6, calls[4])
    with pytest.raises(CupolaError, match="another 'space'"):
        here(bowl, trials=9, storage=tmp_path / "trials.log")
    with pytest.raises(CupolaError, match="not a search's file"):
        here(bowl, trials=9, storage=tmp_path / "calls")


@pytest.mark.parametrize("where", ["driver", "executors"])
def test_any_sampler_and_pruner(spark_session, where):
    def steps(params):
        yield from (params["x"] + 1 / step for step in range(1, 4))

    options = {
        "sampler": optuna.samplers.RandomSampler(0),
        "pruner": optuna.pruners.ThresholdPruner(upper=1.1),
    }
    trials = search(steps, {"x": loguniform(0.01, 1)}, trials=6, where=where, **options).trials
    assert trials["state"].eq("pruned").tolist() == (trials["x"] > 0.1).tolist()
    assert set(trials["state"]) == {"pruned", "complete"}


def test_plots():
    result = here(lambda p: bowl(p) + p["y"] / 100, X | {"y": uniform(0, 1)}, trials=12, seed=0)
    assert result.plot_history().get_ylabel() == "score"
    assert result.plot_importance().get_yticklabels()[-1].get_text() == "x"


def test_trials_overlap_outside_the_driver_and_a_slow_one_holds_up_no_other(spark_session):
    def sleeps(params):
        time.sleep(params["seconds"])
        return os.getpid()

    result = search(sleeps, {"seconds": [8, 0.1, 0.2, 0.3]}, concurrency=2)
    slow, last = result.trials.iloc[0], result.trials.iloc[-1]
    assert (last["started"] - slow["started"]).total_seconds() < slow["seconds"]
    assert os.getpid() not in set(result.trials["score"])
    assert result.concurrency == 2


def test_batches_are_tasks_and_a_dead_worker_spoils_only_its_trial(spark_session):
    def attempt(params):
        from pyspark import TaskContext

        return os._exit(1) if params["x"] == 7 else TaskContext.get().taskAttemptId()

    trials = search(attempt, {"x": range(9)}, concurrency=3, batch_size=3).trials
    assert [trials["score"][start : start + 3].nunique() for start in (0, 3)] == [1, 1]
    assert trials["state"].eq("failed").tolist() == [x == 7 for x in range(9)]


@pytest.mark.time_budget
def test_the_budget_cancels_its_own_trials_and_no_other_job(spark_session):
    context = spark_session.sparkContext
    level = context._jvm.org.apache.log4j.LogManager.getRootLogger().getLevel().toString
    before = level(), optuna.logging.get_verbosity()
    search(lambda p: 0, X, trials=2, concurrency=2)
    with ThreadPoolExecutor() as pool:
        other = pool.submit(context.parallelize([8], 1).map(lambda s: time.sleep(s) or s).collect)
        result = search(
            lambda p: time.sleep(p["s"]) or 1, {"s": [0, 600]}, time_budget=6, concurrency=2
        )
        assert result.trials["state"].tolist() == ["complete", "cancelled"]
        assert other.result() == [8]
    assert not context.statusTracker().getActiveJobsIds()
    assert (level(), optuna.logging.get_verbosity()) == before
    with pytest.raises(CupolaError, match="No trial finished within time_budget"):
        here(lambda p: time.sleep(5), trials=1, time_budget=0.1)


@pytest.mark.slow
def test_an_objective_that_needs_spark_runs_on_the_driver_within_the_slots(spark_session, capsys):
    frame = spark_session.createDataFrame(noisy_rows())

    def distributed(params):
        estimator = SparkXGBRegressor(
            features_col=ABC, label_col="y", num_workers=3, n_estimators=2, **params
        )
        fitted = estimator.fit(frame)
        return fitted.training_summary.train_objective_history["rmse"][-1]

    def stages_at_once():
        most, tracker = 0, spark_session.sparkContext.statusTracker()
        while not searching.done():
            most = max(most, len(tracker.getActiveJobsIds()))
            time.sleep(0.05)
        return most

    with ThreadPoolExecutor() as pool:
        searching = pool.submit(search, distributed, {"max_depth": [1, 4]}, concurrency=2)
        assert stages_at_once() == 1
    assert searching.result().best_params == {"max_depth": 4}
    assert "on the driver" in capsys.readouterr().out
    with pytest.raises(CupolaError, match="uses 'frame', a DataFrame"):
        search(lambda p: frame.count(), trials=1, space=X, where="executors")


def test_data_reaches_each_worker_once_and_is_released(spark_session):
    class Data:
        def __reduce__(self):
            return np.random.default_rng, ()  # Each copy that is loaded gets a seed of its own.

    data, ballast = Data(), np.random.default_rng(0).random(2_000_000)
    scratch = Path(spark_session.sparkContext._temp_dir)
    before = set(scratch.iterdir())

    def objective(params):
        return {"score": len(ballast), "copy": data.bit_generator.seed_seq.entropy % 2**40}

    trials = search(
        objective, X, trials=20, concurrency=2, metric="score", direction="minimize"
    ).trials
    assert trials["copy"].nunique() == trials["worker"].nunique() < 10
    assert set(scratch.iterdir()) <= before
