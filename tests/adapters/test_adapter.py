"""BoosterModelAdapter in one process, against the native libraries."""

import json
import pickle
from datetime import date
from decimal import Decimal

import dill
import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal

from cupola import BoosterModelAdapter, CupolaError
from cupola_adapters.native.versions import parse_version
from support import ABC, noisy_rows, run_python

ROWS = noisy_rows()
X = ROWS[ABC]
XGBOOST = parse_version(xgboost.__version__)


def xgb(kind=xgboost.XGBRegressor, **params):
    return kind(**{"n_estimators": 10, "n_jobs": 1} | params)


def lgb(kind=lightgbm.LGBMRegressor, **params):
    return kind(**{"n_estimators": 10, "n_jobs": 1, "verbose": -1, "min_child_samples": 5} | params)


def reloaded(adapter, folder):
    adapter.save_to(folder / "model")
    return BoosterModelAdapter.load_from(folder / "model")


@pytest.mark.parametrize(
    "model",
    [
        xgb(),
        xgb(objective="count:poisson"),
        xgb(objective="reg:logistic"),
        xgb(objective="reg:tweedie"),
        xgb(objective="reg:quantileerror", quantile_alpha=[0.1, 0.9]),
        xgb(booster="dart", rate_drop=0.3),
        xgb(booster="gblinear"),
        xgb(num_parallel_tree=3, subsample=0.7),
        lgb(),
        lgb(objective="poisson"),
        lgb(objective="cross_entropy"),
        lgb(objective="cross_entropy_lambda"),
        lgb(reg_sqrt=True),
        lgb(linear_tree=True),
        lgb(zero_as_missing=True),
        lgb(boosting_type="rf", subsample=0.7, subsample_freq=1),
    ],
)
def test_regressors_match_native(model, tmp_path):
    model.fit(X, 1 / (1 + np.exp(ROWS["y"])))
    scored = reloaded(BoosterModelAdapter(model), tmp_path).predict(X)
    assert_allclose(scored, model.predict(X).reshape(len(X), -1), atol=1e-6)


@pytest.mark.parametrize("label", ["binary", "level"])
@pytest.mark.parametrize(
    "model", [xgb(xgboost.XGBClassifier), lgb(lightgbm.LGBMClassifier, sigmoid=0.7)]
)
def test_label_and_probabilities_are_separate_columns(model, label):
    model = type(model)(**model.get_params()).fit(X, ROWS[label])
    scored = BoosterModelAdapter(model).predict(X.set_axis(ROWS["id"] + 7))
    probabilities = scored[[f"probability_{k}" for k in range(ROWS[label].nunique())]]
    assert list(scored) == ["prediction", *probabilities]
    assert list(scored.index) == list(ROWS["id"] + 7)
    assert_allclose(probabilities, model.predict_proba(X), atol=1e-6)
    assert_allclose(probabilities.sum(axis=1), 1)
    assert_array_equal(scored["prediction"], model.predict(X))


@pytest.mark.parametrize(
    "classes",
    [["no", "yes"], [False, True], [2, 7], [0.5, 1.5], [date(2020, 1, 1), date(2021, 1, 1)]],
)
def test_labels_come_back_as_they_were(classes, tmp_path):
    model = xgb(xgboost.XGBClassifier).fit(X, ROWS["binary"])
    adapter = reloaded(BoosterModelAdapter(model.get_booster(), classes=classes), tmp_path)
    predictions = adapter.predict(X)["prediction"].tolist()
    assert predictions == [classes[code] for code in model.predict(X)]
    assert type(predictions[0]) is type(classes[0])


@pytest.mark.parametrize("learning_rate", [0.3, 3.0])
def test_a_bare_booster_stops_at_its_best_round(learning_rate):
    model = xgb(n_estimators=50, early_stopping_rounds=5, learning_rate=learning_rate)
    model.fit(X[:100], ROWS["y"][:100], eval_set=[(X[100:], ROWS["y"][100:])], verbose=False)
    assert (model.best_iteration == 0) == (learning_rate > 1)
    assert not np.allclose(model.get_booster().inplace_predict(X), model.predict(X))
    scored = BoosterModelAdapter(model.get_booster()).predict(X)
    assert_allclose(scored["prediction"], model.predict(X), atol=1e-6)


def test_lightgbm_stops_at_its_best_round():
    train, valid = (
        lightgbm.Dataset(X[part], ROWS["y"][part]) for part in (slice(100), slice(100, None))
    )
    stop = lightgbm.early_stopping(5, verbose=False)
    params = {"verbose": -1, "learning_rate": 0.5}
    booster = lightgbm.train(
        params, train, 80, [valid], callbacks=[stop], keep_training_booster=True
    )
    assert booster.best_iteration < booster.current_iteration()
    assert_allclose(BoosterModelAdapter(booster).predict(X)["prediction"], booster.predict(X))


def test_the_missing_marker_travels_with_the_model(tmp_path):
    rows = pd.DataFrame({"x": [-1.0, 0.0, 1.0] * 20})
    model = xgb(missing=0.0, n_estimators=40).fit(rows, [0, 10, 1] * 20)
    asked = pd.DataFrame({"x": pd.array([0.0, None, 1.0], "Float64")})
    scored = reloaded(BoosterModelAdapter(model), tmp_path).predict(asked)
    assert_allclose(scored["prediction"], [10, 10, 1], atol=0.01)


@pytest.mark.parametrize("model", [xgb(), lgb()])
def test_features_are_matched_by_name(model):
    model.fit(X.to_numpy(), ROWS["y"])
    with pytest.raises(CupolaError, match="Pass features="):
        BoosterModelAdapter(model)
    adapter = BoosterModelAdapter(model, features=ABC)
    assert_frame_equal(adapter.predict(ROWS[["id", "c", "b", "a"]]), adapter.predict(X))
    assert list(adapter.importance().index) == ["b", "a", "c"]
    with pytest.raises(CupolaError, match=r"'b', which the input lacks. Did you mean 'B'"):
        adapter.predict(X.rename(columns={"b": "B"}))


def test_given_names_are_checked_against_the_boosters_own():
    model = xgb().fit(X, ROWS["y"])
    assert BoosterModelAdapter(model, features=["c", "b", "a"]).features == ABC
    with pytest.raises(CupolaError, match="has 3 features"):
        BoosterModelAdapter(model, features=["a", "b"])
    with pytest.raises(CupolaError, match="has 'b' where the booster was trained on 'a'"):
        BoosterModelAdapter(model, features=["b", "x", "c"])


@pytest.mark.parametrize("model", [xgb(enable_categorical=True), lgb(min_data_per_group=1)])
def test_a_category_scores_the_same_in_any_batch(model, tmp_path):
    kinds = ["a", "b", "c", None] * 30
    model.fit(pd.DataFrame({"kind": pd.Categorical(kinds)}), [0, 5, 10, -5] * 30)
    a, b, c, null = model.predict(pd.DataFrame({"kind": pd.Categorical(kinds[:4])}))
    assert len({a, b, c, null}) == 4
    keeps_lists = isinstance(model, lightgbm.LGBMModel) or XGBOOST >= (3, 1)
    lists = None if keeps_lists else {"kind": ["a", "b", "c"]}
    adapter = reloaded(BoosterModelAdapter(model, categories=lists), tmp_path)
    for dtype in (object, "string", "category"):
        scored = adapter.predict(pd.DataFrame({"kind": ["c", "z", None, "z"]}, dtype=dtype))
        assert_allclose(scored["prediction"], [c, null, null, null], atol=1e-6)
        assert scored.attrs["unseen_categories"] == {"kind": 2}
    with pytest.raises(CupolaError, match="'kind' holds numbers"):
        adapter.predict(pd.DataFrame({"kind": [2]}))


def test_categories_that_xgboost_garbles_are_asked_for():
    rows = pd.DataFrame({"city": pd.Categorical(["Zürich", "Bern", "Genève"] * 20)})
    model = xgb(enable_categorical=True).fit(rows, [0, 5, 10] * 20)
    model.get_booster().set_attr(cupola_fit=None)  # As if an unknown version had trained it.
    with pytest.raises(CupolaError, match="categories for 'city'"):
        BoosterModelAdapter(model)
    adapter = BoosterModelAdapter(model, categories={"city": rows["city"].cat.categories})
    assert_allclose(adapter.predict(rows.astype(str))["prediction"], model.predict(rows), atol=1e-6)


def test_a_model_trained_with_an_offset_needs_it():
    rows = X.assign(exposure=np.linspace(0, 1, len(X)))
    model = xgb(objective="count:poisson").fit(X, ROWS["level"], base_margin=rows["exposure"])
    adapter = BoosterModelAdapter(model, offset="exposure")
    expected = model.predict(X, base_margin=rows["exposure"])
    assert_allclose(adapter.predict(rows)["prediction"], expected, atol=1e-6)
    with pytest.raises(CupolaError, match="offset column 'exposure'"):
        adapter.predict(X)
    with pytest.raises(CupolaError, match="null or infinite"):
        adapter.predict(rows.assign(exposure=np.nan))


def test_text_where_a_number_was_trained_is_named():
    adapter = BoosterModelAdapter(xgb().fit(X, ROWS["y"]))
    with pytest.raises(CupolaError, match="'b' holds text"):
        adapter.predict(X.astype({"b": str}))
    with pytest.raises(CupolaError, match="'b' has no single type"):
        adapter.predict(X[:2].assign(b=[1.0, "x"]))


def test_nullable_boolean_and_decimal_columns_are_numbers():
    adapter = BoosterModelAdapter(xgb().fit(X, ROWS["y"]))
    typed = pd.DataFrame(
        {"a": pd.array([1, None], "Int64"), "b": [True, None], "c": [Decimal("0.25"), None]}
    )
    plain = pd.DataFrame({"a": [1, np.nan], "b": [1, np.nan], "c": [0.25, np.nan]})
    assert_frame_equal(adapter.predict(typed), adapter.predict(plain))
    assert_frame_equal(adapter.predict(typed[1:]), adapter.predict(plain[1:]))


@pytest.mark.parametrize("model", [xgb(), lgb()])
def test_infinity_is_the_largest_value(model):
    adapter = BoosterModelAdapter(model.fit(X, ROWS["y"]))
    extreme = X[:4].assign(a=[np.inf, 1e39, -np.inf, -1e39])
    large = X[:4].assign(a=[1e9, 1e9, -1e9, -1e9])
    assert_frame_equal(adapter.predict(extreme), adapter.predict(large))
    assert_frame_equal(adapter.explain(extreme), adapter.explain(large))


@pytest.mark.parametrize("model", [xgb(xgboost.XGBClassifier), lgb(lightgbm.LGBMClassifier)])
def test_contributions_sum_to_the_margin(model):
    adapter = BoosterModelAdapter(model.fit(X, ROWS["level"]), classes=["low", "mid", "high"])
    explained = adapter.explain(X)
    assert list(explained["mid"]) == [*ABC, "bias"]
    powers = np.exp(np.column_stack([explained[c].sum(axis=1) for c in adapter.classes]))
    assert_allclose(powers / powers.sum(axis=1, keepdims=True), model.predict_proba(X), atol=1e-5)


def test_no_rows_give_no_rows_with_every_column():
    adapter = BoosterModelAdapter(xgb(xgboost.XGBClassifier).fit(X, ROWS["binary"]))
    assert_frame_equal(adapter.predict(X[:0]), adapter.predict(X)[:0])


def test_a_stored_model_is_plain_and_loads_elsewhere_without_spark(tmp_path):
    adapter = BoosterModelAdapter(xgb().fit(X, ROWS["y"]))
    adapter.save_to(tmp_path / "model")
    stored = {file.name for file in (tmp_path / "model").rglob("*") if file.is_file()}
    assert stored == {"model.json", "booster.json", "spec.json", "training.json", "profile.json"}
    code = """
        import sys; sys.modules["pyspark"] = None
        import pandas as pd
        from cupola import BoosterModelAdapter
        row = pd.DataFrame({"a": [1.0], "b": [0.0], "c": [2.0]})
        print(BoosterModelAdapter.load_from("model").predict(row)["prediction"][0])
    """
    expected = adapter.predict(pd.DataFrame({"a": [1.0], "b": [0.0], "c": [2.0]}))
    assert float(run_python(code, tmp_path)) == expected["prediction"][0]


def test_saving_fails_if_the_reloaded_model_scores_differently(tmp_path):
    adapter = BoosterModelAdapter(xgb().fit(X, ROWS["y"]))
    adapter.booster.load_model(xgb().fit(X, -ROWS["y"]).get_booster().save_raw())
    with pytest.raises(CupolaError, match="scores differently"):
        adapter.save_to(tmp_path / "model")
    assert not (tmp_path / "model").exists()


def test_a_model_from_a_newer_xgboost_names_both_versions():
    adapter = BoosterModelAdapter(xgb().fit(X, ROWS["y"]))
    newer = json.loads(adapter.scorer.model_file) | {"version": [99, 1, 0]}
    scorer = type(adapter.scorer)(adapter.scorer.spec, json.dumps(newer).encode())
    with pytest.raises(CupolaError, match=f"XGBoost 99.1.0.*XGBoost {xgboost.__version__}"):
        scorer.native  # noqa: B018


def test_damaged_and_newer_files_are_refused(tmp_path):
    BoosterModelAdapter(xgb().fit(X, ROWS["y"])).save_to(tmp_path)
    booster = tmp_path / "state" / "booster.json"
    booster.write_bytes(booster.read_bytes().replace(b"1", b"2", 1))
    with pytest.raises(CupolaError, match=r"booster\.json is missing or damaged"):
        BoosterModelAdapter.load_from(tmp_path)
    (tmp_path / "model.json").write_text('{"format": 99}')
    with pytest.raises(CupolaError, match="format version 99"):
        BoosterModelAdapter.load_from(tmp_path)


def test_a_process_opens_a_received_model_once():
    sent = pickle.dumps(BoosterModelAdapter(xgb().fit(X, ROWS["y"])))
    assert pickle.loads(sent).scorer is pickle.loads(sent).scorer


@pytest.mark.parametrize("thing", [xgb(), lgb(), "model.json"])
def test_what_is_not_a_fitted_booster_is_refused(thing):
    with pytest.raises(CupolaError, match=r"not fitted|cannot use a str"):
        BoosterModelAdapter(thing, features=ABC)


def test_dill_stores_an_adapter_without_cupolas_bytecode():
    adapter = BoosterModelAdapter(xgb().fit(X, np.arange(len(X))))
    stored = dill.dumps(adapter, recurse=True)
    assert b"scorer.py" not in stored
    assert_frame_equal(dill.loads(stored).predict(X), adapter.predict(X))
