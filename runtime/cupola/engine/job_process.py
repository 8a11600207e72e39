"""The process of one job: it imports that job's code, runs it, and records what it read.

It is forked from a worker that has never run the user's code, so no state comes from another job.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from cupola.core.redaction import remember_secrets
from cupola.engine.dependencies.reads import Surroundings
from cupola.engine.dependencies.recorder import Recorder
from cupola.engine.dependencies.spark_workers import WorkerPool
from cupola.engine.dependencies.verification import JobVerifier, changed_meanwhile
from cupola.engine.execute import execute
from cupola.engine.fingerprint import Fingerprinter, Logic, changed_parts
from cupola.engine.orders import Outcome, Request
from cupola.engine.repository import Repository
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


def run_job(
    request: Request, repository: Repository, spark: SparkSession | None, scratch: Path
) -> Outcome:
    """Run the job that the request names, and return its staged outputs and its fingerprint."""
    assert request.order
    for settings in (request.environment, request.order.parameters, request.logic.settings):
        remember_secrets(settings)
    surroundings = Surroundings(repository.root.resolve(), request.environment)
    recorder = Recorder(surroundings, ignored=(f"{request.storage.parent}/", f"{scratch}/"))
    workers = WorkerPool(scratch)
    if spark:
        spark.sparkContext.environment |= workers.environment(recorder, repository.source_roots)
    with recorder.recording():
        logic = _import_job(request, repository, recorder)
        outcome = execute(logic.transform, request.order, spark)
    workers.collect(recorder)
    if spark and _may_use_unrecorded_workers(spark, logic):
        workers.retire()
    notes = [
        f"{name} is different each time the code is imported, so this job is never fresh"
        for name in changed_parts(request.logic.parts, logic.parts)
    ]
    fingerprint = JobVerifier(logic, recorder).verified_fingerprint()
    return replace(outcome, fingerprint=fingerprint, notes=(*outcome.notes, *notes))


def _import_job(request: Request, repository: Repository, recorder: Recorder) -> Logic:
    """Import the modules that the job reaches; or all, if others add to its values on import."""
    planned = request.logic
    os.environ.update(request.environment_before_import)
    for name in request.environment.keys() - request.environment_before_import.keys():
        os.environ.pop(name, None)

    def logic_among(load: Callable[[], list[Transform]]) -> Logic | None:
        declared = load()
        os.environ.update(request.environment)
        found = [t for t in declared if request.output in (p.alias for p in t.outputs.values())]
        with recorder.paused():
            fingerprinter = Fingerprinter(recorder.surroundings, planned.setup)
            assert request.order
            parameters = request.order.parameters
            candidates = [fingerprinter.of(t, planned.settings, parameters) for t in found]
        same = [logic for logic in candidates if logic.parts == planned.parts]
        return next(iter(same or candidates), None)

    logic = logic_among(lambda: repository.transforms_declared_by(planned.modules))
    if not logic or logic.parts != planned.parts:
        needed = set(recorder.observed)
        logic = logic_among(repository.transforms)
        for read in recorder.observed.keys() - needed:
            if read.kind == "module":
                del recorder.observed[read]
    if not logic:
        raise changed_meanwhile(f"The transform that writes {request.output}")
    changed = changed_parts(planned.parts, logic.parts)
    is_edited = any(logic.sources.get(name) != text for name, text in planned.sources.items())
    if changed and is_edited:
        raise changed_meanwhile(changed[0])
    return logic


def _may_use_unrecorded_workers(spark: SparkSession, logic: Logic) -> bool:
    """A cluster's workers keep no record that would tell whether they ran the job's own code."""
    from cupola.core.executors import is_cluster

    words = " ".join(logic.reachable.words).lower()
    return is_cluster(spark) and any(word in words for word in _RUNS_CODE_ON_WORKERS)
