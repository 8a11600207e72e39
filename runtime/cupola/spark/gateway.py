"""Launches classic Spark's JVM, and lets forked processes take turns to use it."""

import os
from collections.abc import Mapping
from subprocess import Popen
from typing import Any

from pyspark import SparkConf, SparkContext
from pyspark.sql import SparkSession

from cupola.core.shell_variables import without_shell_variables
from cupola.spark.executors import added_files, is_cluster, resume_shipped

_inherited: list[object] = []


def launch_jvm() -> None:
    """Start the JVM, with no session yet."""
    SparkContext._ensure_initialized()


def has_jvm() -> bool:
    """Tell whether this process has launched or connected to a JVM."""
    return SparkContext._gateway is not None


def jvm_process() -> Popen[bytes] | None:
    """Return the JVM's process, if this process or the one that forked it launched one."""
    gateway: Any = SparkContext._gateway
    return gateway.proc if gateway else None


def stop_context() -> None:
    """Stop this process's Spark application, if it has one."""
    if context := SparkContext._active_spark_context:
        context.stop()


def leave_application() -> None:
    """Forget a JVM that another process owns, without stopping its application."""
    gateway: Any = SparkContext._gateway
    SparkSession._instantiatedSession = SparkSession._activeSession = None
    SparkContext._active_spark_context = SparkContext._gateway = SparkContext._jvm = None
    gateway.close()


def disconnect() -> Any:
    """Set aside the parent's connection to the JVM, which a forked process must not use."""
    inherited: Any = SparkContext._gateway
    _inherited.append(inherited)  # Collecting it would close sockets that the parent shares.
    SparkContext._gateway = SparkContext._jvm = None
    return inherited


def reconnect() -> None:
    """Give a forked process a connection of its own to its parent's JVM."""
    address = gateway_address()
    inherited = disconnect()
    connect_to(address)
    gateway: Any = SparkContext._gateway
    gateway.proc = inherited.proc


def gateway_address() -> dict[str, str]:
    """Return the port and the secret with which another process can use this one's JVM."""
    gateway: Any = SparkContext._gateway
    return {
        "PYSPARK_GATEWAY_PORT": str(gateway.gateway_parameters.port),
        "PYSPARK_GATEWAY_SECRET": gateway.gateway_parameters.auth_token,
    }


def connect_to(address: Mapping[str, str]) -> None:
    """Use the JVM at a `gateway_address`, in place of launching one."""
    os.environ.update(address)
    try:
        launch_jvm()
    finally:
        for name in address:
            del os.environ[name]


def session_in_running_application() -> SparkSession | None:
    """Return a new session of the application that an earlier process left running, if one did.

    It has none of the earlier sessions' views, functions or settings.
    """
    jvm: Any = SparkContext._jvm
    earlier = jvm.SparkSession.getDefaultSession()
    if not earlier.isDefined() or earlier.get().sparkContext().isStopped():
        return None
    session = earlier.get().newSession()
    java_context = jvm.JavaSparkContext(session.sparkContext())
    settings = SparkConf(_jconf=java_context.getConf())
    spark = SparkSession(SparkContext(conf=settings, jsc=java_context), session)
    resume_shipped(spark)
    return spark


def set_default_property(key: str, value: str) -> None:
    """Give the JVM's next application a setting, unless the JVM was launched with that key."""
    jvm: Any = SparkContext._jvm
    if not jvm.java.lang.System.getProperty(key):
        jvm.java.lang.System.setProperty(key, value)


def set_task_environment(spark: SparkSession, variables: Mapping[str, str]) -> None:
    """Have this process's tasks run in Python workers that have these environment variables."""
    spark.sparkContext.environment.update(variables)


def pass_shell_variables(spark: SparkSession, environment: Mapping[str, str]) -> None:
    """Give local Python workers the shell's variables, which a warm session's JVM is without."""
    if not is_cluster(spark):
        names = sorted(environment.keys() - without_shell_variables(environment).keys())
        set_task_environment(spark, {name: environment[name] for name in names})


def clear_shared_state(spark: SparkSession) -> None:
    """Drop the caches and global views that the sessions of one JVM share."""
    if SparkSession.getActiveSession():  # The job may have stopped it.
        spark.catalog.clearCache()
        spark._jsparkSession.sharedState().globalTempViewManager().clear()
        kept = spark.sparkContext._jsc.getPersistentRDDs()
        for rdd in kept.values() if kept else ():  # Py4J is slow to end even an empty loop.
            rdd.unpersist(False)


def lasting_state(spark: SparkSession) -> object:
    """Describe what a job can leave in the JVM that cannot be dropped, so as to notice that."""
    context: Any = spark.sparkContext
    if not context._jsc:
        return None  # The job stopped it, and the next one starts anew.
    hadoop = context._jsc.hadoopConfiguration()
    explicit = hadoop.getClass().getDeclaredMethod("getOverlay", None)
    explicit.setAccessible(True)
    files = [file for file in added_files(spark) if "cupola" not in file.rpartition("/")[2]]
    state = [explicit.invoke(hadoop, None).toString(), files, context._jsc.sc().listJars().size()]
    if spark.conf.get("spark.sql.catalogImplementation") == "in-memory":
        catalog = spark._jsparkSession.sharedState().externalCatalog()
        state += [catalog.listDatabases().size(), catalog.listTables("default").size()]
    return state
