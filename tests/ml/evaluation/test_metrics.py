"""Each metric against scikit-learn or a plain formula, whole and added up from parts."""

import itertools

import numpy as np
import pytest
from scipy.special import expit, softmax
from sklearn import metrics as sk

from cupola import CupolaError
from cupola.ml.metrics import Target, direction_for, find_metric, sums_for
from cupola.ml.metrics.definitions import DEFINITIONS
from cupola.ml.metrics.scored import Scored, Segments

ROWS = 400


def plain_lift(y, p, w, share=0.1):
    room, found = share * w.sum(), 0
    for value in np.unique(p)[::-1]:
        tied = p == value
        if w[tied].sum():
            found += min(1, room / w[tied].sum()) * (w * y)[tied].sum()
        room = max(0, room - w[tied].sum())
    return found / (share * (w * y).sum())


def plain_cox(y, p, w):
    events = np.flatnonzero(y > 0)
    losses = [np.log((w * p)[np.abs(y) >= y[i]].sum() / p[i]) for i in events if w[i]]
    return np.average(losses, weights=w[events][w[events] > 0])


def weighted(function, **options):
    return lambda y, p, w: function(y, p, sample_weight=w, **options)


def decided(function, **options):
    return lambda y, p, w: function(y, p > 0.3, sample_weight=w, **options)


def by_winner(function, **options):
    return lambda y, p, w: function(y, p.argmax(1), sample_weight=w, **options)


def each_class(function):
    return lambda y, p, w: np.mean([function(y == k, p[:, k], w) for k in np.unique(y)])


ORACLES = {
    "quantity": {
        "rmse": weighted(sk.root_mean_squared_error),
        "mse": weighted(sk.mean_squared_error),
        "r2": weighted(sk.r2_score),
        "mae": weighted(sk.mean_absolute_error),
        "mape": weighted(sk.mean_absolute_percentage_error),
        "mape@1": lambda y, p, w: np.average(abs(p - y) / np.maximum(1, y), weights=w),
        "bias": lambda y, p, w: np.average(p - y, weights=w),
        "rmsle": weighted(sk.root_mean_squared_log_error),
        "pinball": weighted(sk.mean_pinball_loss, alpha=0.9),
        "pinball@0.2": weighted(sk.mean_pinball_loss, alpha=0.2),
        "coverage": lambda y, p, w: np.average(y <= p, weights=w),
        "gamma": weighted(sk.mean_gamma_deviance),
    },
    "count": {
        "poisson": weighted(sk.mean_poisson_deviance),
        "tweedie": weighted(sk.mean_tweedie_deviance, power=1.3),
        "tweedie@1": weighted(sk.mean_poisson_deviance),
    },
    "share": {"cross_entropy": weighted(sk.log_loss)},
    "time": {"cox-nloglik": plain_cox},
    "binary": {
        "roc_auc": weighted(sk.roc_auc_score),
        "aucpr": weighted(sk.average_precision_score),
        "logloss": weighted(sk.log_loss),
        "brier": weighted(sk.brier_score_loss),
        "lift": plain_lift,
        "lift@0.33": lambda y, p, w: plain_lift(y, p, w, 0.33),
        "accuracy": decided(sk.accuracy_score),
        "error": decided(sk.zero_one_loss),
        "precision": decided(sk.precision_score, zero_division=0),
        "recall": decided(sk.recall_score),
        "f1": decided(sk.f1_score),
    },
    "classes": {
        "auc": each_class(weighted(sk.roc_auc_score)),
        "ap": each_class(weighted(sk.average_precision_score)),
        "lift": each_class(plain_lift),
        "mlogloss": weighted(sk.log_loss, labels=range(4)),
        "brier": lambda y, p, w: np.average(((p - np.eye(4)[y]) ** 2).sum(1), weights=w),
        "accuracy": by_winner(sk.accuracy_score),
        "precision": by_winner(sk.precision_score, average="macro", zero_division=0),
        "recall": by_winner(sk.recall_score, average="macro", zero_division=0),
        "f1": by_winner(sk.f1_score, average="macro"),
    },
}
FAMILIES = {"binary": "classification", "classes": "classification", "time": "survival"}


def drawn(kind, seed):
    """Odd seeds have many ties. A class is rare, and one of several never occurs."""
    random = np.random.default_rng(seed)
    margins = random.normal(size=(ROWS, 4)).round(0 if seed % 2 else 5)
    signal, noise = margins[:, 0], random.normal(size=ROWS)
    weight = random.choice([0, 0.5, 1, 7], ROWS) if seed else np.ones(ROWS)
    is_event = signal + noise > 2.3
    winners = (margins + random.gumbel(size=(ROWS, 4)) - [0, 0, 3, 99]).argmax(1)
    label, predicted = {
        "quantity": (np.exp(signal + noise.round()), np.exp(signal)),
        "count": (random.poisson(np.exp(signal)), np.exp(signal)),
        "share": (is_event, expit(signal)),
        "time": (random.integers(1, 40, ROWS) * random.choice([-1, 1], ROWS), np.exp(signal)),
        "binary": (is_event.astype(int), expit(signal - 2)),
        "classes": (winners, softmax(margins, axis=1).round(12)),
    }[kind]
    return label, predicted, weight


def sums_of(metric, label, predicted, weight, segments=None):
    outputs = np.atleast_2d(predicted.T)
    return sums_for([metric], Scored(label * 1.0, outputs, weight, None, segments, 0.3))


@pytest.mark.parametrize(("kind", "name"), [(k, n) for k in ORACLES for n in ORACLES[k]])
def test_a_metric_is_its_oracles_however_the_rows_are_divided(kind, name):
    metric = find_metric(name, Target(FAMILIES.get(kind, "regression"), "", None, (0.9,), 1.3))
    for seed in range(3):
        label, predicted, weight = rows = drawn(kind, seed)
        expected = pytest.approx(ORACLES[kind][name](*rows), rel=1e-9)
        assert metric.value(sums_of(metric, label, predicted, weight if seed else None)) == expected

        # Sorted by label, most parts lack the rare class.
        parts = np.split(np.argsort(label), [1, 150, 390])
        first, *others = (sums_of(metric, *(each[part] for each in rows)) for part in parts)
        assert metric.value(sum(others, first)) == expected

        halves = np.arange(ROWS) % 2
        by_half = sums_of(metric, *rows, Segments(("even", "odd"), halves))
        odd = pytest.approx(ORACLES[kind][name](*(each[1::2] for each in rows)), rel=1e-9)
        assert metric.values(by_half)[1] == odd
        others = dict(zip(by_half.segments, by_half.without_each(), strict=True))
        assert metric.value(others["even"]) == odd
        assert metric.value(by_half.whole()) == expected


@pytest.mark.parametrize("name", ORACLES["binary"])
def test_swapped_sums_are_those_of_the_other_class(name):
    metric = find_metric(name, Target("classification", "", None))
    label, predicted, weight = drawn("binary", 1)
    rows = Scored(1.0 - label, 1 - predicted[None], weight, threshold=0.7)
    swapped = sums_for([metric], rows).with_classes_swapped()
    assert metric.value(swapped) == pytest.approx(ORACLES["binary"][name](label, predicted, weight))


@pytest.mark.parametrize("spread", [1e-4, 3])
def test_orders_stay_close_when_there_are_more_predictions_than_bins(spread):
    random = np.random.default_rng(0)
    signal = random.normal(size=150_000)
    label, predicted = signal + random.normal(size=len(signal)) > 4, expit(spread * signal)
    for name in ("roc_auc", "aucpr"):
        metric = find_metric(name, Target("classification", "", None))
        found = metric.value(sums_of(metric, label, predicted, None))
        assert found == pytest.approx(ORACLES["binary"][name](label, predicted, None), abs=1e-4)


def plain_average_precision(grades, scores, depth):
    """Average over every order that the scores allow."""
    orders = itertools.permutations(range(len(grades)))
    found = []
    for order in (list(o) for o in orders if (np.diff(scores[list(o)]) <= 0).all()):
        hits = grades[order] > 0
        precisions = (hits * hits.cumsum() / np.arange(1, len(hits) + 1))[:depth]
        found.append(precisions.sum() / min(hits.sum(), depth))
    return np.mean(found)


@pytest.mark.parametrize("depth", [None, 1, 3])
def test_rankings_share_the_places_of_ties(depth):
    random = np.random.default_rng(0)
    sizes = random.integers(2, 6, 30)
    grades = random.choice([0.0, 0, 1, 3], sizes.sum())
    scores = random.choice([-1.5, -0.0, 0.0, 2], sizes.sum())
    queries = list(zip(*(np.split(a, sizes.cumsum()[:-1]) for a in (grades, scores)), strict=True))
    oracles = {
        "ndcg": lambda g, s: sk.ndcg_score([2**g - 1], [s], k=depth),
        "map": lambda g, s: plain_average_precision(g, s, depth or 99),
    }
    for name, oracle in oracles.items():
        metric = find_metric(f"{name}@{depth}" if depth else name, Target("ranking", "", None))
        found = metric.value(sums_for([metric], Scored(grades, scores[None], None, sizes)))
        assert found == pytest.approx(np.mean([oracle(g, s) if g.any() else 1 for g, s in queries]))


def test_every_metric_has_an_oracle():
    targets = {kind: Target(FAMILIES.get(kind, "regression"), "", None, (0.5,)) for kind in ORACLES}
    tested = {find_metric(name, targets[kind]).key for kind in ORACLES for name in ORACLES[kind]}
    assert tested | {"ndcg", "map"} == set(DEFINITIONS)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("rsme", "Did you mean 'rmse'"),
        ("pinball", "predicts no quantile"),
        ("pinball@2", "between 0 and 1"),
        ("tweedie@x", "from 1 to 2"),
        ("mae@3", "takes nothing"),
    ],
)
def test_a_bad_name_is_explained(name, cause):
    with pytest.raises(CupolaError, match=cause):
        find_metric(name, Target("regression", "reg:squarederror", "rmse"))


def test_every_spelling_has_its_direction():
    rising = ["AP", "aucpr", "average_precision", "roc_auc", "lift@0.05", "ndcg@5", "auc_mu"]
    assert {direction_for(name, None) for name in rising} == {"maximize"}
    assert {direction_for(name, None) for name in ("brier", "cox-nloglik", "l1")} == {"minimize"}
