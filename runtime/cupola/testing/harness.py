"""A workspace that builds transforms inside the test's own process."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
from pyspark.sql import DataFrame, SparkSession

from cupola.catalog.entries import BRANCH, Kind, Staged, Transaction
from cupola.catalog.staging import StagingArea
from cupola.catalog.workspace import Workspace
from cupola.core.errors import CupolaError
from cupola.core.failures import describe_failure
from cupola.core.frames import from_pandas
from cupola.core.schema import Schema
from cupola.core.view import DatasetView
from cupola.engine.bindings.files import FileSystem
from cupola.engine.bindings.spark import write_spark
from cupola.engine.build import Build
from cupola.engine.execute import execute
from cupola.engine.orders import Order, Outcome, Runner
from cupola.engine.plan import Job, plan
from cupola.engine.results import JobResult
from cupola_profiles import Machine, Resolution, SparkSettings, on_machine
from palantir_models import ModelAdapter
from transforms.api import Pipeline, Transform


class Harness(Workspace):
    def __init__(
        self, path: Path, spark: Callable[[], SparkSession], repository: Path, branch: str = BRANCH
    ) -> None:
        super().__init__(path, branch, catalog_url="")  # Never the team's catalog.
        self._spark = spark
        self._repository = repository

    def on(self, branch: str) -> "Harness":
        """The same workspace as another branch sees it, with master as its fallback."""
        return Harness(self.path, self._spark, self._repository, branch)

    def put_files(self, alias: str, files: Mapping[str, str | bytes], append: bool = False) -> None:
        """Store files by their paths in the dataset."""

        def write(area: StagingArea) -> Staged:
            target = FileSystem(alias, DatasetView(), area.path, area.path)
            for path, contents in files.items():
                with target.open(path, "w" if isinstance(contents, str) else "wb") as file:
                    file.write(contents)
            return area.seal_dataset(Schema(), parts=())

        self.add_version(alias, "dataset", write, "APPEND" if append else "SNAPSHOT")

    def put(self, alias: str, data: Any) -> None:
        """Replace a dataset with a pandas, Spark or Arrow table, or a model with an adapter."""
        self._add(alias, data, "SNAPSHOT")

    def append(self, alias: str, frame: Any) -> None:
        self._add(alias, frame, "APPEND")

    def build(
        self,
        transforms: Transform | Pipeline | Iterable[Transform],
        targets: Sequence[str] = (),
        *,
        params: Mapping[str, object] | None = None,
        force: bool = False,
        check: bool = True,
    ) -> list[JobResult]:
        """Build what is stale. A failing job raises its own error, unless `check` is off."""
        pipeline = Pipeline()
        if isinstance(transforms, Transform):
            pipeline.add_transforms(transforms)
            targets = [transforms.name]  # Also if it is built only on request.
        else:
            pipeline.add_transforms(
                *(transforms.transforms if isinstance(transforms, Pipeline) else transforms)
            )
        jobs = plan(
            pipeline.transforms,
            targets,
            self,
            _in_shared_jvm,
            self._repository,
            params or {},
        )
        runner = _InProcess(self._spark, self._repository)
        results = []
        for result in Build(self, runner, force).run(jobs):
            if check and result.error:
                error = runner.error or CupolaError(result.error)
                for note in result.notes:
                    error.add_note(note)
                raise error
            results.append(result)
        return results

    def _add(self, alias: str, data: Any, transaction: Transaction) -> None:
        def write(area: StagingArea) -> Staged:
            if isinstance(data, ModelAdapter):
                return area.write_model(data)
            if isinstance(data, DataFrame):
                return write_spark(data, area)
            table = from_pandas(data) if isinstance(data, pd.DataFrame) else data
            return area.write_arrow(table.to_reader())

        kind: Kind = "model" if isinstance(data, ModelAdapter) else "dataset"
        self.add_version(alias, kind, write, transaction)


class _InProcess(Runner):
    def __init__(self, spark: Callable[[], SparkSession], repository: Path) -> None:
        self._spark = spark
        self._repository = repository
        self.error: Exception | None = None

    def run(self, job: Job, order: Order) -> Outcome:
        spark = None if job.transform.is_lightweight else self._spark()
        try:
            return execute(job.transform, order, spark)
        except Exception as error:
            self.error = error
            raise CupolaError(describe_failure(error, self._repository)) from error


def _in_shared_jvm(resolution: Resolution) -> SparkSettings:
    settings = on_machine(resolution, Machine.this())
    fixed = [by for key, by in resolution.set_by.items() if key not in settings.session]
    shared = "tests share one JVM, with as many task slots as the pytest option spark_slots"
    notes = [f"{profile} does not size Spark here: {shared}" for profile in dict.fromkeys(fixed)]
    return replace(settings, notes=(*resolution.notes, *notes))
