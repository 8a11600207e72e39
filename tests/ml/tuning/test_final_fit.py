"""When a final fit is cut short, the figures that are reported are those of the model returned."""

import itertools

import pytest
from sklearn.metrics import mean_absolute_error

from cupola import evaluate, train, tune
from cupola.ml.training.deadline import Deadline
from cupola.ml.tuning.boosters import final_fit
from cupola.ml.tuning.boosters.final_fit import FinalFit
from support import ABC, noisy_rows

ROWS, HELD_OUT = noisy_rows(1000)[[*ABC, "y"]], noisy_rows(500, seed=1)
SPACE = {"max_depth": [1, 3], "rounds": [7, 12]}


def run_out_of_time(monkeypatch, after_looks):
    looks = itertools.count()
    monkeypatch.setattr(FinalFit, "_is_late", lambda _: next(looks) >= after_looks)
    monkeypatch.setattr(final_fit, "Deadline", lambda *end: Deadline(0) if end else Deadline())


def rounds_of(result):
    reported = {result.best_params["rounds"], int(result.adapter.run_record().params["rounds"])}
    return reported | {result.adapter.scorer.spec.rounds}


@pytest.mark.parametrize("learner", ["xgboost", "lightgbm"])
@pytest.mark.parametrize(("after_looks", "refit"), [(0, True), (2, True), (0, False)])
def test_the_winning_trials_model_comes_with_its_own_record(
    monkeypatch, learner, after_looks, refit
):
    run_out_of_time(monkeypatch, after_looks)
    result = tune(ROWS, "y", SPACE, learner=learner, validation=HELD_OUT, metric="mae", refit=refit)
    record, error = result.adapter.training, evaluate(HELD_OUT, result.adapter)["mae"]
    assert rounds_of(result) == {12}
    figures = [result.best_score, *(record.last_metrics[n] for n in ("best_mae", "validation_mae"))]
    assert figures == pytest.approx([error] * 3, abs=1e-5)
    assert (record.params["training_rows"], record.params["validation_rows"]) == ("1000", "500")
    assert sum(record.documents["importance"].values()) == pytest.approx(1)
    assert any("time ran out" in note for note in record.notes) == refit


@pytest.mark.parametrize("is_resumed", [False, True])
def test_with_no_trials_model_the_final_fit_runs_to_its_end(monkeypatch, tmp_path, is_resumed):
    options = {"validation": 0.2, "storage": tmp_path / "trials"} if is_resumed else {"folds": 3}
    in_time = tune(ROWS, "y", SPACE, **options)
    run_out_of_time(monkeypatch, 0)
    late = tune(ROWS, "y", SPACE, **options)
    assert rounds_of(late) == {12}
    assert late.adapter.scorer.model_file == in_time.adapter.scorer.model_file
    assert "ran past time_budget" in late.adapter.training.notes[-1]


@pytest.mark.time_budget
def test_folds_leave_time_for_the_final_fit():
    options = {"rounds": 1_000_000, "time_budget": 1.5, "folds": 2, "concurrency": 1}
    result = tune(ROWS, "y", {"learning_rate": [0.001]}, **options)
    assert result.trials["truncated"].item()
    assert result.trials["seconds"].item() < 1.3
    assert len(rounds_of(result)) == 1


def test_a_refit_that_is_stopped_gives_way_to_the_model_that_was_measured(capsys):
    calls = itertools.count(1)
    options = {"validation": HELD_OUT, "metric": "mae", "refit": True, "rounds": 10}
    adapter = train(ROWS, "y", on_round=lambda *_: next(calls) > 10, **options)
    error = mean_absolute_error(HELD_OUT["y"], adapter.predict(HELD_OUT))
    assert adapter.training.last_metrics["validation_mae"] == pytest.approx(error, abs=1e-5)
    assert "refitted" not in capsys.readouterr().out
