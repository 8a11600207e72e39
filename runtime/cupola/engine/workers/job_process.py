"""Runs one job in its own process: imports its code, calls it, and records what it read.

The process is forked from a worker that has never run the user's code, so no state comes from
another job.
"""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from cupola.core.errors import CupolaError
from cupola.core.job_logging import keep_info_records
from cupola.core.redaction import remember_secrets
from cupola.engine.dependencies.fingerprint import Fingerprinter, Logic, changed_parts
from cupola.engine.dependencies.hooks import recording
from cupola.engine.dependencies.reads import Surroundings
from cupola.engine.dependencies.recorder import Recorder
from cupola.engine.dependencies.spark_workers import WorkerPool
from cupola.engine.dependencies.subprocesses import SharedRecording
from cupola.engine.dependencies.verification import JobVerifier, changed_meanwhile
from cupola.engine.discovery.repository import Repository
from cupola.engine.execution.execute import execute
from cupola.engine.messages import JobOutput, WorkerRequest
from cupola.engine.workers.build_log import announce_new_secrets
from cupola.spark.session import is_connect
from transforms.api import Transform

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

_RUNS_CODE_ON_WORKERS = (
    "udf",
    "udtf",
    "rdd",
    "mapin",
    "applyin",
    "foreach",
    "parallelize",
    "search",
)


class NeedsAllModules(Exception):
    """Signals that importing only the job's own modules did not give what the plan found.

    That happens when other modules add to its values.
    """


def run_job(
    request: WorkerRequest, repository: Repository, spark: SparkSession | None, scratch: Path
) -> JobOutput:
    """Run the job that the request names, and return its staged outputs and its fingerprint."""
    assert request.job
    for settings in (request.environment, request.job.parameters, request.logic.settings):
        remember_secrets(settings)
    announce_new_secrets()
    keep_info_records(is_shown=request.job.is_preview)
    surroundings = Surroundings(repository.root.resolve(), request.environment)
    workers = WorkerPool(scratch)
    ignored = [f"{request.workspace}/", f"{scratch}/"]
    for state in request.job.datasets.values():  # A linked table is an input, wherever it lies.
        files = [f for f in (*state.current.files, *state.previous.files) if f.startswith("/")]
        if files and state.version and state.version.is_read_in_place:
            ignored.append(f"{os.path.commonpath(files)}/")
    recorder = Recorder(surroundings, tuple(ignored), workers.record)
    shared = SharedRecording.of(recorder, repository.source_roots)
    shared.pass_to_spawned_processes()
    if spark and not is_connect(spark):
        from cupola.spark.gateway import pass_shell_variables, set_task_environment

        set_task_environment(spark, workers.environment(shared))
        pass_shell_variables(spark, request.environment)
    with recording(recorder):
        logic = _import_job(request, repository, recorder)
        output = execute(logic.transform, request.job, spark)
    recorder.merge_shared()
    workers.end_if_used()
    if spark and _may_use_unrecorded_workers(spark, logic):
        workers.retire()
    notes = [
        f"{name} is different each time the code is imported, so this job is never fresh"
        for name in changed_parts(request.logic.parts, logic.parts)
    ]
    fingerprint = JobVerifier(logic, recorder).verified_fingerprint()
    return replace(output, fingerprint=fingerprint, notes=(*output.notes, *notes))


def _import_job(request: WorkerRequest, repository: Repository, recorder: Recorder) -> Logic:
    """Import the job's code, and return its logic as this process finds it."""
    assert request.job
    planned, parameters = request.logic, request.job.parameters
    declared = _import_modules(request, repository, recorder)
    found = [t for t in declared if request.output in (p.alias for p in t.outputs.values())]
    with recorder.paused():
        fingerprinter = Fingerprinter(recorder.surroundings, planned.setup)
        candidates = [fingerprinter.of(each, planned.settings, parameters) for each in found]
    for logic in candidates:
        if logic.parts == planned.parts:
            return logic
    if not request.imports_all:
        raise NeedsAllModules
    if not candidates:
        raise changed_meanwhile(f"The transform that writes {request.output}")
    [logic] = candidates
    changed = changed_parts(planned.parts, logic.parts)
    if changed and any(logic.sources.get(name) != text for name, text in planned.sources.items()):
        raise changed_meanwhile(changed[0])
    return logic


def _import_modules(
    request: WorkerRequest, repository: Repository, recorder: Recorder
) -> list[Transform]:
    """Import in the environment that the plan began with, and end with the one that it left."""
    with recorder.paused():
        for name in request.environment.keys() - request.environment_before_import.keys():
            os.environ.pop(name, None)
        os.environ.update(request.environment_before_import)
    if request.imports_all:
        declared = repository.transforms(needed=request.logic.modules)
        recorder.observed = {k: v for k, v in recorder.observed.items() if k.kind != "module"}
    else:
        try:
            declared = repository.transforms_declared_by(request.logic.modules)
        except CupolaError as error:
            raise NeedsAllModules from error
    os.environ.update(request.environment)
    return declared


def _may_use_unrecorded_workers(spark: SparkSession, logic: Logic) -> bool:
    """Tell from its code whether a job may have used a cluster's Python workers.

    A cluster's workers keep no record that would tell whether they ran the job's own code.
    """
    from cupola.spark.executors import is_cluster

    words = " ".join(logic.reachable.words).lower()
    return is_cluster(spark) and any(word in words for word in _RUNS_CODE_ON_WORKERS)
