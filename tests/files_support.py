"""Reading a file as `cupola import` does, in this process."""

from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow as pa
import pytest
from typer.testing import CliRunner

from cupola.catalog.staging import StagingArea
from cupola.cli import app
from cupola.data.schema import Schema
from cupola.fileio.options import ReadOptions
from cupola.fileio.read import FileReader


@dataclass
class Imported:
    table: pa.Table
    schema: Schema
    notes: str

    @property
    def values(self):
        return self.table.to_pydict()


@pytest.fixture(name="cupola")
def cupola_command(workspace, monkeypatch, tmp_path):
    monkeypatch.setenv("CUPOLA_WORKSPACE", str(workspace.path))
    monkeypatch.chdir(tmp_path)
    return lambda line: CliRunner().invoke(app, line.split(), catch_exceptions=False).output


def saved(file, contents):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(contents if isinstance(contents, bytes) else contents.encode())
    return file


def imported(file, contents=None, appended_to=None, **options):
    reader = FileReader(file if contents is None else saved(file, contents), ReadOptions(**options))
    with TemporaryDirectory() as folder:
        area = StagingArea(Path(folder) / "area")
        view = area.view(reader.stage(area, appended_to))
        return Imported(view.arrow(), view.schema, "\n".join(reader.notes))
