import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pandas as pd
import pyarrow as pa
import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from cupola import CupolaError, Workspace
from cupola.catalog import tables

ROWS = pd.DataFrame({"x": [1, 2]})


def test_migrations_create_the_declared_tables(workspace):
    with workspace.catalog.database.writing() as connection:
        assert compare_metadata(MigrationContext.configure(connection), tables.metadata) == []


def test_a_newer_catalog_is_refused(workspace):
    workspace.put("/rows", ROWS)
    with closing(sqlite3.connect(workspace.path / "catalog.db")) as database, database:
        database.execute("UPDATE alembic_version SET version_num = '99'")
    with pytest.raises(CupolaError, match="format version 99"):
        Workspace(workspace.path).dataset("/rows")


def test_a_workspace_can_move(workspace, tmp_path):
    workspace.put("../odd: [name]", ROWS)
    moved = Workspace(shutil.move(workspace.path, tmp_path / "moved"))
    assert moved.dataset("../odd: [name]").pandas().equals(ROWS)


def test_looking_does_not_create_a_workspace(tmp_path):
    with pytest.raises(CupolaError, match="no dataset '/rows'"):
        Workspace(tmp_path / "none").dataset("/rows")
    assert not (tmp_path / "none").exists()


def test_first_use_by_several_writers_loses_nothing(tmp_path):
    def write(number):
        Workspace(tmp_path).write(f"/{number}", pa.table({"n": [number]}).to_reader())

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, range(8)))
    assert len(Workspace(tmp_path).catalog.history()) == 8


def test_an_append_may_add_columns_but_not_change_them(workspace, spark_session):
    workspace.put("/rows", ROWS)
    workspace.append("/rows", pd.DataFrame({"new": ["a"], "x": [3]}))
    view = workspace.dataset("/rows")
    assert view.arrow().to_pydict() == {"x": [1, 2, 3], "new": [None, None, "a"]}
    assert view.dataframe(spark_session).orderBy("x").toArrow().equals(view.arrow())
    with pytest.raises(
        CupolaError, match="'x' is stored as long, and the new rows have it as double"
    ):
        workspace.append("/rows", pd.DataFrame({"x": [0.5], "new": ["b"]}))
    workspace.put("/rows", ROWS)
    assert [workspace.dataset("/rows", n).arrow().num_rows for n in (1, 2, 3)] == [2, 3, 2]


@pytest.mark.parametrize("alias", ["/rows@1", "/rows@champion"])
def test_a_new_alias_cannot_look_like_a_version(tmp_path, alias):
    workspace = Workspace(tmp_path / "new")
    with pytest.raises(CupolaError, match=r"names a version.*Write to /rows,"):
        workspace.write(alias, pa.table({"n": [1]}).to_reader())
    assert not workspace.path.exists()
    assert workspace.write("/rows@home", pa.table({"n": [1]}).to_reader()).number == 1
