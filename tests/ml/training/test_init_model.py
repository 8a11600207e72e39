"""`init_model=` starts from the earlier model's own predictions, or refuses it."""

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost

from cupola import BoosterModelAdapter, train
from cupola.core.errors import CupolaError

random = np.random.default_rng(0)
ROWS = pd.DataFrame(
    {
        "a": random.normal(size=300),
        "c": pd.Categorical.from_codes(random.integers(0, 3, 300), ["z", "x", "y"]),
    }
)
AMOUNT = 20 + ROWS.a + ROWS.c.cat.codes * 3
SMALL = {"n_estimators": 4, "n_jobs": 1}


@pytest.mark.parametrize(
    ("estimator", "label"),
    [
        (lightgbm.LGBMRegressor(reg_sqrt=True, verbose=-1, **SMALL), AMOUNT),
        (lightgbm.LGBMClassifier(sigmoid=2.0, verbose=-1, **SMALL), AMOUNT > 23),
        (xgboost.XGBRegressor(enable_categorical=True, **SMALL), AMOUNT),
    ],
)
def test_a_negligible_round_changes_no_prediction(estimator, label):
    fitted = estimator.fit(ROWS, label)
    earlier = BoosterModelAdapter(fitted, categories={"c": ROWS.c.cat.categories})
    settings = {"init_model": earlier, "rounds": 1, "params": {"learning_rate": 1e-6}}
    later = train(ROWS.assign(y=label), "y", **settings)
    pd.testing.assert_frame_equal(later.predict(ROWS), earlier.predict(ROWS), atol=1e-4)


@pytest.mark.parametrize(
    ("estimator", "reason"),
    [
        (
            lightgbm.LGBMRegressor(boosting_type="rf", subsample=0.5, subsample_freq=1, **SMALL),
            "random forest",
        ),
        (xgboost.XGBRegressor(booster="gblinear", **SMALL), "linear"),
    ],
)
def test_a_model_that_is_no_sum_of_trees_is_refused(estimator, reason):
    earlier = BoosterModelAdapter(estimator.fit(ROWS[["a"]], AMOUNT))
    with pytest.raises(CupolaError, match=reason):
        train(ROWS.assign(y=AMOUNT), "y", init_model=earlier, rounds=1)
