import json
import os
import subprocess
import sys
import textwrap

import pytest

from bucket import object_store_server
from connect_server import spark_connect_server
from cupola import Workspace
from postgres import postgres_server
from store_proxy import proxy_server

STORES = (
    "CUPOLA_WORKSPACE",
    "CUPOLA_STORAGE",
    "CUPOLA_CATALOG_URL",
    "MLFLOW_TRACKING_URI",
    "MLFLOW_EXPERIMENT_NAME",
    "SPARK_REMOTE",
)
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ["CUPOLA_WARM"] = "0"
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


@pytest.fixture(scope="session")
def object_store():
    with object_store_server() as store:
        yield store


@pytest.fixture
def bucket(object_store, monkeypatch):
    """A URI with nothing under it, and the AWS settings that reach it."""
    for name, value in object_store.environment.items():
        monkeypatch.setenv(name, value)
    return object_store.new_prefix()


@pytest.fixture
def bucket_workspace(bucket, monkeypatch, own_stores_only):
    """Makes workspaces keep their data in the bucket, and gives its URI."""
    monkeypatch.setenv("CUPOLA_STORAGE", bucket)
    return bucket


@pytest.fixture
def store_proxy(object_store, bucket, monkeypatch):
    """Sends requests for the bucket through a proxy, which counts them and can fail."""
    with proxy_server(object_store) as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.endpoint)
        yield proxy


@pytest.fixture(scope="session")
def connect_server(object_store):
    """The URL of a Spark Connect server whose tasks can reach the object store."""
    with spark_connect_server(**object_store.environment) as url:
        yield url


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.slow)])
def either_catalog(request, monkeypatch, own_stores_only):
    """Runs a test on each kind of catalog."""
    if request.param == "postgresql":
        monkeypatch.setenv("CUPOLA_CATALOG_URL", request.getfixturevalue("postgres").new_database())
    return request.param


@pytest.fixture
def repo(new_repo):
    return new_repo()
