"""`Project`, called as a notebook or a scheduler would call it."""

import os
import sys
from datetime import timedelta
from pathlib import Path

import pandas as pd
import pytest

from cupola import BuildListener, ChecksFailedError, CupolaError, NotFoundError, Project, train
from support import noisy_rows

JOBS = """
    import os
    import pandas as pd
    from helper import FACTOR
    from transforms.api import IntegerParam, Output, lightweight, transform

    os.environ["SET_BY_THE_REPOSITORY"] = "1"
    LETTERS = list(set("abcdefghijklmnop"))  # Its order depends on the hash seed.

    @lightweight
    @transform(out=Output("/out"), size=IntegerParam(1))
    def make(out, size):
        print("making")
        out.write_table(pd.DataFrame({"x": [FACTOR * size.value], "order": ["".join(LETTERS)]}))
"""


class Lines(BuildListener):
    def __init__(self):
        self.lines = []

    def printed(self, line):
        self.lines.append(line)


def test_builds_see_edits_agree_with_the_command_and_leave_the_caller_alone(repo, monkeypatch):
    monkeypatch.delenv("PYTHONHASHSEED", raising=False)
    repo.write("jobs.py", JOBS)
    repo.write("helper.py", "FACTOR = 2")
    project, listener = Project(repo.root), Lines()
    before = list(sys.path), dict(os.environ), Path.cwd()

    [first] = project.build("/out", listener=listener)
    assert (first.status, first.versions["/out"].number) == ("built", 1)
    assert listener.lines == ["making"]
    repo.write("helper.py", "FACTOR = 3")
    assert [job.status for job in project.build()] == ["built"]
    assert repo.build()["/out"]["status"] == "fresh"
    assert [job.status for job in project.build(params={"size": None})] == ["fresh"]
    with pytest.raises(NotFoundError, match="Did you mean '/out'"):
        project.check("/ouy")
    assert [job.outputs for job in project.check().jobs] == [["/out"]]
    assert [str(version) for version in project.gc(keep=1).expired] == ["/out@1"]

    assert (sys.path, dict(os.environ), Path.cwd()) == before
    assert not {"jobs", "helper"} & sys.modules.keys()
    assert project.workspace.dataset("/out").arrow()["x"].to_pylist() == [3]


def test_a_failed_check_raises_its_own_error_unless_results_are_asked_for(repo, caplog):
    repo.write(
        "jobs.py",
        """
        import pandas as pd
        from transforms import expectations as E
        from transforms.api import Check, Output, lightweight, transform

        @lightweight
        @transform(out=Output("/out", checks=Check(E.col("x").gt(0), "positive")))
        def make(out):
            out.write_table(pd.DataFrame({"x": [-1]}))
        """,
    )
    with pytest.raises(ChecksFailedError, match="'positive' failed on /out"):
        Project(repo.root).build()
    [logged] = [record.getMessage() for record in caplog.records if record.levelname == "ERROR"]
    assert logged.startswith("failed /out: ")
    assert "'positive' failed" in logged
    assert [job.status for job in Project(repo.root).build(check=False)] == ["failed"]


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("1 / 0", r"(?s)does not load.*jobs\.py:3"),
        ("import posix; posix._exit(7)", "ended with status 7"),
    ],
)
def test_a_repository_that_does_not_load_stops_gc(repo, code, message):
    repo.write("jobs.py", f"import os\nimport transforms\n{code}")
    with pytest.raises(CupolaError, match=message):
        Project(repo.root).gc(keep=1)


def test_an_interrupt_ends_the_job_and_commits_nothing(repo):
    repo.write("helper.py", "FACTOR = 2")
    repo.write(
        "jobs.py",
        JOBS.replace('print("making")', "import time; print(os.getpid()); time.sleep(60)"),
    )

    class Interrupting(Lines):
        def printed(self, line):
            super().printed(line)
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        Project(repo.root).build(params={"size": 2}, listener=Interrupting())
    assert repo.workspace.catalog.heads() == {}
    assert not list((repo.workspace.path / "data").iterdir())


def test_files_go_in_and_out_and_a_version_is_rolled_back(tmp_path):
    project, file = Project(tmp_path), tmp_path / "in.csv"
    file.write_text("zip;n\n12;1\n")
    assert project.import_file(file, "/a", delimiter=";", text=["zip"]).is_new
    again = project.import_file(file, "/a", append=True, delimiter=";", text=["zip"])
    assert (again.is_new, str(again.version)) == (False, "/a@1")
    project.import_file(file, "/a", delimiter=";")
    assert str(project.rollback("/a", to=1).version) == "/a@3"
    assert project.export("/a", tmp_path / "out.parquet").rows == 1
    assert pd.read_parquet(tmp_path / "out.parquet")["zip"].tolist() == ["12"]


@pytest.mark.parametrize("name", ["catalog.json", "data/rows.csv"])
def test_an_export_never_replaces_a_stored_file(tmp_path, monkeypatch, name):
    monkeypatch.setenv("CUPOLA_STORAGE", str(stored := tmp_path / "stored"))
    project, file = Project(tmp_path), tmp_path / "in.csv"
    file.write_text("n\n1\n")
    project.import_file(file, "/a")
    with pytest.raises(CupolaError, match="keeps its files"):
        project.export("/a", stored / name)
    assert project.export("/a", stored / "data.csv").rows == 1
    assert project.import_file(file, "/b").is_new


@pytest.mark.slow
def test_a_model_is_promoted_only_if_better_and_then_scores(tmp_path):
    project, rows = Project(tmp_path), noisy_rows()
    rows.to_parquet(tmp_path / "rows.parquet")
    project.import_file(tmp_path / "rows.parquet", "/rows")
    for rounds in (30, 1):
        project.workspace.publish("/m", train(rows, "y", features=["a", "b"], rounds=rounds))
    assert project.promote("/m@1").is_promoted
    refused = project.promote("/m@2", if_better="rmse", on="/rows")
    assert (refused.is_promoted, refused.previous_champion.number) == (False, 1)

    assert project.score("/m@champion", "/rows", "/scores", keep="id").version.rows == len(rows)
    written = project.score("/m@1", tmp_path / "rows.parquet", tmp_path / "out.parquet", keep="id")
    assert pd.read_parquet(written.file.path).equals(project.workspace.dataset("/scores").pandas())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda p: p.gc(keep=0), "keep must be at least 1"),
        (lambda p: p.gc(older_than=30), "older_than is an age"),
        (lambda p: p.gc(older_than=timedelta(days=-1)), "older_than is an age"),
        (lambda p: p.build(jobs=0), "jobs must be at least 1"),
        (lambda p: p.promote("/m", if_better="auc"), "together"),
        (lambda p: p.import_file("a.csv", "/a", delimeter=";"), "Did you mean 'delimiter'"),
        (lambda p: p.import_file("a.csv", "/a", decimal=","), "one of 'point', 'comma'"),
        (lambda p: p.import_file("a.csv", "/a", text="zip"), "type list"),
    ],
)
def test_bad_arguments_are_refused(tmp_path, call, message):
    with pytest.raises(CupolaError, match=message):
        call(Project(tmp_path))
