"""A workspace that builds transforms inside the test's own process."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
from pyspark.sql import DataFrame, SparkSession

from cupola.catalog.entries import Kind, Staged, Transaction
from cupola.catalog.staging import StagingArea
from cupola.catalog.workspace import Workspace
from cupola.core.errors import CupolaError
from cupola.core.failures import describe_failure
from cupola.core.frames import from_pandas
from cupola.engine.bindings import write_spark
from cupola.engine.build import Build, JobResult
from cupola.engine.execute import execute
from cupola.engine.orders import Order, Outcome
from cupola.engine.plan import Job, plan
from cupola_profiles import Machine, Resolution, SparkSettings, on_machine
from palantir_models import ModelAdapter
from transforms.api import Pipeline, Transform


class Harness(Workspace):
    def __init__(self, path: Path, spark: Callable[[], SparkSession], repository: Path) -> None:
        super().__init__(path)
        self._spark = spark
        self._repository = repository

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
        jobs = plan(pipeline.transforms, targets, self.catalog, _in_shared_jvm, self._repository)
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


class _InProcess:
    def __init__(self, spark: Callable[[], SparkSession], repository: Path) -> None:
        self._spark = spark
        self._repository = repository
        self.error: Exception | None = None

    def run(self, job: Job, order: Order) -> Outcome:
        spark = self._spark()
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
