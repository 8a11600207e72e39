"""A feature or a setting that a model needs is not lost without a word."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from xgboost.spark import SparkXGBRegressor

from cupola import BoosterModelAdapter, CupolaError, score, train
from support import noisy_rows, run_python


def rows_of(count):
    rows = noisy_rows(count)
    kinds = np.where(rows["c"] > 0, "p", "n")
    return rows.assign(kind=kinds, c=rows["c"].mask(rows["id"] % 10 < 3), d=np.nan)


def without(rows, name, share):
    return rows.assign(**{name: rows[name].mask(rows["id"] < share * len(rows))})


@pytest.fixture(scope="module")
def model():
    return train(rows_of(1000), "y", features=["b", "c", "d", "kind"], rounds=2)


@pytest.mark.parametrize(
    ("rows", "is_lost"),
    [
        (without(rows_of(2000), "b", 0.999), True),
        (without(rows_of(999), "b", 1), True),
        (without(rows_of(100), "b", 1), True),
        (without(rows_of(500), "c", 1), True),
        (rows_of(500).assign(kind="P"), True),
        (without(rows_of(2000), "b", 0.5), False),
        (without(rows_of(5), "b", 1), False),
        (rows_of(50).assign(kind="new"), False),
    ],
)
def test_a_lost_feature_stops_score(model, tmp_path, rows, is_lost):
    if is_lost:
        with pytest.raises(CupolaError, match="usable value"):
            score(rows, model, into=tmp_path / "out")
        with pytest.raises(CupolaError, match="drifted"):
            model.predict(rows, on_drift="fail")
    else:
        score(rows, model, into=tmp_path / "out")
    assert (tmp_path / "out").exists() != is_lost
    assert len(model.predict(rows)) == len(rows)


def test_a_table_is_judged_whole_before_a_lazy_frame_is_returned(model, workspace, spark_session):
    def judge(rows, on_drift="report"):
        workspace.put("/rows", rows)
        score(workspace.dataset("/rows"), model, on_drift=on_drift)

    rows = rows_of(25_000)
    judge(without(rows, "b", 0.5))
    judge(rows[:0])
    with pytest.raises(CupolaError, match=r"(?s)hardly any usable.*in 25,000 rows"):
        judge(without(rows, "b", 0.99))
    with pytest.raises(CupolaError, match="'b' drifted"):
        judge(without(rows, "b", 0.5)[::-1], "fail")
    with pytest.raises(CupolaError, match="'b' had no usable value"):
        score(spark_session.createDataFrame(without(rows[:999], "b", 1)), model)


@pytest.mark.slow
@pytest.mark.parametrize("imports", ["xgboost, cupola_adapters", "cupola_adapters, xgboost"])
def test_a_wrappers_booster_keeps_its_missing_marker(tmp_path, imports):
    code = f"""
        import {imports}, pandas as pd
        rows = pd.DataFrame({{"x": [-1.0, 0.0, 1.0] * 20}})
        booster = xgboost.XGBRegressor(missing=0).fit(rows, [0, 10, 1] * 20).get_booster()
        scored = cupola_adapters.BoosterModelAdapter(booster).predict(rows[:3])
        print(scored["prediction"].round().astype(int).tolist())
    """
    assert run_python(code, tmp_path) == "[0, 10, 1]"


def test_outside_a_build_sparkxgbs_booster_keeps_its_marker_and_offset(spark_session):
    rows = pd.DataFrame({"x": [-1.0, 0.0, 1.0] * 20, "base": 2.0, "y": [0, 10, 1] * 20})
    estimator = SparkXGBRegressor(
        features_col=["x"], label_col="y", missing=0.0, base_margin_col="base", n_estimators=30
    )
    booster = estimator.fit(spark_session.createDataFrame(rows)).get_booster()
    scored = BoosterModelAdapter(booster).predict(rows[:3].assign(base=102.0))
    assert_allclose(scored["prediction"], [100, 110, 101], atol=0.01)
