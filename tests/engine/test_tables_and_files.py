"""A table that is read as files, and files that are read as a table."""

import pandas as pd
import pytest

from cupola import CupolaError, Project, train
from transforms.api import Input, Output, incremental, transform

ROWS = pd.DataFrame({"n": [1, 2]})


@pytest.fixture
def project(workspace, tmp_path, monkeypatch):
    monkeypatch.setenv("CUPOLA_WORKSPACE", str(workspace.path))
    ROWS.to_csv(tmp_path / "orders.csv", index=False)
    ROWS.to_parquet(tmp_path / "orders.parquet")
    return Project(tmp_path)


def reading(use):
    @transform.using(rows=Input("/rows"), out=Output("/out"))
    def job(ctx, rows, out):
        out.write_table(pd.DataFrame({"found": [use(ctx, rows)]}))

    return job


def listed(rows, **filters):
    return [file.path for file in rows.filesystem().ls(**filters)]


@pytest.mark.parametrize(
    ("file", "use"),
    [
        ("orders.csv", lambda ctx, rows: listed(rows, glob="**/*.csv")),
        ("orders.csv", lambda ctx, rows: rows.filesystem().open("orders.csv")),
        ("orders.csv", lambda ctx, rows: rows.filesystem().open(listed(rows, glob="*.parquet")[0])),
        ("orders.csv", lambda ctx, rows: [path for path in listed(rows) if path.endswith(".csv")]),
        ("orders.csv", lambda ctx, rows: rows.filesystem().hadoop_path),
        ("orders.parquet", lambda ctx, rows: listed(rows, regex="orders")),
    ],
)
def test_the_files_of_an_imported_table_are_not_mistaken_for_its_source(
    project, workspace, file, use
):
    project.import_file(project.repo / file, "/rows")
    with pytest.raises(CupolaError, match=r"imported as a table.*cupola import FILE /rows --raw"):
        workspace.build(reading(use))


def test_the_parquet_files_of_an_imported_table_can_be_read(project, workspace):
    def total(ctx, rows):
        with rows.filesystem().open(listed(rows, glob="*.parquet")[0], "rb") as file:
            return pd.read_parquet(file).n.sum() + pd.read_parquet(rows.path()).n.sum()

    project.import_file(project.repo / "orders.csv", "/rows")
    [result] = workspace.build(reading(total))
    assert workspace.dataset("/out").pandas().found.item() == 6
    assert "path() does not give orders.csv" in result.notes[0]


def test_listing_imported_parquet_notes_that_the_names_have_changed(project, workspace):
    project.import_file(project.repo / "orders.parquet", "/rows")
    [result] = workspace.build(reading(lambda ctx, rows: len(listed(rows))))
    assert "do not have the names that were imported" in result.notes[0]


@pytest.mark.parametrize("is_linked", [False, True])
def test_finding_no_file_in_any_other_table_is_noted(project, workspace, is_linked):
    if is_linked:
        project.link("/rows", project.repo / "orders.parquet")
    else:
        workspace.put("/rows", ROWS)
    [result] = workspace.build(reading(lambda ctx, rows: len(listed(rows, glob="*.csv"))))
    assert "no file matches '*.csv'" in result.notes[0]


@pytest.mark.parametrize(
    "use",
    [
        lambda ctx, rows: rows.pandas(),
        lambda ctx, rows: rows.polars(lazy=True),
        lambda ctx, rows: train(rows, "n"),
    ],
)
def test_raw_files_are_not_read_as_no_rows(workspace, use):
    workspace.put_files("/rows", {"a.csv": "n\n1\n"})
    with pytest.raises(CupolaError, match=r"only raw files: 'a\.csv'.*without --raw"):
        workspace.build(reading(use))


def test_duckdb_lists_the_files_of_an_input(workspace):
    def total(reader):
        query = f"SELECT sum(n)::BIGINT FROM {reader}(rows_files())"
        workspace.build(reading(lambda ctx, rows: ctx.duckdb().conn.sql(query).fetchall()[0][0]))
        return workspace.dataset("/out").pandas().found.item()

    workspace.put("/rows", ROWS)
    assert total("read_parquet") == 3
    workspace.put_files("/rows", {"a [1].csv": "n\n5\n", "a 1.csv": "n\n10\n", "_SUCCESS": ""})
    assert total("read_csv") == 15


def test_a_query_in_a_file_is_found_beside_its_module_and_makes_the_job_stale(repo):
    repo.write(
        "src/shop/jobs.py",
        """
        import logging
        import models_api.models_api_executable
        from palantir_models.models import GenericEmbeddingModel, OpenAiGptChatLanguageModel
        from transforms.api import Output, transform

        @transform.using(out=Output("/out"))
        def compute(ctx, out):
            logging.getLogger(__name__).info("kept %d rows", 41 + 1)
            out.write_table(ctx.duckdb().conn.sql_from_file("all.sql"))
        """,
    )
    for number in (1, 2):
        repo.write("src/shop/all.sql", f"\ufeffSELECT {number} AS n;\r\n")
        repo.build()
        assert repo.workspace.dataset("/out").pandas().n.item() == number
    logs = [file.read_text() for file in (repo.workspace.path / "logs").iterdir()]
    assert all("INFO shop.jobs: kept 42 rows" in log for log in logs)
    assert logs


def test_a_spark_output_that_was_never_built_cannot_be_read_without_a_schema(workspace):
    @incremental()
    @transform(out=Output("/out"))
    def job(ctx, out):
        rows = ctx.spark_session.range(2)
        with pytest.raises(ValueError, match="never built"):
            out.dataframe()
        assert out.dataframe(schema=rows.schema).count() == 0
        out.write_dataframe(rows)
        assert out.dataframe().count() == 2

    assert workspace.build(job)[0].status == "built"


def test_kept_files_and_their_rows_grow_together(project, workspace):
    def both(ctx, rows):
        return f"{listed(rows, glob='**/*.csv')} {rows.arrow().to_pydict()}"

    def add(day, **options):
        (folder := project.repo / f"days/day={day}").mkdir(parents=True, exist_ok=True)
        (folder / "a.csv").write_text(f"n\n{day}0\n")
        return project.import_file(folder.parent, "/rows", append=True, **options)

    assert [add(day, keep_files=True).is_new for day in (1, 1, 2)] == [True, False, True]
    workspace.build(reading(both))
    found = "['day=1/a.csv', 'day=2/a.csv'] {'n': [10, 20], 'day': [1, 2]}"
    assert workspace.dataset("/out").pandas().found.item() == found
    for options in ({}, {"raw": True}):
        with pytest.raises(CupolaError, match="stored with --keep-files"):
            add(3, **options)


def test_a_folder_import_keeps_the_files_of_an_input_that_is_read_both_ways(repo):
    repo.write("exports/rows.csv", "n\n1\n")
    repo.write(
        "jobs.py",
        """
        from transforms.api import Input, Output, transform

        @transform.using(rows=Input("/rows"), out=Output("/out"))
        def compute(rows, out):
            out.write_table(rows.pandas().assign(text=rows.filesystem().open("rows.csv").read()))
        """,
    )
    assert "--keep-files" in repo.cupola("check", status=1).stderr
    for status in ("imported", "unchanged"):
        assert status in repo.cupola("import", repo.root / "exports", "--all").stdout
    repo.build()
    assert repo.workspace.dataset("/out").arrow().to_pylist() == [{"n": 1, "text": "n\n1\n"}]


def test_asking_for_the_file_names_of_an_imported_table_is_noted(project, workspace):
    @transform(rows=Input("/rows"), out=Output("/out"))
    def job(rows, out):
        out.write_dataframe(rows.dataframe().selectExpr("input_file_name() AS file"))

    project.import_file(project.repo / "orders.csv", "/rows", keep_files=True)
    assert "not those that were imported" in workspace.build(job)[0].notes[0]
