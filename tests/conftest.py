import json
import os
import subprocess
import sys
import textwrap

import pytest

from cupola import Workspace
from postgres import postgres_server

STORES = ("CUPOLA_WORKSPACE", "CUPOLA_CATALOG_URL", "MLFLOW_TRACKING_URI", "MLFLOW_EXPERIMENT_NAME")
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
os.environ["OMP_WAIT_POLICY"] = "passive"  # Spinning threads starve the tests that run beside them.
for name in STORES:  # Before any fixture of a wider scope builds.
    os.environ.pop(name, None)


@pytest.fixture(autouse=True)
def own_stores_only(monkeypatch):
    for name in STORES:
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

    def command(self, *args):
        return [sys.executable, "-u", "-m", "cupola", *map(str, args), "--repo", str(self.root)]

    def start(self, *args, **env):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        return subprocess.Popen(self.command(*args), text=True, env=os.environ | env, **pipes)

    @property
    def workspace(self):
        return Workspace.of_repository(self.root)

    def cupola(self, *args, status=0, **env):
        command = self.command(*args)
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


@pytest.fixture(scope="session")
def postgres():
    with postgres_server() as server:
        yield server


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.slow)])
def either_catalog(request, monkeypatch, own_stores_only):
    """Runs a test on each kind of catalog."""
    if request.param == "postgresql":
        monkeypatch.setenv("CUPOLA_CATALOG_URL", request.getfixturevalue("postgres").new_database())
    return request.param


@pytest.fixture
def repo(new_repo):
    return new_repo()
