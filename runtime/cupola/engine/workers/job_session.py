"""Gives a job's process a Spark session of its own, in the JVM that the worker started."""

from pathlib import Path

from pyspark.sql import SparkSession

from cupola.engine.dependencies.spark_workers import DAEMON_MODULE
from cupola.engine.discovery.source_files import files_under
from cupola.engine.jvm import Jvm
from cupola.spark import gateway
from cupola.spark.executors import check_visible, is_cluster, prepare_executors, ship_sources


def open_session(jvm: Jvm, source_roots: list[Path], storage: Path, is_local: bool) -> SparkSession:
    """Connect anew after a fork. Views, functions and settings of earlier jobs are left behind."""
    gateway.reconnect()
    if spark := gateway.session_in_running_application():
        return spark
    if is_local:
        gateway.set_default_property("spark.python.daemon.module", DAEMON_MODULE)
    spark = jvm.session()
    if is_cluster(spark):
        prepare_executors(spark)
        check_visible(spark, storage)
        for number, root in enumerate(source_roots):
            files = [(file, root) for file in files_under(root) if file.suffix == ".py"]
            ship_sources(spark, files, f"cupola-source-{number}.zip")
    return spark
