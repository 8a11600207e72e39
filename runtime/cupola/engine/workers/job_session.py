"""Gives a job's process a Spark session of its own, in the worker's JVM or through Connect."""

import time
from pathlib import Path

from pyspark.sql import SparkSession

from cupola.core import conf
from cupola.core.errors import CupolaError
from cupola.data import storage
from cupola.engine.dependencies.spark_workers import DAEMON_MODULE
from cupola.engine.discovery.source_files import files_under
from cupola.engine.jvm import Jvm
from cupola.engine.messages import JobRequest
from cupola.engine.spark_settings import with_connect_defaults
from cupola.spark import gateway
from cupola.spark.connect import RemoteSession
from cupola.spark.executors import (
    check_visible,
    is_cluster,
    on_executors,
    prepare_executors,
    ship_sources,
)
from cupola.spark.locations import spark_uri
from cupola.spark.settings import set_checkpoint_folder, set_warehouse_folder


def open_classic_session(jvm: Jvm, job: JobRequest, source_roots: list[Path]) -> SparkSession:
    """Connect anew after a fork. Views, functions and settings of earlier jobs are left behind."""
    gateway.reconnect()
    if not (spark := gateway.session_in_running_application()):
        spark = start_application(jvm)
        if is_cluster(spark):
            _prepare_cluster(spark, job, source_roots)
    if is_cluster(spark):
        _use_shared_scratch(spark, job, jvm)
    return spark


def start_application(jvm: Jvm) -> SparkSession:
    """Start the JVM's Spark application, whose local Python workers record what they read."""
    if jvm.is_local:
        gateway.set_default_property("spark.python.daemon.module", DAEMON_MODULE)
    return jvm.session()


def open_connect_session(
    remote: RemoteSession, job: JobRequest, source_roots: list[Path]
) -> SparkSession:
    """Open a new session, whose Python workers have never imported an earlier job's code."""
    spark = remote.open(with_connect_defaults(job.session))
    _prepare_cluster(spark, job, source_roots)
    _check_what_the_server_fixes(spark, needs_gpu=job.session[conf.GPU_ENABLED] == "true")
    return spark


def _prepare_cluster(spark: SparkSession, job: JobRequest, source_roots: list[Path]) -> None:
    prepare_executors(spark)
    if not storage.is_remote(job.scratch_location):
        # Its name is new, so another disk's folder at the workspace's path does not pass for it.
        job.scratch.mkdir(parents=True, exist_ok=True)
        check_visible(spark, job.scratch)
    for number, root in enumerate(source_roots):
        files = [(file, root) for file in files_under(root) if file.suffix == ".py"]
        ship_sources(spark, files, f"cupola-source-{number}.zip")


def _use_shared_scratch(spark: SparkSession, job: JobRequest, jvm: Jvm) -> None:
    """Keep checkpoints and saved tables where all executors see them, or else make them fail."""
    if uri := spark_uri(spark, job.scratch_location):
        set_checkpoint_folder(spark, f"{uri}/checkpoints")
    if jvm.has_own_warehouse and spark.conf.get("spark.sql.catalogImplementation") == "in-memory":
        set_warehouse_folder(spark, f"{uri or job.scratch_location}/tables")


def _check_what_the_server_fixes(spark: SparkSession, needs_gpu: bool) -> None:
    """Refuse executors that lack what a classic session would have been started with."""

    def problem() -> str | None:
        if time.timezone or time.altzone:
            return (
                f"The Spark Connect server runs Python in the time zone {time.tzname[0]}, so UDFs "
                "would get shifted timestamps. Start it with --conf spark.executorEnv.TZ=UTC, or "
                "on one machine with TZ=UTC in its environment."
            )
        if needs_gpu and conf.gpu_of_task() is None:
            return (
                "The job's profiles ask for a GPU, and the Spark Connect server gives its tasks "
                "none. Use a server that was started with spark.task.resource.gpu.amount, or "
                "remove EXECUTOR_GPU_ENABLED from @configure."
            )
        return None

    if found := next(filter(None, on_executors(spark, problem)), None):
        raise CupolaError(found)
