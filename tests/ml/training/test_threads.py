"""How many threads a fit gets, and how they wait."""

import json
import subprocess
import sys

import pytest

from cupola import CupolaError, train, tune
from cupola.core.conf import usable_cores
from support import ABC, noisy_rows, run_python

ROWS = noisy_rows()[[*ABC, "binary"]]


@pytest.mark.parametrize(("learner", "name"), [("xgboost", "n_jobs"), ("lightgbm", "num_threads")])
def test_the_users_thread_count_is_used(learner, name):
    options = {"learner": learner, "params": {name: 3}, "rounds": 2}
    model = train(ROWS, "binary", **options)
    tuned = tune(ROWS, "binary", {"max_depth": [2, 3]}, folds=2, **options)
    assert [each.training.params["threads"] for each in (model, tuned.adapter)] == ["3", "3"]


def test_minus_one_is_all_threads_and_other_counts_are_refused():
    models = (train(ROWS, "binary", params=each, rounds=1) for each in ({}, {"n_jobs": -1}))
    assert len({model.training.params["threads"] for model in models}) == 1
    with pytest.raises(CupolaError, match="thread count must be a whole number"):
        train(ROWS, "binary", params={"n_jobs": 1.5})


@pytest.mark.slow
def test_threads_spin_briefly_or_else_take_only_idle_cores(monkeypatch, tmp_path):
    monkeypatch.delenv("OMP_WAIT_POLICY")
    monkeypatch.delenv("GOMP_SPINCOUNT", raising=False)
    code = """
import json, os, {}
from cupola.core.openmp import threads_that_fit
print(json.dumps([os.environ.get("GOMP_SPINCOUNT"), threads_that_fit(64)]))
"""
    spin = [sys.executable, "-c", "while True: pass"]
    others = [subprocess.Popen(spin) for _ in range(usable_cores())]
    try:
        early, late = (json.loads(run_python(code.format(m), tmp_path)) for m in ("re", "xgboost"))
    finally:
        for process in others:
            process.kill()
            process.wait()
    assert early == ["1000", 64]
    assert late[1] == 1
    monkeypatch.setenv("OMP_WAIT_POLICY", "active")
    assert json.loads(run_python(code.format("xgboost"), tmp_path)) == [None, 64]
