"""Training, tuning and evaluating print no escape code, and store no secret."""

import json
from dataclasses import asdict

import pytest

from cupola import CupolaError, evaluate, search, split, train, tune, uniform
from support import noisy_rows

RED = "\x1b[31m"
PASSWORDS = ["k9-Fj2xQ-first", "k9-Fj2xQ-second"]
URL = "postgresql://me:Zx81-quiet-pw@db.example/shop"


def test_names_and_values_reach_the_terminal_without_escape_codes(capsys):
    rows = noisy_rows(300)
    rows = rows.assign(binary=RED + rows["binary"].astype(str), text=RED + rows["id"].astype(str))
    rows = rows.assign(nested=[{RED: 1}] * len(rows)).rename(columns=lambda name: RED + name)
    label = RED + "binary"

    def own(labels, predictions):
        return 0.5

    own.__name__ = RED
    split(rows, 0.5, key=RED + "id")
    model = train(rows, label, rounds=1, validation=0.2, metric=own)
    print(tune(rows, label, {"rounds": [1]}, metric=own, direction="minimize", validation=0.2))
    print(evaluate(rows, model, by=label))
    for refused in (
        lambda: train(rows, label, features=RED + "nested"),
        lambda: train(rows, label, weight=RED + "nested"),
        lambda: search(lambda params: exec(f"raise OSError({RED!r})"), {RED: [1]}, where="driver"),
    ):
        with pytest.raises(CupolaError) as caught:
            refused()
        print(caught.value)
    said = capsys.readouterr().out
    assert "\x1b" not in said
    assert "\\x1b[31mbinary" in said


def as_a_function(trial):
    password = trial.suggest_categorical("db_password", PASSWORDS)
    return {"db_password": password, "source": URL, "x": trial.suggest_float("x", 0, 1)}


@pytest.mark.parametrize(
    ("space", "first", "then"),
    [
        ({"db_password": PASSWORDS, "source": URL, "x": [0.1, 0.2, 0.3]}, None, None),
        ({"db_password": PASSWORDS, "source": URL, "x": uniform(0, 1)}, 6, 7),
        (as_a_function, 6, 7),
    ],
    ids=["grid", "sampled", "function"],
)
def test_a_search_uses_and_resumes_with_secrets_that_it_never_stores(
    tmp_path, capsys, space, first, then
):
    def objective(params):
        assert params["source"] == URL
        if params["db_password"] != PASSWORDS[1]:
            raise CupolaError(f"{params['db_password']} was refused")
        return params["x"]

    journal = tmp_path / "trials.log"
    for trials in (first, then):
        result = search(objective, space, trials=trials, seed=0, storage=journal, where="driver")
        assert (result.best_params["db_password"], result.best_params["source"]) == (
            PASSWORDS[1],
            URL,
        )
    assert len(result.trials) == (then or 6)
    assert set(result.trials["db_password"]) == set(PASSWORDS)
    assert set(result.trials["error"].dropna()) == {"(hidden) was refused"}
    kept = journal.read_text() + json.dumps(asdict(result.record)) + capsys.readouterr().out
    assert [secret for secret in ("Fj2xQ", "Zx81") if secret in kept] == []
    assert result.record.params["source"] == "postgresql://me:(hidden)@db.example/shop"
