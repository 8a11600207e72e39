"""Transforms whose data is in a bucket: on one machine, with no Spark, and through Connect."""

import os
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import io_scenarios as scenarios
from connect_server import spark_connect_server
from cupola import CupolaError
from cupola.data import storage
from cupola.testing.harness import Harness
from transforms.api import Input, Output, incremental, transform

pytestmark = pytest.mark.slow


@pytest.fixture
def remote(request, bucket, tmp_path):
    def session():
        return request.getfixturevalue("spark_session")

    return Harness(tmp_path / "work [1]", session, tmp_path, storage=bucket)


@pytest.fixture
def spark(spark_session, object_store, monkeypatch):
    """The shared session, whose tasks can reach the store."""
    for name, value in object_store.environment.items():
        monkeypatch.setitem(spark_session.sparkContext.environment, name, value)
    return spark_session


def through_connect(object_store, bucket, folder, *names, **settings):
    with spark_connect_server("local[2,2]", settings, **object_store.environment) as url:
        command = [sys.executable, scenarios.__file__, url, folder, bucket, *names]
        done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_one_machine_reads_its_cache_and_uploads_what_it_writes(remote, spark):
    scenarios.files_pass_through_tasks(remote, spark)
    scenarios.spark_itself_opens_the_files(remote, spark)
    [file] = remote.dataset("/copies").dataframe(spark).inputFiles()
    assert "/cache/" in file


def test_tasks_read_what_does_not_fit_in_the_cache(remote, spark, monkeypatch):
    monkeypatch.setenv("CUPOLA_CACHE_GB", "0")
    scenarios.columns_of_any_read_fit_any_other(remote, spark)
    remote.put("/large", pa.table({"id": pa.array(range(2_000_000))}))
    large, small = (remote.dataset(name).dataframe(spark) for name in ("/large", "/people"))
    assert not large.inputFiles()
    plan = large.join(large.alias("other"), "id")._jdf.queryExecution().sparkPlan().toString()
    assert "Broadcast" not in plan
    assert "Broadcast" in large.join(small, "id")._jdf.queryExecution().sparkPlan().toString()


def test_transforms_run_through_connect_with_no_connector(object_store, bucket, tmp_path):
    through_connect(
        object_store,
        bucket,
        tmp_path,
        "values_and_types_survive",
        "vectors_and_intervals_survive",
        "files_pass_through_tasks",
        "columns_of_any_read_fit_any_other",
        "tasks_write_what_spark_writes",
        "a_failed_attempt_doubles_no_row",
        "a_file_left_open_fails_the_job",
        "what_needs_a_connector_is_refused_by_name",
    )


@pytest.mark.skipif(
    not os.environ.get("CUPOLA_TEST_S3A_JARS"),
    reason="CUPOLA_TEST_S3A_JARS does not name a folder with hadoop-aws and the AWS SDK",
)
def test_spark_gets_the_uris_where_it_has_a_connector(object_store, bucket, tmp_path):
    # An older hadoop-aws cannot parse newer Hadoop's defaults, or read vectored.
    hadoop = {
        "fs.s3a.aws.credentials.provider": "com.amazonaws.auth.EnvironmentVariableCredentialsProvider",  # noqa: E501
        "fs.s3a.change.detection.mode": "none",
        "fs.s3a.connection.timeout": 200_000,
        "fs.s3a.connection.establish.timeout": 30_000,
        "fs.s3a.threads.keepalivetime": 60,
        "fs.s3a.multipart.purge.age": 86_400,
        "parquet.hadoop.vectored.io.enabled": "false",
    }
    settings = {f"spark.hadoop.{name}": value for name, value in hadoop.items()}
    settings["spark.driver.extraClassPath"] = f"{os.environ['CUPOLA_TEST_S3A_JARS']}/*"
    names = (
        "values_and_types_survive",
        "spark_itself_opens_the_files",
        "a_connector_carries_spark_ml_models",
    )
    through_connect(object_store, bucket, tmp_path, *names, **settings)


def test_a_lightweight_transform_reads_and_writes_a_bucket(remote):
    rows = pa.table({"n": [1, 2, 3]})
    names = ["pandas", "lazy", "duckdb", "path", "files"]
    remote.put("/rows", rows[:2])
    remote.append("/rows", rows[2:])

    @transform.using(source=Input("/rows"), **{name: Output(f"/{name}") for name in names})
    def convert(ctx, source, **outputs):
        outputs["pandas"].write_pandas(source.pandas())
        outputs["lazy"].write_table(source.polars(lazy=True))
        outputs["duckdb"].write_table(ctx.duckdb().conn.sql("FROM source"))
        outputs["path"].write_table(pq.read_table(source.path()).sort_by("n"))
        with outputs["files"].filesystem().open("own.parquet", "wb") as file:
            pq.write_table(rows, file)
        outputs["files"].put_metadata()

    remote.build(convert)
    for name in names:
        view = remote.dataset(f"/{name}")
        assert view.is_remote
        assert view.arrow().equals(rows), name


def test_a_damaged_file_in_a_bucket_is_refused(remote):
    remote.put_files("/raw", {"a.txt": "right"})
    with storage.open_output(remote.dataset("/raw").entries[0][1]) as stream:
        stream.write(b"wrong")

    @transform.using(raw=Input("/raw"), out=Output("/out"))
    def read(raw, out):
        for attempt in (lambda: raw.filesystem().open("a.txt"), raw.path):
            with pytest.raises(CupolaError, match="fails its checksum"):
                attempt()

    remote.build(read)


@pytest.mark.parametrize("has_spark", [False, True])
def test_an_append_makes_no_more_requests_as_history_grows(remote, store_proxy, has_spark):
    def copy(rows, out):
        assert len(list(rows.filesystem().ls())) == 1
        assert len(list(out.filesystem().ls())) == out.as_committed().rows
        out.write_dataframe(rows.dataframe())

    declare = transform if has_spark else transform.using
    job, counts = incremental()(declare(rows=Input("/rows"), out=Output("/out"))(copy)), []
    for day in range(5):
        remote.append("/rows", pa.table({"day": [day]}))
        store_proxy.requests.clear()
        remote.build(job)
        counts.append(len(store_proxy.requests))
    assert remote.dataset("/out").pandas()["day"].tolist() == list(range(5))
    assert 0 < counts[-1] <= counts[1], counts
