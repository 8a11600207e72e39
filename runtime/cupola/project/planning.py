"""Plans a repository, and answers questions about its transforms.

These functions import the user's code, so each needs a process that has not imported any, and
that has a fixed hash seed: the `cupola` command's, or one from `fresh_process`.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from cupola.core.errors import CupolaError
from cupola.engine.discovery.repository import NoTransforms, Repository
from cupola.engine.execution import linked_tables
from cupola.engine.planning.plan import Job, Placement, aliases_of, plan_repository
from cupola.links.settings import Link
from cupola.project.results import PlannedJob, PlanResult
from cupola.workspace import Workspace
from cupola_profiles import Machine, on_cluster, on_machine


def check(repo: Path, workspace: Workspace, *, targets: Sequence[str]) -> PlanResult:
    """Plan the targets, which validates them, and run nothing."""
    links = linked_tables.links_of(Repository(repo), workspace)
    jobs, unselected = plan_jobs(repo, workspace, targets, None, {}, links)
    inputs = linked_tables.links_read_by(jobs, links)
    tables = [linked_tables.refresh_input(workspace, link, dry_run=True) for link in inputs]
    if problems := [f"{table.outputs[0]}: {table.error}" for table in tables if table.error]:
        raise CupolaError("\n".join(problems))
    moved = {table.outputs[0]: table.reason for table in tables if table.status == "skipped"}
    planned = []
    for job in jobs:
        notes = [*job.settings.notes, *job.transform.notes, job.transform.unavailable]
        planned.append(PlannedJob(job.name, job.inputs, job.outputs, list(filter(None, notes))))
    return PlanResult(planned, unselected, moved)


def writer_of(repo: Path, _workspace: Workspace, *, alias: str) -> str | None:
    """Return the name of the transform that writes an alias, if one does."""
    with suppress(NoTransforms):
        transforms = Repository(repo).transforms()
        return next((each.name for each in transforms if alias in aliases_of(each.outputs)), None)
    return None


def pinned_versions(repo: Path, _workspace: Workspace) -> set[tuple[str, int]]:
    """Return the alias and number of each version that the repository's inputs name.

    A repository that does not load raises, since what it pins is then unknown.
    """
    try:
        transforms = Repository(repo).transforms()
    except NoTransforms:
        return set()
    inputs = (param for transform in transforms for param in transform.inputs.values())
    return {(str(p.alias), int(p.version)) for p in inputs if isinstance(p.version, int)}


def plan_jobs(
    repo: Path,
    workspace: Workspace,
    targets: Sequence[str],
    master: str | None,
    params: Mapping[str, str],
    links: Mapping[str, Link],
) -> tuple[list[Job], list[str]]:
    """Return the jobs, and the outputs that are not among them."""
    placement: Placement = partial(on_machine, machine=Machine.this())
    if master:
        placement = partial(on_cluster, master=master)
    linked = [alias for alias, link in links.items() if not link.publish]
    jobs, transforms = plan_repository(
        Repository(repo), targets, workspace, placement, params, linked=linked
    )
    planned = {job.transform for job in jobs}
    return jobs, [alias for t in transforms if t not in planned for alias in aliases_of(t.outputs)]
