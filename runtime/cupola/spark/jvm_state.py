"""Inspects and resets a local JVM that outlives its Spark application."""

import json
import time
from typing import Any

from py4j.protocol import DEFAULT_JVM_ID, GATEWAY_SERVER_OBJECT_ID
from pyspark import SparkContext

# Java, Spark 3.5 and Cupola set these themselves, after the launch.
_SET_LATER = (
    "user.timezone",
    "sun.nio.ch.bugLevel",
    "jetty.git.hash",
    "spark.python.daemon.module",
)
_SECONDS_TO_CANCEL = 1


def keep_objects_until_stopped() -> None:
    """Turn off Py4J's freeing of Java objects, whose thread has a socket that each fork closes."""
    gateway: Any = SparkContext._gateway
    gateway.gateway_property.enable_memory_management = False


def global_state() -> dict[str, str]:
    """Describe what a job can change in the JVM that a new application would not undo."""
    jvm: Any = SparkContext._jvm
    mapper = jvm.com.fasterxml.jackson.databind.ObjectMapper()
    properties = json.loads(mapper.writeValueAsString(jvm.java.lang.System.getProperties()))
    context = _running_context()
    return {key: value for key, value in properties.items() if key not in _SET_LATER} | {
        "zone": jvm.java.util.TimeZone.getDefault().getID(),
        "locale": jvm.java.util.Locale.getDefault().toString(),
        "jars": context.listJars().mkString() if context else "",
    }


def ping() -> None:
    """Return once the JVM has answered."""
    jvm: Any = SparkContext._jvm
    jvm.java.lang.System.nanoTime()


def collect_garbage() -> None:
    """Empty the heap, which Java would otherwise let grow to gigabytes and never give back."""
    jvm: Any = SparkContext._jvm
    jvm.java.lang.System.gc()


def reset_log_level(spark: Any) -> None:
    """Undo a job's `setLogLevel`, which outlasts its application."""
    spark.sparkContext.setLogLevel("WARN")


def cancel_all_work() -> bool:
    """Cancel every Spark job, and tell whether all of their tasks have then ended."""
    if not (context := _running_context()):
        return True
    scheduler, deadline = context.taskScheduler(), time.monotonic() + _SECONDS_TO_CANCEL
    while context.dagScheduler().activeJobs().nonEmpty() or _has_tasks(scheduler):
        if time.monotonic() > deadline:
            return False
        context.cancelAllJobs()
        time.sleep(0.02)
    return True


def stop_application() -> None:
    """Stop the application, with its tables, caches, files and Python workers.

    No other process may be using the JVM, since the objects that they hold are let go.
    """
    jvm: Any = SparkContext._jvm
    gateway: Any = SparkContext._gateway
    if context := _running_context():
        context.stop()
    jvm.org.apache.hadoop.fs.FileSystem.closeAll()  # Each keeps the settings that it was made with.
    held = gateway.java_gateway_server.getGateway().getBindings()
    held.keySet().retainAll([DEFAULT_JVM_ID.removeprefix("r"), GATEWAY_SERVER_OBJECT_ID])


def _running_context() -> Any:
    jvm: Any = SparkContext._jvm
    companion = getattr(getattr(jvm.org.apache.spark, "SparkContext$"), "MODULE$")
    active = companion.getActive()
    return active.get() if active.isDefined() else None


def _has_tasks(scheduler: Any) -> bool:
    return scheduler.runningTasksByExecutors().values().mkString() not in ("", "0")
