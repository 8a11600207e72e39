"""What every entry of the learner registry must do, and that its capabilities are true."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from cupola import BoosterModelAdapter, CupolaError, train
from cupola.ml.learners import find_learner
from cupola.ml.learners.base import Range, Rows, Table, WorkerResources
from cupola_adapters.learners import LEARNERS
from support import ABC, noisy_rows

FRAME = noisy_rows(400)
ONE_THREAD = WorkerResources(1)


@pytest.fixture(params=LEARNERS)
def learner(request):
    return find_learner(request.param)


def table(learner, task):
    matrix = np.ascontiguousarray(FRAME[ABC], learner.info.dtype)
    grades = np.digitize(FRAME["y"], FRAME["y"].quantile([0.3, 0.6])).astype(float)
    label = np.minimum(grades, 1) if task == "binary" else grades
    groups = np.full(20, 10) if task == "ranking" else None
    halves = (slice(200), slice(200, None))
    return Table(*(Rows(matrix[half], label[half], group_sizes=groups) for half in halves), {})


def started(learner, task, rounds, settings=None, init_booster=None):
    params = {"objective": learner.objectives[task], "seed": 0} | (settings or {})
    params = learner.with_metrics(learner.with_task_defaults(params, task, 3), [])
    learner.validate_params(params, len(ABC))
    binned = learner.bin(table(learner, task), params, ONE_THREAD)
    trainer = learner.start(binned, params, ONE_THREAD, init_booster)
    for _ in range(rounds):
        trainer.update()
    return trainer


def predictions(learner, task, booster):
    scorer = BoosterModelAdapter(booster, ABC).scorer
    assert scorer.spec.learner == learner.info.name
    assert isinstance(scorer.native, learner.info.model)
    return scorer.native.predictions(table(learner, task).validation.matrix, None).T


@pytest.mark.parametrize(
    "task", ["regression", "quantile", "count", "binary", "multiclass", "ranking"]
)
def test_a_checkpoint_predicts_as_the_booster_of_its_round(learner, task):
    assert learner.task_of(learner.objectives[task]) == task
    trainer = started(learner, task, 2)
    checkpoint = trainer.checkpoint(["validation"])
    trainer.update()
    last, kept = (predictions(learner, task, trainer.booster(rounds)) for rounds in (3, 2))
    assert_allclose(checkpoint("validation"), kept, atol=1e-6)
    assert not np.allclose(last, kept)


def test_continuing_a_booster_equals_training_it_longer(learner):
    whole = started(learner, "regression", 4).booster(4)
    continued = started(learner, "regression", 2, init_booster=learner.rounds_of(whole, 2))
    sent = pickle.loads(pickle.dumps(continued.booster(2)))
    expected = predictions(learner, "regression", whole)
    assert_allclose(predictions(learner, "regression", sent), expected, atol=1e-6)


def test_its_automl_openings_lie_in_its_space_and_train(learner):
    assert all(learner.canonical(name) == name for name in learner.automl_space)
    for values in learner.automl_openings.values():
        settings = dict(zip(learner.automl_space, values, strict=True))
        for name, span in learner.automl_space.items():
            value = settings[name]
            assert span.low <= value <= span.high if isinstance(span, Range) else value in span
        started(learner, "binary", 1, settings)


def test_an_unknown_parameter_is_refused(learner):
    with pytest.raises(CupolaError, match="no_such_thing"):
        started(learner, "regression", 1, {"no_such_thing": 1})


def test_its_dtype_is_the_precision_that_it_splits_in(learner):
    close = FRAME.assign(a=1 + (FRAME["y"] > 0) * 1e-12)
    model = train(close, "y", features="a", learner=learner.info.name, rounds=1, verbose=False)
    assert (model.predict(close).nunique().item() == 2) == (learner.info.dtype == np.float64)


def test_what_it_cannot_do_is_refused_by_name(learner, monkeypatch):
    info = replace(learner.info, supports_gpu=False, continues_with_offset=False)
    monkeypatch.setattr(type(learner), "info", info)
    monkeypatch.setitem(LEARNERS, info.name, info)
    options = {"features": ["a"], "offset": "b", "learner": info.name, "rounds": 1}
    with pytest.raises(CupolaError, match="trains on a GPU"):
        train(FRAME, "y", params={learner.device_key: "cuda"}, **options)
    with pytest.raises(CupolaError, match=f"{info.title} drops the offset"):
        train(FRAME, "y", init_model=train(FRAME, "y", **options), **options)
