"""`tune`: boosters in the search loop."""

import time

import numpy as np
import optuna
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import r2_score

from cupola import CupolaError, loguniform, randint, train, tune, uniform
from support import ABC, noisy_rows, queries

ROWS, FRESH = noisy_rows(6000)[[*ABC, "y"]], noisy_rows(3000, seed=1)
GRID = {"rounds": [5, 10, 15], "subsample": [0.5, 0.9]}


def retrained(result, **options):
    options = {"validation": 0.2, "metric": result.metric} | options
    return train(ROWS, "y", params=result.best_params, **options)


@pytest.mark.parametrize("learner", ["xgboost", "lightgbm"])
def test_one_fit_gives_each_round_count_of_a_grid_its_own_score(learner):
    result = tune(ROWS, "y", GRID, learner=learner, metric="mae")
    assert result.trials["started"].nunique() == 2
    for trial in result.trials.itertuples():
        settings = {"rounds": trial.rounds, "subsample": trial.subsample}
        alone = train(ROWS, "y", learner=learner, params=settings, validation=0.2, metric="mae")
        assert trial.score == pytest.approx(alone.training.last_metrics["validation_mae"], abs=1e-6)
    on_all_rows = retrained(result, validation=None)
    assert_array_equal(result.adapter.predict(FRESH), on_all_rows.predict(FRESH))


def test_the_places_that_trials_run_agree(spark_session, capsys):
    frame = spark_session.createDataFrame(ROWS)
    threads, tasks, across = (
        tune(
            frame,
            "y",
            GRID,
            where=where,
            refit=False,
            workers=2 if where == "distributed" else None,
        )
        for where in (None, "executors", "distributed")
    )
    assert_array_equal(tasks.trials["score"], threads.trials["score"])
    assert_array_equal(tasks.adapter.predict(FRESH), threads.adapter.predict(FRESH))
    assert not set(tasks.trials["worker"]) & set(threads.trials["worker"])
    assert_allclose(across.trials["score"], threads.trials["score"], atol=0.06)
    said = capsys.readouterr().out
    assert all(
        words in said for words in ("threads of the driver", "Spark task", "across the workers")
    )


def test_a_table_too_large_for_one_task_gets_distributed_trials(
    workspace, spark_session, monkeypatch, capsys
):
    monkeypatch.setattr("cupola.ml.training.placement.MAX_VALUES_ON_THE_DRIVER", 0)
    monkeypatch.setattr("cupola.ml.tuning.boosters.trial_plan._MAX_VALUES_FOR_ONE_TASK", 0)
    workspace.put("/rows", ROWS)
    assert tune(workspace.dataset("/rows"), "y", {"rounds": [1, 9]}).best_params["rounds"] == 9
    assert "across the workers" in capsys.readouterr().out


@pytest.mark.time_budget
def test_automl_keeps_its_budget_and_its_settings_reproduce_its_score():
    started = time.monotonic()
    result = tune(ROWS, "y", time_budget=4, metric="r2")
    assert time.monotonic() - started < 4 + 3
    assert set(result.trials["learner"]) == {"lightgbm", "xgboost"}
    assert result.best_score > result.baseline_score
    assert retrained(result).training.last_metrics["validation_r2"] == pytest.approx(
        result.best_score, abs=1e-6
    )
    assert r2_score(FRESH["y"], result.adapter.predict(FRESH)) > 0.7


@pytest.mark.time_budget
def test_a_trial_that_is_cut_short_is_marked_and_reproducible():
    space = {"learning_rate": [0.001]}
    result = tune(ROWS, "y", space, rounds=1_000_000, time_budget=1, refit=False)
    assert result.trials["truncated"].tolist() == [True]
    assert retrained(result).training.last_metrics["validation_rmse"] == pytest.approx(
        result.best_score, abs=1e-6
    )


def test_noise_shows_no_gain_on_fresh_rows():
    def noise(seed):
        return noisy_rows(1000, seed)[ABC].assign(
            y=np.random.default_rng(seed + 9).normal(size=1000)
        )

    result = tune(noise(0), "y", trials=14, metric="r2", seed=0)
    assert len(result.trials) == 14
    assert -0.05 < r2_score(noise(1)["y"], result.adapter.predict(noise(1))) < 0.01
    assert result.best_score < 0.02


def test_a_small_table_is_cross_validated_on_every_row_once():
    seen = []
    tune(
        ROWS[:503],
        "y",
        {"rounds": [2]},
        metric=lambda y, p: seen.append(y) or 0,
        direction="minimize",
    )
    assert_array_equal(np.sort(seen[0]), np.sort(ROWS["y"][:503]))


def test_classes_ranks_and_choices_of_learner():
    rows = noisy_rows(600).astype({"level": str})
    space = {"max_depth": [1, 3]}
    result = tune(
        rows,
        "level",
        space,
        features=ABC,
        learner=["xgboost", "lightgbm"],
        metric="accuracy",
        rounds=5,
    )
    assert (len(result.trials), result.best_params["max_depth"]) == (4, 3)
    assert result.adapter.classes == ["0", "1", "2"]
    assert tune(queries(80), "grade", space, group="query", rounds=5).best_score > 0.8


def test_hopeless_trials_are_given_up_and_any_pruner_serves():
    space = {"learning_rate": loguniform(1e-4, 0.3), "num_leaves": randint(2, 8)}
    options = {"learner": "lightgbm", "trials": 20, "seed": 0, "metric": "r2"}
    own, none = (tune(ROWS, "y", space, pruner=pruner, **options) for pruner in (None, False))
    assert "pruned" in set(own.trials["state"]) - set(none.trials["state"])
    assert own.best_score == pytest.approx(none.best_score, abs=0.01)
    median = tune(ROWS, "y", space, pruner=optuna.pruners.MedianPruner(), **options)
    assert median.trials.query("state == 'pruned'")["score"].max() < median.best_score


def test_one_bad_point_spoils_nothing_and_a_bad_name_is_an_error():
    result = tune(ROWS, "y", {"subsample": [2, 1], "rounds": [1, 2]})
    assert result.trials["state"].tolist() == ["failed"] * 2 + ["complete"] * 2
    with pytest.raises(CupolaError, match="Did you mean 'subsample'"):
        tune(ROWS, "y", {"subsampel": uniform(0.5, 1)}, trials=2, refit=False)
    with pytest.raises(TypeError, match="Did you mean 'validation'"):
        tune(ROWS, "y", GRID, validaton=0.2)


def test_resuming_needs_the_same_data(tmp_path):
    options = {
        "space": {"eta": uniform(0, 1)},
        "rounds": 3,
        "storage": tmp_path / "trials",
        "seed": 0,
    }
    first = tune(ROWS, "y", trials=2, **options)
    more = tune(ROWS[::-1], "y", trials=4, refit=False, **options)
    assert more.trials["score"][:2].tolist() == first.trials["score"].tolist()
    assert more.trials["eta"].nunique() == 4
    with pytest.raises(CupolaError, match="another 'data'"):
        tune(ROWS[1:], "y", trials=6, **options)


def test_fixed_params_and_the_task_reach_the_winner():
    fixed = {"rounds": 3, "random_state": 7, "monotone_constraints": (1, 0, 0)}
    result = tune(
        ROWS.assign(y=ROWS["y"].abs()), "y", {"max_depth": [2]}, params=fixed, task="count"
    )
    assert fixed.items() <= result.best_params.items()
    assert result.best_params["objective"] == "count:poisson"


def test_automl_tries_both_learners_under_any_spelling_of_a_shared_setting():
    result = tune(ROWS, "y", params={"random_state": 7, "n_estimators": 3}, trials=2)
    assert set(result.trials["learner"]) == {"lightgbm", "xgboost"}
