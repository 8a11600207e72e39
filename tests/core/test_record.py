"""Run records, as they are stored today and as earlier releases stored them."""

import json
import pickle
from dataclasses import asdict

import pytest

from cupola import search
from cupola.core.record import RunRecord

TYPED = ("model_params", "search_metric", "direction", "number", "state")


def objective(params):
    return 1 / params["x"]


def without_typed_fields(record):
    for each in (record, *record.trials):
        for name in TYPED:
            delattr(each, name)
    return record


@pytest.mark.parametrize("direction", ["minimize", "maximize"])
def test_an_earlier_releases_record_gains_the_fields_that_a_search_now_stores(direction):
    record = search(objective, {"x": [0, 1, 2]}, direction=direction, where="driver").record
    assert (record.search_metric, record.direction) == ("score", direction)
    states = [(trial.number, trial.state) for trial in record.trials]
    assert states == [(0, "failed"), (1, "complete"), (2, "complete")]
    assert RunRecord.from_dict(json.loads(json.dumps(asdict(record)))) == record

    earlier = without_typed_fields(pickle.loads(pickle.dumps(record)))
    assert RunRecord.from_dict(json.loads(json.dumps(earlier, default=vars))) == record
    assert pickle.loads(pickle.dumps(earlier)) == record


def test_an_earlier_releases_parameters_are_read_from_their_text():
    params = {"alpha": "0.9", "monotone_constraints": "[1, 0]", "quantile_alpha": "a half"}
    record = RunRecord.from_dict({"params": params, "metrics": {}, "trials": []})
    assert record.model_params == {"alpha": 0.9, "monotone_constraints": [1, 0]}
