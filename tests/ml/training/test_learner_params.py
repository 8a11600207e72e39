import re

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost

from cupola import CupolaError, train

QUICK = {"rounds": 3, "verbose": False}


@pytest.fixture(scope="module")
def rows():
    features = pd.DataFrame(np.random.default_rng(0).normal(size=(600, 3)), columns=list("abc"))
    return features.assign(y=features.a * features.b + features.c)


@pytest.mark.parametrize("learner", ["xgboost", "lightgbm"])
def test_interaction_constraints_take_names(rows, learner):
    by_name, by_position, free = (
        train(rows, "y", learner=learner, params={"interaction_constraints": groups}, **QUICK)
        for groups in ([["c", "a"], ["b"]], [[0, 2], [1]], None)
    )
    assert by_name.predict(rows).equals(by_position.predict(rows))
    assert not by_name.predict(rows).equals(free.predict(rows))


@pytest.mark.parametrize(
    ("learner", "wrapper"),
    [("xgboost", xgboost.XGBRegressor), ("lightgbm", lightgbm.LGBMRegressor)],
)
def test_a_wrappers_get_params_serve_as_params(rows, learner, wrapper):
    params = wrapper(n_estimators=4, max_depth=2).get_params()
    whole = train(rows, "y", learner=learner, params=params, verbose=False)
    short = train(rows, "y", learner=learner, params={"max_depth": 2}, rounds=4, verbose=False)
    assert whole.predict(rows).equals(short.predict(rows))


@pytest.mark.parametrize(
    ("learner", "params", "named"),
    [
        ("xgboost", {"booster": "gblinear"}, "booster='gblinear'"),
        ("xgboost", {"objective": "survival:aft"}, "objective='survival:aft'"),
        ("xgboost", {"objective": "reg:gamma"}, "objective='reg:gamma'"),
        ("xgboost", {"objective": "reg:logistic"}, "objective='reg:logistic'"),
        ("xgboost", {"max_depth": 3, "subsample": 7}, "refuses subsample=7"),
        ("xgboost", {"max_bin": 1}, "max_bin=1"),
        ("xgboost", {"eta": float("nan")}, "eta is NaN"),
        ("xgboost", {"updater": "grow_colmaker"}, "updater"),
        ("xgboost", {"interaction_constraints": "[[0"}, "interaction_constraints"),
        ("xgboost", {"interaction_constraints": [["a", "bb"]]}, "'bb', which is not a feature"),
        ("xgboost", {"monotone_constraints": [1, 0, 0, 1]}, "monotone_constraints"),
        ("xgboost", {"monotone_constraints": {"a": "up"}}, "monotone constraint"),
        ("xgboost", {"missing": -999.0}, "'missing'"),
        ("xgboost", {"seed": "x"}, "seed"),
        ("lightgbm", {"objective": "poisson2"}, "objective='poisson2'"),
        ("lightgbm", {"objective": "gamma"}, "objective='gamma'"),
        ("lightgbm", {"objective": "custom"}, "objective='custom'"),
        ("lightgbm", {"max_depth": 3, "num_leaves": 1}, "refuses num_leaves=1"),
        ("lightgbm", {"boosting": "rf"}, "boosting='rf'"),
        ("lightgbm", {"forcedsplits_filename": "absent.json"}, "Check forcedsplits_filename"),
        ("lightgbm", {"class_weight": "balanced"}, "weight="),
    ],
)
def test_a_librarys_refusal_names_the_parameter(rows, learner, params, named):
    with pytest.raises(CupolaError, match=re.escape(named)) as raised:
        train(rows, "y", learner=learner, params=params, **QUICK)
    assert "Stack trace" not in str(raised.value)


@pytest.mark.parametrize(
    ("learner", "params"), [("xgboost", {"rate_drop": 0.2}), ("lightgbm", {"boosting": "DART"})]
)
def test_dropout_takes_no_early_stopping_however_it_is_turned_on(rows, learner, params):
    with pytest.raises(CupolaError, match="takes no early_stopping"):
        train(rows, "y", learner=learner, params=params, early_stopping=2, **QUICK)


@pytest.mark.parametrize(
    ("learner", "params"),
    [("lightgbm", {"linear_tree": True}), ("xgboost", {"objective": "survival:cox"})],
)
def test_what_a_library_cannot_distribute_is_trained_on_all_the_rows(
    spark_session, rows, learner, params
):
    settings = {"learner": learner, "params": params, **QUICK}
    asked_for_two = train(spark_session.createDataFrame(rows), "y", workers=2, **settings)

    assert any("one worker, with all the rows" in note for note in asked_for_two.training.notes)
    pd.testing.assert_frame_equal(
        asked_for_two.predict(rows), train(rows, "y", **settings).predict(rows)
    )
