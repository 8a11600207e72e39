"""A catalog is not opened in a database that another program migrates with Alembic."""

import pandas as pd
import pytest
from sqlalchemy import NullPool, create_engine, inspect

from cupola import CupolaError, Workspace


def occupy(url, revision):
    engine = create_engine(url, poolclass=NullPool)
    with engine.begin() as connection:
        connection.exec_driver_sql("CREATE TABLE jobs (id TEXT)")
        connection.exec_driver_sql("CREATE TABLE alembic_version (version_num TEXT)")
        if revision:
            connection.exec_driver_sql(f"INSERT INTO alembic_version VALUES ('{revision}')")
    return engine


@pytest.mark.parametrize("revision", ["1bd49d398cd23", "181935102844", "0001", None])
def test_another_programs_revision_is_refused(tmp_path, revision):
    engine = occupy(f"sqlite:///{tmp_path}/catalog.db", revision)
    with pytest.raises(CupolaError, match=r"another program .* CUPOLA_WORKSPACE"):
        Workspace(tmp_path).catalog.history()
    assert inspect(engine).get_table_names() == ["alembic_version", "jobs"]


@pytest.mark.slow
def test_a_schema_of_its_own_lets_the_catalog_share_a_database(postgres, repo):
    url = postgres.new_database()
    engine = occupy(url.replace("postgresql", "postgresql+psycopg"), "1bd49d398cd23")
    rows = repo.write("rows.csv", "n\n1\n2\n")
    said = repo.cupola("import", rows, "/rows", status=1, CUPOLA_CATALOG_URL=url).stderr
    assert "?options=-csearch_path%3DSCHEMA" in said

    with engine.begin() as connection:
        connection.exec_driver_sql("CREATE SCHEMA catalog")
    url += "?options=-csearch_path%3Dcatalog"
    repo.cupola("import", rows, "/rows", CUPOLA_CATALOG_URL=url)
    repo.cupola("export", "/rows", repo.root / "out.csv", CUPOLA_CATALOG_URL=url)
    assert pd.read_csv(repo.root / "out.csv")["n"].tolist() == [1, 2]
    assert sorted(inspect(engine).get_table_names()) == ["alembic_version", "jobs"]
