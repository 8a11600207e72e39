"""A figure is of the rows, the objective and the label that the user meant."""

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics as sk

from cupola import CupolaError, compare, train, tune

LEARNERS = ["xgboost", "lightgbm"]
FEATURES = ["a", "kind"]


def rows_of(count, seed):
    random = np.random.default_rng(seed)
    a, noise = random.normal(size=(2, count))
    return pd.DataFrame(
        {
            "a": a,
            "kind": random.choice(["x", "y"], count),
            "amount": 3 * a + noise,
            "count": random.poisson(np.exp(a / 2)),
            "event": a + noise > 1,
            "grade": np.digitize(a + noise, [0, 1]),
            "query": np.arange(count) // 10,
        }
    )


KNOWN, LATER = rows_of(400, 0), rows_of(200, 1)


def tuned(label, space, **keywords):
    return tune(
        KNOWN, label, space, features=FEATURES, validation=LATER, refit=False, seed=0, **keywords
    )


def space_with(**settings):
    return lambda trial: {"eta": trial.suggest_float("eta", 0.2, 0.5), "rounds": 8, **settings}


@pytest.mark.parametrize("learner", LEARNERS)
def test_a_validation_frame_keeps_its_queries_apart_from_training(learner):
    def ranker(validation):
        return train(
            KNOWN, "grade", features=FEATURES, group="query", learner=learner, rounds=5,
            validation=validation,
        )  # fmt: skip

    model, apart = ranker(LATER), ranker(LATER.assign(query=LATER["query"] + 1000))
    scored = LATER.assign(score=model.predict(LATER)["prediction"])
    by_query = [
        sk.ndcg_score([2.0 ** rows["grade"] - 1], [rows["score"]]) if rows["grade"].any() else 1
        for _, rows in scored.groupby("query")
    ]
    assert model.training.last_metrics["validation_ndcg"] == pytest.approx(np.mean(by_query))
    pd.testing.assert_frame_equal(model.predict(LATER), apart.predict(LATER))


@pytest.mark.parametrize(
    "space",
    [
        space_with(objective="count:poisson"),
        {"objective": ["count:poisson"], "eta": [0.2, 0.5], "rounds": [8]},
    ],
)
def test_an_objective_in_the_space_decides_the_task_and_the_metric(space):
    result = tuned("count", space, trials=2)
    predicted = result.adapter.predict(LATER)["prediction"]
    assert not result.adapter.classes
    assert result.best_score == pytest.approx(sk.mean_poisson_deviance(LATER["count"], predicted))


def test_a_trial_whose_objective_is_for_another_task_fails():
    result = tuned("grade", {"objective": ["multi:softprob", "count:poisson"], "rounds": [3]})
    [error] = result.trials["error"].dropna()
    assert "'count:poisson' is not for classification" in error


def test_a_function_may_hold_the_quantile_level():
    space = space_with(objective="reg:quantileerror", quantile_alpha=0.9)
    result = tuned("amount", space, trials=2, metric="pinball")
    untuned = train(
        KNOWN, "amount", features=FEATURES, validation=LATER,
        params={"objective": "reg:quantileerror", "quantile_alpha": 0.9},
    )  # fmt: skip
    for score, model in [(result.best_score, result.adapter), (result.baseline_score, untuned)]:
        predicted = model.predict(LATER)["prediction"]
        assert score == pytest.approx(sk.mean_pinball_loss(LATER["amount"], predicted, alpha=0.9))


def test_a_function_may_hold_the_metric():
    result = tuned("event", space_with(objective="binary:logistic", eval_metric="auc"), trials=2)
    chance = result.adapter.predict(LATER).iloc[:, -1]
    assert result.best_score == pytest.approx(sk.roc_auc_score(LATER["event"], chance))


def test_a_search_over_variance_powers_names_the_power_that_judged_it():
    space = {"tweedie_variance_power": [1.1, 1.9], "rounds": [5]}
    model = tuned("count", space, params={"objective": "reg:tweedie"}).adapter
    predicted = model.predict(LATER)["prediction"]
    assert model.training.last_metrics["validation_tweedie@1.5"] == pytest.approx(
        sk.mean_tweedie_deviance(LATER["count"], predicted, power=1.5)
    )


@pytest.mark.parametrize(("learner", "key"), [("xgboost", "quantile_alpha"), ("lightgbm", "alpha")])
def test_the_metric_sets_a_level_that_the_params_leave_open(learner, key):
    asked = {"task": "quantile", "metric": "pinball@0.9", "learner": learner}
    result = tuned("amount", {"learning_rate": [0.2], "rounds": [30]}, **asked)
    assert result.best_params[key] == 0.9
    for model in result.adapter, train(KNOWN, "amount", features=FEATURES, rounds=30, **asked):
        assert (LATER["amount"] <= model.predict(LATER)["prediction"]).mean() > 0.75


def test_models_of_different_labels_compare_only_on_a_named_one():
    rows = KNOWN.assign(cents=KNOWN["amount"] * 100, renamed=KNOWN["amount"])
    cents, renamed, champion = (
        train(rows, label, features=FEATURES, rounds=3) for label in ("cents", "renamed", "amount")
    )
    with pytest.raises(CupolaError, match="predicts 'cents' and the champion 'amount'"):
        compare(rows, cents, champion)
    assert compare(rows, renamed, champion, label="renamed").difference == pytest.approx(0)


@pytest.mark.parametrize("signs", [[1, 1], (0, -1), "1,-1"])
def test_lightgbm_refuses_a_monotone_category_by_position(signs):
    with pytest.raises(CupolaError, match="constrains 'kind'"):
        train(
            KNOWN, "amount", features=FEATURES, learner="lightgbm",
            params={"monotone_constraints": signs},
        )  # fmt: skip


@pytest.mark.parametrize(("label", "metric"), [("amount", "ndcg"), ("amount", "map")])
def test_a_metric_that_xgboost_cannot_measure_is_named(label, metric):
    with pytest.raises(CupolaError, match=f"eval_metric='{metric}'") as raised:
        train(KNOWN, label, features=FEATURES, params={"eval_metric": metric}, rounds=2)
    assert "Stack trace" not in str(raised.value)


@pytest.mark.parametrize("learner", LEARNERS)
@pytest.mark.parametrize("groups", [[[0, 9]], "[[0],[2]]", [[-1]]])
def test_an_interaction_constraint_stays_among_the_features(learner, groups):
    with pytest.raises(CupolaError, match="the features are 0 to 1"):
        train(
            KNOWN, "amount", features=FEATURES, learner=learner,
            params={"interaction_constraints": groups},
        )  # fmt: skip
