"""Builds one dataset of a pipeline in a test."""

import atexit
import shutil
from pathlib import Path
from tempfile import mkdtemp

from pyspark.sql import DataFrame, SparkSession

from transforms.api import Pipeline
from transforms.verbs.testing.datastores import InMemoryDatastore


class TransformRunner:
    """Builds a pipeline's datasets in a temporary workspace, for a test.

    Args:
        pipeline: The transforms.
        path: Has no effect outside Foundry.
        datastore: The frames that stand in for input datasets.

    Example:
        store = InMemoryDatastore()
        store.store_dataframe("/flights/raw", flights)
        late = TransformRunner(pipeline, datastore=store).build_dataset(spark, "/flights/late")
    """

    def __init__(
        self, pipeline: Pipeline, path: object = None, datastore: InMemoryDatastore | None = None
    ) -> None:
        self._pipeline, self._store = pipeline, datastore or InMemoryDatastore()

    def build_dataset(self, spark_session: SparkSession, output_alias: str) -> DataFrame:
        """Build and return a dataset, with what is upstream of it back to the stored frames.

        Args:
            spark_session: The session that the transforms run in.
            output_alias: The path of the dataset to build.

        Raises:
            CupolaError: An input is neither stored nor built by the pipeline.

        Example:
            late = runner.build_dataset(spark, "/flights/late")
        """
        from cupola.testing.harness import Harness  # Late, because the harness imports this API.

        folder = mkdtemp(prefix="cupola-")
        atexit.register(shutil.rmtree, folder, ignore_errors=True)  # The frame reads it later.
        harness = Harness(Path(folder), lambda: spark_session, Path.cwd())
        given = self._store.frames
        for alias, frame in given.items():
            harness.put(alias, frame)
        stored = given.keys() - {output_alias}
        needed = [
            t
            for t in self._pipeline.transforms
            if not {o.alias for o in t.outputs.values()} & stored
        ]
        harness.build(needed, [output_alias])
        return harness.dataset(output_alias).dataframe(spark_session)
