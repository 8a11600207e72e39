import shlex
import sys

import pyarrow as pa
import pytest

from cupola.cli import run


@pytest.fixture
def cupola(repo, monkeypatch, capsys):
    """Runs the command in this process, so it must import no transform. Gives what it printed."""
    repo.root.mkdir(exist_ok=True)
    monkeypatch.chdir(repo.root)

    def command(line, *more, status=0):
        monkeypatch.setattr(sys, "argv", ["cupola", *shlex.split(line), *more])
        with pytest.raises(SystemExit) as ended:
            run()
        printed = capsys.readouterr()
        assert ended.value.code == status, printed
        return printed

    return command


@pytest.fixture
def put(repo):
    from cupola import Workspace

    def write(alias, columns, transaction="SNAPSHOT", branch="master"):
        repo.root.mkdir(exist_ok=True)
        workspace = Workspace.of_repository(repo.root, [branch])
        return workspace.write(alias, pa.table(columns).to_reader(), transaction)

    return write
