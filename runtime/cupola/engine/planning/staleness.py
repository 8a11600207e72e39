"""Decides whether a job is stale, and says why."""

from collections.abc import Mapping

from cupola.catalog.catalog import Catalog
from cupola.catalog.early_cutoff import has_input_changed
from cupola.catalog.records import Head, JobRecord, Version
from cupola.engine.dependencies.fingerprint import Fingerprint
from cupola.engine.planning.incremental import only_accumulates
from cupola.engine.planning.plan import Job

_MAX_CAUSES = 3


def why_stale(
    job: Job, inputs: Mapping[str, Version], heads: Mapping[str, Head], catalog: Catalog
) -> str | None:
    """Say why a job must run.

    Return None if its outputs come from one run of this logic on these inputs' data.
    """
    if not any(alias in heads for alias in job.outputs):
        return "never built"
    last_jobs = set()
    for alias in job.outputs:
        if alias not in heads:
            return f"{alias} was never built"
        if not (job_id := heads[alias].job_id):
            return f"{alias} was written outside a build"
        last_jobs.add(job_id)
    if len(last_jobs) > 1:
        return "its outputs come from different jobs"

    last = catalog.job(last_jobs.pop())
    causes = [f"{part} changed" for part in job.logic.changes_since(_still_known(job, last))]
    read = last.metadata.inputs  # By argument, since one model may be read twice.
    by_id: dict[int | None, Version] = {v.id: v for v in last.inputs}
    outputs = [heads[alias] for alias in job.outputs]
    moved = [
        v for name, v in inputs.items() if has_input_changed(v, by_id.get(read.get(name)), outputs)
    ]
    if only_accumulates(job.transform):  # A day on which nothing changed is still a day.
        moved = [
            v
            for name, v in inputs.items()
            if (v in moved if v.metadata.link else v.id != read.get(name))  # A compaction is none.
        ]
    causes += [f"{v.alias} is now at version {v.number}" for v in moved]
    more = [f"{len(causes) - _MAX_CAUSES} more"] if len(causes) > _MAX_CAUSES else []
    return "; ".join(causes[:_MAX_CAUSES] + more) or None


def _still_known(job: Job, last: JobRecord) -> Fingerprint:
    """Return a stored fingerprint without what came from a module that no longer imports.

    A module that sets a library's option counts for every job. Losing it is no reason to run.
    """
    if not job.unloaded_files or last.fingerprint["version"] == 1:
        return last.fingerprint
    if (parts := last.fingerprint["parts"]).keys().isdisjoint(job.unloaded_files):
        return last.fingerprint
    return last.fingerprint | {"parts": {k: v for k, v in parts.items() if k in job.logic.parts}}
