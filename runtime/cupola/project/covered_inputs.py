"""Works out which versions of its inputs a transform's imported outputs are the result of."""

from collections.abc import Mapping, Sequence
from typing import Literal

from cupola.catalog.catalog import Catalog
from cupola.catalog.early_cutoff import has_same_data
from cupola.catalog.records import JobRecord, Staged, Version
from cupola.core.errors import CupolaError, listed
from cupola.engine.planning.incremental import last_read, only_accumulates
from transforms.api import Transform

NewRows = Literal["process", "skip"]


def possible_runs(outputs: Sequence[Version], catalog: Catalog) -> list[JobRecord]:
    """Return the builds and adoptions whose result the outputs may hold, oldest first.

    That is one run if it is verified for every output, and none if they were only ever imported.
    """
    earlier = [
        [v for v in catalog.history(output.alias) if v.job_id and v.branch in catalog.branches]
        for output in outputs
    ]
    verified = [_verified_runs(*each, catalog) for each in zip(outputs, earlier, strict=True)]
    if shared := set.intersection(*verified):
        return [catalog.job(max(shared))]
    ids = {
        job_id
        for known, versions in zip(verified, earlier, strict=True)
        for job_id in known or (version.job_id for version in versions)
    }
    runs = catalog.jobs(ids)
    return [runs[job_id] for job_id in sorted(filter(None, ids))]


def _verified_runs(output: Version, earlier: Sequence[Version], catalog: Catalog) -> set[int]:
    """Return the run that an output was appended to, or those that left the very same data."""
    parts = catalog.transactions(output)
    if written := [part.job_id for part in parts if part.job_id]:
        return {written[-1]}
    if len(parts) > 1 or output.is_read_in_place:
        return set()
    imported = Staged(parts[0].folder, tuple(catalog.files(output)), output.schema)
    return {
        version.job_id
        for version in earlier
        if version.job_id and not version.expired and has_same_data(catalog, imported, version)
    }


def covered_inputs(
    transform: Transform,
    now: Mapping[str, Version],
    runs: Sequence[JobRecord],
    new_rows: NewRows | None,
    covers: Sequence[Version],
) -> dict[str, Version]:
    """Return the input versions to go on from, by argument, or raise if the user must say."""
    assert transform.incremental
    stated = {name: v for name in now for v in covers if v.resource_id == now[name].resource_id}
    ignored = () if only_accumulates(transform) else transform.incremental.snapshot_inputs
    reads = [last_read(now, run) for run in runs]
    candidates = {
        name: {read[name].content if name in read else None for read in reads}
        for name in now
        if name not in ignored and name not in stated
    }
    moved = [name for name, contents in candidates.items() if contents - {now[name].content}]
    if not moved or new_rows == "skip":
        return {**now, **stated}
    if unsure := [name for name in moved if len(candidates[name]) > 1]:
        versions = dict.fromkeys(str(read[n]) for n in unsure for read in reads if n in read)
        raise CupolaError(
            f"It is not known how much of {listed([now[name].alias for name in unsure])} the "
            f"outputs now cover: earlier builds and adoptions went as far as {listed(versions)}. "
            "Name the last version that all the outputs cover, with --covers INPUT@N for each "
            "such input. If they cover the inputs as they are now, pass --new-rows skip."
        )
    if not new_rows:
        known = [str(reads[-1][name]) for name in moved if name in reads[-1]]
        raise CupolaError(
            f"{listed([now[name].alias for name in moved])} changed since the outputs were built "
            f"or adopted{f' from {listed(known)}' if known else ''}. If they cover those changes, "
            "pass --new-rows skip. If the next build is to process them, pass --new-rows process."
        )
    return reads[-1] | stated
