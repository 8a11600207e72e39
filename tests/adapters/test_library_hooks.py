"""What the libraries forget about their training data still reaches the adapter."""

import pickle

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from scipy.sparse import csr_matrix

from cupola import BoosterModelAdapter

ROWS = 400
random = np.random.default_rng(0)
NUMBERS = pd.DataFrame({name: random.integers(0, 4, ROWS).astype(float) for name in "ab"})
LABEL = (NUMBERS.a == 0) * 5 + NUMBERS.a * 2 + NUMBERS.b


def assert_predicts(adapter, frame, expected):
    np.testing.assert_allclose(adapter.predict(frame).prediction, expected, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("is_sparse", [False, True])
def test_a_slice_of_a_matrix_keeps_what_meant_missing(is_sparse):
    data, missing = (csr_matrix(NUMBERS), np.nan) if is_sparse else (NUMBERS, 0)
    whole = xgboost.DMatrix(data, LABEL, missing=missing)
    fold = whole.slice(np.arange(300)).slice(np.arange(200))
    booster = xgboost.train({"nthread": 1}, fold, 5)
    adapter = BoosterModelAdapter(booster, features=["a", "b"])
    assert_predicts(adapter, NUMBERS, booster.predict(whole))


def test_boosting_by_hand_keeps_the_missing_marker():
    matrix = xgboost.DMatrix(NUMBERS, LABEL, missing=0)
    booster = xgboost.Booster({"nthread": 1}, [matrix])
    booster.boost(matrix, 0, grad=-LABEL.to_numpy(), hess=np.ones(ROWS))
    assert_predicts(BoosterModelAdapter(booster), NUMBERS, booster.predict(matrix))


@pytest.mark.parametrize("ordered", [False, True])
def test_lightgbms_numeric_categories_need_no_lists_beside_a_count(ordered):
    shops = pd.Categorical.from_codes(NUMBERS.a.astype(int), [30, 10, 20, 5], ordered=ordered)
    frame = NUMBERS.assign(a=shops)[["b", "a"]]
    settings = {"n_jobs": 1, "verbose": -1, "min_data_per_group": 5}
    wrapper = lightgbm.LGBMRegressor(n_estimators=5, **settings).fit(frame, LABEL)
    booster = lightgbm.train(settings, lightgbm.Dataset(frame, LABEL), 5)
    for fitted in (wrapper, booster, pickle.loads(pickle.dumps(wrapper))):
        assert_predicts(BoosterModelAdapter(fitted), frame, fitted.predict(frame))
