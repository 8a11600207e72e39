"""What a model keeps of a text column: no ids, and no value that stands for a row or two."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from cupola import CupolaError, train, tune

NUMBERS = np.arange(600)
EMAILS = pd.Series([f"patient{n}@example.com" for n in NUMBERS])
ROWS = pd.DataFrame(
    {"email": EMAILS, "age": NUMBERS % 70, "ward": np.array(list("abc"))[NUMBERS % 3]}
).assign(y=NUMBERS % 70 / 10 + NUMBERS % 3)


def stored(adapter, folder):
    adapter.save_to(folder)
    return "".join(file.read_text() for file in folder.rglob("*") if file.is_file())


@pytest.mark.parametrize(
    "emails",
    [
        EMAILS,
        EMAILS.astype("category"),
        EMAILS[NUMBERS // 2].to_numpy(),
        EMAILS.where(NUMBERS % 20 == 0),
        EMAILS.mask(NUMBERS < 5, EMAILS[0]),
    ],
    ids=["unique", "category", "twice each", "mostly null", "one repeats"],
)
@pytest.mark.parametrize("learner", ["xgboost", "lightgbm"])
def test_an_id_is_left_out_and_stored_nowhere(emails, learner, tmp_path):
    adapter = train(ROWS.assign(email=emails), "y", learner=learner, rounds=5)
    assert (adapter.features, list(adapter.profile)) == (["age", "ward"], ["age", "ward"])
    assert adapter.training.notes[0].startswith("Left out 'email'")
    assert "patient" not in stored(adapter, tmp_path)
    rest = ROWS.drop(columns="email")
    expected = train(rest, "y", learner=learner, rounds=5).predict(rest)
    assert_allclose(adapter.predict(rest), expected, atol=1e-5)


def test_tune_and_small_and_large_tables_leave_an_id_out(monkeypatch):
    assert tune(ROWS, "y", {"rounds": [2]}).adapter.features == ["age", "ward"]
    assert train(ROWS[:20], "y", rounds=1).features == ["age", "ward"]
    monkeypatch.setattr("cupola.ml.training.data.statistics.MAX_CATEGORIES", 100)
    assert train(ROWS, "y", rounds=1).features == ["age", "ward"]


@pytest.mark.parametrize("named", [{"features": ["email", "age"]}, {"categorical": "email"}])
def test_a_named_column_keeps_all_its_values(named):
    assert train(ROWS, "y", rounds=1, **named).categories["email"] == sorted(EMAILS)


def test_frequent_values_stay_beside_rare_ones():
    rows = ROWS.assign(
        email=EMAILS.mask(NUMBERS < 30, "guest"),
        ward=["once", "twice", "twice", *["thrice"] * 3, *ROWS["ward"][6:]],
    )
    adapter = train(rows, "y", rounds=1)
    assert adapter.categories == {"email": ["guest"], "ward": ["a", "b", "c", "thrice"]}
    assert "'email', 'ward' that are too rare" in adapter.training.notes[0]


def test_leaving_an_id_out_never_shifts_a_setting_or_leaves_nothing():
    with pytest.raises(CupolaError, match=r"by position.*'email'"):
        train(ROWS, "y", params={"interaction_constraints": [[0, 1]]})
    with pytest.raises(CupolaError, match=r"no feature to train on.*'email'"):
        train(ROWS[["email", "y"]], "y")
    sweep = pd.DataFrame({"age": range(70), "ward": "a"})
    falling = train(ROWS, "y", monotone={"age": -1}, rounds=5).predict(sweep)["prediction"]
    assert falling.is_monotonic_decreasing
