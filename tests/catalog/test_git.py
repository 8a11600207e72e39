import json
import subprocess

import pyarrow as pa

from cupola import Workspace
from cupola.catalog.git import git_state


def git(folder, *arguments):
    settings = ["-c", "user.name=A", "-c", "user.email=a@example.com", "-c", "commit.gpgsign=false"]
    return subprocess.check_output(["git", *settings, *arguments], cwd=folder, text=True).strip()


def committed(folder):
    git(folder, "init", "-q")
    git(folder, "add", ".")
    git(folder, "commit", "-qm", "Edit")
    return git(folder, "rev-parse", "HEAD")


def test_only_the_users_own_files_are_changes(repo):
    root, workspace = repo.root, repo.root / "var/my [store]"
    repo.write("code/jobs.py", "")
    repo.write(".gitignore", "ignored/")
    assert git_state(root, workspace) is None
    git(root, "init", "-q")
    assert git_state(root, workspace) is None
    commit = committed(root)
    for name in ("var/my [store]/catalog.db", "code/__pycache__/jobs.pyc", "ignored/shop/a.py"):
        repo.write(name, "")
    assert git_state(root / "code", workspace) == {"commit": commit, "has_changes": False}
    assert git_state(root / "ignored/shop", workspace) is None
    repo.write("new/shop/a.py", "")
    assert git_state(root / "new/shop", workspace) is None
    assert git_state(root, workspace) == {"commit": commit, "has_changes": True}


def test_a_workspace_that_stays_open_records_each_new_commit(repo):
    workspace = Workspace.of_repository(repo.root)
    for text in "ab":
        repo.write("notes", text)
        commit = committed(repo.root)
        assert workspace.write("/t", pa.table({"n": [1]}).to_reader()).git_commit == commit[:10]


def test_a_build_asks_git_once_and_each_version_has_the_answer(repo, tmp_path):
    jobs = """
        import pandas as pd
        from transforms.api import Output, transform

        @transform.using(out=Output("/a"))
        def a(out):
            out.write_table(pd.DataFrame({"n": [1]}))

        @transform.using(out=Output("/b"))
        def b(out):
            out.write_table(pd.DataFrame({"n": [1]}))
    """
    repo.write("jobs.py", jobs)
    commit = committed(repo.root)
    repo.build(GIT_TRACE=str(tmp_path / "trace"))
    assert (tmp_path / "trace").read_text().count("built-in: git") == 1
    log = json.loads(repo.cupola("log", "--json").stdout)
    assert [entry["git"] for entry in log] == [{"commit": commit, "has_changes": False}] * 2
    repo.write("notes", "")
    repo.workspace.write("/a", pa.table({"n": [1]}).to_reader())
    lines = [line.split() for line in repo.cupola("diff", "/a").stdout.splitlines()]
    assert ["git", commit[:10], commit[:10], "+", "changes"] in lines
