"""Promotion, rollback and what schedulers rely on."""

import os
import re
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from cupola import Workspace, score, train
from cupola.catalog import promotion
from palantir_models.transforms import ModelInput, ModelOutput
from support import ABC, noisy_rows
from transforms.api import Input, Output, incremental, transform

ROWS = noisy_rows()
ROOT = Path(__file__).parents[2]


def fit(rounds):
    return train(ROWS, "y", features=ABC, rounds=rounds, verbose=False)


@incremental()
@transform.using(rows=Input("/rows"), model=ModelInput("/model", "champion"), out=Output("/scored"))
def monthly(rows, model, out):
    score(rows, model, keep="id", into=out, version_column="version")


def test_publishing_is_not_deploying_and_scores_keep_their_history(workspace):
    catalog = workspace.catalog
    workspace.put("/rows", ROWS[:2])
    workspace.put("/model", fit(1))
    assert "cupola promote /model" in workspace.build(monthly, check=False)[0].error
    promotion.promote(catalog, catalog.version("/model"), None)
    workspace.build(monthly)
    workspace.put("/model", fit(2))
    assert workspace.build(monthly)[0].status == "fresh"
    promotion.promote(catalog, catalog.version("/model"), catalog.version("/model", 1))
    assert promotion.stale_after(catalog, "/model") == ["/scored"]
    workspace.append("/rows", ROWS[2:3])
    workspace.build(monthly)
    assert workspace.dataset("/scored").pandas()["version"].tolist() == [1, 1, 2]


def test_a_transform_promotes_with_its_commit_or_not_at_all(workspace):
    @transform.using(model=ModelOutput("/model"))
    def retrain(model):
        model.publish(fit(1), promote=model.champion is None or model.champion.stored_version == 1)

    champions = []
    for _ in range(3):
        workspace.build(retrain, force=True)
        champions.append(workspace.model("/model", "champion").stored_version)
    assert champions == [1, 2, 2]
    assert workspace.build(retrain)[0].status == "fresh"


def test_a_rollback_stays_deletes_nothing_and_goes_on_rightly(workspace):
    def copy(source, target):
        decorate = transform.using(rows=Input(source), out=Output(target))
        return incremental()(decorate(lambda rows, out: out.write_table(rows.arrow())))

    steps, catalog = [copy("/a", "/b"), copy("/b", "/c"), copy("/c", "/d")], workspace.catalog
    for n in range(2):
        workspace.append("/a", ROWS[n : n + 1])
        workspace.build(steps)
    promotion.roll_back(catalog, catalog.version("/b", 1))
    assert promotion.stale_after(catalog, "/b") == ["/c", "/d"]
    assert [result.status for result in workspace.build(steps)] == ["fresh", "built", "built"]
    assert (workspace.dataset("/d").rows, workspace.dataset("/b", 2).rows) == (1, 2)
    workspace.append("/a", ROWS[2:3])
    workspace.build(steps)
    assert workspace.dataset("/d").pandas()["id"].tolist() == [0, 1, 2]


def test_a_rollback_to_the_same_data_lists_just_what_a_build_would_run(workspace):
    copies = transform.using(rows=Input("/a"), out=Output("/copy"))(
        lambda rows, out: out.write_table(rows.arrow())
    )
    aborts = transform.using(rows=Input("/a"), out=Output("/none"))(lambda rows, out: out.abort())
    workspace.put("/a", ROWS[:1])
    workspace.build([copies, aborts])
    promotion.roll_back(workspace.catalog, workspace.catalog.version("/a", 1))
    assert promotion.stale_after(workspace.catalog, "/a") == ["/none"]
    assert [r.outputs for r in workspace.build([copies, aborts]) if r.status == "built"] == [
        ["/none"]
    ]


def test_a_second_build_of_the_same_outputs_waits(workspace):
    begun = threading.Event()

    @transform.using(out=Output("/out"))
    def slow(out):
        begun.set()
        time.sleep(0.5)

    with ThreadPoolExecutor() as pool:
        first = pool.submit(workspace.build, slow)
        begun.wait()
        assert [workspace.build(slow)[0].status, first.result()[0].status] == ["fresh", "built"]


def test_a_file_is_appended_once_unless_forced(repo):
    file = repo.write("month.csv", "n\n1\n")
    said = [
        repo.cupola("import", file, "/rows", "--append", *more).stdout
        for more in ([], [], ["--force"])
    ]
    assert "holds this file already" in said[1]
    assert Workspace(repo.root / ".cupola").dataset("/rows").rows == 2


@pytest.mark.slow
def test_the_guide_runs_as_written(tmp_path):
    """`# exit N` gives a command's status, and each `# > text` line is in its output."""
    guide = (ROOT / "docs/lifecycle.md").read_text().partition("## Reference")[0]
    (tmp_path / "monthly").mkdir()
    (tmp_path / "monthly/jobs.py").write_text(re.search(r"```python\n(.*?)```", guide, re.S)[1])
    (tmp_path / "transforms-python").symlink_to(ROOT / "transforms-python")
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    env["CUPOLA_WORKSPACE"] = str(tmp_path / ".cupola")
    lines = "".join(re.findall(r"```sh\n(.*?)```", guide, re.S))
    commands = re.findall(r"^(cupola .*)\n((?:# > .*\n)*)", lines, re.M)
    assert len(commands) > 8
    for command, shown in commands:
        done = subprocess.run(
            command, shell=True, cwd=tmp_path, env=env, capture_output=True, text=True
        )
        assert done.returncode == int(command.partition("# exit ")[2] or 0), (
            done.stdout + done.stderr
        )
        for text in re.findall(r"# > (.*)", shown):
            assert text in done.stdout, done.stdout
    code = (
        "import mlflow; print(mlflow.MlflowClient().get_registered_model('monthly.model').aliases)"
    )
    env["MLFLOW_TRACKING_URI"] = f"sqlite:///{tmp_path}/.cupola/mlflow/mlflow.db"
    assert (
        subprocess.check_output([sys.executable, "-c", code], env=env, text=True).strip()
        == "{'champion': 1}"
    )


def test_the_champion_is_followed_beside_the_newest_and_when_retraining_fails(workspace):
    both = {"champion": ModelInput("/model", "champion"), "newest": ModelInput("/model")}
    versus = transform.using(out=Output("/out"), **both)(lambda out, champion, newest: None)
    catalog = workspace.catalog
    for rounds in (1, 2):
        workspace.put("/model", fit(rounds))
    for number, before in ((1, None), (2, catalog.version("/model", 1))):
        promotion.promote(catalog, catalog.version("/model", number), before)
        assert workspace.build(versus)[0].status == "built"
    workspace.put("/rows", ROWS)
    broken = transform.using(model=ModelOutput("/model"))(lambda model: 1 / 0)
    assert [r.status for r in workspace.build([broken, monthly], check=False)] == [
        "failed",
        "built",
    ]


def test_a_model_published_during_scoring_is_not_mixed_in(workspace):
    @transform.using(rows=Input("/rows"), model=ModelInput("/model"), out=Output("/out"))
    def predict(rows, model, out):
        workspace.put("/model", fit(2))
        score(rows, model, into=out, version_column="version")

    workspace.put("/rows", ROWS)
    workspace.put("/model", fit(1))
    workspace.build(predict)
    assert set(workspace.dataset("/out").pandas()["version"]) == {1}
    assert workspace.build(predict)[0].reason == "/model is now at version 2"


def test_a_raw_append_replaces_no_file_unasked(repo):
    repo.cupola("import", repo.write("data.txt", "January"), "/raw", "--raw")
    file = repo.write("data.txt", "February")
    assert "already" in repo.cupola("import", file, "/raw", "--raw", "--append", status=1).stderr
