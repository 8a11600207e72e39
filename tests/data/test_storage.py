"""The contract that a local folder and a bucket both keep."""

import os
import pickle
import random
from dataclasses import replace
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pytest

from cupola.catalog.staging import StagingArea
from cupola.core.errors import CupolaError
from cupola.data import storage
from cupola.data.checksums import content_digest
from cupola.data.dataset_view import DatasetView, RowRange
from cupola.data.parquet import write_parquet
from cupola.data.schema import Schema
from cupola.data.written_files import WrittenFile

NAMES = ["a b.txt", "100%.txt", "%20%2F", "x#1?y=2&z", "naïve/日本語+~", "day=1/[0]*", "plain.gz"]
ROWS = pa.table({"n": np.arange(300_000), "x": np.random.default_rng(0).random(300_000)})


@pytest.fixture(params=["folder", pytest.param("bucket", marks=pytest.mark.slow)])
def root(request, tmp_path):
    in_bucket = request.param == "bucket"
    return request.getfixturevalue("bucket") if in_bucket else str(tmp_path / "root")


@pytest.fixture
def area(root, tmp_path):
    where = pickle.loads(pickle.dumps(storage.Storage(root, tmp_path / "workspace")))
    area = StagingArea.in_storage(where, "version")
    area.path.mkdir(parents=True)
    return area


def put(location, contents):
    with storage.open_output(location) as stream:
        stream.write(contents)
    return location


def get(location):
    with storage.open_input(location) as stream:
        return stream.read()


def test_files_of_any_name_are_written_listed_copied_and_deleted(root, tmp_path):
    for name in NAMES:
        source = put(storage.join(root, "in", name), name.encode())
        storage.copy(source, storage.join(root, "in2", name))
        assert get(storage.join(root, "in2", name)) == name.encode()
        assert storage.local_copy(source, tmp_path / "cache").read_text() == name
    listed = [(file.path, file.size) for file in storage.list_files(f"{root}/in")]
    assert listed == sorted((name, len(name.encode())) for name in NAMES)

    storage.delete(f"{root}/in2/{NAMES[3]}")
    storage.delete_tree(f"{root}/in")
    assert storage.list_files(f"{root}/in") == []
    assert len(storage.list_files(root)) == len(NAMES) - 1


def test_what_is_missing_is_not_found_and_can_be_deleted(root):
    put(f"{root}/folder/empty", b"")
    assert get(f"{root}/folder/empty") == b""
    assert [storage.exists(f"{root}/{n}") for n in ("folder/empty", "folder", "no")] == [1, 0, 0]
    with pytest.raises(FileNotFoundError):
        storage.size(f"{root}/no")
    storage.delete(f"{root}/no")
    storage.delete_tree(f"{root}/no")


def test_a_large_file_is_read_back_in_any_order(root, tmp_path):
    chance = random.Random(0)
    contents = chance.randbytes(45 << 20)
    storage.upload(put(tmp_path / "large", contents), f"{root}/large")
    storage.download(f"{root}/large", tmp_path / "back")
    assert (tmp_path / "back").read_bytes() == contents
    with storage.open_input(f"{root}/large") as stream:
        for _ in range(12):
            at = stream.seek(len(contents) - int(len(contents) ** chance.random()))
            for size in (1, int(len(contents) ** chance.random()), 300_000):
                assert stream.read(size) == contents[at : at + size]
                at += size


def test_a_range_of_rows_is_read_with_its_constant_columns(area):
    file = write_parquet(ROWS.to_batches(), ROWS.schema, f"{area.location}/rows.parquet").location
    schema = pa.schema({"day": pa.date32(), "n": pa.int64(), "x": pa.float64()})
    constants = (("day", "2024-05-06"), ("x", None))
    view = DatasetView((RowRange(file, 1000, 270_000, constants),), Schema.from_arrow(schema))
    view = replace(view, cache=area.cache)
    assert view.arrow()["n"] == ROWS["n"][1000:270_000]
    assert view.head(2)["x"].null_count == 2
    days = replace(view, schema=view.schema.select(["day"])).arrow_dataset()
    counted = duckdb.from_arrow(days).aggregate("day::text, count(*)").fetchall()
    assert counted == [("2024-05-06", 269_000)]


def test_sealing_takes_local_files_and_those_that_tasks_name(area):
    direct = write_parquet(ROWS.to_batches(), ROWS.schema, f"{area.location}/b.parquet")
    write_parquet(ROWS[:5].to_batches(), ROWS.schema, area.path / "a.parquet")
    (area.path / "notes.txt").write_text("hello")
    schema = Schema.from_arrow(ROWS.schema)

    assert [file.path for file in area.seal_dataset(schema, written=[direct]).files] == [
        "b.parquet"
    ]
    staged = area.seal_dataset(schema, {"a.parquet"}, [direct])
    area.release()
    assert [(file.path, file.rows) for file in staged.files] == [
        ("a.parquet", 5),
        ("b.parquet", len(ROWS)),
        ("notes.txt", None),
    ]
    for file in staged.files:
        location = f"{area.location}/{file.path}"
        assert storage.size(location) == file.size
        digest = content_digest(location, file.rows is not None)
        assert file.digest == (digest if area.is_remote else None)
    view = area.view(staged).verified()
    assert view.arrow() == view.on_local_disk().arrow() == pa.concat_tables([ROWS[:5], ROWS])
    area.discard()
    assert storage.list_files(area.location) == []


def test_sealing_refuses_a_file_that_is_missing_or_not_what_was_written(area):
    whole = write_parquet(ROWS[:9].to_batches(), ROWS.schema, f"{area.location}/a.parquet")
    cut = put(f"{area.location}/cut.parquet", get(whole.location)[:-9])
    absent = f"{area.location}/absent.parquet"
    for wrong in (WrittenFile(absent), WrittenFile(cut), whole._replace(rows=8)):
        with pytest.raises(storage.StorageError, match="missing or incomplete"):
            area.seal_dataset(Schema.from_arrow(ROWS.schema), written=[wrong])


@pytest.mark.parametrize("place", [2000, -20], ids=["page", "footer"])
def test_a_damaged_file_is_refused_on_every_route(area, tmp_path, place):
    view = area.view(area.write_arrow(ROWS.to_reader()))
    contents = bytearray(get(view.files[0]))
    contents[place] ^= 1
    put(view.files[0], contents)
    for read in (DatasetView.arrow, lambda view: view.files_to_scan(tmp_path)):
        with pytest.raises(CupolaError, match="Restore or rebuild"):
            read(view.verified())


def test_a_sound_copy_in_the_cache_does_not_hide_a_replaced_file(area):
    view = area.view(area.write_arrow(ROWS[:1].to_reader()))
    view.on_local_disk()
    write_parquet(ROWS[1:2].to_batches(), ROWS.schema, view.files[0])
    with pytest.raises(CupolaError, match="Restore or rebuild"):
        view.verified().arrow()


@pytest.mark.parametrize(
    ("given", "location"),
    [
        ("s3://bucket/a b%20#?.csv", "s3://bucket/a b%20#?.csv"),
        ("S3A://bucket/folder/", "s3://bucket/folder"),
        ("gcs://bucket/me@home", "gs://bucket/me@home"),
        ("abfss://box@team.dfs.core.windows.net/x", "abfss://box@team.dfs.core.windows.net/x"),
        ("file:///data/x", "/data/x"),
        ("x.csv", os.fspath(Path("x.csv").absolute())),
    ],
)
def test_a_location_is_normalised_and_never_decoded(given, location):
    assert storage.as_location(given) == location


@pytest.mark.parametrize(
    ("given", "problem"),
    [
        ("s3://key:hunter2@bucket/x", "credentials"),
        ("s3://key:hun/hunter2@bucket/x", "credentials"),
        ("s3://bucket/x?X-Amz-Signature=hunter2", "credentials"),
        ("s3://bucket?secret_key=hunter2", "credentials"),
        ("abfs://box:hunter2@team.dfs.core.windows.net/x", "credentials"),
        ("abfs://box@team.dfs.core.windows.net/x?sv=1&sig=hunter2", "credentials"),
        ("https://me:hunter2@example.com/x", "cannot open https://"),
        ("s3://localhost:9000/bucket", "AWS_ENDPOINT_URL"),
        ("s3:///x", "s3://BUCKET"),
        ("s3://bucket/a/../b", "Write it plainly"),
    ],
)
def test_a_wrong_uri_is_refused_without_showing_its_secret(given, problem):
    with pytest.raises(CupolaError, match=problem) as raised:
        storage.as_location(given)
    assert "hunter2" not in str(raised.value)
