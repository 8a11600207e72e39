"""Importing and exporting, where the user's files or the workspace's are in a bucket."""

import gzip
import io
import json
import re
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

from cupola import CupolaError, Project
from cupola.cli import app
from cupola.data import storage

pytestmark = pytest.mark.slow


@pytest.fixture
def project(bucket_workspace, store_proxy, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Project(tmp_path)


@pytest.fixture
def inbox(object_store):
    return f"{object_store.new_prefix()}/in box #1?"


def put(location, contents):
    with storage.open_output(location) as stream:
        stream.write(contents.encode() if isinstance(contents, str) else contents)
    return location


def numbers(start, count=30):
    return "n\n" + "".join(f"{n}\n" for n in range(start, start + count))


def stored(project, alias="/rows"):
    return project.workspace.dataset(alias).arrow().to_pydict()


def test_each_format_goes_out_to_a_uri_and_comes_back(project, inbox, tmp_path):
    rows = {"n": [1, 2], "word": ["é", "b c"]}
    project.workspace.write("/rows", pa.table(rows).to_reader())
    for suffix in ("csv", "parquet", "jsonl", "delta"):
        target = f"{inbox}/100% naïve.{suffix}"
        assert project.export("/rows", target).path == target
        project.import_file(target, "/back")
        assert stored(project, "/back") == rows

    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        archive.writestr("rows.csv", "n\n7\n")
    pq.write_table(pa.table({"n": [7]}), parquet := io.BytesIO())
    with pa.ipc.new_file(arrow := io.BytesIO(), pa.schema({"n": pa.int64()})) as writer:
        writer.write(pa.table({"n": [7]}))
    sources = {
        "a.zip": packed.getvalue(),
        "a.csv.gz": gzip.compress(b"n\n7\n"),
        "a.csv.zst": pa.compress(b"n\n7\n", "zstd", asbytes=True),
        "a.parquet.gz": gzip.compress(parquet.getvalue()),
        "a.arrow": arrow.getvalue(),
    }
    for name, contents in sources.items():
        project.import_file(put(f"{inbox}/{name}", contents), "/back")
        assert stored(project, "/back") == {"n": [7]}
    assert not list(tmp_path.rglob("*.parquet"))


def test_a_folder_is_appended_once_however_its_objects_grow_or_move(project, inbox):
    def append():
        return project.import_file(inbox, "/rows", append=True).is_new

    put(f"{inbox}/day=1/a.csv", numbers(0))
    put(f"{inbox}/_SUCCESS", "")
    assert [append(), append()] == [True, False]
    put(f"{inbox}/day=1/a.csv", numbers(0, 40))
    put(f"{inbox}/day=2/b.csv", numbers(40))
    assert append()
    storage.delete(f"{inbox}/day=2/b.csv")
    put(f"{inbox}/day=2/renamed.csv", numbers(40))
    assert not append()
    assert stored(project) == {"n": list(range(70)), "day": [1] * 40 + [2] * 30}

    put(f"{inbox}/day=1/a.csv", numbers(5))
    with pytest.raises(CupolaError, match=r"s3://.*a\.csv has changed"):
        append()


def test_objects_that_were_compacted_into_a_neighbour_are_not_added_again(project, inbox):
    for start in (0, 30):
        project.import_file(put(f"{inbox}/{start}.csv", numbers(start)), "/rows", append=True)
    storage.delete_tree(inbox)
    compacted = put(f"{inbox}/all.csv", "n\n60\n" + numbers(0, 60).removeprefix("n\n"))
    project.import_file(compacted, "/rows", append=True)
    assert stored(project) == {"n": list(range(61))}


@pytest.mark.parametrize("is_local", [False, True])
@pytest.mark.parametrize("name", ["all.csv", "all.delta"])
def test_rows_that_moved_from_another_folder_are_not_added_again(
    project, inbox, tmp_path, is_local, name
):
    root = tmp_path / "in" if is_local else inbox
    put(f"{root}/old/a/kept.csv", numbers(0))
    moved = put(f"{root}/old/a/moved.csv", numbers(40))
    project.import_file(f"{root}/old/a", "/rows")
    storage.delete(moved)
    project.workspace.write("/new", pa.table({"n": [-1, 0, *range(30, 80)]}).to_reader())
    put(f"{root}/new/_SUCCESS", "")
    project.export("/new", f"{root}/new/{name}")
    project.import_file(f"{root}/new/{name}", "/rows", append=True)
    assert sorted(stored(project)["n"]) == [-1, 0, *range(80)]


def test_raw_files_are_stored_once_under_their_names(project, inbox):
    def append(**options):
        return project.import_file(inbox, "/raw", append=True, raw=True, **options).is_new

    put(f"{inbox}/a b/50%.bin", "one")
    assert [append(), append()] == [True, False]
    put(f"{inbox}/a b/50%.bin", "two")
    with pytest.raises(CupolaError, match="with other contents"):
        append()
    assert append(force=True)
    view = project.workspace.dataset("/raw").on_local_disk()
    assert [(name, storage.local_copy(at).read_text()) for name, at in view.entries] == [
        ("a b/50%.bin", "two")
    ]


@pytest.mark.parametrize("raw", [False, True])
def test_an_appends_requests_do_not_grow_with_history(project, inbox, store_proxy, raw):
    counts = []
    for day in range(8):
        file = put(f"{inbox}/{day}.csv", numbers(100 * day))
        store_proxy.requests.clear()
        project.import_file(file, "/rows", append=True, raw=raw)
        counts.append(len(store_proxy.requests))
    assert set(counts[2:]) == {counts[1]}, counts
    for_schema = [path for _, path in store_proxy.requests if re.search(r"\.(ddl|schema)", path)]
    assert counts[1] - len(for_schema) <= 12
    assert len(for_schema) <= 8  # Four names, as an object and as a folder.


def test_equal_data_is_recognised_without_reading_it_back(project, store_proxy, tmp_path):
    def contents(start):
        return project.import_file(put(tmp_path / "a.csv", numbers(start)), "/rows").version.content

    first = contents(0)
    store_proxy.requests.clear()
    assert contents(0) == first != contents(1)
    assert {method for method, path in store_proxy.requests if "/data/" in path} <= {
        "PUT",
        "POST",
        "HEAD",
    }


def test_listing_needs_no_store_and_showing_names_the_failure(project, store_proxy, monkeypatch):
    def run(*words):
        return CliRunner().invoke(app, words, catch_exceptions=False).output

    project.workspace.write("/rows", pa.table({"n": [41]}).to_reader())
    shown = json.loads(run("show", "/rows", "--json"))
    assert shown["first_rows"] == {"n": [41]}
    assert shown["files"].startswith(project.workspace.storage_uri)

    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "a-wrong-one")
    store_proxy.requests.clear()
    assert "/rows" in run("ls")
    assert "/rows@1" in run("log")
    assert store_proxy.requests == []
    with pytest.raises(CupolaError, match="denied access"):
        run("show", "/rows")


def test_a_wrong_source_is_named_and_nothing_is_committed(project, inbox):
    put(f"{inbox}/table/_delta_log/0.json", "{}")
    wrong = {
        f"{inbox}/absent.csv": "There is no file or folder s3://",
        "s3://no-such-bucket/a.csv": "has no bucket",
        "s3://key:hunter2@cupola/a.csv": "has credentials in it",
        put(f"{inbox}/a.parquet", "not Parquet"): r"Cannot read s3://.*/a\.parquet",
        put(f"{inbox}/table/day=1/a.csv", "n\n1\n").rpartition("/")[0]: "which files .* are live",
    }
    for source, problem in wrong.items():
        with pytest.raises(CupolaError, match=problem):
            project.import_file(source, "/rows")
    assert project.workspace.catalog.heads() == {}
