"""An adapter gives the answer of the object that it was made from, or refuses the object."""

import json
import pickle
import warnings
from dataclasses import replace

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from cupola import BoosterModelAdapter, CupolaError
from cupola_adapters.native import xgboost_trees
from cupola_adapters.native.versions import parse_version
from cupola_adapters.scorer import Scorer, _shared_scorer
from support import run_python

XGBOOST = parse_version(xgboost.__version__)
RANDOM = np.random.default_rng(0)
X = pd.DataFrame(RANDOM.normal(size=(400, 3)), columns=["a", "b", "c"])
Y = 2 * X["a"] + X["b"] + RANDOM.normal(size=len(X))
SHARE, YES, LEVEL = 1 / (1 + np.exp(-Y)), (Y > 0).astype(int), np.digitize(Y, [-1, 1])


def xgb(kind=xgboost.XGBRegressor, **params):
    return kind(**{"n_estimators": 8, "max_depth": 3, "n_jobs": 1} | params)


def lgb(kind=lightgbm.LGBMRegressor, **params):
    return kind(**{"n_estimators": 8, "n_jobs": 1, "verbose": -1, "min_data_per_group": 1} | params)


def logistic_loss(truth, margin):
    probability = 1 / (1 + np.exp(-margin))
    return probability - truth, probability * (1 - probability)


def in_batches(scorer, rows):
    columns, _ = scorer.score({name: rows[name].to_numpy() for name in rows})
    return pd.DataFrame(dict(zip(scorer.outputs.names, map(np.asarray, columns), strict=True)))


def on_every_route(adapter, rows=X):
    """A small call, which the library scores, and a worker's batch, which the kernel does."""
    return adapter.predict(rows), in_batches(pickle.loads(pickle.dumps(adapter.scorer)), rows)


def assert_predicts(adapter, expected, rows=X):
    for scored in on_every_route(adapter, rows):
        assert_allclose(scored, np.reshape(expected, (len(rows), -1)), rtol=1e-5, atol=1e-6)


def since(*version):
    return pytest.mark.skipif(version > XGBOOST, reason="needs a newer XGBoost")


@pytest.mark.filterwarnings("ignore:Cannot compute class probabilities")
@pytest.mark.parametrize(
    ("model", "label"),
    [
        (xgb(objective="binary:logistic"), SHARE),
        (xgb(objective="binary:logitraw"), SHARE),
        (xgb(objective="binary:hinge"), YES),
        (xgb(objective="multi:softprob", num_class=3), LEVEL),
        (xgb(objective="survival:cox"), SHARE),
        (xgb(objective=logistic_loss), YES),
        (xgb(objective="reg:quantileerror", quantile_alpha=[0.45, 0.5, 0.55]), Y),
        (xgb(booster="dart", rate_drop=0.5), Y),
        (xgb(rate_drop=0.5, verbosity=0), Y),
        (xgb(multi_strategy="multi_output_tree"), np.column_stack([Y, -Y])),
        (xgb(xgboost.XGBRFRegressor), Y),
        (lgb(objective="binary"), YES),
        (lgb(objective="multiclass", num_class=3), LEVEL),
        (lgb(objective="huber"), Y),
        (lgb(lightgbm.LGBMClassifier, objective=logistic_loss), YES),
        pytest.param(
            xgb(objective="reg:expectileerror", expectile_alpha=[0.1, 0.5, 0.9]),
            Y,
            marks=since(3, 4),
        ),
        pytest.param(xgb(objective="reg:normal"), Y, marks=since(3, 5)),
    ],
)
def test_a_wrapper_that_predicts_numbers(model, label):
    assert_predicts(BoosterModelAdapter(model.fit(X, label)), model.predict(X))


@pytest.mark.parametrize("model", [xgb(xgboost.XGBRanker), lgb(lightgbm.LGBMRanker)])
def test_a_ranker(model):
    assert_predicts(BoosterModelAdapter(model.fit(X, LEVEL, group=[20] * 20)), model.predict(X))


@pytest.mark.parametrize(
    ("model", "label"),
    [
        (xgb(xgboost.XGBClassifier, objective="reg:logistic"), YES),
        (xgb(xgboost.XGBClassifier, objective="reg:squarederror"), YES),
        (xgb(xgboost.XGBClassifier, objective="binary:logitraw"), YES),
        (xgb(xgboost.XGBClassifier, objective="binary:hinge"), YES),
        (xgb(xgboost.XGBClassifier, objective="multi:softmax"), LEVEL),
        (xgb(xgboost.XGBClassifier, objective=logistic_loss), YES),
        (xgb(xgboost.XGBRFClassifier), LEVEL),
        (lgb(lightgbm.LGBMClassifier, objective="cross_entropy"), np.where(YES, "yes", "no")),
        (lgb(lightgbm.LGBMClassifier, objective="regression"), YES),
        (lgb(lightgbm.LGBMClassifier, objective="multiclassova"), LEVEL + 5),
    ],
)
def test_a_wrapper_that_predicts_labels(model, label):
    for scored in on_every_route(BoosterModelAdapter(model.fit(X, label))):
        assert_array_equal(scored.pop("prediction"), model.predict(X))
        assert_allclose(scored, model.predict_proba(X), atol=1e-6)


def test_raw_margins_become_probabilities_only_when_classes_are_given():
    booster = xgb(objective="binary:logitraw").fit(X, YES).get_booster()
    margins = booster.inplace_predict(X)
    assert_predicts(BoosterModelAdapter(booster), margins)
    for scored in on_every_route(BoosterModelAdapter(booster, classes=["no", "yes"])):
        assert_allclose(scored["probability_yes"], 1 / (1 + np.exp(-margins)), atol=1e-6)


@pytest.mark.parametrize("kind", [xgboost.XGBRegressor, lightgbm.LGBMRegressor])
def test_a_subclass_is_refused_only_if_it_predicts_in_its_own_way(kind):
    class Named(kind):
        pass

    class Capped(kind):
        def predict(self, *args, **kwargs):
            return super().predict(*args, **kwargs).clip(max=1e6)

    make = xgb if kind is xgboost.XGBRegressor else lgb
    named = make(Named).fit(X, Y)
    assert_predicts(BoosterModelAdapter(named), named.predict(X))
    with pytest.raises(CupolaError, match=r"Capped has its own predict\(\)"):
        BoosterModelAdapter(make(Capped).fit(X, Y))


def test_a_wrapper_whose_settings_change_its_predictions_is_refused():
    hasty = {"pred_early_stop": True, "pred_early_stop_freq": 1, "pred_early_stop_margin": 0.1}
    with pytest.raises(CupolaError, match="cannot reproduce this model's own predictions"):
        BoosterModelAdapter(lgb(lightgbm.LGBMClassifier, **hasty).fit(X, YES))


def test_a_sparkxgb_model_keeps_its_range_of_rounds_and_its_kind(spark_session):
    from xgboost.spark import SparkXGBRegressor

    settings = {"objective": "binary:logistic", "n_estimators": 10, "iteration_range": (3, 8)}
    rows = spark_session.createDataFrame(X.assign(label=SHARE))
    fitted = SparkXGBRegressor(features_col=list(X), **settings).fit(rows)
    assert_predicts(BoosterModelAdapter(fitted), fitted.transform(rows).toPandas()["prediction"])


def stopped_early():
    held_out = [(xgboost.DMatrix(X[300:], Y[300:]), "held")]
    rows = xgboost.DMatrix(X[:300], Y[:300])
    return xgboost.train({}, rows, 99, evals=held_out, early_stopping_rounds=3, verbose_eval=False)


def test_a_booster_is_cut_at_an_early_stop_unless_it_was_trained_further():
    stopped = stopped_early()
    further = xgboost.train({}, xgboost.DMatrix(X, -Y), 5, xgb_model=stopped)
    assert further.best_iteration == stopped.best_iteration
    with warnings.catch_warnings(action="error"):
        cut, whole = BoosterModelAdapter(stopped), BoosterModelAdapter(further)
    assert_predicts(cut, stopped[: stopped.best_iteration + 1].inplace_predict(X))
    assert_predicts(whole, further.inplace_predict(X))


def test_a_cut_that_cannot_be_confirmed_is_announced():
    booster = stopped_early()
    booster.set_attr(cupola_fit=None)  # As if it had been trained where Cupola was not imported.
    with pytest.warns(UserWarning, match=f"first {booster.best_iteration + 1} of") as warned:
        BoosterModelAdapter(booster)
    assert warned[0].filename == __file__


def test_zeros_are_missing_to_a_model_fitted_on_a_sparse_matrix():
    rows = X.where(X > 0, 0)
    matrix, label = sparse.csr_matrix(rows), 10 * (rows["a"] == 0) + rows["b"]
    wrapper = xgb().fit(matrix, label)
    booster = xgboost.train({}, xgboost.DMatrix(matrix, label), 5)
    assert_predicts(BoosterModelAdapter(wrapper, list(X)), wrapper.predict(matrix), rows)
    assert_predicts(BoosterModelAdapter(booster, list(X)), booster.inplace_predict(matrix), rows)


def test_a_booster_keeps_the_missing_marker_of_its_latest_training():
    rows = X.where(X > 0, 7.0)
    marked, plain = xgboost.DMatrix(rows, Y, missing=7.0), xgboost.DMatrix(rows, Y)
    first = xgboost.train({}, marked, 5)
    second = xgboost.train({}, plain, 5, xgb_model=first)
    assert_predicts(BoosterModelAdapter(first), first.predict(marked), rows)
    assert_predicts(BoosterModelAdapter(second), second.predict(plain), rows)


@pytest.mark.parametrize(
    "model",
    [lgb(boosting_type="rf", subsample=0.7, subsample_freq=1), xgb(booster="dart", rate_drop=0.5)],
)
def test_contributions_of_averaged_or_weighted_trees_sum_to_the_prediction(model):
    explained = BoosterModelAdapter(model.fit(X, Y)).explain(X)
    assert_allclose(explained.sum(axis=1), model.predict(X), atol=1e-5)


def test_linear_trees_cannot_be_explained():
    with pytest.raises(CupolaError, match="cannot explain linear trees"):
        BoosterModelAdapter(lgb(linear_tree=True).fit(X, Y)).explain(X)


@pytest.mark.skipif(XGBOOST >= (3, 3), reason="later versions explain vector leaves")
def test_vector_leaves_cannot_be_explained():
    model = xgb(multi_strategy="multi_output_tree").fit(X, np.column_stack([Y, -Y]))
    with pytest.raises(CupolaError, match="cannot explain the model"):
        BoosterModelAdapter(model).explain(X)


def test_an_unknown_objective_is_left_to_the_library_with_its_link(monkeypatch):
    monkeypatch.delitem(xgboost_trees.LINKS, "reg:gamma")
    model = xgb(objective="reg:gamma").fit(X, SHARE)
    adapter = BoosterModelAdapter(model)
    assert adapter.scorer.router.prepare() is None
    assert_predicts(adapter, model.predict(X))
    assert list(adapter.predict(X[:0])) == ["prediction"]


@pytest.mark.parametrize(
    ("model", "known", "unknown"),
    [
        (xgb(), b'"tree_info"', b'"tree_scale":[2],"tree_info"'),
        (xgb(), b'"tree_info"', b'"weight_drop":[1,1,1,1,1,1,1,1],"tree_info"'),
        (xgb(), b'"parents"', b'"leaf_slopes":[],"parents"'),
        (xgb(), b'"name":"gbtree"', b'"name":"gbforest"'),
        (lgb(), b"\nshrinkage=", b"\nleaf_slopes=1\nshrinkage="),
        (lgb(), b"objective=regression", b"objective=regression cube"),
        (lgb(), b"version=v4", b"version=v5"),
    ],
)
def test_the_kernel_does_not_take_a_file_with_something_unknown(model, known, unknown):
    scorer = BoosterModelAdapter(model.fit(X, Y)).scorer
    assert scorer.router.prepare()
    assert not Scorer(scorer.spec, scorer.model_file.replace(known, unknown)).router.prepare()


@pytest.mark.parametrize("model", [xgb(objective="count:poisson"), lgb(objective="poisson")])
@pytest.mark.parametrize("written_by", [None, (1, 0, 0)])
def test_a_stored_link_is_checked_unless_this_library_confirmed_it(model, written_by):
    scorer = BoosterModelAdapter(model.fit(X, LEVEL)).scorer
    stored = json.loads(scorer.spec.to_json())
    stored["objective"]["link"] = "identity"
    if probe := written_by and stored["probe"] | {"library_version": written_by}:
        stored["probe"] = probe
    else:
        del stored["probe"]
    received = _shared_scorer(json.dumps(stored), scorer.model_file)
    assert_allclose(in_batches(received, X)["prediction"], model.predict(X), rtol=1e-6)


@pytest.mark.parametrize("model", [xgb(), lgb()])
def test_the_library_scores_what_the_kernel_would_score_differently(model):
    scorer = BoosterModelAdapter(model.fit(X, Y)).scorer
    wrong = Scorer(replace(scorer.spec, base_margins=(9.0,)), scorer.model_file)
    with pytest.warns(UserWarning, match="disagree on this model"):
        assert_allclose(in_batches(wrong, X)["prediction"], model.predict(X), rtol=1e-6)


def test_a_stored_or_received_model_scores_batches_without_its_library(tmp_path):
    BoosterModelAdapter(xgb(xgboost.XGBClassifier).fit(X, LEVEL)).save_to(tmp_path / "model")
    scorer = BoosterModelAdapter(lgb().fit(X, Y)).scorer
    stored_before_probes = Scorer(replace(scorer.spec, probe=None), scorer.model_file)
    (tmp_path / "sent").write_bytes(pickle.dumps(stored_before_probes))
    code = """
        import pickle, sys, numpy as np
        from cupola import BoosterModelAdapter
        stored = pickle.dumps(BoosterModelAdapter.load_from("model").scorer)
        for sent in (stored, open("sent", "rb").read()):
            pickle.loads(sent).score({name: np.zeros(3) for name in "abc"})
        print(sorted({"xgboost", "lightgbm", "llvmlite"} & set(sys.modules)))
    """
    assert run_python(code, tmp_path) == "['llvmlite']"


STORES = X.assign(store=pd.Categorical(np.array([101, 205, 309])[LEVEL]))


def without_lists(booster):
    """The booster as XGBoost before 3.1 saved it, and as slicing leaves it before 3.4."""
    document = json.loads(booster.save_raw("json"))
    document["learner"]["gradient_booster"]["model"].pop("cats", None)
    document["version"] = [2, 1, 4]
    return xgboost.Booster(model_file=bytearray(json.dumps(document).encode()))


@pytest.mark.parametrize("cleared", [None, "feature_names", "feature_types"])
def test_categories_that_an_xgboost_file_lacks_are_asked_for(cleared):
    model = xgb(enable_categorical=True).fit(STORES, LEVEL % 2)
    booster = without_lists(model.get_booster())
    if cleared:
        setattr(booster, cleared, None)
    with pytest.raises(CupolaError, match="categories for 'store'"):
        BoosterModelAdapter(booster, list(STORES))
    adapter = BoosterModelAdapter(booster, list(STORES), {"store": [101, 205, 309]})
    assert_predicts(adapter, model.predict(STORES), STORES)


@pytest.mark.parametrize("container", [np.asarray, pd.DataFrame])
def test_a_feature_that_was_trained_as_codes_needs_no_list(container):
    rows = X.assign(store=LEVEL)
    described = {"feature_names": list(rows), "feature_types": ["q", "q", "q", "c"]}
    data = xgboost.DMatrix(container(rows), LEVEL % 2, enable_categorical=True, **described)
    booster = xgboost.train({}, data, 3)
    assert_predicts(BoosterModelAdapter(booster), booster.predict(data), rows)


@since(3, 1)
def test_the_boosters_own_order_of_categories_wins():
    model = xgb(enable_categorical=True).fit(STORES, LEVEL % 2)
    adapter = BoosterModelAdapter(model, categories={"store": [309, 101, 205]})
    assert_predicts(adapter, model.predict(STORES), STORES)


@since(3, 4, 1)
def test_categories_that_are_not_ascii_are_recovered_where_xgboost_keeps_them():
    rows = X.assign(city=pd.Categorical(np.array(["Zürich", "Bern", "Genève"])[LEVEL]))
    model = xgb(enable_categorical=True).fit(rows, LEVEL)
    assert_allclose(BoosterModelAdapter(model).predict(rows)["prediction"], model.predict(rows))


def from_its_file(model):
    """A model file does not say which columns were categories."""
    return lightgbm.Booster(model_str=model.booster_.model_to_string())


def test_lightgbms_list_goes_to_the_ordered_category_and_not_the_declared_column():
    rows = X.assign(region=np.arange(400) % 6, stars=pd.Categorical(LEVEL + 1, ordered=True))
    model = lgb().fit(rows, rows["region"] % 2 + LEVEL, categorical_feature=["region"])
    adapter = BoosterModelAdapter(from_its_file(model))
    assert adapter.categories == {"stars": [1, 2, 3]}
    assert_predicts(adapter, model.predict(rows), rows)


def test_flags_beside_lightgbms_categories_need_no_lists():
    shops = pd.Categorical(np.arange(400) % 9 * 10)
    rows = X.assign(flag=YES, kind=pd.Categorical(np.where(X["c"] > 0, "x", "y")), shop=shops)
    model = lgb().fit(rows, Y + shops.codes)
    assert list(BoosterModelAdapter(from_its_file(model)).categories) == ["kind", "shop"]


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(
    columns=st.lists(
        st.tuples(
            st.sampled_from(["integers", "declared", "unordered", "ordered"]),
            st.integers(2, 4),
            st.sampled_from([[0, 1, 2, 3], [7, 5, 1, 2], ["s", "m", "l", "xl"]]),
        ),
        min_size=1,
        max_size=4,
    )
)
def test_lightgbms_lists_are_placed_rightly_or_asked_for(columns):
    random, rows, label = np.random.default_rng(0), pd.DataFrame(), 0
    for number, (kind, count, values) in enumerate(columns):
        codes = random.integers(count, size=200)
        label += random.normal(size=count)[codes]
        is_category = kind.endswith("ordered")
        rows[f"c{number}"] = (
            pd.Categorical.from_codes(codes, values[:count], kind == "ordered")
            if is_category
            else codes
        )
    declared = [n for n, column in enumerate(columns) if column[0] in ("declared", "unordered")]
    model = lgb(n_estimators=3).fit(rows, label, categorical_feature=declared)
    lists = {name: rows[name].cat.categories for name in rows.select_dtypes("category")}
    assert_allclose(BoosterModelAdapter(model).predict(rows)["prediction"], model.predict(rows))
    told = BoosterModelAdapter(from_its_file(model), categories=lists).predict(rows)
    assert_allclose(told["prediction"], model.predict(rows))
    try:
        untold = BoosterModelAdapter(from_its_file(model)).predict(rows)
    except CupolaError as error:
        assert "categories" in str(error)  # noqa: PT017
    else:
        assert_allclose(untold["prediction"], model.predict(rows))
