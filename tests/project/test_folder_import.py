"""`cupola import FOLDER --all`."""

import json
from types import SimpleNamespace

import pytest

from cupola import CupolaError, Project, Workspace
from cupola.fileio.export_folder import ExportMatcher
from cupola.fileio.options import ReadOptions
from cupola.project.folder_import import RepositoryDatasets, import_folder, repository_datasets
from files_support import saved

RID = "ri.foundry.main.dataset.0f3c0000-1111-2222-3333-44445a1b2c3d"
NAMES = {
    "/Shop/raw/Daily Orders": [],
    "/Shop/clean/daily_orders": [],
    "/Shop/raw/users": [],
    "/Shop/old/users": [],
    "/Shop/raw/rates.csv": [],
    "/Shop/raw/v1.2": [],
    "/Shop/raw/prices": [],
    "ri.foundry.main.dataset.1": ["prices~1", "prices"],
    "/old": [],
    "/raw/old": [],
    RID: ["stock~5a1b2c3d", "stock"],
}


@pytest.mark.parametrize(
    ("file", "export", "aliases"),
    [
        ("Daily Orders.csv", None, ["/Shop/raw/Daily Orders"]),
        ("daily-orders/day=1/a.csv", "daily-orders", ["/Shop/raw/Daily Orders"]),
        ("clean/daily_orders.csv.gz", None, ["/Shop/clean/daily_orders"]),
        ("users.parquet", None, ["/Shop/old/users", "/Shop/raw/users"]),
        ("Shop/raw/users.parquet", None, ["/Shop/raw/users"]),
        ("shop_old_users.CSV", None, ["/Shop/old/users"]),
        ("rates.csv", None, ["/Shop/raw/rates.csv"]),
        ("old.csv", None, ["/old"]),
        ("old/users.csv", "old", ["/Shop/old/users", "/old"]),
        (f"{RID}.csv", None, [RID]),
        (f"{RID}/a.csv", RID, [RID]),
        ("stock.pdf", None, [RID]),
        ("prices.csv", None, ["/Shop/raw/prices", "ri.foundry.main.dataset.1"]),
        ("prices~1.csv", None, ["ri.foundry.main.dataset.1"]),
        ("v12.csv", None, ["/Shop/raw/v1.2"]),
        ("orders.csv", None, []),
        ("users (1).csv", None, []),
        ("other/users.csv", "other", []),
    ],
)
def test_an_export_is_matched_by_its_name(tmp_path, file, export, aliases):
    saved(tmp_path / file, "")
    names = {alias: [alias, *others] for alias, others in NAMES.items()}
    matcher = ExportMatcher(names, NAMES.keys() - {"/Shop/clean/daily_orders"})
    assert list(matcher.exports_in(tmp_path)) == [(tmp_path / (export or file), aliases)]


JOBS = f"""
    from transforms.api import Input, Output, incremental, transform

    @incremental()
    @transform.using(
        orders=Input("/raw/orders"), stock=Input("{RID}"), scans=Input("/raw/scans"),
        broken=Input("/raw/broken"), twice=Input("/raw/twice"), out=Output("/clean/history"),
    )
    def compute(orders, stock, scans, broken, twice, out):
        orders.polars(), stock.polars(), scans.filesystem().ls()
"""


@pytest.fixture
def exports(repo, tmp_path):
    repo.write("jobs.py", JOBS)
    for name, contents in {
        "orders.csv": "id,zip\n1,2\n",
        "orders.ddl": "id int, zip string",
        "stock/day=1/a.csv": "n\n1\n",
        "stock/day=2/a.csv": "n\n1\n",
        "scans/a.csv": "n\n1\n",
        "broken.parquet": "no",
        "twice.csv": "n\n1\n",
        "twice.jsonl": '{"n": 1}',
        "history.csv": "n\n1\n",
        "ordres.csv": "n\n1\n",
        "lost.schema.json": "{}",
        "README.md": "",
        ".DS_Store": "",
    }.items():
        saved(tmp_path / "exports" / name, contents)
    return tmp_path / "exports"


def test_all_that_can_be_imported_is_and_the_rest_is_reported(repo, exports):
    planned = json.loads(
        repo.cupola("import", exports, "--all", "--dry-run", "--json", status=1).stdout
    )
    assert {each["path"]: each["status"] for each in planned["exports"]} == {
        "README.md": "skipped",
        "broken.parquet": "planned",
        "history.csv": "skipped",
        "lost.schema.json": "unmatched",
        "orders.csv": "planned",
        "ordres.csv": "unmatched",
        "scans": "planned",
        "stock": "planned",
        "twice.csv": "ambiguous",
        "twice.jsonl": "ambiguous",
    }
    assert not repo.workspace.catalog.history()

    printed = repo.cupola("import", exports, "--all", status=1).stdout
    assert "failed    broken.parquet -> /raw/broken" in printed
    assert "cupola adopt /clean/history" in printed
    missing = printed.partition("Still missing 2 inputs:\n")[2].splitlines()
    assert [line.split(",")[0].strip() for line in missing] == ["/raw/broken", "/raw/twice"]
    workspace = repo.workspace
    assert workspace.dataset("/raw/orders").schema.types == {"id": "integer", "zip": "string"}
    assert workspace.dataset(RID).arrow().to_pydict() == {"n": [1, 1], "day": [1, 2]}
    assert [path for path, _ in workspace.dataset("/raw/scans").entries] == ["a.csv"]


def test_only_what_changed_gets_a_new_version(repo, exports):
    project = Project(repo.root)
    datasets = project._with_user_code(repository_datasets)

    def imported(append=False, **flags):
        workspace = Workspace.of_repository(repo.root)
        before = len(workspace.catalog.history())
        options = (lambda: datasets, append, False, ReadOptions(**flags))
        result = import_folder(repo.root, workspace, exports, *options)
        names = [each.path for each in result.exports if each.status == "imported"]
        assert len(workspace.catalog.history()) == before + len(names)
        return names

    assert imported() == ["orders.csv", "scans", "stock"]
    (exports / "orders.csv").touch()
    assert imported() == imported(dates="day-first") == imported(append=True) == []

    project.import_file(
        saved(exports.parent / "more.csv", "id,zip\n5,6\n"), "/raw/orders", append=True
    )
    project.import_file(exports / "stock", RID, type={"n": "byte"})
    assert imported() == []

    saved(exports / "orders.ddl", "id long, zip string")
    saved(exports / "scans/a.csv", "n\n2\n")
    (exports / "stock/day=2/a.csv").unlink()
    assert imported() == ["orders.csv", "scans", "stock"]
    (exports / "stock/day=1").rename(exports / "stock/day=3")
    assert imported() == ["stock"]

    saved(exports / "orders.csv", "id,zip\n1,2\n3,4\n")
    assert imported(append=True) == ["orders.csv"]
    assert project.workspace.find_version("/raw/orders").transaction == "APPEND"
    assert project.workspace.dataset("/raw/orders").rows == 2
    assert imported() == []
    with pytest.raises(CupolaError, match="--type is for one file"):
        imported(type=["id=int"])


@pytest.fixture
def import_all(repo, tmp_path):
    """Import the one export in `tmp_path / "exports"`, which is of the input /a."""
    source = SimpleNamespace(read_as_files=False, read_as_rows=True, is_missing=False)
    datasets = RepositoryDatasets({"/a": ["/a"]}, {"/a": source}, set())

    def run(append=False, dry_run=False, **flags):
        options = (lambda: datasets, append, dry_run, ReadOptions(**flags))
        [export] = import_folder(repo.root, repo.workspace, tmp_path / "exports", *options).exports
        return export

    return run


@pytest.mark.parametrize("keep_files", [False, True])
@pytest.mark.parametrize(
    ("flags", "columns"),
    [
        ({"type": {"n": "int"}, "text": ["zip"]}, ["zip", "n"]),
        ({"schema": "n int, zip string"}, ["n", "zip"]),
    ],
)
def test_declared_types_are_kept(repo, tmp_path, import_all, keep_files, flags, columns):
    project, file = Project(repo.root), saved(tmp_path / "exports/a.csv", "zip,n\n1,2\n")
    project.import_file(file, "/a", keep_files=keep_files, **flags)
    for options in ({}, {"dates": "day-first"}, {"dates": "day-first", "dry_run": True}):
        assert import_all(**options).status == "unchanged"
    for number in (3, 4):
        saved(file, f"zip,n\n1,{number}\n")
        types = import_all().version.schema.types
        assert (types, list(types)) == ({"zip": "string", "n": "integer"}, columns)
        assert repo.workspace.dataset("/a").arrow().to_pylist() == [{"zip": "1", "n": number}]
    assert import_all(dates="day-first").status == "unchanged"

    saved(file, "n\n1\n")
    assert "declared the type of 'zip'" in import_all().notes[0]
    assert "'n' is now long, and was integer in /a@3" in project.import_file(file, "/a").notes[0]


def test_a_files_own_flags_outrank_the_folders(repo, tmp_path, import_all):
    file = saved(tmp_path / "exports/a.csv", "day\n01/02/2024\n")
    assert import_all(dates="month-first").status == "imported"
    assert import_all(dates="day-first", dry_run=True).status == "planned"
    assert import_all(dates="day-first").status == "imported"
    Project(repo.root).import_file(file, "/a", dates="month-first")
    assert import_all(dates="day-first").status == "unchanged"
    saved(file, "day\n01/03/2024\n")
    assert "its own --dates" in import_all(dates="day-first").notes[0]


def test_rows_that_left_an_export_are_a_change_unless_it_is_appended(repo, tmp_path, import_all):
    first = saved(tmp_path / "exports/a/1.csv", "n\n1\n")
    import_all()
    first.unlink()
    saved(tmp_path / "exports/a/2.csv", "n\n2\n")
    assert import_all(append=True).version.rows == 2
    assert import_all(append=True, dry_run=True).status == "unchanged"
    assert import_all().status == "imported"
    assert repo.workspace.dataset("/a").arrow().to_pydict() == {"n": [2]}

    Project(repo.root).import_file(saved(tmp_path / "more.csv", "n\n3\n"), "/a", append=True)
    kept = import_all(dates="day-first")
    assert (kept.status, kept.version.rows) == ("unchanged", 2)
    assert "1 file appended from elsewhere" in kept.notes[0]


def test_a_schema_is_found_in_any_case(tmp_path, import_all):
    saved(tmp_path / "exports/a.csv", "n\n1\n")
    saved(tmp_path / "exports/A.DDL", "n int")
    assert import_all().version.schema.types == {"n": "integer"}
