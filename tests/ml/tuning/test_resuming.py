"""`storage=` resumes the same search, and refuses any other."""

import os
import re
import subprocess
import sys
import threading
from functools import partial

import numpy as np
import pandas as pd
import pytest
from optuna.samplers import GridSampler
from sklearn.linear_model import Ridge

from cupola import CupolaError, search, tune, uniform

X = {"x": uniform(0, 1)}
ROWS = pd.DataFrame({"a": np.arange(60.0), "w": 1.0, "y": ["fraud", "legit", "legit"] * 20})

PROGRAM = """
import logging, threading
import numpy as np, pandas as pd
from sklearn.linear_model import Ridge
import rates

log, lock, noise = logging.getLogger(__name__), threading.Lock(), np.random.default_rng()
TABLE = pd.DataFrame({"kind": ["a", "b"], "n": [1, 2]})
MODEL, UNUSED = Ridge(alpha=1.0), 1

class Scale:
    def __call__(self, x): return x * 3

def helper(x, power=2):
    from shapes import bend
    return bend(x) ** power + rates.CUT

def make(shift):
    def objective(params):
        # A comment.
        with lock:
            log.debug(noise.random())
        total = sum(n for kind, n in TABLE.values if kind in {"a", "b", "c"})
        return helper(Scale()(params["x"])) + shift + total + MODEL.alpha + np.sin(0)
    return objective

objective = make(5)
"""
MODULES = {"program": PROGRAM, "rates": "CUT = 7\nOTHER = 1", "shapes": "def bend(x): return -x"}


@pytest.fixture
def resume(tmp_path):
    def run(objective, space=X, trials=2, **options):
        file = tmp_path / "trials.log"
        return search(objective, space, trials=trials, storage=file, where="driver", **options)

    return run


def write_modules(folder, old="", new=""):
    folder.mkdir()
    for name, text in MODULES.items():
        (folder / f"{name}.py").write_text(text.replace(old, new))


@pytest.fixture
def objective_with(tmp_path, monkeypatch):
    def forget():
        for name in MODULES:
            sys.modules.pop(name, None)

    def load(*edit):
        forget()
        write_modules(folder := tmp_path / f"copy-{len(list(tmp_path.iterdir()))}", *edit)
        monkeypatch.syspath_prepend(folder)
        return __import__("program").objective

    yield load
    forget()


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ("+ shift", "- shift", "objective"),
        ("np.sin", "np.cos", "objective"),
        ('"c"}', '"d"}', "objective"),
        ("make(5)", "make(6)", "objective: shift"),
        ("power=2", "power=3", "objective: helper"),
        ("x * 3", "x * 4", "objective: Scale"),
        ("CUT = 7", "CUT = 8", "objective: CUT"),
        ("return -x", "return x", "objective: bend"),
        ('["a", "b"]', '["a", "z"]', "objective: TABLE"),
        ("alpha=1.0", "alpha=2.0", "objective: MODEL"),
    ],
)
def test_another_objective_is_refused(resume, objective_with, old, new, named):
    resume(objective_with())
    with pytest.raises(CupolaError, match=f"with another '{named}', so"):
        resume(objective_with(old, new), trials=3)


def test_what_leaves_the_scores_alone_does_not_count(resume, objective_with):
    resume(objective_with())
    edits = [
        ("# A comment.", '"""A docstring."""\n\n'),
        ("OTHER = 1", "OTHER = 2"),
        ("), 1", "), 2"),
    ]
    for trials, edit in enumerate(edits, 3):
        assert len(resume(objective_with(*edit), trials=trials).trials) == trials


def test_the_same_objective_resumes_in_another_process(resume, objective_with, tmp_path):
    first = resume(objective_with()).trials
    write_modules(moved := tmp_path / "moved")
    call = "search(objective, {'x': uniform(0, 1)}, trials=3, storage='../trials.log')"
    (moved / "main.py").write_text(f"{PROGRAM}\nfrom cupola import search, uniform\n{call}")
    environment = os.environ | {"PYTHONHASHSEED": "7"}
    subprocess.run([sys.executable, "main.py"], cwd=moved, env=environment, check=True)
    trials = resume(objective_with()).trials
    assert (len(trials), trials["x"][:2].tolist()) == (3, first["x"].tolist())


def test_what_the_objective_itself_changes_does_not_count(resume):
    calls, model, lock = [], Ridge(), threading.Lock()

    def objective(params):
        with lock:
            calls.append(params)
        return model.set_params(alpha=params["x"]).fit([[0], [1]], [0, 1]).coef_[0]

    resume(objective)
    del calls[0]
    resume(objective, trials=5)
    assert len(calls) == 4
    model.set_params(fit_intercept=False)
    with pytest.raises(CupolaError, match="'objective: model'"):
        resume(objective, trials=6)


def test_a_spark_frame_is_known_by_its_rows(resume, spark_session):
    def objective(params, frame):
        return len(frame.columns)

    resume(partial(objective, frame=spark_session.range(5)))
    assert len(resume(partial(objective, frame=spark_session.range(5)), trials=3).trials) == 3
    with pytest.raises(CupolaError, match="another 'objective'"):
        resume(partial(objective, frame=spark_session.range(1, 6)))


def test_another_space_function_or_grid_is_refused(resume):
    def up_to(high):
        return lambda trial: {"x": trial.suggest_float("x", 0, high)}

    resume(len, up_to(1))
    assert len(resume(len, up_to(1), trials=3).trials) == 3
    with pytest.raises(CupolaError, match="'space: high'"):
        resume(len, up_to(9))
    with pytest.raises(CupolaError, match="sampler's values"):
        resume(len, up_to(1), sampler=GridSampler({"x": [0, 1]}))


@pytest.mark.parametrize("is_function", [False, True])
def test_objects_as_choices_reach_the_objective_and_survive_a_resume(resume, is_function):
    values = [(8, 4), abs, lambda x: x, Ridge(), {1: "a"}, [8, 4], 1, 1.0, True]
    space = {"v": values}
    if is_function:
        space = lambda trial: {"v": trial.suggest_categorical("v", values)}  # noqa: E731

    def objective(params):
        return list(map(repr, values)).index(repr(params["v"]))

    resume(objective, space, trials=4, seed=0)
    trials = resume(objective, space, trials=9, seed=0).trials
    assert [repr(values[int(score)]) for score in trials["score"]] == list(map(repr, trials["v"]))
    assert is_function or sorted(trials["score"]) == list(range(9))
    values[2] = lambda x: -x
    with pytest.raises(CupolaError, match="another"):
        resume(objective, space, trials=9)


def tuned(file, rows=ROWS, **options):
    options = {"learner": "xgboost", "rounds": 2, "validation": 0.3, "weight": "w"} | options
    return tune(rows, "y", {"max_depth": [1, 2]}, storage=file, verbose=False, **options)


def test_tune_refuses_whatever_changes_its_scores(tmp_path):
    def metric_with(power):
        return {"metric": lambda y, p: float(np.mean(p**power)), "direction": "minimize"}

    first = tuned(file := tmp_path / "trials.log", **metric_with(1))
    for change, named in [
        ({"learner": "lightgbm"}, "learner"),
        (metric_with(2), "metric: power"),
        ({"direction": "maximize"}, "direction"),
        ({"rows": ROWS.assign(w=ROWS["a"])}, "data"),
        ({"validation": None, "folds": 2}, "data"),
        ({"params": {"subsample": 0.5}}, "space"),
        ({"positive": "legit"}, "order of classes"),
        ({"threshold": 0.2}, "threshold"),
    ]:
        with pytest.raises(CupolaError, match=f"with another '{named}', so"):
            tuned(file, **metric_with(1) | change)
    assert tuned(file, **metric_with(1)).trials["started"].equals(first.trials["started"])


@pytest.mark.parametrize("metric", ["f1", "logloss"])
def test_a_file_that_lacks_the_classes_had_them_sorted(tmp_path, metric):
    tuned(file := tmp_path / "trials.log", metric=metric, positive="legit")
    lines = [line for line in file.read_text().splitlines() if "cupola.digests" not in line]
    file.write_text(
        "".join(re.sub(r',"order of classes":"\w+"', "", line) + "\n" for line in lines)
    )
    if metric == "f1":
        with pytest.raises(CupolaError, match="pass positive="):
            tuned(file, metric=metric)
    positive = "legit" if metric == "f1" else "fraud"
    assert len(tuned(file, metric=metric, positive=positive).trials) == 2
