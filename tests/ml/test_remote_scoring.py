"""Scoring from and into a bucket, and through Spark Connect."""

import os
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pandas.testing import assert_frame_equal

import through_connect
from cupola import CupolaError, Project, score, train
from cupola.data import storage
from cupola.data.dataset_view import DatasetView
from cupola.data.parquet import write_parquet
from cupola.data.schema import Schema
from cupola.ml.destinations import as_destination
from support import noisy_rows
from through_connect import written

pytestmark = pytest.mark.slow


def rows_of(count):
    rows = noisy_rows(count)[["id", "a", "b", "binary"]]
    return rows.assign(kind=np.where(rows["b"] > 0, "p", "n"))


def stored(rows, folder, files=1):
    table, size = pa.Table.from_pandas(rows), -(-len(rows) // files)
    names = [storage.join(folder, f"{number:03}.parquet") for number in range(files)]
    for number, name in enumerate(names):
        write_parquet(table[number * size :][:size].to_batches(), table.schema, name)
    return DatasetView.of_files(names)


def names_in(folder):
    return [file.path for file in storage.list_files(folder)]


@pytest.fixture(scope="module")
def models():
    return [train(rows_of(500), "binary", exclude="id", rounds=n, verbose=False) for n in (5, 1)]


def test_a_bucket_is_scored_into_a_bucket_in_order_with_no_copy(bucket, store_proxy, models):
    rows = rows_of(50_000)
    view = stored(rows, f"{bucket}/rows", files=20)
    store_proxy.requests.clear()
    score(view, models[0], "id", into=f"{bucket}/scores")
    assert sum("/rows/" in path for _, path in store_proxy.requests) <= 2 * (20 + os.cpu_count())

    success, *parts = names_in(f"{bucket}/scores")
    with storage.open_input(f"{bucket}/scores/{success}") as manifest:
        assert (success, manifest.read().decode().split()) == ("_SUCCESS", parts)
    scores = DatasetView.of_files([f"{bucket}/scores/{part}" for part in parts]).pandas()
    assert_frame_equal(scores, pd.concat([rows[["id"]], models[0].predict(rows)], axis=1))
    with pytest.raises(CupolaError, match="already exists"):
        score(view, models[0], into=f"{bucket}/scores")


def test_a_failed_folder_cannot_be_read_and_can_be_scored_into_again(bucket, models):
    rows = rows_of(500)
    with pytest.raises(CupolaError, match="'b' had no usable value"):
        score(rows.assign(b=np.nan), models[0], into=bucket)
    assert names_in(bucket) == ["INCOMPLETE.parquet"]
    system, path = storage.file_system(bucket)
    with pytest.raises(pa.ArrowInvalid):
        pq.read_table(path, filesystem=system)

    late = pa.table({"id": [-1]})
    write_parquet(late.to_batches(), late.schema, f"{bucket}/part-of-a-late-task.parquet")
    score(rows, models[0], "id", into=bucket)
    assert pq.read_table(path, filesystem=system)["id"].to_pylist() == list(range(500))


def test_a_store_that_fails_in_mid_write_leaves_the_folder_marked(bucket, store_proxy, models):
    store_proxy.fail("vanish", after=lambda method, path: "/part-" in path)
    with pytest.raises(storage.StorageError):
        score(rows_of(500), models[0], into=bucket)
    store_proxy.recover()
    assert names_in(bucket) == ["INCOMPLETE.parquet"]
    with pytest.raises(CupolaError, match="by one that was killed"):
        score(rows_of(500), models[0], into=bucket)


@pytest.mark.parametrize("overlaps", [True, False])
def test_of_two_runs_into_one_folder_only_one_succeeds(bucket, overlaps):
    def write(name):
        rows = pa.table({"id": [1]})
        return [write_parquet(rows.to_batches(), rows.schema, f"{bucket}/part-{name}.parquet")]

    def run_the_winner():
        storage.delete(f"{bucket}/INCOMPLETE.parquet")  # The other run is taken for dead.
        winner.write_parts(Schema(), lambda _: write("winner"))
        return []

    loser, winner = as_destination(bucket), as_destination(bucket)
    if not overlaps:
        run_the_winner()
    with pytest.raises(CupolaError, match=r"Another run|already exists"):
        loser.write_parts(
            Schema(), lambda _: (run_the_winner() if overlaps else []) + write("loser")
        )
    assert names_in(bucket) == ["_SUCCESS", "part-winner.parquet"]


def test_the_command_takes_uris(bucket_workspace, object_store, models, tmp_path):
    project, rows, folder = Project(tmp_path), rows_of(500), object_store.new_prefix()
    project.workspace.add_version("/model", "model", lambda area: area.write_model(models[0]))
    stored(rows, f"{folder}/rows", files=2)
    expected = pd.concat([rows[["id"]], models[0].predict(rows)], axis=1)

    assert project.score("/model", f"{folder}/rows", f"{folder}/out", keep="id").file.rows == 500
    assert_frame_equal(written(f"{folder}/out"), expected)
    project.score("/model", f"{folder}/rows", f"{folder}/out.parquet", keep="id")
    assert_frame_equal(DatasetView.of_files([f"{folder}/out.parquet"]).pandas(), expected)
    project.score("/model", f"{folder}/rows/000.parquet", "/scores", keep="id")
    assert_frame_equal(project.workspace.dataset("/scores").pandas(), expected[:250])


@pytest.fixture(scope="module")
def through(connect_server, object_store, models, tmp_path_factory):
    """What the Connect session found, from a dataset in the bucket."""
    folder, bucket = tmp_path_factory.mktemp("connect"), object_store.new_prefix()
    with pytest.MonkeyPatch.context() as patch:
        for name, value in object_store.environment.items():
            patch.setenv(name, value)
        (folder / "given").write_bytes(pickle.dumps((stored(rows_of(2000), bucket), *models)))
        command = [sys.executable, through_connect.__file__, connect_server, f"{bucket}/out"]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    return pickle.loads((folder / "found").read_bytes())


def test_connect_gives_the_results_of_classic_spark(through, spark_session, models, tmp_path):
    view = stored(rows_of(2000), tmp_path)
    classic = through_connect.results(spark_session, view, *models, tmp_path)
    for name, expected in classic.items():
        assert_frame_equal(through["results"][name], expected, check_exact=True, obj=name)


@pytest.mark.parametrize("case", [case.__name__ for case in through_connect.CASES])
def test_through_connect(through, case):
    assert through[case] is None, through[case]
