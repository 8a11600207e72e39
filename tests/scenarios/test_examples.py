"""The examples, run as a user runs them."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from sklearn.datasets import load_diabetes

ROOT = Path(__file__).parents[2]
pytestmark = pytest.mark.slow


@pytest.fixture
def run(tmp_path):
    table = ROOT.parent / "shared/data/california_housing.csv"
    if not table.exists():
        table = tmp_path / "diabetes.csv"
        load_diabetes(as_frame=True).frame.to_csv(table, index=False)

    def example(name):
        command = [sys.executable, ROOT / "examples" / name, table, "target"]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        assert "MLflow was not" not in done.stdout + done.stderr
        return done.stdout

    return example


def test_grid_in_batches(run):
    assert re.search(r"9 complete.*MLflow took", run("grid_in_batches.py"))


def test_optuna_in_a_transform(run):
    said = run("optuna_in_a_transform.py")
    assert all(words in said for words in ("3 built", "across the workers", "on the driver"))


def test_automl(run):
    said = run("automl.py")
    assert float(said.split()[-1]) > 0.3


def test_baseline_tune_register(run):
    said = run("baseline_tune_register.py")
    baseline, tuned = map(float, re.findall(r"model: (\S+)", said))
    assert tuned > baseline
    assert "Registered housing_model, version 1" in said
