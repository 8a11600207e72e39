"""`cupola new`, and the README's first steps, as a newcomer takes them."""

import json
import os
import re
import subprocess
import sys
import venv
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from cupola import CupolaError
from cupola.cli.new import new

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(
    ("folder", "package"),
    [
        ("Café Churn-2", "cafe_churn_2"),
        ("2027", "my_2027"),
        ("pandas", "my_pandas"),
        ("is", "my_is"),
    ],
)
def test_any_folder_name_gives_a_repository_that_loads(repo, folder, package):
    repo.root = repo.root / folder
    new(repo.root)
    jobs = json.loads(repo.cupola("check", "--json").stdout)["jobs"]
    assert jobs[-1]["outputs"] == [f"/{package}/scored", f"/{package}/metrics"]


def test_no_file_is_overwritten(tmp_path):
    (tmp_path / "README.md").write_text("mine")
    with pytest.raises(CupolaError, match=r"already .*README\.md"):
        new(tmp_path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["mine"]


class Outside:
    """A folder with no sight of the checkout, and the environment whose programs run there."""

    def __init__(self, folder, environment):
        self.folder = folder
        self._env = {k: v for k, v in os.environ.items() if k != "PYTHONPATH"}
        self._env["PATH"] = f"{environment}/bin:{os.environ['PATH']}"

    def run(self, command, cwd="."):
        done = subprocess.run(
            command,
            shell=True,
            cwd=self.folder / cwd,
            env=self._env,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout


def customers(count, seed):
    random = np.random.default_rng(seed)
    income = random.normal(3000, 800, count).round(2)
    return pd.DataFrame(
        {
            "id": [f"{number:05}" for number in range(count)],
            "monthly income": income,
            "city": random.choice(["Köln", "Wien"], count),
            "joined": pd.Timestamp("2024-01-01")
            + pd.to_timedelta(random.integers(0, 300, count), "D"),
            "left": np.where(income < 2500, "ja", "nein"),
        }
    )


@pytest.mark.slow
def test_the_readme_as_written(tmp_path):
    """The short suite runs this on what `pip install .` gives."""
    outside = Outside(tmp_path, sys.prefix)
    guide = (ROOT / "README.md").read_text().partition("## Your own")[2].partition("\n## ")[0]
    (_, start), (_, imports), (_, settings), (_, rest) = re.findall(
        r"```(\w+)\n(.*?)```", guide, re.S
    )[:4]
    assert "4 built" in outside.run(f"set -e\n{start}")

    home, unseen = outside.folder / "churn", customers(200, 1)
    as_excel_saves = {"sep": ";", "decimal": ",", "date_format": "%d.%m.%Y", "index": False}
    customers(2000, 0).to_csv(home / "customers.csv", encoding="utf-8-sig", **as_excel_saves)
    unseen.drop(columns="left").to_csv(home / "new.csv", **as_excel_saves)
    outside.run(imports, "churn")
    (home / "transforms-python/src/churn/settings.py").write_text(settings)
    outside.run(f"set -e\n{rest.replace(' --open', '')}", "churn")
    scored = pd.read_csv(home / "scored.csv", dtype={"id": str})
    assert scored["id"].tolist() == unseen["id"].tolist()
    assert (scored["prediction"] == unseen["left"]).mean() > 0.97
    assert "monthly income" in (home / ".cupola/report.html").read_text()
    assert "1 passed" in outside.run("pytest -q", "churn")


@pytest.mark.slow
def test_a_new_repository_from_a_git_url_with_no_extras(tmp_path):
    venv.create(tmp_path / "venv", with_pip=True)
    outside = Outside(tmp_path, tmp_path / "venv")
    source, pins = f"git+{ROOT.as_uri()}", ROOT / "requirements.txt"
    outside.run(f"pip install -q --no-compile --constraint '{pins}' '{source}' pytest")
    assert "nvidia" not in outside.run("pip freeze")
    assert outside.run("python -c 'import cupola; print(cupola.__file__)'").startswith(
        str(tmp_path)
    )
    outside.run("cupola new shop")
    jobs = json.loads(outside.run("cupola build --json", "shop"))["jobs"]
    assert [job["status"] for job in jobs] == ["built"] * 4
    assert jobs[-1]["metrics"]["auc"] > 0.75
    assert "models:/shop.model/1" in outside.run("cupola show /shop/model", "shop")
    assert "1 passed" in outside.run("pytest -q", "shop")
