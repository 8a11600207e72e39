"""`train`, `tune`, `evaluate`, `compare` and `promote` give one figure for one model."""

import re
from contextlib import nullcontext

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from sklearn import metrics as sk
from typer.testing import CliRunner

from cupola import BoosterModelAdapter, CupolaError, compare, evaluate, train, tune
from cupola.cli import app

XGB, LGB = "xgboost", "lightgbm"
FEATURES = ["a", "b"]


def rows_of(count, seed):
    random = np.random.default_rng(seed)
    a, b, noise = random.normal(size=(3, count))
    time = random.exponential(np.exp(-a))
    return pd.DataFrame(
        {
            "a": a,
            "b": b,
            "w": random.uniform(0.5, 2, count),
            "y": a + noise,
            "size": 0.02 * np.exp((a + noise) / 2),
            "count": random.poisson(np.exp(1.5 + 0.4 * a)),
            "time": time * random.choice([1, 1, -1], count),
            "event": (a + noise > 1.3).astype(int),
            "verdict": np.where(a + noise > 1.3, "fraud", "legit"),
            "level": np.digitize(a + noise, [-1, 1]),
        }
    )


ROWS, HELD_OUT = rows_of(600, 0), rows_of(400, 1)


def fit(label, learner=XGB, rows=ROWS, **options):
    options = {"rounds": 8, "validation": HELD_OUT, "verbose": False} | options
    return train(rows, label, features=FEATURES, learner=learner, **options)


def search(label, space, **options):
    options = {"validation": HELD_OUT, "refit": False, "rounds": 8, "verbose": False} | options
    return tune(ROWS, label, space, features=FEATURES, concurrency=1, **options)


@pytest.mark.parametrize(
    ("learner", "label", "params", "name"),
    [
        (XGB, "y", {}, "rmse"),
        (LGB, "y", {}, "rmse"),
        (LGB, "y", {"objective": "huber"}, "mae"),
        (LGB, "y", {"linear_tree": True}, "rmse"),
        (LGB, "y", {"boosting": "rf", "bagging_fraction": 0.6}, "rmse"),
        (XGB, "y", {"objective": "reg:quantileerror", "quantile_alpha": 0.9}, "pinball"),
        (XGB, "y", {"objective": "reg:quantileerror", "quantile_alpha": [0.1, 0.9]}, "pinball"),
        (LGB, "y", {"objective": "quantile", "alpha": 0.2}, "pinball"),
        (XGB, "count", {"objective": "count:poisson"}, "poisson"),
        (LGB, "count", {"objective": "poisson"}, "poisson"),
        (XGB, "count", {"objective": "reg:tweedie", "tweedie_variance_power": 1.2}, "tweedie"),
        (LGB, "count", {"objective": "tweedie", "tweedie_variance_power": 1.7}, "tweedie"),
        (XGB, "size", {"objective": "reg:gamma"}, "gamma"),
        (LGB, "size", {"metric": "mape"}, "mape"),
        (XGB, "time", {"objective": "survival:cox"}, "cox"),
        (XGB, "event", {}, "logloss"),
        (LGB, "event", {"sigmoid": 2.0}, "logloss"),
        (XGB, "event", {"objective": "binary:logitraw"}, "logloss"),
        (XGB, "event", {"objective": "binary:hinge"}, "error"),
        (XGB, "event", {"eval_metric": ["logloss", "aucpr"]}, "aucpr"),
        (LGB, "event", {"metric": "ap,binary_error"}, "ap"),
        (XGB, "level", {"eval_metric": "auc"}, "auc"),
        (LGB, "level", {"objective": "multiclassova"}, "logloss"),
    ],
)
def test_a_fit_records_what_evaluate_finds_for_the_model_that_is_kept(learner, label, params, name):
    options = {"params": params | {"learning_rate": 0.7}, "weight": "w", "early_stopping": 3}
    model = fit(label, learner, rounds=25, **options)
    assert model.training.params["watched_metric"] == name
    for part, rows in (("validation", HELD_OUT), ("training", ROWS)):
        expected = evaluate(rows, model, weight="w", metrics=name)[name]
        assert model.training.last_metrics[f"{part}_{name}"] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("learner", [XGB, LGB])
@pytest.mark.parametrize("label", ["event", "level"])
def test_the_librarys_log_loss_of_each_round_is_ours(learner, label):
    longer, shorter = (fit(label, learner, rounds=n, weight="w").training for n in (5, 3))
    third = dict(longer.metrics["validation_logloss"])[3]
    assert third == pytest.approx(shorter.last_metrics["validation_logloss"], rel=1e-6)


def test_measuring_leaves_a_dart_model_as_it_is():
    params = {"boosting": "dart", "drop_rate": 0.5, "skip_drop": 0.0}
    model = fit("y", LGB, params=params, rounds=20)
    error = sk.root_mean_squared_error(HELD_OUT["y"], model.predict(HELD_OUT))
    assert model.training.last_metrics == {"validation_rmse": pytest.approx(error)}


def test_a_fit_that_is_stopped_and_one_that_is_refitted_report_their_own_figures():
    stopped = fit("y", rounds=50, on_round=lambda done, _: done == 13)
    refitted = fit("y", refit=True)
    for model, rows in ((stopped, ROWS), (refitted, pd.concat([ROWS, HELD_OUT]))):
        record = model.training
        assert record.last_metrics["training_rmse"] == pytest.approx(evaluate(rows, model)["rmse"])
        assert record.params["training_rows"] == str(len(rows))
    assert "before the refit: they are those of a model of 600 rows" in refitted.training.notes[-1]


@pytest.mark.parametrize("learner", [XGB, LGB])
def test_workers_add_up_to_the_figure_of_all_the_rows(spark_session, learner):
    held_out = HELD_OUT.assign(event=(HELD_OUT["a"].rank() == 300).astype(int))

    def median_error(labels, predictions):
        return np.median(np.abs(labels - predictions))

    params = {"eval_metric": ["auc", "aucpr"]} if learner == XGB else {"metric": "aucpr,auc"}
    options = {"validation": held_out, "workers": 2, "rounds": 3, "metric": median_error}
    model = fit("event", learner, params=params, **options)
    given = held_out["event"], model.predict(held_out)["probability_1"]
    oracles = {"auc": sk.roc_auc_score, "aucpr": sk.average_precision_score}
    assert model.training.params["workers"] == "2"
    for name, oracle in (oracles | {"median_error": median_error}).items():
        assert model.training.last_metrics[f"validation_{name}"] == pytest.approx(oracle(*given))


def test_a_metric_that_only_the_library_has_is_its_own():
    params = {"objective": "reg:pseudohubererror", "eval_metric": "mphe"}
    result = search("y", {"max_depth": [1, 2]}, params=params)
    error = result.adapter.predict(HELD_OUT)["prediction"] - HELD_OUT["y"]
    assert result.metric == "mphe"
    assert result.best_score == pytest.approx((np.sqrt(1 + error**2) - 1).mean(), rel=1e-5)
    with pytest.raises(CupolaError, match="refuses metric='rsme'"):
        fit("y", LGB, params={"metric": "rsme"})


def test_early_stopping_refuses_a_metric_that_is_undefined():
    with pytest.raises(CupolaError, match="cannot watch auc"):
        fit("event", validation=HELD_OUT.assign(event=0), metric="auc", early_stopping=2)


def test_counts_are_tuned_by_one_deviance_for_both_learners():
    result = search("count", {"learning_rate": [1e-6, 0.3]}, learner=[LGB, XGB], task="count")
    idle = result.trials.query("learning_rate < 0.1")["score"]
    expected = sk.mean_poisson_deviance(HELD_OUT["count"], np.full(400, ROWS["count"].mean()))
    assert idle.tolist() == pytest.approx([expected] * 2, rel=1e-3)
    assert result.best_params["learning_rate"] == 0.3


@pytest.mark.parametrize(("task", "resumes"), [("regression", True), ("count", False)])
def test_an_older_journal_resumes_only_if_its_scores_mean_the_same(tmp_path, task, resumes):
    journal, space = tmp_path / "journal", {"max_depth": [1]}
    first = search("count", space, task=task, storage=journal)
    assert search("count", space, task=task, storage=journal).best_score == first.best_score
    older, removed = re.subn(r', ?"definition of its metric": ?"2"', "", journal.read_text())
    assert removed
    journal.write_text(older)
    with nullcontext() if resumes else pytest.raises(CupolaError, match="definition of its metric"):
        assert search("count", space, task=task, storage=journal).best_score == first.best_score


def test_a_search_takes_its_metric_from_the_params_and_says_what_was_measured():
    result = search("event", {"max_depth": [2]}, params={"eval_metric": "aucpr"}, refit=True)
    unrefitted = fit("event", params={"max_depth": 2})
    assert result.best_score == pytest.approx(evaluate(HELD_OUT, unrefitted)["average_precision"])
    assert "best_aucpr is the winning trial's, on held-out rows" in result.record.notes[-1]


@pytest.mark.parametrize("learner", [XGB, LGB])
def test_a_table_with_fewer_rows_than_folds_is_judged_on_those_that_it_has(learner):
    rows = pd.DataFrame({"a": range(4), "y": [0.5, 0.5, 0.5, 0.5]})
    result = tune(rows, "y", {"max_depth": [1]}, learner=learner, rounds=1, verbose=False)
    assert result.best_score == pytest.approx(0)


def test_cox_models_are_tuned_by_their_partial_likelihood():
    params = {"objective": "survival:cox"}
    result = search("time", {"eta": [1e-4, 0.3], "max_depth": 2, **params})
    booster = result.adapter.booster.copy()
    own = booster.eval(xgboost.DMatrix(HELD_OUT[FEATURES], HELD_OUT["time"]))
    assert (result.metric, result.best_params["eta"]) == ("cox", 0.3)
    assert result.best_score == pytest.approx(float(own.rpartition(":")[2]), rel=1e-5)
    with pytest.raises(CupolaError, match="not a metric for survival"):
        search("time", {"eta": [0.1]}, params=params, metric="rmse")


def test_a_search_judges_quantiles_at_one_level():
    options = {"task": "quantile", "learner": LGB}
    result = search("y", lambda _: {"alpha": 0.9}, trials=1, **options)
    loss = sk.mean_pinball_loss(HELD_OUT["y"], result.adapter.predict(HELD_OUT), alpha=0.9)
    assert result.best_score == pytest.approx(loss)
    for space in ({"alpha": [0.5, 0.9]}, lambda trial: {"alpha": 0.5 + trial.number / 10}):
        with pytest.raises(CupolaError, match="different quantiles"):
            search("y", space, trials=2, **options)
    with pytest.raises(CupolaError, match="cannot choose a model"):
        search("y", {"num_leaves": [2]}, metric="coverage", **options)


def test_quantile_models_are_compared_by_pinball_at_their_own_level():
    def quantile(level, rows=ROWS):
        return fit("y", LGB, rows, task="quantile", params={"alpha": level}, rounds=30)

    good, near_the_mean = quantile(0.9), quantile(0.9, ROWS.assign(y=ROWS["y"] - 1.2))
    comparison = compare(HELD_OUT, good, near_the_mean)
    assert (comparison.metric, comparison.is_better) == ("pinball", True)
    assert evaluate(HELD_OUT, good)["coverage"] == pytest.approx(0.9, abs=0.06)
    with pytest.raises(CupolaError, match=r"quantile 0\.9 and the champion 0\.5"):
        compare(HELD_OUT, good, quantile(0.5))
    with pytest.raises(CupolaError, match="trained for pinball and the champion for rmse"):
        compare(HELD_OUT, good, fit("y"))

    wrapper = xgboost.XGBRegressor(
        objective="reg:quantileerror", quantile_alpha=0.9, n_estimators=2
    )
    wrapped = BoosterModelAdapter(wrapper.fit(ROWS[FEATURES], ROWS["y"]))
    loss = sk.mean_pinball_loss(HELD_OUT["y"], wrapper.predict(HELD_OUT[FEATURES]), alpha=0.9)
    assert compare(HELD_OUT, wrapped, good).challenger == pytest.approx(loss)


def alphabetical():
    wrapper = lightgbm.LGBMClassifier(n_estimators=20, num_leaves=4, verbose=-1)
    return BoosterModelAdapter(wrapper.fit(ROWS[FEATURES], ROWS["verdict"]))


def recall(model, positive):
    guesses = model.predict(HELD_OUT)["prediction"]
    return sk.recall_score(HELD_OUT["verdict"], guesses, pos_label=positive)


def test_a_wrapped_models_positive_class_is_the_event_and_is_shown():
    model = alphabetical()
    found = evaluate(HELD_OUT, model, label="verdict")
    chances = model.predict(HELD_OUT)["probability_fraud"]
    assert (found.positive, found["recall"]) == ("fraud", pytest.approx(recall(model, "fraud")))
    assert found["ap"] == pytest.approx(sk.average_precision_score(HELD_OUT["event"], chances))
    assert "Positive class: 'fraud'" in repr(found)
    assert set(found.roc["class"]) == set(found.calibration["class"]) == {"fraud"}
    chosen = evaluate(HELD_OUT, model, label="verdict", positive="legit")
    assert chosen["recall"] == pytest.approx(recall(model, "legit"))
    with pytest.raises(CupolaError, match="is not a label"):
        evaluate(HELD_OUT, model, label="verdict", positive="Fraud")


@pytest.mark.parametrize(("asked", "positive"), [(None, "fraud"), ("legit", "legit")])
def test_models_with_classes_in_either_order_are_compared_on_one_class(asked, positive):
    models = fit("verdict"), fit("verdict", positive="legit")
    found = compare(HELD_OUT, *models, "recall", positive=asked)
    assert found.positive == positive
    assert [found.challenger, found.champion] == pytest.approx(
        [recall(m, positive) for m in models]
    )
    with pytest.raises(CupolaError, match="same labels"):
        compare(HELD_OUT, models[0], fit("event"))


def test_promote_takes_the_tables_names_and_a_positive_class(workspace, monkeypatch, tmp_path):
    monkeypatch.setenv("CUPOLA_WORKSPACE", str(workspace.path))
    monkeypatch.chdir(tmp_path)
    workspace.put("/rows", HELD_OUT)
    model = fit("event")
    workspace.put("/model", model)
    workspace.put("/model", model.with_threshold(0.05))
    typo = CliRunner().invoke(app, ["promote", "/model@1", "--if-better", "acu", "--on", "/rows"])
    assert "Did you mean 'auc'" in str(typo.exception)
    CliRunner().invoke(app, ["promote", "/model@1"])
    line = ["promote", "/model@2", "--if-better", "recall_score", "--on", "/rows"]
    refused = CliRunner().invoke(app, [*line, "--positive", "0"])
    assert (refused.exit_code, "positive class 0" in " ".join(refused.output.split())) == (3, True)
    assert CliRunner().invoke(app, line).exit_code == 0
