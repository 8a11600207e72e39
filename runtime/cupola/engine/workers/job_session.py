"""Gives a job's process a Spark session of its own, in the JVM that the worker started."""

import os
from pathlib import Path
from typing import Any

from pyspark import SparkConf, SparkContext
from pyspark.sql import SparkSession

from cupola.engine.dependencies.spark_workers import DAEMON_MODULE
from cupola.engine.discovery.source_files import files_under
from cupola.engine.jvm import Jvm
from cupola.spark.executors import (
    check_visible,
    is_cluster,
    prepare_executors,
    resume_shipped,
    ship_sources,
)

_DAEMON = "spark.python.daemon.module"

_inherited: list[object] = []


def open_session(jvm: Jvm, source_roots: list[Path], storage: Path, is_local: bool) -> SparkSession:
    """Connect anew after a fork. Views, functions and settings of earlier jobs are left behind."""
    gateway = _reconnect()
    earlier = gateway.jvm.SparkSession.getDefaultSession()
    if earlier.isDefined() and not earlier.get().sparkContext().isStopped():
        session = earlier.get().newSession()
        java_context = gateway.jvm.JavaSparkContext(session.sparkContext())
        settings = SparkConf(_jconf=java_context.getConf())
        spark = SparkSession(SparkContext(conf=settings, jsc=java_context), session)
        resume_shipped(spark)
        return spark
    if is_local and not gateway.jvm.java.lang.System.getProperty(_DAEMON):
        gateway.jvm.java.lang.System.setProperty(_DAEMON, DAEMON_MODULE)
    spark = jvm.session()
    if is_cluster(spark):
        prepare_executors(spark)
        check_visible(spark, storage)
        for number, root in enumerate(source_roots):
            files = [(file, root) for file in files_under(root) if file.suffix == ".py"]
            ship_sources(spark, files, f"cupola-source-{number}.zip")
    return spark


def close_session(spark: SparkSession) -> None:
    """Drop what the sessions of one JVM share."""
    if SparkSession.getActiveSession():  # The job may have stopped it.
        spark.catalog.clearCache()
        spark._jsparkSession.sharedState().globalTempViewManager().clear()
        for rdd in spark.sparkContext._jsc.getPersistentRDDs().values():
            rdd.unpersist(False)


def shared_state(spark: SparkSession) -> object:
    """Describe what a job can leave in the JVM that cannot be dropped, so as to notice that."""
    context: Any = spark.sparkContext
    if not context._jsc:
        return None  # The job stopped it, and the next one starts anew.
    hadoop = context._jsc.hadoopConfiguration()
    explicit = hadoop.getClass().getDeclaredMethod("getOverlay", None)
    explicit.setAccessible(True)
    files = [file for file in context.listFiles if "cupola" not in file.rpartition("/")[2]]
    state = [explicit.invoke(hadoop, None).toString(), files, context._jsc.sc().listJars().size()]
    if spark.conf.get("spark.sql.catalogImplementation") == "in-memory":
        catalog = spark._jsparkSession.sharedState().externalCatalog()
        state += [catalog.listDatabases().size(), catalog.listTables("default").size()]
    return state


def disconnect() -> Any:
    """Set aside the worker's connection to the JVM, which a forked process must not use."""
    inherited: Any = SparkContext._gateway
    _inherited.append(inherited)  # Collecting it would close sockets that the worker shares.
    SparkContext._gateway = SparkContext._jvm = None
    return inherited


def _reconnect() -> Any:
    inherited = disconnect()
    address = {
        "PYSPARK_GATEWAY_PORT": str(inherited.gateway_parameters.port),
        "PYSPARK_GATEWAY_SECRET": inherited.gateway_parameters.auth_token,
    }
    os.environ.update(address)
    try:
        SparkContext._ensure_initialized()
    finally:
        for name in address:
            del os.environ[name]
    gateway: Any = SparkContext._gateway
    gateway.proc = inherited.proc
    return gateway
