"""Real builds, ended with SIGKILL. Run with -s --kills=200 to see the counts that the docs give."""

import random
import re
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from uuid import uuid4

import pytest

from stamped import check_gc_leaves_only_versions, check_mlflow, stamp_of, stamps, write_repository
from support import processes_marked

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")]


def traced(repo):
    faults = str(Path(__file__).parents[1] / "faults")
    return {"PYTHONPATH": faults, "STEPS_FILE": str(repo.root.with_name("steps"))}


def steps_of_a_build(repo, stamp):
    trace = Path(traced(repo)["STEPS_FILE"])
    trace.unlink(missing_ok=True)
    repo.build("--param", f"stamp={stamp}", **traced(repo))
    return [line.partition("\t")[::2] for line in trace.read_text().splitlines()]


def finish(repo, stamp):
    assert "MLflow was not" not in repo.cupola("build", "--param", f"stamp={stamp}").stdout
    assert stamps(repo.workspace) == (stamp, stamp)
    check_mlflow(repo.workspace)


def kill_at(repo, step, stamp):
    mark = uuid4().hex
    env = traced(repo) | {"KILL_AT": step, "TEST_MARK": mark}
    repo.cupola("build", "--param", f"stamp={stamp}", status=-9, **env)
    assert processes_marked(mark) == []


def test_files_are_durable_before_the_commit_that_names_them(repo):
    steps = steps_of_a_build(write_repository(repo), 1)
    commits = [n for n, (name, _) in enumerate(steps) if name == "catalog: INSERT INTO jobs"]
    workspace = repo.workspace
    for version in workspace.catalog.history():
        before = {Path(path) for _, path in steps[: commits[version.alias == "/copy"]] if path}
        files = [Path(file.location) for file in workspace.catalog.files(version)]
        folders = {up for file in files for up in file.parents if workspace.path in up.parents}
        assert files
        assert before >= {*files, *folders}


def test_a_kill_at_each_step(repo, either_catalog, request):
    if either_catalog == "postgresql":
        request.getfixturevalue("bucket_workspace")
    finish(write_repository(repo), 0)
    steps = list(dict.fromkeys(name for name, _ in steps_of_a_build(repo, 1)))
    assert {"write model.json", "after commit of MLflow model_version_tags"} <= set(steps)
    if either_catalog == "postgresql":  # The others involve neither it nor the bucket.
        steps = [step for step in steps if re.search(r"catalog|upload.*(parquet|model)", step)]
        assert "uploaded model.json" in steps
    outcomes = Counter()
    for stamp, step in enumerate(steps, start=2):
        kill_at(repo, step, stamp)
        made, copied = stamps(repo.workspace)
        assert stamp - 1 <= copied <= made <= stamp, step
        outcomes["new" if made == stamp else "old"] += 1
        finish(repo, stamp)
    print(f"\n{either_catalog}: {len(steps)} steps, {dict(outcomes)}")
    assert outcomes.keys() == {"old", "new"}
    assert len(repo.workspace.catalog.history("/model")) == len(steps) + 2
    check_gc_leaves_only_versions(repo)


@pytest.mark.parametrize(
    "step",
    [
        "catalog: CREATE TABLE versions",
        "after commit of catalog identity",
        "catalog: INSERT INTO aliases",
        "MLflow: CREATE TABLE logged_models",
        "after commit of MLflow experiments",
        "MLflow: INSERT INTO registered_models",
    ],
)
def test_a_kill_during_first_use(repo, either_catalog, step):
    kill_at(write_repository(repo), step, 1)
    assert stamps(repo.workspace) in [(None, None), (1, 1)]
    finish(repo, 1)


def soak(repo, kills, seed):
    """Kills follow one another, so that builds also die while they mend an earlier death."""
    dice, outcomes = random.Random(seed), Counter()
    finish(repo, 0)
    started = time.monotonic()
    finish(repo, stamp := 1)
    usual = time.monotonic() - started
    while outcomes.total() < kills:
        stamp, mark, before = stamp + 1, uuid4().hex, stamps(repo.workspace)
        with repo.start("build", "--param", f"stamp={stamp}", TEST_MARK=mark) as build:
            try:
                assert build.wait(dice.uniform(0, usual)) == 0, build.stdout.read()
                continue
            except subprocess.TimeoutExpired:
                build.kill()
        assert processes_marked(mark) == []
        made, copied = stamps(repo.workspace)
        assert made in (before[0], stamp)
        assert copied in (before[1], made)
        outcomes["new" if made == stamp else "old"] += 1
        if outcomes.total() % 10 == 0 or outcomes.total() == kills:
            finish(repo, stamp)
    workspace = repo.workspace
    for alias in ("/left", "/right", "/model"):
        every = [stamp_of(workspace, version) for version in workspace.catalog.history(alias)]
        assert every == sorted(set(every))
    check_gc_leaves_only_versions(repo)
    return outcomes


def test_kills_at_random_moments(new_repo, pytestconfig):
    tenth = max(1, pytestconfig.getoption("kills") // 10)
    plans = [(False, 4 * tenth), (False, 4 * tenth), (True, tenth), (True, tenth)]
    repos = [write_repository(new_repo(), on_spark) for on_spark, _ in plans]
    with ThreadPoolExecutor(2) as threads:
        outcomes = list(threads.map(soak, repos, [kills for _, kills in plans], range(4)))
    print(f"\nlightweight: {outcomes[0] + outcomes[1]}, on Spark: {outcomes[2] + outcomes[3]}")
    assert sum(outcomes, Counter()).keys() == {"old", "new"}


def test_kills_at_random_moments_on_a_bucket(repo, bucket_workspace, pytestconfig):
    kills = max(1, pytestconfig.getoption("kills") // 10)
    print(f"\non a bucket: {soak(write_repository(repo), kills, seed=4)}")
