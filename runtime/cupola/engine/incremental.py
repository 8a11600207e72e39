"""Whether an incremental transform may go on from its last run, and from which versions."""

from collections.abc import Mapping
from dataclasses import dataclass

from cupola.catalog.catalog import Catalog
from cupola.catalog.entries import Head, JobRecord, Link, Version
from cupola.core.errors import CupolaError
from transforms.api import Transform


@dataclass(frozen=True)
class Continuation:
    inputs: dict[str, Version]
    """What this run reads. With a transaction limit, that may be short of the newest."""
    seen: dict[str, Version]
    """What the last run read, of the inputs that are read incrementally."""
    why_full: str | None

    @property
    def mode(self) -> str:
        return f"full run, since {self.why_full}" if self.why_full else "incremental run"


def continuation(
    transform: Transform, inputs: Mapping[str, Version], heads: Mapping[str, Head], catalog: Catalog
) -> Continuation:
    rules = transform.incremental
    assert rules
    built = [head.version for head in heads.values() if head.version]
    built = [version for version in built if version.kind == "dataset"] or built
    runs = [
        catalog.job(v.job_id) if v.job_id else None for v in {v.job_id: v for v in built}.values()
    ]
    last = runs[0] if runs else None
    # Rows that carry their model's version are history, and a new model leaves them be.
    keeps_history = last and last.details.get("stamps_versions")
    chains = {
        name: catalog.chain(version)
        for name, version in inputs.items()
        if name not in rules.snapshot_inputs and not (keeps_history and version.kind == "model")
    }
    by_resource = {version.resource_id: version for version in last.inputs} if last else {}
    seen = {
        name: by_resource[inputs[name].resource_id]
        for name in chains
        if inputs[name].resource_id in by_resource
    }
    if last:  # Exact where one dataset is read twice, from two branches say.
        by_id, named = (
            {version.id: version for version in last.inputs},
            last.details.get("inputs", {}),
        )
        seen |= {
            n: v
            for n in seen
            if (v := by_id.get(named.get(n))) and v.resource_id == seen[n].resource_id
        }

    intended = _why_start_again(transform, runs)
    why_full = intended or _why_unsound(runs, inputs, seen, chains)
    if why_full and not intended and rules.required:
        raise CupolaError(
            f"require_incremental is set, and {why_full}. Raise semantic_version to start again."
        )
    seen = {} if why_full else seen
    read = dict(inputs)
    for name, chain in chains.items():
        if limit := transform.inputs[name].transaction_limit:
            done = [link.id for link in chain].index(seen[name].id) + 1 if name in seen else 0
            read[name] = catalog.version_by_id(chain[: done + limit][-1].id)
    return Continuation(read, seen, why_full)


def _why_start_again(transform: Transform, runs: list[JobRecord | None]) -> str | None:
    if not runs:
        return "there is no earlier build"
    for run in filter(None, runs):
        if run.details.get("semantic_version", transform.version) != transform.version:
            return "semantic_version changed"
        if transform.incremental and transform.incremental.v2_semantics > run.details.get(
            "v2_semantics", True
        ):
            return "v2_semantics was turned on"
    return None


def _why_unsound(
    runs: list[JobRecord | None],
    inputs: Mapping[str, Version],
    seen: Mapping[str, Version],
    chains: Mapping[str, list[Link]],
) -> str | None:
    if not all(run and "semantic_version" in run.details for run in runs):
        return "an output was written outside a build"
    if len({frozenset(version.id for version in run.inputs) for run in runs if run}) > 1:
        return "its outputs were last written from different inputs"
    for name, before in seen.items():
        ids = [link.id for link in chains[name]]
        if before.id not in ids:
            change = "has a new version" if before.kind == "model" else "was replaced"
            return f"{inputs[name].alias} {change}"
        if any(link.transaction != "APPEND" for link in chains[name][ids.index(before.id) + 1 :]):
            return f"files of {inputs[name].alias} were changed"
    return None
