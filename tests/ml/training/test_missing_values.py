"""XGBoost trains on filled values where that is faster, and must lose nothing by it."""

import numpy as np
import pandas as pd
import pytest
import xgboost
from numpy.testing import assert_array_equal

from cupola import evaluate, train, tune
from cupola.ml.learners import xgboost_missing
from cupola.ml.learners.base import Rows, Table, WorkerResources
from cupola.ml.learners.informative_missing import may_be_informative
from cupola.ml.learners.xgboost_data import bin_table

ROWS = 24_000


@pytest.fixture(autouse=True)
def narrow_tables_count(monkeypatch):
    monkeypatch.setattr(xgboost_missing, "MIN_VALUES", 0)


def with_gaps(seed, rows=ROWS):
    """Gaps are chance in x0. They tell alone in x1, with x0 in x2, and with x4's gaps in x3."""
    random = np.random.default_rng(seed)
    x, is_gap = random.normal(size=(6, rows)), random.random((6, rows)) < 0.08
    is_gap[5] = False
    signal = x[0] + is_gap[1] + 2 * is_gap[2] * np.sign(x[0]) + random.normal(size=rows)
    signal += 4 * (is_gap[3] - 0.08) * (is_gap[4] - 0.08)
    return np.where(is_gap, np.nan, x).T.astype(np.float32), signal


def as_frame(seed):
    x, signal = with_gaps(seed)
    kind = np.random.default_rng(seed + 99).choice(["a", "b", "c", None], ROWS)
    return pd.DataFrame(x).add_prefix("x").assign(kind=kind, y=signal + pd.isna(kind))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("bounds", [None, [0], [-1, 0, 1]])
def test_gaps_that_tell_are_told_from_chance(seed, bounds):
    x, signal = with_gaps(seed, 4 * ROWS)
    rows = Rows(x, np.digitize(signal, bounds) if bounds else signal)
    assert list(np.flatnonzero(may_be_informative(rows, len(x), 0))) == [1, 2, 3, 4]


@pytest.mark.parametrize("params", [{}, {"booster": "dart"}, {"gamma": 30}])
def test_the_model_gives_on_gaps_what_the_fit_gave_on_stand_ins(params):
    x, signal = with_gaps(0)
    kinds = np.random.default_rng(1).choice([0, 1, 2, 3, 4, np.nan], (ROWS, 1))
    x = np.hstack([x, kinds, kinds % 2], dtype=np.float32)
    label = signal + np.isnan(kinds[:, 0]) + (kinds[:, 0] == 2)
    table = Table(Rows(x, label), None, {6: 5, 7: 2})
    matrices, layout = bin_table(table, WorkerResources(1), 256, "copies", 0)
    assert matrices["training"].num_nonmissing() == ROWS * len(layout.features) > x.size

    starts, cuts = matrices["training"].get_quantile_cut()
    assert layout.stand_ins[0] in cuts[: starts[1]]
    assert np.diff(starts).max() <= 257  # So that a bin takes one byte.

    booster = xgboost.train(params, matrices["training"], 10)
    expected = booster.inplace_predict(layout.filled(x))
    layout.restore(booster)
    assert booster.num_features() == x.shape[1]
    assert_array_equal(booster.inplace_predict(x), expected)


@pytest.mark.slow
def test_quality_is_xgboosts_own_and_would_not_be_with_the_median_alone(monkeypatch):
    def mean_loss():
        options = {"params": {"max_depth": 4}, "rounds": 30, "verbose": False}
        models = {seed: train(as_frame(seed), "y", **options) for seed in range(5)}
        return np.mean([evaluate(as_frame(s + 10), model)["rmse"] for s, model in models.items()])

    filled = mean_loss()
    monkeypatch.setattr(xgboost_missing, "may_be_informative", lambda *_: False)
    median_alone = mean_loss()
    monkeypatch.setattr(xgboost_missing, "MIN_ROWS", np.inf)
    assert filled < 1.003 * mean_loss() < median_alone


def test_validation_figures_are_those_of_the_model_that_is_kept():
    rows, held_out = as_frame(0), as_frame(1)
    held_out.loc[::3, "x5"] = np.nan  # Training has no gap there.
    model = train(rows, "y", validation=held_out, rounds=10)
    measured = evaluate(held_out, model)["rmse"]
    assert model.training.last_metrics["validation_rmse"] == pytest.approx(measured, rel=1e-5)
    tuned = tune(rows, "y", {"max_depth": [2, 3]}, validation=held_out, rounds=5, refit=False)
    assert tuned.best_score == pytest.approx(evaluate(held_out, tuned.adapter)["rmse"], rel=1e-5)


@pytest.mark.parametrize(
    "options", [{"monotone": {"x0": 1}}, {"params": {"colsample_bytree": 0.5}}, {"init_model": 1}]
)
def test_settings_that_filling_would_change_leave_gaps_to_xgboost(options, monkeypatch):
    rows = as_frame(0)
    if "init_model" in options:
        options = {"init_model": train(rows, "y", rounds=2)}
    found = train(rows, "y", rounds=3, **options).scorer.model_file
    monkeypatch.setattr(xgboost_missing, "MIN_ROWS", np.inf)
    assert found == train(rows, "y", rounds=3, **options).scorer.model_file


@pytest.mark.slow
def test_workers_share_one_layout(spark_session):
    noise = np.random.default_rng(0).normal(size=(4 * ROWS, 20))
    rows = pd.concat(map(as_frame, range(4)), ignore_index=True).join(pd.DataFrame(noise))
    rows.loc[7, "x5"] = np.nan  # Only one worker sees this.
    held_out = rows[::9]
    model = train(rows, "y", workers=2, rounds=5, validation=held_out)
    measured = evaluate(held_out, model)["rmse"]
    assert model.training.last_metrics["validation_rmse"] == pytest.approx(measured, rel=1e-5)
    unfilled = {"interaction_constraints": [model.features]}
    own = train(rows, "y", workers=2, rounds=5, validation=held_out, params=unfilled)
    assert 0 < abs(evaluate(held_out, own)["rmse"] - measured) < 0.01
