"""Decides whether an incremental transform may go on from its last run, and what it reads."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field

from cupola.catalog.catalog import Catalog
from cupola.catalog.details import ABSENT
from cupola.catalog.linked_files import can_be_read
from cupola.catalog.records import ChainEntry, Head, JobRecord, Version
from cupola.core.errors import CupolaError
from transforms.api import Transform

NEW_SEMANTIC_VERSION = "semantic_version changed"

ADOPTED = "adopted"
"""Marks an output's own imported history among a job's `dropped_inputs`.

Like a dropped input's rows, it stays in the output until a full run, and cannot be read again.
"""


@dataclass(frozen=True)
class IncrementalPlan:
    """Says whether a run is full or incremental, and which versions it reads."""

    inputs: dict[str, Version]
    """Holds what this run reads. With a transaction limit, that may be short of the newest."""
    seen: dict[str, Version]
    """Holds what the last run read, of the inputs that are read incrementally."""
    why_full: str | None
    keeps_history: bool = False
    """Rows that this run goes on from carry the version of the model that scored them."""
    reads_rows_again: bool = False
    """It is a full run, and its inputs still hold rows that the last run read."""
    dropped: dict[str, str] = field(default_factory=dict)
    """Gives the kind of each former input whose rows the outputs still hold, by its alias."""

    @property
    def mode(self) -> str:
        """Describe the kind of run, with the reason for a full one."""
        return f"full run, since {self.why_full}" if self.why_full else "incremental run"


def only_accumulates(transform: Transform) -> bool:
    """Tell whether it adds to its outputs with no dataset that it could rebuild them from."""
    rules = transform.incremental
    return bool(rules) and not any(
        param.kind == "dataset" and rules and name not in rules.snapshot_inputs
        for name, param in transform.inputs.items()
    )


def imported_outputs(heads: Mapping[str, Head]) -> list[Version]:
    """Return the current versions of these outputs that no job wrote."""
    versions = (head.version for head in heads.values() if head.kind == "dataset")
    return [version for version in versions if version and not version.job_id]


def adopted_outputs(run: JobRecord) -> list[str]:
    """Return the outputs that a run left with history which was imported and adopted."""
    return [alias for alias, kind in run.metadata.dropped_inputs.items() if kind == ADOPTED]


def check_no_import_is_replaced(heads: Mapping[str, Head], may_force: bool = True) -> None:
    """Refuse to run an incremental transform over imported rows that were not adopted."""
    for version in imported_outputs(heads):
        if version.rows or not (version.schema and version.schema.types):  # Raw files have no rows.
            remedy = "use --force" if may_force else "adopt it and raise semantic_version"
            raise CupolaError(
                f"{version} was imported, so it is not known which input rows it covers, and a "
                "full run would lose or repeat its history. If it is the result of the inputs as "
                f"they are now, run `cupola adopt {shlex.quote(version.alias)}`. "
                f"To replace it, {remedy}."
            )


def check_no_adopted_history_is_replaced(heads: Mapping[str, Head], catalog: Catalog) -> None:
    """Refuse to run a transform that is not incremental over outputs with adopted history."""
    writers = {alias: head.version.job_id for alias, head in heads.items() if head.version}
    runs = catalog.jobs(writers.values())
    for alias, job_id in writers.items():
        if job_id and alias in adopted_outputs(runs[job_id]):
            raise CupolaError(
                "The transform is not incremental, so it would lose the history that was imported "
                f"into {alias}. Put @incremental back. To give up that history, raise its "
                "semantic_version and build once. After that, you can remove it."
            )


def plan_incremental_run(
    transform: Transform, inputs: Mapping[str, Version], heads: Mapping[str, Head], catalog: Catalog
) -> IncrementalPlan:
    """Decide between an incremental and a full run, and fix the versions that it reads."""
    rules = transform.incremental
    assert rules
    built = [head.version for head in heads.values() if head.version]
    built = [version for version in built if version.kind == "dataset"] or built
    runs = [
        catalog.job(v.job_id) if v.job_id else None for v in {v.job_id: v for v in built}.values()
    ]
    last = runs[0] if runs else None
    # Rows that carry their model's version are history, and a new model leaves them be.
    keeps_history = bool(last and _has_history(last, inputs, built, catalog))
    followed = {
        name: version
        for name, version in inputs.items()
        if name not in rules.snapshot_inputs and not (keeps_history and version.kind == "model")
    }
    chains = {name: catalog.chain(version) for name, version in followed.items()}
    before = last_read(followed, last) if last else {}
    seen = {name: _as_in_chain(version, chains[name], catalog) for name, version in before.items()}

    intended = _why_start_again(transform, runs)
    why_full = intended or _why_unsound(runs, inputs, seen, chains)
    why_full = why_full or _why_unreadable(inputs, seen, catalog)
    redeclared = (
        None if why_full or not last else _why_redeclared(transform, inputs, heads, last, seen)
    )
    why_full = why_full or redeclared
    if why_full and why_full != NEW_SEMANTIC_VERSION and all(runs):
        _check_no_adopted_history_is_lost(runs, why_full)
    if why_full and not intended and rules.required:
        check_no_import_is_replaced(heads, may_force=False)
        raise CupolaError(
            f"require_incremental is set, and {why_full}. Raise semantic_version to start again."
        )
    if redeclared and keeps_history:
        raise CupolaError(
            f"A full run is needed, since {redeclared}, and it would replace past scores with "
            "today's model's. Undo that edit, or raise semantic_version to score all rows again."
        )
    rereads = bool(why_full) and (bool(redeclared) or _share_rows(seen, chains, catalog))
    rereads = rereads or bool(imported_outputs(heads) and not only_accumulates(transform))
    seen = {} if why_full else seen
    dropped = _dropped_inputs(inputs, last) if last and not why_full else {}
    read = dict(inputs)
    for name, chain in chains.items():
        if limit := transform.inputs[name].transaction_limit:
            end = catalog.version_by_id(_end_of_batch(chain, seen.get(name), limit).id)
            if not end.is_read_in_place or can_be_read(catalog, end, seen.get(name), inputs[name]):
                read[name] = end
    return IncrementalPlan(read, seen, why_full, keeps_history and not why_full, rereads, dropped)


def _check_no_adopted_history_is_lost(runs: list[JobRecord | None], why_full: str) -> None:
    for alias in (alias for run in runs if run for alias in adopted_outputs(run)):
        raise CupolaError(
            f"A full run is needed, since {why_full}, and it would lose the history that was "
            f"imported into {alias}. Undo that, and add an input's new rows with `cupola import "
            "--append`. Or, if the outputs cover the inputs as they are now, run `cupola adopt "
            f"{shlex.quote(alias)} --new-rows skip`. To start again, raise semantic_version."
        )


def _has_history(
    last: JobRecord, inputs: Mapping[str, Version], built: list[Version], catalog: Catalog
) -> bool:
    if last.metadata.stamps_versions:
        return True
    read = {version.id for version in last.inputs}
    has_new_model = any(v.kind == "model" and v.id not in read for v in inputs.values())
    if not has_new_model or last.metadata.snapshot_inputs is not ABSENT:
        return False
    # A record without `snapshot_inputs` says only whether its own run stamped rows.
    chain_ids = {entry.id for version in built for entry in catalog.chain(version)}
    jobs = [
        v.job_id for version in built for v in catalog.history(version.alias) if v.id in chain_ids
    ]
    return any(job.metadata.stamps_versions for job in catalog.jobs(jobs).values())


def _by_argument(last: JobRecord) -> dict[str, Version]:
    by_id = {version.id: version for version in last.inputs}
    return {name: by_id[version] for name, version in last.metadata.inputs.items()}


def last_read(inputs: Mapping[str, Version], last: JobRecord) -> dict[str, Version]:
    """Match each input with what the last run read: by argument, or if renamed by dataset."""
    unmatched, matched = _by_argument(last), {}
    if not unmatched:
        by_resource = {version.resource_id: version for version in last.inputs}
        return {
            n: by_resource[v.resource_id] for n, v in inputs.items() if v.resource_id in by_resource
        }
    for name, version in inputs.items():
        if name in unmatched and unmatched[name].resource_id == version.resource_id:
            matched[name] = unmatched.pop(name)
    for name in [name for name in inputs if name not in matched]:
        same = [old for old, v in unmatched.items() if v.resource_id == inputs[name].resource_id]
        if same:
            matched[name] = unmatched.pop(same[0])
    return matched


def _as_in_chain(seen: Version, chain: list[ChainEntry], catalog: Catalog) -> Version:
    """Return the version in the chain that holds the same rows, as after an identical import."""
    ids = {entry.id for entry in chain}
    if seen.id in ids:
        return seen
    same = [v for v in catalog.history(seen.alias) if v.id in ids and v.content == seen.content]
    return same[-1] if same else seen


def _share_rows(
    seen: Mapping[str, Version], chains: Mapping[str, list[ChainEntry]], catalog: Catalog
) -> bool:
    datasets = {name: version for name, version in seen.items() if version.kind == "dataset"}
    # A linked table starts a new chain after any delete, and its other rows are still there.
    return any(
        version.metadata.link or catalog.chain(version)[0] == chains[name][0]
        for name, version in datasets.items()
    )


def _why_start_again(transform: Transform, runs: list[JobRecord | None]) -> str | None:
    if not runs:
        return "there is no earlier build"
    for run in filter(None, runs):
        if run.metadata.semantic_version not in (ABSENT, transform.version):
            return NEW_SEMANTIC_VERSION
        rules = transform.incremental
        if rules and rules.v2_semantics and not run.metadata.v2_semantics:
            return "v2_semantics was turned on"
    return None


def _why_unsound(
    runs: list[JobRecord | None],
    inputs: Mapping[str, Version],
    seen: Mapping[str, Version],
    chains: Mapping[str, list[ChainEntry]],
) -> str | None:
    if not all(run and run.metadata.semantic_version is not ABSENT for run in runs):
        return "an output was written outside a build"
    if len({frozenset(version.id for version in run.inputs) for run in runs if run}) > 1:
        return "its outputs were last written from different inputs"
    for name, before in seen.items():
        ids = [entry.id for entry in chains[name]]
        if before.id not in ids:
            change = "has a new version" if before.kind == "model" else "was replaced"
            return f"{inputs[name].alias} {change}"
        # A rollback in the chain only returns to the entry before it.
        if any(entry.transaction == "UPDATE" for entry in chains[name][ids.index(before.id) + 1 :]):
            return f"files of {inputs[name].alias} were changed"
    return None


def _why_unreadable(
    inputs: Mapping[str, Version], seen: Mapping[str, Version], catalog: Catalog
) -> str | None:
    for name, before in seen.items():
        now = inputs[name]
        if now.is_read_in_place and not can_be_read(catalog, now, before, now):
            return f"the new rows of {now.alias} were compacted, and the earlier files are gone"
    return None


def _why_redeclared(
    transform: Transform,
    inputs: Mapping[str, Version],
    heads: Mapping[str, Head],
    last: JobRecord,
    seen: Mapping[str, Version],
) -> str | None:
    """Say how an edit to the inputs or outputs would double rows, or leave some out."""
    assert transform.incremental
    for param in transform.outputs.values():
        if param.kind == "dataset" and param.alias not in heads and not only_accumulates(transform):
            return f"{param.alias} is a new output"
    earlier, dropped = _by_argument(last), _dropped_inputs(inputs, last)
    exempt = {*seen, *transform.incremental.snapshot_inputs}
    for name, version in inputs.items():
        if name in exempt or (version.kind == "model" and last.metadata.stamps_versions):
            continue
        replaced = [alias for alias, kind in dropped.items() if kind == version.kind]
        if name in earlier and name not in (last.metadata.snapshot_inputs or ()):
            replaced.insert(0, earlier[name].alias)
        if version.alias in replaced:
            return f"it reads {version.alias} again"
        if replaced:
            return f"it reads {version.alias} in place of {replaced[0]}"
    return None


def _dropped_inputs(inputs: Mapping[str, Version], last: JobRecord) -> dict[str, str]:
    """List what earlier runs read incrementally, and the transform has since stopped reading."""
    still_read = {version.resource_id for version in inputs.values()}
    return dict(last.metadata.dropped_inputs) | {
        version.alias: version.kind
        for name, version in _by_argument(last).items()
        if version.resource_id not in still_read
        and name not in (last.metadata.snapshot_inputs or ())
    }


def _end_of_batch(chain: list[ChainEntry], seen: Version | None, limit: int) -> ChainEntry:
    """Return the last transaction that a run with this limit reads."""
    start = [entry.id for entry in chain].index(seen.id) + 1 if seen else 0
    waiting = [
        place for place in range(start, len(chain)) if chain[place].transaction != "ROLLBACK"
    ]
    # A changed file can only be taken in by a full run, so that run reads as far as the last one.
    updates = [place for place in waiting if chain[place].transaction == "UPDATE"]
    left = [place for place in waiting[limit:] if place > max(updates, default=-1)]
    return chain[left[0] - 1] if left else chain[-1]
