"""Gives a test run a Spark session in the JVM of a warm session."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from pyspark.sql import SparkSession

from cupola.engine.spark_settings import PYTHON_PATH, with_defaults
from cupola.engine.workers.warm_process import WarmProcess
from cupola.spark import gateway


@contextmanager
def warm_spark_session(settings: Mapping[str, str]) -> Iterator[SparkSession | None]:
    """Yield a session of a new application in a warm JVM, or None if none can be borrowed."""
    # Python workers must find the modules that the tests do.
    complete = {**settings, PYTHON_PATH: with_defaults(settings)[PYTHON_PATH]}
    process = None
    if not gateway.has_jvm():
        environments = dict(os.environ), dict(os.environ)
        process = WarmProcess.borrow(
            Path.cwd(), [], complete, environments, lambda: os.fdopen(os.dup(2), "ab", 0)
        )
    if not process:
        yield None
        return
    try:
        address = None
        with suppress(EOFError, ConnectionError):  # A JVM of the run's own will show the cause.
            process.pipe.send(complete)
            address = process.pipe.recv()
        yield _session_at(address) if address else None
        if address:
            gateway.leave_application()
            process.finish()
    finally:
        process.kill()
        process.close()


def _session_at(address: Mapping[str, str]) -> SparkSession:
    gateway.connect_to(address)
    spark = gateway.session_in_running_application()
    assert spark
    gateway.pass_shell_variables(spark, os.environ)
    return spark
