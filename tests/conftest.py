import json
import os
import subprocess
import sys
import textwrap

import pytest

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"


@pytest.fixture(autouse=True)
def own_stores_only(monkeypatch):
    for name in ("CUPOLA_WORKSPACE", "MLFLOW_TRACKING_URI", "MLFLOW_EXPERIMENT_NAME"):
        monkeypatch.delenv(name, raising=False)


class Repo:
    """A repository on disk, driven through the command line."""

    def __init__(self, root):
        self.root = root

    def write(self, name, text):
        file = self.root / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(textwrap.dedent(text))
        return file

    def cupola(self, *args, status=0, **env):
        command = [sys.executable, "-m", "cupola", *map(str, args), "--repo", str(self.root)]
        done = subprocess.run(command, capture_output=True, text=True, env=os.environ | env)
        assert done.returncode == status, done.stdout + done.stderr
        return done

    def build(self, *args, **options):
        """The jobs of a build, by first output."""
        jobs = json.loads(self.cupola("build", "--json", *args, **options).stdout)["jobs"]
        return {job["outputs"][0]: job for job in jobs}


@pytest.fixture(scope="session")
def new_repo(tmp_path_factory):
    # The name holds what Spark and DuckDB would read as a pattern.
    return lambda: Repo(tmp_path_factory.mktemp("repo") / "my repo [1]")


@pytest.fixture
def repo(new_repo):
    return new_repo()
