"""Reads and changes a running session's settings, in the same way for classic Spark and Connect."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from pyspark.sql import SparkSession

from cupola.spark.session import active_session, is_connect


@contextmanager
def temporary_settings(spark: SparkSession, settings: Mapping[str, str]) -> Iterator[None]:
    """Apply settings for the block, then restore them all, even those that the block changed."""
    before = all_settings(spark)
    try:
        for key, value in settings.items():
            spark.conf.set(key, value)
        yield
    finally:
        if active_session():  # The block may have stopped it.
            for key, value in all_settings(spark).items():
                if key not in before:
                    spark.conf.unset(key)
                elif before[key] != value:
                    spark.conf.set(key, before[key])


def all_settings(spark: SparkSession) -> dict[str, str]:
    """Return every setting of the session. `conf.getAll` came only with Spark 4."""
    if is_connect(spark):
        from pyspark.sql.connect.proto import ConfigRequest

        request = ConfigRequest.Operation(get_all=ConfigRequest.GetAll())
        return {key: str(value) for key, value in spark.client.config(request).pairs}
    jvm: Any = spark._jvm
    settings = jvm.scala.collection.JavaConverters.mapAsJavaMap(
        spark._jsparkSession.conf().getAll()
    )
    # As one text, since each entry would otherwise be several calls to Java.
    text = jvm.com.fasterxml.jackson.databind.ObjectMapper().writeValueAsString(settings)
    return dict(json.loads(text))


def set_checkpoint_folder(spark: SparkSession, uri: str) -> None:
    """Say where `DataFrame.checkpoint` writes, in classic Spark."""
    context: Any = spark.sparkContext
    if not uri.startswith("file:"):  # Checkpoints do not see a session's settings for a store.
        for key, value in all_settings(spark).items():
            if key.startswith("fs."):
                context._jsc.hadoopConfiguration().set(key, value)
    context.setCheckpointDir(uri)


def set_warehouse_folder(spark: SparkSession, uri: str) -> None:
    """Say where `saveAsTable` writes, in a classic session whose catalog ends with the JVM."""
    session: Any = spark._jsparkSession
    # Spark takes this setting only at its start, before any job has a folder.
    session.sessionState().conf().setConfString("spark.sql.warehouse.dir", uri)
    jvm: Any = spark._jvm
    catalog = session.sharedState().externalCatalog()
    old = catalog.getDatabase("default")
    location = jvm.org.apache.hadoop.fs.Path(uri).toUri()
    catalog.alterDatabase(old.copy(old.name(), old.description(), location, old.properties()))
