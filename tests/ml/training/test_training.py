"""`train` in one process: columns, labels, settings and validation."""

from datetime import date, timedelta
from decimal import Decimal

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import log_loss, ndcg_score, roc_auc_score

from cupola import BoosterModelAdapter, CupolaError, train
from support import ABC, noisy_rows, queries, run_python

ROWS = noisy_rows(2000)
both_learners = pytest.mark.parametrize("learner", ["xgboost", "lightgbm"])


def fit(rows=ROWS, label="y", features=ABC, rounds=20, **options):
    return train(rows, label, features=features, rounds=rounds, **options)


def predicted(adapter, rows=ROWS):
    return adapter.predict(rows).iloc[:, -1].to_numpy()


def test_the_model_is_the_native_librarys():
    native = xgboost.XGBClassifier(n_estimators=20).fit(ROWS[ABC], ROWS["binary"])
    assert_allclose(
        predicted(fit(label="binary")), native.predict_proba(ROWS[ABC])[:, 1], atol=1e-5
    )
    native = lightgbm.LGBMRegressor(n_estimators=20, verbose=-1).fit(ROWS[ABC], ROWS["y"])
    assert_allclose(predicted(fit(learner="lightgbm")), native.predict(ROWS[ABC]), atol=1e-5)


@pytest.mark.parametrize(
    "name", ["weight", "label", "baseMargin", "qid", "values", "key", "0", "a.b <[1]"]
)
def test_a_features_name_does_not_change_the_model(name):
    renamed = ROWS.rename(columns={"b": name})
    assert_array_equal(
        predicted(fit(renamed, features=["a", name, "c"]), renamed), predicted(fit())
    )


@both_learners
def test_columns_are_taken_as_they_come(learner, tmp_path):
    random = np.random.default_rng(0)
    picks = random.integers(0, 4, (6, 3000))
    options = {
        "city": ["Zürich", "Oslo", "東京", None],
        "flag": [True, False, None, False],
        "price": [Decimal("1.10"), Decimal("2.25"), None, Decimal("9.99")],
        "day": [date(2024, 1, 1), date(2024, 1, 2), None, date(1900, 1, 1)],
        "zip": [8001, 150, 7, 99999],
        "extreme": [np.inf, 1.0, -np.inf, np.nan],
    }
    rows = pd.DataFrame(
        {n: [v[i] for i in pick] for (n, v), pick in zip(options.items(), picks, strict=True)}
    )
    rows = rows.assign(empty=None, blob=b"x", y=(picks == 0).sum(axis=0) + 0.5)
    adapter = train(rows, "y", categorical="zip", learner=learner, params={"learning_rate": 0.3})
    adapter.save_to(tmp_path)
    assert_allclose(predicted(BoosterModelAdapter.load_from(tmp_path), rows), rows["y"], atol=0.15)
    assert adapter.categories == {"city": ["Oslo", "Zürich", "東京"], "zip": [7, 150, 8001, 99999]}
    assert "Left out 'blob'" in adapter.training.notes[0]


@both_learners
@pytest.mark.parametrize(
    "labels",
    [
        [1, 2],
        [0, 1, 3],
        ["no", "yes"],
        [False, True],
        [0.0, 1.0],
        [date(2020, 1, 1), date(2021, 1, 1)],
    ],
)
def test_labels_come_back_as_they_were(learner, labels):
    rows = pd.DataFrame({"x": np.arange(300) % len(labels), "y": labels * (300 // len(labels))})
    adapter = train(rows, "y", learner=learner, rounds=20)
    found = adapter.predict(rows)["prediction"].tolist()
    assert found == rows["y"].tolist()
    assert type(found[0]) is type(labels[0])


def test_null_labels_are_dropped_and_counted(capsys):
    holed = pd.concat([ROWS, ROWS[:7].assign(y=np.nan)])
    assert_array_equal(predicted(fit(holed)), predicted(fit()))
    assert "Dropped 7 row(s)" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"y": 1}, {}, "at least two classes"),
        ({"y": None}, {}, "no rows with a label"),
        ({"y": np.inf}, {}, "finite numbers"),
        ({"y": "text"}, {"task": "regression"}, "needs numbers"),
        ({}, {"task": "count"}, "not negative"),
        ({}, {"task": "classification"}, "over 1,000 values"),
        ({}, {"label": "level", "task": "binary"}, "exactly two"),
        ({}, {"label": "binery"}, "Did you mean 'binary'"),
        ({}, {"task": "rankin"}, "Did you mean 'ranking'"),
        ({}, {"task": "ranking"}, "takes group="),
        ({}, {"group": "level", "weight": "id"}, "takes no weight"),
        ({}, {"features": ["a", "y"]}, "includes the label"),
        ({}, {"weight": "b"}, "'b' has negative"),
        ({}, {"offset": "a"}, "'a' has nulls"),
        ({"v": None}, {"validation": "v"}, "'v' has nulls"),
        ({"v": False}, {"validation": "v"}, "no labelled rows for validation"),
        ({"v": True}, {"validation": "v"}, "no labelled rows for training"),
        ({}, {"validation": ROWS[:0]}, "no labelled rows for validation"),
        ({}, {"validation": ROWS.astype({"b": str})}, "holds text in 'b'"),
        ({}, {"validation": 20}, "between 0 and 1"),
        ({}, {"params": {"max_dept": 3}}, "Did you mean 'max_depth'"),
        ({}, {"params": {"quantile_alpha": 0.1}}, "no use for.*quantile_alpha"),
        ({}, {"params": {"eta": 0.1, "learning_rate": 0.2}}, "one setting"),
        ({}, {"params": {"n_estimators": 5}}, "one setting"),
        ({}, {"params": {"subsample": 2}}, "XGBoost refuses.*subsample"),
        ({}, {"params": {"objective": "rank:ndcg"}}, "takes group="),
        ({}, {"learner": "lightgbm", "params": {"numLeafs": 3}}, "Did you mean 'num_leaf"),
        ({}, {"learner": "lightgbm", "params": {"alpha": 0.2}}, "unless objective is quantile"),
        ({}, {"learner": "lightgbm", "params": {"num_leaves": 1}}, "LightGBM refuses"),
        ({}, {"monotone": {"d": 1}}, "'d', which is not a numeric feature"),
        ({}, {"metric": "auc"}, "not a metric for regression"),
        ({}, {"learner": "lightgbm", "memory": "200m"}, "needs about.*EXECUTOR_MEMORY_OVERHEAD"),
    ],
)
def test_bad_input_is_refused_by_name(change, options, message):
    with pytest.raises(CupolaError, match=message):
        fit(ROWS.assign(**change), **options)


@pytest.mark.parametrize(
    ("learner", "name", "value"),
    [
        *(
            ("xgboost", *pair)
            for pair in [("subsample", 0.3), ("eta", 0.1), ("max_bin", 8), ("lambda", 50)]
        ),
        *(
            ("lightgbm", *pair)
            for pair in [
                ("subsample", 0.3),
                ("learningRate", 0.5),
                ("numLeaves", 4),
                ("lambdaL2", 50),
                ("maxBin", 8),
                ("featureFraction", 0.5),
            ]
        ),
    ],
)
def test_a_parameter_changes_the_model(learner, name, value):
    changed = fit(learner=learner, params={name: value})
    assert not np.allclose(predicted(changed), predicted(fit(learner=learner)), atol=1e-3)


def test_synapseml_spells_the_rounds():
    assert (
        train(ROWS, "y", learner="lightgbm", params={"numIterations": 7}).booster.num_trees() == 7
    )


@both_learners
def test_the_order_of_rows_does_not_matter_and_the_seed_does(learner):
    def model(rows, seed):
        return predicted(
            fit(rows, learner=learner, params={"subsample": 0.8}, validation=0.3, seed=seed)
        )

    assert_array_equal(model(ROWS, 1), model(ROWS.sort_values("y"), 1))
    assert not np.array_equal(model(ROWS, 1), model(ROWS, 2))


@both_learners
def test_quantiles_counts_weights_and_constraints(learner):
    level = {"xgboost": "quantile_alpha", "lightgbm": "alpha"}[learner]
    low = fit(learner=learner, task="quantile", params={level: 0.2}, rounds=60)
    assert (ROWS["y"] < predicted(low)).mean() == pytest.approx(0.2, abs=0.03)

    exposure = np.random.default_rng(0).uniform(1, 50, len(ROWS))
    claims = ROWS.assign(n=np.round(exposure * 3), log=np.log(exposure))
    counts = fit(claims, "n", learner=learner, task="count", offset="log", rounds=100)
    assert_allclose(predicted(counts, claims), exposure * 3, rtol=0.1)

    tilted = pd.DataFrame(
        {"x": [0, 1] * 100, "y": [0.5] * 100 + [10.5] * 100, "w": [1] * 100 + [9] * 100}
    )
    assert_allclose(
        predicted(train(tilted, "y", weight="w", learner=learner), tilted), 9.5, atol=0.01
    )

    sweep = pd.DataFrame({"a": 0.0, "b": np.linspace(-3, 3, 200), "c": 0.0})
    assert np.diff(predicted(fit(learner=learner), sweep)).min() < 0
    assert np.diff(predicted(fit(learner=learner, monotone={"b": 1}), sweep)).min() >= 0


@both_learners
def test_ranking_reports_the_ndcg_of_its_scores(learner):
    rows, held_out = queries(60), queries(20, seed=1)
    adapter = train(
        rows,
        "grade",
        group="query",
        validation=held_out,
        metric="ndcg@5",
        learner=learner,
        rounds=10,
    )
    ranked = held_out.assign(score=predicted(adapter, held_out)).groupby("query")
    expected = np.mean([ndcg_score([2 ** q["grade"] - 1], [q["score"]], k=5) for _, q in ranked])
    assert adapter.training.last_metrics["validation_ndcg@5"] == pytest.approx(expected, abs=1e-6)
    by_fraction = train(rows, "grade", group="query", validation=0.25, learner=learner, rounds=1)
    assert by_fraction.training.params["validation_rows"] == str(15 * 8)


@both_learners
def test_early_stopping_keeps_the_best_round_and_refit_uses_all_rows(learner):
    held_out, seen = noisy_rows(500, seed=1), {}
    options = {"label": "binary", "learner": learner, "validation": held_out, "early_stopping": 5}
    adapter = fit(rounds=500, metric="auc", on_round=seen.__setitem__, **options)
    best = max(seen, key=lambda done: seen[done]["validation_auc"])
    assert (adapter.scorer.spec.rounds, max(seen)) == (best, best + 5)
    auc = roc_auc_score(held_out["binary"], predicted(adapter, held_out))
    assert adapter.training.last_metrics["validation_auc"] == pytest.approx(auc, abs=1e-6)

    refitted = fit(rounds=500, metric="auc", refit=True, **options)
    on_all = fit(pd.concat([ROWS, held_out]), "binary", learner=learner, rounds=best)
    assert_array_equal(predicted(refitted), predicted(on_all))


@pytest.mark.parametrize("validation", [0.1, timedelta(days=10), date(2024, 3, 31), "late"])
def test_the_last_stretch_of_time_is_held_out(validation):
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(ROWS["id"] // 20, "D")
    rows = ROWS.assign(day=days, late=days >= "2024-03-31")
    adapter = fit(
        rows, "level", validation=validation, time=None if validation == "late" else "day"
    )
    late = rows[rows["late"]]
    loss = log_loss(late["level"], adapter.predict(late).iloc[:, 1:])
    assert adapter.training.params["validation_rows"] == "200"
    assert adapter.training.last_metrics["validation_logloss"] == pytest.approx(loss, abs=1e-5)


def test_a_fraction_is_stratified_even_among_equal_rows():
    rows = pd.DataFrame({"x": [0] * 990 + [1] * 10, "y": [0] * 990 + [1] * 10})
    held_out = []
    train(rows, "y", validation=0.2, rounds=1, metric=lambda y, p: held_out.append(y) or 0)
    assert np.bincount(held_out[0].astype(int)).tolist() == [198, 2]


@both_learners
def test_training_goes_on_from_an_earlier_model(learner):
    rows = ROWS.assign(kind=np.where(ROWS["c"] > 0, "p", "n"), y=ROWS["y"] + (ROWS["c"] > 0))
    first = fit(rows, features=["a", "b", "kind"], learner=learner, rounds=8)
    continued = train(rows, "y", init_model=first, rounds=12)
    whole = fit(rows, features=["a", "b", "kind"], learner=learner)
    assert_allclose(predicted(continued, rows), predicted(whole, rows), atol=1e-5)
    assert (
        train(rows.assign(kind="z"), "y", init_model=first, rounds=1).categories == first.categories
    )


def test_rare_categories_count_as_missing():
    rows = ROWS.assign(kind=["x"] * 900 + ["y"] * 600 + ["z"] * 500, name=ROWS["id"].astype(str))
    adapter = fit(rows, features=["a", "kind", "name"], max_categories=2)
    assert adapter.categories == {"kind": ["x", "y"], "name": []}


def test_ids_leaks_and_merged_integers_are_pointed_out(capsys):
    rows = ROWS.assign(seconds=1_700_000_000 + ROWS["id"] % 60, refund=ROWS["binary"] * 7.5)
    train(rows, "binary", exclude=["y", "level"], rounds=1, verbose=False)
    said = capsys.readouterr().out.splitlines()
    assert [line.split("'")[1] for line in said] == ["id", "seconds", "refund"]
    for line, words in zip(said, ["as an id does", "32 bits", "a leak"], strict=True):
        assert words in line


def test_a_rare_value_keeps_its_own_bin():
    rows = pd.DataFrame({"x": np.arange(50_000) % 2.0}).assign(y=0.5)
    rows.loc[:2, "x"], rows.loc[:2, "y"] = 0.5, 100.5
    assert predicted(train(rows, "y", rounds=40), rows)[0] == pytest.approx(100.5, abs=0.1)


def test_rows_that_do_not_fit_in_memory_are_paged_from_disk():
    rows = pd.DataFrame(np.random.default_rng(0).normal(size=(20_000, 50))).rename(columns=str)
    rows = rows.assign(y=rows["0"] * rows["1"], kind=np.where(rows["2"] > 0, "p", None))
    paged, held = (train(rows, "y", rounds=5, validation=0.2, memory=m) for m in ("254m", "1g"))
    assert "from disk" in paged.training.notes[0]
    assert not held.training.notes
    assert_allclose(predicted(paged, rows), predicted(held, rows), atol=1e-5)


def test_a_pandas_frame_needs_neither_spark_nor_mlflow(tmp_path):
    code = """
        import sys, cupola, pandas as pd
        cupola.train(pd.DataFrame({"x": [1, 2], "y": [0.5, 1]}), "y", verbose=False)
        print({"pyspark", "mlflow"} & set(sys.modules))
    """
    assert run_python(code, tmp_path) == "set()"


def test_repeated_rows_neither_leak_into_validation_nor_move_a_time_cut():
    cells = np.random.default_rng(0).integers(0, [40, 40, 2], (20_000, 3))
    rows = pd.DataFrame(cells, columns=["a", "b", "y"]).assign(day=np.arange(20_000) // 200)
    noise = train(rows, "y", exclude="day", validation=0.2, metric="auc", params={"max_depth": 12})
    assert noise.training.last_metrics["validation_auc"] == pytest.approx(0.5, abs=0.03)
    by_time = train(rows, "y", time="day", rounds=1)
    assert int(by_time.training.params["validation_rows"]) == pytest.approx(4000, abs=400)
    with pytest.raises(CupolaError, match="holds no dates"):
        train(rows, "y", time="day", validation=timedelta(days=3))


def test_equally_frequent_categories_fill_the_limit():
    rows = ROWS.assign(shop=(ROWS["id"] % 4).astype(str))
    assert fit(rows, features="shop", max_categories=3).categories == {"shop": ["0", "1", "2"]}


@pytest.mark.parametrize(
    ("learner", "level"), [("xgboost", "quantile_alpha"), ("lightgbm", "alpha")]
)
def test_a_continued_model_keeps_its_quantile(learner, level):
    first = fit(
        learner=learner,
        task="quantile",
        params={level: 0.9},
        monotone={"a": 1} if learner == "xgboost" else None,
    )
    assert (ROWS["y"] < predicted(train(ROWS, "y", init_model=first))).mean() == pytest.approx(
        0.9, abs=0.03
    )


def test_a_metric_decides_at_the_models_threshold():
    adapter = fit(label="binary", validation=ROWS, metric="accuracy", threshold=0.95)
    right = adapter.predict(ROWS)["prediction"].eq(ROWS["binary"]).mean()
    assert adapter.training.last_metrics["validation_accuracy"] == pytest.approx(right)


@both_learners
def test_a_continued_model_keeps_the_constraint_on_its_only_feature(learner):
    first = fit(features="b", learner=learner, monotone={"b": 1})
    sweep = pd.DataFrame({"b": np.linspace(-3, 3, 200)})
    assert np.diff(predicted(train(ROWS, "y", init_model=first), sweep)).min() >= 0
