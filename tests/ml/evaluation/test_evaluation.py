"""`evaluate`, `compare`, `drift`, and what scoring notices."""

import numpy as np
import pandas as pd
import pytest
import xgboost
from numpy.testing import assert_allclose
from sklearn import metrics as sk

from cupola import BoosterModelAdapter, CupolaError, compare, drift, evaluate, score, train
from palantir_models.transforms import ModelInput
from support import ABC, noisy_rows, queries
from transforms.api import Input, Output, transform


def rows_of(count, seed):
    rows = noisy_rows(count, seed)
    return rows.assign(
        kind=np.where(rows["c"] > 0, "p", "n"), w=1 + rows["id"] % 3, big=rows["y"] + 1e5
    )


ROWS, FRESH = rows_of(3000, 0), rows_of(5000, 1)


def fit(label, rounds=10, **options):
    return train(ROWS, label, features=[*ABC, "kind"], rounds=rounds, verbose=False, **options)


def expected(rows, model, label):
    scored, y, weighted = model.predict(rows), rows[label], {"sample_weight": rows["w"]}
    guess = scored.pop("prediction")
    if not model.classes:
        errors = {
            "rmse": sk.root_mean_squared_error,
            "r2": sk.r2_score,
            "mae": sk.mean_absolute_error,
        }
        return {name: metric(y, guess, **weighted) for name, metric in errors.items()}
    is_binary = len(model.classes) == 2
    averaged = weighted | {"average": "binary" if is_binary else "macro"}
    return {
        "auc": sk.roc_auc_score(
            y, scored.iloc[:, 1] if is_binary else scored, multi_class="ovr", **weighted
        ),
        "logloss": sk.log_loss(y, scored, **weighted),
        "accuracy": sk.accuracy_score(y, guess, **weighted),
        "precision": sk.precision_score(y, guess, **averaged),
        "recall": sk.recall_score(y, guess, **averaged),
        "f1": sk.f1_score(y, guess, **averaged),
    }


@pytest.mark.parametrize("label", ["big", "binary", "level"])
def test_metrics_are_scikit_learns_for_the_whole_and_each_segment(spark_session, label):
    model = fit(label, threshold=0.7 if label == "binary" else None)
    rows = FRESH.assign(part=FRESH["kind"].where(FRESH["id"] % 5 > 0))
    for data in (rows, spark_session.createDataFrame(rows).repartition(3)):
        found = evaluate(data, model, by="part", weight="w")
        assert found.segments["rows"].sum() == found.rows == len(rows)
        for part, got in [
            (rows, found.metrics),
            (rows[rows["part"].isna()], found.segments.iloc[-1]),
        ]:
            for name, value in expected(part, model, label).items():
                assert got[name] == pytest.approx(value, abs=1e-4 if name == "auc" else 1e-8), name


def test_a_large_dataset_is_added_up_in_tasks(workspace, spark_session, monkeypatch):
    monkeypatch.setattr("cupola.spark.tables._MAX_ROWS_ON_THE_DRIVER", 0)
    model, rows = fit("y"), rows_of(50_000, 2)
    workspace.put("/rows", rows)
    found = evaluate(workspace.dataset("/rows"), model, weight="w")
    assert found.rows == len(rows)
    for name, value in expected(rows, model, "y").items():
        assert found[name] == pytest.approx(value, abs=1e-8), name


def test_curves_for_plots():
    found = evaluate(FRESH, fit("binary"))
    assert sk.auc(
        found.roc["false_positive_rate"], found.roc["true_positive_rate"]
    ) == pytest.approx(found["auc"], abs=0.003)
    assert_allclose(found.calibration["actual"], found.calibration["predicted"], atol=0.15)
    assert "<table" in found._repr_html_()
    residuals = evaluate(FRESH.assign(big=FRESH["big"] + 2), fit("big", rounds=30)).residuals
    assert len(residuals) == 20
    assert_allclose(residuals["residual"], 2, atol=0.4)


def test_rankings_are_judged_query_by_query(spark_session):
    model, rows = train(queries(60), "grade", group="query", rounds=3), queries(30, seed=1)
    ranked = rows.assign(score=model.predict(rows)["prediction"]).groupby("query")
    each = [sk.ndcg_score([2 ** q["grade"] - 1], [q["score"]]) for _, q in ranked]
    assert evaluate(rows, model)["ndcg"] == pytest.approx(np.mean(each))


def test_a_threshold_is_stored(tmp_path):
    fit("binary").with_threshold(0.9).save_to(tmp_path)
    scored = BoosterModelAdapter.load_from(tmp_path).predict(FRESH)
    assert scored["prediction"].eq(scored["probability_1"] > 0.9).all()
    with pytest.raises(CupolaError, match="two classes"):
        fit("level", threshold=0.5)


def test_a_comparisons_interval_is_as_wide_as_chance():
    weak, strong = fit("y", rounds=1), fit("y")
    gain = compare(FRESH, strong, weak, "mae")
    errors = [(model.predict(FRESH)["prediction"] - FRESH["y"]).abs() for model in (strong, weak)]
    assert gain.difference == pytest.approx((errors[0] - errors[1]).mean())
    assert np.ptp(gain.interval) == pytest.approx(4 * (errors[0] - errors[1]).sem(), rel=0.4)
    assert (
        gain.is_better,
        compare(FRESH, weak, strong).is_better,
        compare(FRESH, weak, weak).is_better,
    ) == (True, False, False)
    with pytest.raises(CupolaError, match="knows only 0, 1"):
        evaluate(FRESH, fit("binary"), label="level")


def test_drift_finds_nulls_new_categories_and_shifts(spark_session):
    model = fit("y")
    assert drift(FRESH, model)["shift"].max() < 0.02
    changed = FRESH.assign(
        a=np.nan, b=FRESH["b"] + 1, kind=FRESH["kind"].mask(FRESH["id"] % 4 == 0, "new")
    )
    found = drift(spark_session.createDataFrame(changed), model)
    assert found.index[-1] == "c"
    assert (found.loc["a", "null_rate"], found.loc["kind", "unseen_rate"]) == (1, 0.25)
    assert found.loc["a", "missing_in_training"] == pytest.approx(ROWS["a"].isna().mean())
    assert found.loc["b", "shift"] > 0.25
    lopsided = pd.DataFrame({"x": [0] * 950 + [1] * 50, "y": [0.5, 1.5] * 500})
    assert drift(lopsided, train(lopsided, "y", rounds=1))["shift"].item() == pytest.approx(0)


SCORERS = {
    "direct": lambda rows, model, out, **drifting: score(rows, model, into=out, **drifting),
    "returned": lambda rows, model, out, **drifting: out.write_dataframe(
        score(rows, model, **drifting)
    ),
    "udf": lambda rows, model, out, **drifting: out.write_dataframe(
        rows.select(model.udf(**drifting)())
    ),
    "pandas": lambda rows, model, out, **drifting: out.write_pandas(
        model.predict(rows.pandas(), **drifting)
    ),
}


@pytest.mark.parametrize("way", SCORERS)
def test_scoring_reports_drift_and_stops_for_a_lost_feature(workspace, way):
    def scored(rows, **drifting):
        @transform(rows=Input("/rows"), model=ModelInput("/model"), out=Output("/out"))
        def predict(rows, model, out):
            SCORERS[way](rows, model, out, **drifting)

        workspace.put("/rows", rows)
        return workspace.build(predict, check=False)[0]

    workspace.put("/model", fit("y"))
    assert "'b' had no usable value" in scored(FRESH.assign(b=np.nan)).error
    renamed = FRESH.assign(kind=FRESH["kind"].mask(FRESH["id"] % 4 == 0, "new"))
    assert "'kind' drifted" in scored(renamed, on_drift="fail").error
    assert "/out" not in workspace.catalog.heads()
    assert "'kind': 0 null and 1,250 unseen in 5,000 rows" in scored(renamed).notes[0]
    assert scored(FRESH.assign(b=np.nan), on_drift="ignore").status == "built"


def test_outside_a_build_a_lost_feature_writes_nothing(spark_session, tmp_path):
    booster = xgboost.XGBRegressor(n_estimators=2).fit(ROWS[ABC], ROWS["y"])
    with pytest.raises(CupolaError, match="no usable value"):
        score(
            FRESH.assign(b=np.nan),
            BoosterModelAdapter(booster, reference=ROWS),
            into=tmp_path / "out",
        )
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("label", ["y", "level"])
def test_reasons_sum_to_the_margin(workspace, spark_session, label):
    workspace.put("/model", fit(label))
    model, rows = workspace.model("/model"), FRESH[:200]
    scored = (
        score(rows, model, keep="id", explain=2, version_column="version").orderBy("id").toPandas()
    )
    margins = model.scorer.margins(model.scorer.encoder.encode_pandas(rows), None).max(axis=0)
    assert_allclose(scored.filter(like="contribution").sum(axis=1), margins, atol=1e-5)
    assert set(scored["version"]) == {1}
    if label == "y":
        assert (
            scored["reason_1"].tolist()
            == model.explain(rows).iloc[:, :-1].abs().idxmax(axis=1).tolist()
        )


def test_a_model_of_booleans_is_judged_as_one_of_zeros_and_ones():
    rows = noisy_rows()[[*ABC, "binary"]]
    flags = rows.astype({"binary": bool})
    of_numbers, of_flags = train(rows, "binary", rounds=5), train(flags, "binary", rounds=5)
    assert evaluate(flags, of_flags).metrics["auc"] > 0.8
    assert evaluate(flags, of_numbers).metrics == evaluate(rows, of_numbers).metrics


def test_nothing_skips_a_subclasss_own_predict(spark_session):
    class Doubled(BoosterModelAdapter):
        def predict(self, df_in):
            return 2 * super().predict(df_in)

    plain = train(ROWS, "y", features=ABC, rounds=2)
    doubled = Doubled(plain.booster, ABC)
    for skips in (
        lambda: evaluate(FRESH, doubled, label="y"),
        lambda: compare(FRESH, plain, doubled),
        doubled.udf,
    ):
        with pytest.raises(CupolaError, match=r"Doubled.*predict"):
            skips()
