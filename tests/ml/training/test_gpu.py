"""The worker's side of GPU training and scoring. It needs a GPU and CUDA XGBoost, but no Spark."""

import os
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import log_loss

from cupola import BoosterModelAdapter, train, tune
from cupola_adapters.native.xgboost_model import why_no_gpu

pytestmark = pytest.mark.skipif(bool(why_no_gpu(0)), reason="XGBoost has no GPU here")
ON_GPU = {"device": "cuda"}


@pytest.fixture(scope="module")
def rows():
    import pandas as pd

    random = np.random.default_rng(0)
    x = random.normal(size=(3, 50_000))
    kind = random.integers(0, 9, 50_000)
    signal = x[0] - x[1] ** 2 + kind % 2 + x[2]
    columns = {"a": np.where(kind == 3, np.nan, x[0]), "b": x[1], "kind": kind.astype(str)}
    return pd.DataFrame(columns).assign(y=np.digitize(signal, [-1, 1]))


def test_a_gpu_fit_is_as_good_as_a_cpu_fit_and_says_so(rows):
    on_gpu, on_cpu = (train(rows, "y", params=p, early_stopping=5) for p in (ON_GPU, {}))
    assert on_gpu.training.params["device"] == "cuda"
    assert on_gpu.scorer.model_file != on_cpu.scorer.model_file
    losses = [log_loss(rows["y"], model.predict(rows).iloc[:, 1:]) for model in (on_gpu, on_cpu)]
    assert losses[0] == pytest.approx(losses[1], abs=0.01)


def test_a_gpu_model_scores_the_same_on_a_host_with_none(rows, tmp_path):
    model = train(rows, "y", params=ON_GPU, rounds=10)
    model.save_to(tmp_path / "model")
    rows[:100].to_parquet(tmp_path / "rows.parquet")
    code = (
        "import cupola, pandas as pd; model = cupola.BoosterModelAdapter.load_from('model');"
        "print(*model.predict(pd.read_parquet('rows.parquet'))['probability_2'])"
    )
    no_gpu = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, env=no_gpu)
    assert_allclose(np.array(printed.split(), float), model.predict(rows[:100])["probability_2"])


def test_the_gpu_predictor_agrees_with_the_kernel(rows):
    model: BoosterModelAdapter = train(rows, "y", rounds=30)
    odd = rows.assign(
        kind=rows["kind"].replace("5", "new"), b=rows["b"].mask(rows["b"] > 2, np.inf)
    )
    scorer = model.scorer
    encoded, predictor = scorer.encoder.encode_pandas(odd), scorer.on_gpu(0)
    assert '"device":"cuda:0"' in predictor.booster.save_config()
    expected = scorer.margins(encoded, scorer.router.prepare())
    assert_allclose(scorer.margins(encoded, predictor), expected, atol=1e-5)


def test_trials_run_on_the_gpu_and_an_absent_device_is_reported(rows):
    result = tune(rows, "y", {"max_depth": [1, 5]}, params=ON_GPU, rounds=10)
    assert (result.best_params["max_depth"], result.adapter.training.params["device"]) == (
        5,
        "cuda",
    )
    assert "no device cuda:99" in why_no_gpu(99)
