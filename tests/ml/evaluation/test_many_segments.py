"""`evaluate` with many segments or classes: right, in memory that does not follow the rows."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import f1_score, roc_auc_score

from cupola import CupolaError, compare, evaluate, train
from cupola.ml.metrics import histograms
from cupola.ml.metrics.histograms import Histograms
from cupola_adapters.scorer import Scorer
from support import ABC, noisy_rows, queries

ROWS = noisy_rows(20_000)


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr("cupola.spark.tables.rows_per_batch", lambda _: 1500)


def test_histograms_stay_bounded_and_add_up_in_any_order(monkeypatch):
    monkeypatch.setattr(histograms, "MAX_BINS", 3000)
    random = np.random.default_rng(0)
    numbers, scores = random.integers(3, size=60_000), random.normal(size=60_000)
    hits = scores + random.normal(size=60_000) > 0
    bins = (scores * np.array([5, 500, 50_000])[numbers]).astype(int)

    def of(rows):
        return Histograms.of(3, numbers[rows], bins[rows], [1.0, hits[rows].astype(float)])

    whole, parts = of(slice(None)), [of(slice(k, None, 7)) for k in random.permutation(7)]
    added = sum(parts[1:], parts[0])
    assert_array_equal([added.keys, *added.sums], [whole.keys, *whole.sums])
    assert np.bincount(whole.numbers).max() <= 1000
    assert whole.doublings[0] == 0 < whole.doublings[1] < whole.doublings[2]
    expected = [roc_auc_score(hits[numbers == k], bins[numbers == k]) for k in range(3)]
    assert_allclose(whole.areas(), expected, atol=1e-4)


@pytest.mark.parametrize("label", ["binary", "level"])
def test_segments_that_come_and_go_between_batches_get_their_own_figures(small_batches, label):
    model = train(ROWS[:2000], label, features=ABC, rounds=10)
    rows = ROWS.assign(part=np.where(ROWS["id"] < 4000, 9, ROWS["id"] // 2500 % 3))
    rows = rows.assign(odd=(rows["id"] % 2 == 1) & (rows["part"] < 9))
    scored = model.predict(rows)
    found = evaluate(rows, model, by=["part", "odd"])
    groups = rows.groupby(["part", "odd"])
    for (key, part), got in zip(groups, found.segments.itertuples(), strict=True):
        own, is_binary = scored.loc[part.index], label == "binary"
        chances = own.iloc[:, 2] if is_binary else own.iloc[:, 1:]
        f1 = f1_score(part[label], own["prediction"], average="binary" if is_binary else "macro")
        assert (got.part, got.odd, got.rows) == (*key, len(part))
        assert got.f1 == pytest.approx(f1, abs=1e-8)
        auc = roc_auc_score(part[label], chances, multi_class="ovr")
        assert got.auc == pytest.approx(auc, abs=1e-4)
    assert found.metrics == pytest.approx(evaluate(rows, model).metrics, abs=1e-12)


def test_the_interval_of_an_auc_is_as_wide_as_a_bootstraps(small_batches):
    rows = ROWS[-4000:]
    models = [train(ROWS[:2000], "binary", features=ABC, rounds=n) for n in (10, 1)]
    chances = [model.predict(rows)["probability_1"].to_numpy() for model in models]
    draws = np.random.default_rng(0).integers(len(rows), size=(60, len(rows)))
    areas = [[roc_auc_score(rows["binary"].iloc[d], p[d]) for p in chances] for d in draws]
    width = np.ptp(compare(rows, *models, "auc").interval)
    assert width == pytest.approx(4 * np.diff(areas).std(), rel=0.5)


@pytest.mark.parametrize(("rows_per_segment", "batches_scored"), [(1, 0), (3, 3)])
def test_too_many_segments_are_refused_at_the_batch_that_shows_them(
    small_batches, monkeypatch, rows_per_segment, batches_scored
):
    model, scored, score = train(ROWS[:500], "y", features=ABC, rounds=1), [], Scorer.score
    monkeypatch.setattr(Scorer, "score", lambda *given: scored.append(1) or score(*given))
    with pytest.raises(CupolaError, match="over 1,000 segments"):
        evaluate(ROWS.assign(part=ROWS["id"] // rows_per_segment), model, by="part")
    assert len(scored) == batches_scored


def test_tasks_and_rankings_refuse_too_many_segments_plainly(spark_session):
    model = train(ROWS[:500], "y", features=ABC, rounds=1)
    with pytest.raises(CupolaError, match=r"^by= makes over 1,000 segments"):
        evaluate(spark_session.createDataFrame(ROWS[:5000]), model, by="id")
    ranker, rows = train(queries(20), "grade", group="query", rounds=1), queries(200)
    with pytest.raises(CupolaError, match=r"^by= makes over 1,000 segments"):
        evaluate(rows.assign(id=pd.RangeIndex(len(rows))), ranker, by="id")
