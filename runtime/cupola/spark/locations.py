"""Turns locations into the URIs that Spark's own readers and writers take.

Spark opens a bucket only through a Hadoop connector, which PySpark does not include. Whether a
session has one that works is found by reading a file, once for each bucket.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any
from uuid import uuid4
from weakref import WeakKeyDictionary

from cupola.core.errors import CupolaError
from cupola.data import storage
from cupola.data.storage.locations import split_uri
from cupola.spark.capabilities import capabilities

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

SCRATCH_SETTING = "spark.cupola.scratch"
"""Names the session setting that holds the running job's scratch location."""

_schemes: WeakKeyDictionary[SparkSession, dict[str, str | None]] = WeakKeyDictionary()


def file_uri(path: str | Path) -> str:
    """Name a local path so that Spark does not look for it on its default file system."""
    return f"file://{path}"


def without_globs(uri: str) -> str:
    """Escape the wildcard characters of a URI.

    Spark reads every path as a pattern, and a folder may well be called `work [old]`.
    """
    return re.sub(r"([\\*?\[\]{}])", r"\\\1", uri)


def spark_uris(spark: SparkSession, files: list[str]) -> dict[str, str] | None:
    """Return the URI by which Spark reads each of these files, or None if it lacks a connector."""
    samples = {_store_of(file): file for file in files if storage.is_remote(file)}
    schemes = {store: _scheme(spark, file, is_file=True) for store, file in samples.items()}
    if not all(schemes.values()):
        return None
    return {file: _uri(file, schemes.get(_store_of(file))) for file in files}


def spark_uri(spark: SparkSession | None, folder: str) -> str | None:
    """Return the URI by which Spark opens a writable folder, or None if it lacks a connector."""
    if not storage.is_remote(folder):
        return file_uri(folder)
    scheme = _scheme(spark, folder, is_file=False) if spark else None
    return _uri(folder, scheme) if scheme else None


def folder_uri(spark: SparkSession | None, folder: str, purpose: str) -> str:
    """Return `spark_uri`, or refuse what `purpose` describes."""
    if uri := spark_uri(spark, folder):
        return uri
    raise no_connector(purpose, folder)


def no_connector(purpose: str, location: str) -> CupolaError:
    """Return the error for something that only Spark's own reader or writer can do."""
    return CupolaError(
        f"{purpose} needs Spark itself to open {_store_of(location)}, and it has no connector that "
        "can. Add one to the cluster, such as hadoop-aws for S3, and give it the credentials."
    )


@contextmanager
def lent_to_spark(spark: SparkSession, folder: Path, purpose: str) -> Iterator[str]:
    """Yield a URI at which Spark finds a local folder's files, or writes them if it has none.

    Where executors cannot see the folder, the files pass through the job's scratch location.
    """
    from cupola.spark.executors import check_visible, hosts_without

    scratch = str(spark.conf.get(SCRATCH_SETTING, ""))
    if not (storage.is_remote(scratch) and hosts_without(spark, folder)):
        check_visible(spark, folder)
        yield file_uri(folder)
        return
    remote = storage.join(scratch, uuid4().hex)
    uri = folder_uri(spark, remote, purpose)
    given = [file.path for file in storage.list_files(folder)]
    storage.in_parallel(lambda p: storage.upload(folder / p, storage.join(remote, p)), given)
    yield uri
    if not given:
        written = [file.path for file in storage.list_files(remote)]
        for path in written:
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
        storage.in_parallel(
            lambda path: storage.download(storage.join(remote, path), folder / path), written
        )


def _store_of(location: str) -> str:
    return "/".join(location.split("/")[:3])


def _uri(location: str, scheme: str | None) -> str:
    return f"{scheme}://{location.partition('://')[2]}" if scheme else file_uri(location)


def _scheme(spark: SparkSession, location: str, is_file: bool) -> str | None:
    """Return the scheme of the connector that opens a location's bucket, if there is one."""
    known, store = _schemes.setdefault(spark, {}), _store_of(location)
    if store not in known:
        candidates = [s for s in _candidates(location) if _may_have_connector(spark, s)]
        known[store] = _probe(spark, location, is_file, candidates) if candidates else None
    elif known[store] == "s3a":  # A job's settings end with the job.
        _point_s3a_at_endpoint(spark, location)
    return known[store]


def _candidates(location: str) -> list[str]:
    scheme = location.partition("://")[0]
    if scheme != "s3":
        return [scheme]
    # A platform's own s3:// connector cannot be told about another endpoint.
    return ["s3a"] if storage.s3_settings().endpoint else ["s3", "s3a"]


def _may_have_connector(spark: Any, scheme: str) -> bool:
    """Look for the connector's class where that is possible, since a failed read logs a trace."""
    if capabilities(spark).is_connect:
        return True
    from py4j.protocol import Py4JJavaError

    settings = spark._jsparkSession.sessionState().newHadoopConf()
    try:
        spark._jvm.org.apache.hadoop.fs.FileSystem.getFileSystemClass(scheme, settings)
    except Py4JJavaError:
        return False
    return True


def _probe(spark: SparkSession, location: str, is_file: bool, schemes: list[str]) -> str | None:
    file = location if is_file else storage.join(location, f"probe-{uuid4().hex}")
    if not is_file:
        with storage.open_output(file) as stream:
            stream.write(b"probe")
    try:
        return next((scheme for scheme in schemes if _reads(spark, file, scheme)), None)
    finally:
        if not is_file:
            storage.delete(file)


def _reads(spark: SparkSession, file: str, scheme: str) -> bool:
    """Tell whether both Spark's driver and a task can open a file."""
    from py4j.protocol import Py4JJavaError
    from pyspark.errors import PySparkException

    try:
        if scheme == "s3a":
            _point_s3a_at_endpoint(spark, file)
        reader = spark.read.option("lineSep", "\0")  # So that a line of a binary file is short.
        return not reader.text(without_globs(_uri(file, scheme))).isEmpty()
    except (PySparkException, Py4JJavaError):
        return False


def _point_s3a_at_endpoint(spark: SparkSession, location: str) -> None:
    """Give S3A this process's endpoint for one bucket, unless Spark was started with its own."""
    endpoint, region, _ = storage.s3_settings()
    prefix = f"fs.s3a.bucket.{split_uri(location)[1]}"
    own = (f"spark.hadoop.{key}.endpoint" for key in ("fs.s3a", prefix))
    if endpoint and not any(map(capabilities(spark).setting, own)):
        spark.conf.set(f"{prefix}.endpoint", endpoint)
        spark.conf.set(f"{prefix}.endpoint.region", str(region))
        spark.conf.set(f"{prefix}.path.style.access", "true")
