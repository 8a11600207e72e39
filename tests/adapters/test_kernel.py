"""The kernel against the native libraries, on generated models and awkward values."""

import json
import platform
import textwrap

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from cupola import BoosterModelAdapter, CupolaError
from cupola_adapters.encoder import Encoded
from cupola_adapters.kernel.rank_tables import SOURCE_FIELDS
from cupola_adapters.kernel.runner import Kernel, ShapKernel
from cupola_adapters.kernel.tables import TREE_FIELDS
from cupola_adapters.scorer import Scorer
from support import run_python

NAMES = ["smooth", "zeros", "gaps", "huge", "few", "many"]
CATEGORICAL = [4, 5]
SPECIAL = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-36, -1e-36, 1e39, -1, -0.5, 0.5, 999, 2**31, 1e18]
EXPLAINED_ROWS = 37
seeded = settings(max_examples=40, derandomize=True, deadline=None, database=None)


def training_data(seed, rows=1500):
    random = np.random.default_rng(seed)
    x = random.normal(size=(rows, 6))
    x[:, 1] = np.round(x[:, 1])
    x[:, 3] = 1.7e9 + np.round(x[:, 3] * 1000)
    x[:, 4], x[:, 5] = random.integers(0, 4, rows), random.integers(0, 300, rows)
    signal = (
        x[:, 0] + x[:, 1] * x[:, 2] + np.sin(x[:, 5]) + (x[:, 4] == 0) + random.normal(size=rows)
    )
    for column in (2, 4):
        gaps = random.random(rows) < 0.2
        x[gaps, column], signal[gaps] = np.nan, signal[gaps] + 1
    return x, signal


def labels_for(objective, signal):
    if objective.startswith("binary"):
        return signal > 0
    return signal if "reg" in objective or "quant" in objective else np.digitize(signal, [-1, 1])


def awkward_rows(thresholds, dtype, seed, rows=700):
    """Each value is on, just below or just above one of its feature's thresholds, or special."""
    random = np.random.default_rng(seed)
    columns = []
    for feature in range(len(NAMES)):
        own = np.array([t for f, t in thresholds if f == feature] + [0], dtype)
        own = np.arange(300, dtype=dtype) % (4, 300)[feature - 4] if feature in CATEGORICAL else own
        near = np.concatenate([own, np.nextafter(own, -np.inf), np.nextafter(own, np.inf)])
        is_special = random.random(rows) < 0.15
        columns.append(
            np.where(is_special, random.choice(SPECIAL, rows), random.choice(near, rows))
        )
    return columns


def kernel_margins(booster, columns, cpu=None, **options):
    scorer = BoosterModelAdapter(booster, features=NAMES, **options).scorer
    kernel = Kernel(scorer.router.prepare().tables, cpu)
    check_contributions(scorer, [column[:EXPLAINED_ROWS] for column in columns], cpu)
    return scorer.margins(Encoded(columns, None, {}), kernel).T, kernel.tables


def check_contributions(scorer, columns, cpu=None):
    rows, margins = Encoded(columns, None, {}), range(scorer.spec.objective.margins)
    kernel = ShapKernel(scorer.router.prepare_shap().tables, cpu)
    found = scorer.contributions(rows, kernel, margins)
    assert_allclose(found, scorer.contributions(rows, None, margins), rtol=0, atol=1e-5)


def check_xgboost(params, rounds, seed, categorical=False, rows=1500, cpu=None):
    x, signal = training_data(seed, rows)
    types = ["c" if categorical and i in CATEGORICAL else "q" for i in range(6)]
    objective = params.get("objective", "reg:squarederror")
    data = xgboost.DMatrix(
        x, labels_for(objective, signal), feature_types=types, enable_categorical=True
    )
    booster = xgboost.train(params | {"nthread": 1, "seed": seed}, data, rounds)
    trees = json.loads(booster.save_raw("json"))["learner"]["gradient_booster"]["model"]["trees"]
    thresholds = [
        p for t in trees for p in zip(t["split_indices"], t["split_conditions"], strict=True)
    ]
    columns = awkward_rows(thresholds, np.float32, seed)
    with np.errstate(over="ignore"):
        matrix = np.column_stack(columns).astype(np.float32)
    margins, tables = kernel_margins(booster, columns, cpu)
    assert_array_equal(
        margins, booster.inplace_predict(matrix, predict_type="margin", strict_shape=True)
    )
    return tables


def check_lightgbm(params, rounds, seed, categorical=False, rows=1500, cpu=None):
    x, signal = training_data(seed, rows)
    labels = labels_for(params.get("objective", "regression"), signal)
    data = lightgbm.Dataset(
        x,
        labels,
        group=[10] * (rows // 10),
        categorical_feature=CATEGORICAL if categorical else "auto",
    )
    small = {"min_data_in_leaf": 1, "min_data_in_bin": 1, "min_data_per_group": 1, "cat_smooth": 1}
    booster = lightgbm.train(
        small | params | {"verbose": -1, "num_threads": 1, "seed": seed}, data, rounds
    )
    lines = [line.partition("=") for line in booster.model_to_string().splitlines()]
    features, values = (
        [float(v) for key, _, text in lines if key == wanted for v in text.split()]
        for wanted in ("split_feature", "threshold")
    )
    columns = awkward_rows(list(zip(features, values, strict=True)), np.float64, seed)
    margins, tables = kernel_margins(booster, columns, cpu)
    expected = booster.predict(np.column_stack(columns), raw_score=True)
    assert_array_equal(margins, expected.reshape(len(margins), -1))
    return tables


@seeded
@given(
    objective=st.sampled_from(
        [
            {"objective": "reg:squarederror"},
            {"objective": "reg:quantileerror", "quantile_alpha": [0.2, 0.8]},
            {"objective": "count:poisson"},
            {"objective": "binary:logistic"},
            {"objective": "multi:softprob", "num_class": 3},
            {"objective": "rank:ndcg"},
        ]
    ),
    shape=st.sampled_from(
        [
            {"max_depth": 1},
            {"max_depth": 6},
            {"max_depth": 14, "min_child_weight": 0},
            {"max_depth": 0, "max_leaves": 40, "grow_policy": "lossguide"},
            {"gamma": 1e9},
            {"num_parallel_tree": 3, "subsample": 0.6},
        ]
    ),
    rounds=st.integers(1, 10),
    seed=st.integers(0, 999),
    categorical=st.booleans(),
)
def test_xgboost_margins_and_contributions(objective, shape, rounds, seed, categorical):
    check_xgboost(objective | shape, rounds, seed, categorical)


@seeded
@given(
    objective=st.sampled_from(
        [
            {"objective": "regression"},
            {"objective": "quantile"},
            {"objective": "poisson"},
            {"objective": "binary"},
            {"objective": "multiclass", "num_class": 3},
            {"objective": "lambdarank"},
        ]
    ),
    shape=st.sampled_from(
        [
            {"num_leaves": 2},
            {"num_leaves": 31},
            {"num_leaves": 600},
            {"min_gain_to_split": 1e9},
            {"zero_as_missing": True},
            {"use_missing": False},
            {"boosting": "dart"},
            {"boosting": "rf", "bagging_freq": 1, "bagging_fraction": 0.7},
        ]
    ),
    rounds=st.integers(1, 10),
    seed=st.integers(0, 999),
    categorical=st.booleans(),
)
def test_lightgbm_margins_and_contributions(objective, shape, rounds, seed, categorical):
    check_lightgbm(objective | shape, rounds, seed, categorical)


def test_features_with_hundreds_of_thresholds_and_pruned_trees():
    exact = check_xgboost({"tree_method": "exact", "max_depth": 9, "gamma": 0.5}, 40, 0, rows=4000)
    fine = check_lightgbm({"max_bin": 4000, "num_leaves": 200}, 30, 0, rows=4000)
    for tables in (exact, fine):
        assert tables.ranks.sources[:, SOURCE_FIELDS.index("ranks")].max() > 600
    assert fine.ranks.sources[:, SOURCE_FIELDS.index("levels")].max() == 3


@pytest.mark.skipif(platform.machine() != "x86_64", reason="names an x86 processor")
def test_a_processor_with_no_modern_vector_instructions():
    deep = check_xgboost({"max_depth": 14}, 3, 0, categorical=True, rows=4000, cpu="x86-64")
    assert deep.is_masked
    assert deep.trees[:, TREE_FIELDS.index("is_walked")].any()
    check_lightgbm({}, 3, 0, cpu="x86-64")


@pytest.fixture(scope="module")
def adapter():
    x, signal = training_data(0)
    return BoosterModelAdapter(xgboost.XGBRegressor(n_estimators=40).fit(x, signal), features=NAMES)


@pytest.mark.parametrize("rows", [1, 255, 257, 40_001])
def test_any_number_of_rows_in_any_layout(adapter, rows):
    x = training_data(1, rows)[0]
    expected = adapter.booster.inplace_predict(x)
    kernel = adapter.scorer.router.prepare()
    for matrix, order in ((x, 1), (np.asfortranarray(x, np.float32), 1), (x[::-1], -1)):
        margins = adapter.scorer.margins(Encoded(list(matrix.T), None, {}), kernel)
        assert_array_equal(margins[0], expected[::order])
        rows, explaining = Encoded(list(matrix.T), None, {}), adapter.scorer.router.prepare_shap()
        [contributions] = adapter.scorer.contributions(rows, explaining, [0])
        assert_allclose(contributions.sum(axis=0), expected[::order], rtol=0, atol=1e-5)


@pytest.mark.parametrize(
    "model",
    [
        xgboost.XGBRegressor(objective="count:poisson"),
        lightgbm.LGBMRegressor(objective="poisson", verbose=-1),
    ],
)
def test_an_offset_replaces_the_base_margin(model):
    x, signal = training_data(0)
    offset = np.linspace(-1, 1, len(x))
    is_xgboost = isinstance(model, xgboost.XGBModel)
    model.fit(x, signal.clip(0), **{"base_margin" if is_xgboost else "init_score": offset})
    expected = (
        model.predict(x, base_margin=offset)
        if is_xgboost
        else model.booster_.predict(x) * np.exp(offset)
    )
    scorer = BoosterModelAdapter(model, features=NAMES, offset="offset").scorer
    scorer = Scorer(scorer.spec, scorer.model_file)
    [scored], _ = scorer.score(dict(zip(NAMES, x.T, strict=True)) | {"offset": offset})
    assert "native" not in vars(scorer.oracle)
    assert_allclose(scored, expected, rtol=1e-6)
    rows = Encoded(x.T, offset, {})
    [contributions] = scorer.contributions(rows, scorer.router.prepare_shap(), [0])
    assert_allclose(np.exp(contributions.sum(axis=0)), expected, rtol=1e-5)


@pytest.mark.parametrize(
    "model",
    [
        xgboost.XGBRegressor(n_estimators=5, booster="dart", rate_drop=0.5),
        xgboost.XGBRegressor(n_estimators=5, booster="gblinear"),
        xgboost.XGBRegressor(n_estimators=5, multi_strategy="multi_output_tree"),
        lightgbm.LGBMRegressor(n_estimators=5, linear_tree=True, verbose=-1),
    ],
)
def test_what_the_kernel_does_not_cover_takes_the_native_route(model):
    x, y = training_data(0)
    x = pd.DataFrame(x[:, :3], columns=NAMES[:3])
    model.fit(x, np.column_stack([y, -y]) if getattr(model, "multi_strategy", None) else y)
    scorer = BoosterModelAdapter(model).scorer
    scored, _ = scorer.score({name: x[name].to_numpy() for name in x})
    assert scorer.router.prepare() is scorer.router.prepare_shap() is None
    assert_allclose(np.column_stack(scored), model.predict(x).reshape(len(x), -1), atol=1e-6)


@pytest.mark.parametrize(
    "damage",
    [
        lambda model: model["trees"][1]["left_children"].__setitem__(0, 10**7),
        lambda model: model["trees"][1]["right_children"].__setitem__(1, 0),
        lambda model: model["trees"][0]["right_children"].__setitem__(0, -5),
        lambda model: model["trees"][1]["split_indices"].__setitem__(0, 6),
        lambda model: model["trees"][1]["split_conditions"].pop(),
        lambda model: model["tree_info"].__setitem__(0, 1),
        lambda model: model.pop("trees"),
    ],
)
def test_a_damaged_model_never_reaches_the_kernel(adapter, damage):
    document = json.loads(adapter.scorer.model_file)
    damage(document["learner"]["gradient_booster"]["model"])
    with pytest.raises(CupolaError, match="damaged"):
        Scorer(adapter.scorer.spec, json.dumps(document).encode()).router.prepare()


def test_a_small_call_compiles_nothing_and_a_large_one_does(adapter, tmp_path):
    adapter.save_to(tmp_path)
    code = f"""
        import sys, numpy as np, pandas as pd
        from cupola import BoosterModelAdapter
        adapter = BoosterModelAdapter.load_from(".")
        for rows in (100, 1_500_000):
            adapter.predict(pd.DataFrame(np.zeros((rows, 6), "f4"), columns={NAMES}))
            print("llvmlite" in sys.modules)
    """
    assert run_python(
        "import os; os.environ['OMP_NUM_THREADS'] = '1'\n" + textwrap.dedent(code), tmp_path
    ).split() == ["False", "True"]
