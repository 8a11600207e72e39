"""Optuna's samplers and pruners, under the search loop."""

import itertools
import time
from importlib.util import find_spec

import numpy as np
import pandas as pd
import pytest
from optuna import pruners, samplers

from cupola import CupolaError, randint, search, tune, uniform

pytestmark = pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning")

GRID = {"x": [0, 1, 2], "k": [0, 1]}
POINTS = list(itertools.product(*GRID.values()))
ROWS = pd.DataFrame({"a": np.arange(200.0), "y": np.arange(200) >= 100})


def here(objective, space, **options):
    return search(objective, space, where="driver", verbose=False, **options)


def slowly(params):
    time.sleep(0.01 * params["x"])
    return params["x"] + params["k"]


def defined(trial):
    return {"x": trial.suggest_int("x", 0, 2), "k": trial.suggest_categorical("k", [0, 1])}


def points_of(result):
    complete = result.trials[result.trials["state"] == "complete"]
    return sorted(zip(complete["x"], complete["k"], strict=True))


EXHAUSTIVE = {
    "a grid in a range": (lambda: samplers.GridSampler(GRID), {"x": uniform(0, 4), "k": [0, 1]}),
    "a grid in lists": (lambda: samplers.GridSampler(GRID), {"x": range(9), "k": [0, 1]}),
    "a grid in a function": (lambda: samplers.GridSampler(GRID), defined),
    "all of a range": (samplers.BruteForceSampler, {"x": randint(0, 2), "k": [0, 1]}),
    "all of a function": (samplers.BruteForceSampler, defined),
}


@pytest.mark.parametrize("case", EXHAUSTIVE)
@pytest.mark.parametrize(
    "options", [{}, {"trials": 6}, {"trials": 50, "concurrency": 4, "batch_size": 2, "seed": 0}]
)
def test_an_exhaustive_sampler_runs_each_point_once(case, options):
    sampler, space = EXHAUSTIVE[case]
    assert points_of(here(slowly, space, sampler=sampler(), **options)) == POINTS


@pytest.mark.parametrize("case", ["a grid in a range", "all of a function"])
@pytest.mark.time_budget
def test_an_exhaustive_sampler_resumes_with_its_cancelled_points(case, tmp_path):
    def objective(params):
        time.sleep(9 if params == {"x": 1, "k": 1} and (tmp_path / "slow").exists() else 0)
        return 0

    sampler, space = EXHAUSTIVE[case]
    options = {"storage": tmp_path / "trials.log", "concurrency": 2}
    (tmp_path / "slow").touch()
    first = here(objective, space, sampler=sampler(), time_budget=1, **options)
    assert "cancelled" in set(first.trials["state"])
    (tmp_path / "slow").unlink()
    for _ in range(2):
        assert points_of(here(objective, space, sampler=sampler(), **options)) == POINTS


def test_brute_force_follows_a_conditional_space():
    def space(trial):
        x = trial.suggest_int("x", 0, 2)
        return {"x": x, "k": trial.suggest_int("k", 0, x)}

    result = here(slowly, space, sampler=samplers.BruteForceSampler(), concurrency=3)
    assert points_of(result) == [(x, k) for x in range(3) for k in range(x + 1)]


def test_tune_takes_exhaustive_samplers():
    for sampler in (samplers.GridSampler({"max_depth": [1, 2, 3]}), samplers.BruteForceSampler()):
        options = {"rounds": 2, "validation": 0.2, "concurrency": 2, "verbose": False}
        result = tune(ROWS, "y", {"max_depth": randint(1, 3)}, sampler=sampler, **options)
        assert sorted(result.trials["max_depth"]) == [1, 2, 3]


@pytest.mark.parametrize("trials", [None, 8])
def test_partly_fixed_values_hold_in_a_finite_space(trials):
    sampler = samplers.PartialFixedSampler({"k": 1}, samplers.RandomSampler(0))
    result = here(lambda p: 0, {"x": range(9), "k": [0, 1]}, sampler=sampler, trials=trials)
    assert result.trials["k"].tolist() == [1] * (trials or 9)


@pytest.mark.parametrize("name", ["Random", "TPE", "QMC", "NSGAII", "NSGAIII", "CmaEs"])
def test_other_samplers(name):
    options = {"population_size": 3} if name.startswith("NSGA") else {}
    sampler = getattr(samplers, f"{name}Sampler")(**options)
    space = {"x": uniform(0, 1), "k": uniform(0, 1)}
    if name == "CmaEs" and not find_spec("cmaes"):
        with pytest.raises(CupolaError, match=r"'cmaes'.*Install it"):
            here(slowly, space, sampler=sampler, trials=12)
        return
    assert len(points_of(here(slowly, space, sampler=sampler, trials=12, concurrency=2))) == 12


@pytest.mark.parametrize(
    "pruner",
    [
        pruners.MedianPruner(),
        pruners.PercentilePruner(25),
        pruners.SuccessiveHalvingPruner(),
        pruners.HyperbandPruner(),
        pruners.PatientPruner(pruners.MedianPruner(), 0),
        pruners.ThresholdPruner(upper=10),
        pruners.WilcoxonPruner(),
    ],
    ids=lambda pruner: type(pruner).__name__,
)
def test_each_pruner_prunes_the_worse_trials(pruner):
    def steps(params):
        yield from (params["x"] + step / 100 for step in range(12))

    states = here(steps, {"x": range(15)}, pruner=pruner).trials["state"].tolist()
    assert (states[0], set(states)) == ("complete", {"complete", "pruned"})


@pytest.mark.parametrize(
    ("space", "options", "message"),
    [
        ({"x": uniform(0, 1)}, {"sampler": samplers.GridSampler({"y": [0]})}, "x, is not found"),
        ({"x": uniform(0, 1)}, {"sampler": samplers.BruteForceSampler()}, "step must be given"),
        ({"token": ["Zx81-q7"]}, {"sampler": samplers.GridSampler({"token": ["Zx81-q7"]})}, "hold"),
        (GRID, {"sampler": "tpe"}, "from optuna.samplers"),
        (GRID, {"pruner": pruners.MedianPruner}, "from optuna.pruners"),
        (lambda trial: None, {"trials": 1}, "Return a dict"),
    ],
)
def test_what_a_sampler_cannot_do_is_explained(space, options, message):
    with pytest.raises(CupolaError, match=message):
        here(slowly, space, **options)


@pytest.mark.parametrize(
    "options",
    [
        {"metric": "accuracy", "validation": 0.3},
        {"metric": "logloss", "folds": 2},
        {"metric": lambda y, p: 5 + float(np.mean(p**2)), "direction": "maximize", "folds": 2},
    ],
)
def test_a_pruner_sees_the_metric_that_judges_the_trials(options):
    def tuned(rounds, pruner):
        return tune(ROWS, "y", {"rounds": [rounds]}, pruner=pruner, verbose=False, **options)

    after_ten = tuned(10, None).best_score
    [trial] = tuned(15, pruners.NopPruner()).study.trials
    assert trial.intermediate_values == {10: pytest.approx(after_ten)}
    assert tuned(15, pruners.ThresholdPruner(lower=after_ten / 2)).trials["state"][0] == "complete"
    with pytest.raises(CupolaError, match="Every trial was pruned"):
        tuned(15, pruners.ThresholdPruner(upper=after_ten / 2))
