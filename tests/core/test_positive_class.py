from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from cupola import CupolaError, train, tune
from cupola.core.positive_class import choose_positive


@pytest.mark.parametrize(
    ("negative", "positive"),
    [
        (0, 1),
        (0.0, 1.0),
        (Decimal(0), Decimal(1)),
        (-1, 1),
        (0, 2),
        (False, True),
        ("0", "1"),
        ("no", "Yes"),
        ("n", "Y"),
        ("f", "T"),
        ("false", "TRUE"),
        ("none", "damaged"),
        ("not churned", "churned"),
        ("non-fraud", "fraud"),
        ("unknown", " yes "),
    ],
)
def test_a_conventional_label_is_positive_even_where_it_is_the_common_one(negative, positive):
    assert choose_positive({negative: 1, positive: 9}) == (positive, "by convention")


@pytest.mark.parametrize("labels", [("fraud", "legit"), ("F", "M"), (1, 2), (-1, 0), ("no", "No")])
def test_without_a_convention_the_rarer_label_is_positive(labels):
    for rare, common in (labels, labels[::-1]):
        assert choose_positive({rare: 1, common: 9}) == (rare, "the rarer label")


@pytest.fixture(scope="module")
def payments():
    random = np.random.default_rng(0)
    rows = pd.DataFrame({"amount": random.normal(size=3000)})
    is_fraud = rows.amount + random.normal(size=3000) > 2.5
    return rows.assign(verdict=np.where(is_fraud, "fraud", "legit"))


@pytest.mark.parametrize("learner", ["xgboost", "lightgbm"])
def test_weights_thresholds_and_constraints_apply_to_the_event(payments, learner, capsys):
    settings = {
        "learner": learner,
        "params": {"scale_pos_weight": 30},
        "monotone": {"amount": 1},
        "threshold": 0.3,
        "rounds": 10,
    }
    model = train(payments, "verdict", **settings)
    coded = train(payments.assign(verdict=payments.verdict == "fraud"), "verdict", **settings)

    assert model.classes == ["legit", "fraud"]
    assert "The positive class is 'fraud', the rarer label" in capsys.readouterr().out
    scored = model.predict(payments)
    assert scored.probability_fraud.corr(coded.predict(payments).probability_True) > 0.99
    assert ((scored.probability_fraud > 0.3) == (scored.prediction == "fraud")).all()
    assert (scored.prediction[payments.verdict == "fraud"] == "fraud").mean() > 0.8


def test_positive_decides_and_a_continued_model_keeps_its_own(payments):
    quick = {"rounds": 2, "verbose": False}
    model = train(payments, "verdict", positive="legit", **quick)
    tuned = tune(payments, "verdict", {"max_depth": [2]}, positive="legit", **quick)

    assert model.classes == tuned.adapter.classes == ["fraud", "legit"]
    assert train(payments, "verdict", init_model=model, **quick).classes == model.classes
    with pytest.raises(CupolaError, match="earlier model's positive class is 'legit'"):
        train(payments, "verdict", init_model=model, positive="fraud", **quick)
    with pytest.raises(CupolaError, match=r"'Fraud' is not a label\. Choose from 'fraud', 'legit'"):
        train(payments, "verdict", positive="Fraud", **quick)
    with pytest.raises(CupolaError, match="positive= is for two classes"):
        train(payments, "amount", positive=1, **quick)
