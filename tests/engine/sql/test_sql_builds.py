from dataclasses import replace

import pandas as pd
import pytest

from cupola import CupolaError
from cupola.engine.sql.parsing import parse_statement
from cupola.engine.sql.transform import SqlTransform
from cupola.testing.harness import Harness
from support import run_python
from transforms.api import Input, Output, transform_pandas

RAW = "/[Demo] Shop/raw.v1"
RID = "ri.foundry.main.dataset.0-1"
SQL = "transforms-sql/src/main/sql"
PYTHON = """
    import pandas as pd
    from transforms.api import Input, Output, lightweight, transform_pandas

    @lightweight
    @transform_pandas(Output("/rows"))
    def rows():
        return pd.DataFrame({"x": [1, 2]})

    @lightweight
    @transform_pandas(Output("/last"), rows=Input("/big"))
    def last(rows):
        return rows
"""


@pytest.fixture
def harness(repo, spark_session, tmp_path):
    repo.root.mkdir()
    harness = Harness(tmp_path, lambda: spark_session, repo.root)
    harness.put(RAW, pd.DataFrame({"x": [1, 2]}))
    return harness


def query(repo, name, text, options=""):
    return repo.write(f"{SQL}/{name}.sql", f"CREATE TABLE `/{name}` {options} AS\n{text};\n")


def built(jobs):
    return {alias for alias, job in jobs.items() if job["status"] == "built"}


@transform_pandas(Output(RID), rows=Input("/big"))
def doubled(rows):
    return rows * 2


def test_sql_and_python_build_together(repo, harness, spark_session):
    query(repo, "big", f"SELECT `{RAW}`.x FROM `{RAW}` WHERE x > 1")
    text = f"SELECT x, x / 0 AS ratio, '${{x}} {{y}}' AS text FROM `{RID}`"
    query(repo, "end", text, "TBLPROPERTIES (foundry_transform_profile='SHUFFLE_PARTITIONS_SMALL')")
    everything = [doubled, "transforms-sql"]
    assert [job.status for job in harness.build(everything)] == ["built"] * 3
    rows = harness.dataset("/end").arrow().to_pylist()
    assert rows == [{"x": 4, "ratio": None, "text": "${x} {y}"}]
    assert not [view for view in spark_session.sql("SHOW VIEWS").collect() if RID in view.viewName]

    query(repo, "big", f"-- Why.\nSELECT `{RAW}`.x\nFROM `{RAW}` WHERE x>1")
    query(repo, "end", text + " LIMIT 0")
    *same, edited = harness.build(everything)
    assert [job.status for job in same] == ["fresh"] * 2
    assert f"{SQL}/end.sql" in edited.reason
    assert harness.dataset("/end").rows == 0


def test_sparks_error_has_the_file_the_line_and_the_dataset(repo, harness):
    query(repo, "bad", f"SELECT x,\n  nope\nFROM `{RAW}`")
    [job] = harness.build(f"{SQL}/bad.sql", check=False)
    assert job.error.startswith(f"{SQL}/bad.sql:3\n    nope\n")
    assert "`nope` cannot be resolved" in job.error
    query(repo, "bad", f"SELECT x\n,, x FROM `{RAW}`")
    [job] = harness.build(f"{SQL}/bad.sql", check=False)
    place, _, cause = job.error.splitlines()
    assert (place, "Syntax error" in cause) == (f"{SQL}/bad.sql:3", True)
    with pytest.raises(CupolaError, match=r"absent\.sql cannot be read"):
        harness.build(f"{SQL}/absent.sql")


def test_spark_itself_reads_no_file_by_its_path(repo, harness):
    file = repo.write("rows.csv", "1\n")
    unseen = f"SELECT * FROM csv.`{file}`".replace("[1]", "*")
    statement = replace(parse_statement("CREATE TABLE `/o` AS SELECT 1"), query=unseen)
    [job] = harness.build(SqlTransform(statement, file, "q.sql"), check=False)
    assert "TABLE_OR_VIEW_NOT_FOUND" in job.error


def test_an_edit_while_the_query_runs_commits_nothing(repo, harness, monkeypatch):
    run = SqlTransform.run

    def run_and_edit(*args, **kwargs):
        run(*args, **kwargs)
        query(repo, "one", edits.pop(0))

    monkeypatch.setattr(SqlTransform, "run", run_and_edit)
    edits = ["SELECT 2 AS x", "SELECT 2 AS x /* Only a comment. */"]
    query(repo, "one", "SELECT 1 AS x")
    with pytest.raises(CupolaError, match=r"one\.sql changed during the build"):
        harness.build(SQL)
    assert harness.catalog.current("/one") is None
    assert [job.status for job in harness.build(SQL)] == ["built"]


def test_sqlglot_is_imported_only_to_parse_new_text(repo):
    code = """
        import sys
        from pathlib import Path
        from cupola.engine.discovery.sql_files import sql_transforms
        from cupola.engine.dependencies import fingerprint, verification

        print(len(list(sql_transforms(Path.cwd(), ()))), "sqlglot" in sys.modules)
    """
    query(repo, "one", "SELECT 1")
    assert [run_python(code, repo.root) for _ in range(2)] == ["1 True", "1 False"]


@pytest.mark.slow
def test_a_repository_rebuilds_only_what_an_edit_reaches(repo):
    repo.write("transforms-python/src/shop/jobs.py", PYTHON)
    repo.write("transforms-shrinkwrap.yml", f"mappings:\n- alias: /rows\n  rid: {RID}\n")
    query(repo, "big", f"SELECT * FROM `{RID}` WHERE x > 1")
    query(repo, "other", f"SELECT count(*) FROM `/rows`, `{RID}`")
    assert built(repo.build()) == {"/rows", "/big", "/other", "/last"}

    repo.write(
        "transforms-python/src/shop/jobs.py", PYTHON.replace("return rows", "return rows + 1")
    )
    assert built(repo.build()) == {"/last"}

    file = query(repo, "big", "SELECT * FROM `/rows`")
    query(repo, "new", "SELECT 1 AS x")
    assert built(repo.build()) == {"/big", "/last", "/new"}
    assert repo.workspace.dataset("/last").rows == 2
    assert built(repo.build(file, "--force", "--branch", "trial")) == {"/big"}


@pytest.mark.slow
def test_an_edit_after_the_plan_commits_nothing(repo):
    file = query(repo, "big", "SELECT * FROM `/rows`")
    edit = f"open({str(file)!r}, 'w').write('CREATE TABLE `/big` AS SELECT 0 AS x'); return pd"
    repo.write("transforms-python/src/shop/jobs.py", PYTHON.replace("return pd", edit))
    assert "big.sql changed during the build" in repo.build(status=1)["/big"]["error"]


@pytest.mark.slow
def test_a_query_runs_through_connect(repo, connect_server):
    query(repo, "[a] b.c", "SELECT id FROM range(3)")
    query(repo, "sum", "SELECT sum(id) AS total, 1 / 0 AS ratio, '${x}' AS text FROM `/[a] b.c`")
    query(repo, "bad", "SELECT\nnope FROM `/sum`")
    jobs = repo.build("--master", connect_server, status=1)
    rows = repo.workspace.dataset("/sum").arrow().to_pylist()
    assert rows == [{"total": 3, "ratio": None, "text": "${x}"}]
    assert f"{SQL}/bad.sql:3" in jobs["/bad"]["error"]
