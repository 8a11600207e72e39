"""Defines a workspace that builds transforms inside the test's own process."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
from pyspark.sql import SparkSession

from cupola.catalog.records import BRANCH, Kind, Staged, Transaction
from cupola.catalog.staging import StagingArea
from cupola.core.errors import ConflictError, CupolaError
from cupola.data.dataset_view import DatasetView
from cupola.data.pandas_conversion import from_pandas
from cupola.data.schema import Schema
from cupola.engine.dependencies.fingerprint import Fingerprinter
from cupola.engine.dependencies.hooks import recording
from cupola.engine.dependencies.reads import Surroundings
from cupola.engine.dependencies.recorder import Recorder
from cupola.engine.dependencies.verification import JobVerifier
from cupola.engine.discovery.sql_files import read_sql_transform, sql_files
from cupola.engine.execution.execute import execute
from cupola.engine.execution.results import JobResult
from cupola.engine.execution.runner import Runner
from cupola.engine.io.files import FileSystem
from cupola.engine.io.spark import write_spark
from cupola.engine.messages import JobOutput, JobRequest, as_job_failure
from cupola.engine.planning.plan import Job, plan
from cupola.project.building import run_jobs
from cupola.project.listener import BuildListener
from cupola.spark.session import is_spark_frame
from cupola.workspace import Workspace
from cupola_profiles import Machine, Resolution, SparkSettings, on_machine
from palantir_models import ModelAdapter
from transforms.api import Pipeline, Transform

Buildable = Transform | Pipeline | str | Path


class Harness(Workspace):
    """Stores test inputs and builds transforms on them. The `workspace` fixture returns one.

    Args:
        path: The workspace folder.
        spark: A function that returns the session, called only when a job needs Spark.
        repository: The folder that the transforms' profiles and files are found in.
        branch: The branch to read and write.
        storage: The URI of a bucket's prefix for the data. By default it is in the folder.

    Example:
        >>> workspace.put("/people", pd.DataFrame({"age": [9, 40]}))
        >>> workspace.build(adults)
        >>> workspace.dataset("/adults").pandas()
    """

    def __init__(
        self,
        path: Path,
        spark: Callable[[], SparkSession],
        repository: Path,
        branch: str = BRANCH,
        storage: str = "",
    ) -> None:
        # The environment may name the team's catalog and bucket, which a test must never write to.
        super().__init__(path, branch, catalog_url="", storage=storage)
        self._spark = spark
        self._root = repository

    def on(self, branch: str) -> "Harness":
        """Return the same workspace as another branch sees it, with master as its fallback.

        Example:
            >>> workspace.on("experiment").put("/people", pd.DataFrame({"age": [70]}))
        """
        return Harness(self.path, self._spark, self._root, branch, self.storage_uri)

    def put_files(self, alias: str, files: Mapping[str, str | bytes], append: bool = False) -> None:
        """Store files by their paths in the dataset.

        Args:
            alias: The dataset's path.
            files: The text or bytes of each file, by its path.
            append: Whether to keep the files that the dataset has.

        Example:
            >>> workspace.put_files("/raw/people", {"2024/may.csv": "age\\n9\\n"})
        """

        def write(area: StagingArea) -> Staged:
            target = FileSystem(alias, DatasetView(), area.path, area.path)
            for path, contents in files.items():
                with target.open(path, "w" if isinstance(contents, str) else "wb") as file:
                    file.write(contents)
            return area.seal_dataset(Schema(), parts=())

        self.add_version(alias, "dataset", write, "APPEND" if append else "SNAPSHOT")

    def put(self, alias: str, data: Any) -> None:
        """Replace a dataset with a pandas, Spark or Arrow table, or a model with an adapter.

        Example:
            >>> workspace.put("/people", pd.DataFrame({"age": [9, 40]}))
        """
        self._add(alias, data, "SNAPSHOT")

    def append(self, alias: str, frame: Any) -> None:
        """Add the rows of a pandas, Spark or Arrow table to a dataset.

        Example:
            >>> workspace.append("/people", pd.DataFrame({"age": [65]}))
        """
        self._add(alias, frame, "APPEND")

    def build(
        self,
        transforms: Buildable | Iterable[Buildable],
        targets: str | Sequence[str] = (),
        *,
        params: Mapping[str, object] | None = None,
        force: bool = False,
        check: bool = True,
    ) -> list[JobResult]:
        """Build what is stale, and return each job's result.

        Args:
            transforms: A transform, a `Pipeline`, the path in the repository of an SQL file or of
                a folder of them, or a list of any of these.
            targets: Outputs, transform names or globs. With none, everything is built.
            params: Values for the transforms' parameters.
            force: Whether to rebuild the targets even if they are fresh.
            check: Whether a failing job raises its own error.

        Raises:
            CupolaError: The transforms cannot be planned, as when an input is missing.

        Example:
            >>> workspace.put("/people", pd.DataFrame({"age": [17, 18]}))
            >>> [job.status for job in workspace.build(adults)]
            ['built']
        """
        pipeline = Pipeline()
        targets = [targets] if isinstance(targets, str) else targets
        if isinstance(transforms, Transform):
            targets = targets or [transforms.name]  # Also if it is built only on request.
        for given in [transforms] if isinstance(transforms, Buildable) else transforms:
            pipeline.add_transforms(*self._transforms_of(given))
        jobs = plan(
            pipeline.transforms,
            targets,
            self,
            _in_shared_jvm,
            self._fingerprinter(),
            params or {},
        )
        runner = _InProcessRunner(self._spark, self._fingerprinter, self.path)
        return run_jobs(self, jobs, runner, _RaisingListener(runner, check), force=force)

    def _transforms_of(self, given: Buildable) -> Sequence[Transform]:
        if not isinstance(given, str | Path):
            return given.transforms if isinstance(given, Pipeline) else [given]
        root = self._root.resolve()
        files = sql_files(root, folder=root / given) if (root / given).is_dir() else [root / given]
        if found := list(filter(None, (read_sql_transform(file, root) for file in files))):
            return found
        raise CupolaError(f"There is no SQL transform in {root / given}. Check the path.")

    def _fingerprinter(self) -> Fingerprinter:
        return Fingerprinter(Surroundings(self._root.resolve(), dict(os.environ)), setup=())

    def _add(self, alias: str, data: Any, transaction: Transaction) -> None:
        def write(area: StagingArea) -> Staged:
            if isinstance(data, ModelAdapter):
                return area.write_model(data)
            if is_spark_frame(data):
                return write_spark(data, area)
            table = from_pandas(data) if isinstance(data, pd.DataFrame) else data
            return area.write_arrow(table.to_reader())

        kind: Kind = "model" if isinstance(data, ModelAdapter) else "dataset"
        self.add_version(alias, kind, write, transaction)


class _InProcessRunner(Runner):
    """Runs jobs in this process, and keeps the last failure's own exception in `error`."""

    def __init__(
        self,
        spark: Callable[[], SparkSession],
        fingerprinter: Callable[[], Fingerprinter],
        workspace: Path,
    ) -> None:
        self._spark, self._fingerprinter, self._workspace = spark, fingerprinter, workspace
        self.error: Exception | None = None

    def run(self, job: Job, request: JobRequest) -> JobOutput:
        """Run one job, and return its output with the fingerprint of what it read."""
        spark = None if job.transform.is_lightweight else self._spark()
        logic = job.logic
        recorder = Recorder(logic.fingerprinter.surroundings, ignored=(f"{self._workspace}/",))
        try:
            with recording(recorder):
                output = execute(job.transform, request, spark)
            fingerprint = JobVerifier(logic, recorder).verified_fingerprint()
        except Exception as error:
            self.error = error
            raise as_job_failure(error, recorder.surroundings.root) from error
        # What a job itself changes here, such as a list in which a test counts runs, is no logic.
        after = self._fingerprinter().of(job.transform, logic.settings, logic.parameters).parts
        changed = [
            name for name in {**logic.parts, **after} if logic.parts.get(name) != after.get(name)
        ]
        fingerprint["parts"] = logic.parts | dict.fromkeys(changed)
        return replace(output, fingerprint=fingerprint)


class _RaisingListener(BuildListener):
    """Stops the build at the first job that fails, with that job's own exception."""

    def __init__(self, runner: _InProcessRunner, should_raise: bool) -> None:
        self._runner, self._should_raise = runner, should_raise

    def finished(self, result: JobResult) -> None:
        """Raise the job's error, if it has one."""
        if self._should_raise and result.error:
            kind = ConflictError if result.is_retryable else CupolaError
            error = self._runner.error or kind(result.error)
            for note in result.notes:
                error.add_note(note)
            raise error


def _in_shared_jvm(resolution: Resolution) -> SparkSettings:
    """Return a profile's settings, with a note for each that the shared JVM cannot apply."""
    settings = on_machine(resolution, Machine.this())
    fixed = [by for key, by in resolution.set_by.items() if key not in settings.session]
    shared = "tests share one JVM, with as many task slots as the pytest option spark_slots"
    notes = [f"{profile} does not size Spark here: {shared}" for profile in dict.fromkeys(fixed)]
    return replace(settings, notes=(*resolution.notes, *notes))
