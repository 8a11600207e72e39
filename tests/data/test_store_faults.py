"""What reading and writing a real object store cost, and how they fail."""

import random
import time
from itertools import count

import duckdb
import numpy as np
import pyarrow as pa
import pytest

from bucket import ACCESS_KEY, SECRET_KEY
from cupola.catalog.staging import StagingArea
from cupola.data import storage
from cupola.data.checksums import is_intact
from cupola.data.parquet import read_rows, write_parquet
from cupola.data.storage import StorageError

pytestmark = pytest.mark.slow


def wide_rows(rows):
    numbers = np.random.default_rng(0).random((16, rows))
    return pa.table({f"c{index}": column for index, column in enumerate(numbers)})


def test_reading_asks_for_each_row_group_once_and_only_for_its_wanted_columns(bucket, store_proxy):
    rows = wide_rows(3 << 17)
    file = write_parquet(rows.to_batches(), rows.schema, f"{bucket}/rows.parquet").location

    def requests(names, start, stop):
        store_proxy.requests.clear()
        wanted = rows.select(names)[start:stop]
        assert pa.Table.from_batches(read_rows(file, start, stop, wanted.schema)) == wanted
        return len(store_proxy.requests) - 2  # For the size, and for the footer.

    assert requests(["c3", "c4"], 0, len(rows)) == 3
    assert requests(["c9", "c1"], 1 << 17, 2 << 17) == 2
    assert requests(rows.column_names, 0, len(rows)) <= 9  # 50 MB, in blocks of 8.


@pytest.mark.parametrize("fault", ["stall", "refuse", "vanish"])
def test_a_store_that_fails_midway_is_named_and_leaves_the_old_object(
    bucket, store_proxy, object_store, monkeypatch, tmp_path, fault
):
    (tmp_path / "large").write_bytes(random.Random(0).randbytes(11 << 20))
    rows = wide_rows(10_000)
    old = write_parquet(rows.to_batches(), rows.schema, file := f"{bucket}/rows.parquet")
    monkeypatch.setenv("CUPOLA_STORAGE_TIMEOUT", "1")
    monkeypatch.setattr("cupola.data.storage.file_systems._MAX_ATTEMPTS", 1)

    def fails(action, after):
        store_proxy.fail(fault, after)
        started = time.monotonic()
        with pytest.raises(StorageError, match=r"Cannot .*rows\.parquet: the store at .* failed"):
            action()
        assert time.monotonic() - started < 30
        store_proxy.recover()

    for passing in (1, 2):  # In the footer, then in the pages.
        seen = count()
        fails(
            lambda: list(read_rows(file, 0, len(rows), rows.schema)),
            lambda *_, seen=seen, passing=passing: next(seen) >= passing,
        )
    fails(lambda: storage.upload_whole(tmp_path / "large", file), lambda _, p: "partNumber=2" in p)
    assert object_store.objects(bucket) == {"rows.parquet": old.size}
    if fault != "stall":  # The same code as above, and a stall takes seconds to notice.
        fails(lambda: write_parquet(rows.to_batches(), rows.schema, file), lambda *_: True)


@pytest.mark.parametrize(
    ("setting", "problem"),
    [
        ("AWS_SECRET_ACCESS_KEY", "denied access"),
        ("AWS_ACCESS_KEY_ID", "denied access"),
        (None, "has no bucket 'absent'"),
    ],
)
def test_wrong_credentials_or_bucket_never_look_like_missing_or_damaged_files(
    bucket, monkeypatch, tmp_path, setting, problem
):
    if setting:
        monkeypatch.setenv(setting, "a-wrong-one-1234")
    file = f"{bucket if setting else 's3://absent'}/folder/file"
    (tmp_path / "file").write_text("hello")
    actions = [
        storage.exists,
        storage.list_files,
        storage.delete_tree,
        lambda file: is_intact(file, True, 1),
        lambda file: list(read_rows(file, 0, 1, pa.schema({"n": pa.int64()}))),
    ]
    if setting:  # SeaweedFS makes a bucket when it is written to.
        actions.append(lambda file: storage.upload(tmp_path / "file", file))
    for action in actions:
        with pytest.raises(StorageError, match=problem) as raised:
            action(file)
        assert not any(s in str(raised.value) for s in (ACCESS_KEY, SECRET_KEY, "a-wrong-one"))


def test_an_object_that_is_replaced_during_its_download_is_refused(
    bucket, store_proxy, object_store, tmp_path
):
    name, prefix = bucket.removeprefix("s3://").split("/")

    def put(byte):
        object_store.client().put_object(Bucket=name, Key=f"{prefix}/a", Body=byte * (1 << 20))

    put(b"0")
    gets = count()
    store_proxy.fail("none", after=lambda method, _: method == "GET" and next(gets) and put(b"1"))
    with pytest.raises(StorageError, match="changed while it was read"):
        storage.download(f"{bucket}/a", tmp_path / "a")
    assert not (tmp_path / "a").exists()


def test_duckdb_streams_a_dataset_that_does_not_fit_in_the_cache(bucket, monkeypatch, tmp_path):
    monkeypatch.setenv("CUPOLA_CACHE_GB", "0")
    area = StagingArea.in_storage(storage.Storage(bucket, tmp_path), "version")
    rows = area.view(area.write_arrow(pa.table({"n": [1, 2]}).to_reader())).arrow_dataset()
    assert duckdb.from_arrow(rows).sum("n").fetchall() == [(3,)]
    assert not list(area.cache.rglob("*.parquet"))
