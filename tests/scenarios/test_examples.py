"""The examples, run as a user runs them, but with shorter searches."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from sklearn.datasets import load_diabetes

ROOT = Path(__file__).parents[2]
pytestmark = pytest.mark.slow

SHORTER = {
    "automl.py": ("time_budget=30", "time_budget=30, trials=8"),
    "baseline_tune_register.py": ("trials=100", "trials=12"),
    "optuna_in_a_transform.py": ("TRIALS = 3", "TRIALS = 2"),
}
# They share one process, and so one JVM. The last one sets MLflow's experiment.
SCRIPTS = ["automl.py", "grid_in_batches.py", "baseline_tune_register.py"]


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    folder = shutil.copytree(ROOT / "examples", tmp_path_factory.mktemp("examples") / "copy")
    load_diabetes(as_frame=True).frame.to_csv(folder / "diabetes.csv", index=False)
    for name, (old, new) in SHORTER.items():
        source = (folder / name).read_text()
        assert old in source
        (folder / name).write_text(source.replace(old, new))

    def run(*args):
        command = [sys.executable, *args, "diabetes.csv", "target"]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        assert "MLflow was not" not in done.stdout + done.stderr
        return done.stdout

    return run


@pytest.fixture(scope="module")
def printed_by(python):
    code = f"import runpy\nfor s in {SCRIPTS}: runpy.run_path(s, run_name='__main__'); print('\\f')"
    return dict(zip(SCRIPTS, python("-c", code).split("\f")[:-1], strict=True))


def test_grid_in_batches(printed_by):
    assert re.search(r"9 complete.*MLflow took", printed_by["grid_in_batches.py"])


def test_automl(printed_by):
    assert float(printed_by["automl.py"].split()[-1]) > 0.3


def test_baseline_tune_register(printed_by):
    said = printed_by["baseline_tune_register.py"]
    baseline, tuned = map(float, re.findall(r"model: (\S+)", said))
    assert tuned > baseline
    assert "Registered housing_model, version 1" in said


def test_optuna_in_a_transform(python):
    said = python("optuna_in_a_transform.py")
    assert all(words in said for words in ("3 built", "across the workers", "on the driver"))
