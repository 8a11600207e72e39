"""Plans a repository, and answers questions about its transforms.

These functions import the user's code, so each needs a process that has not imported any, and
that has a fixed hash seed: the `cupola` command's, or one from `fresh_process`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from cupola.core.errors import CupolaError
from cupola.engine.discovery.load_failures import describe_load_failures
from cupola.engine.discovery.repository import NoTransforms, Repository
from cupola.engine.discovery.sql_files import is_sql_file_name
from cupola.engine.execution import linked_tables
from cupola.engine.planning.input_checker import InputChecker
from cupola.engine.planning.obstacles import Obstacles
from cupola.engine.planning.plan import (
    Job,
    Placement,
    aliases_of,
    is_replaced_by_imports,
    load_repository,
    plan_repository,
)
from cupola.engine.planning.source_inputs import SourceInput
from cupola.links.settings import Link
from cupola.project.results import PlannedJob, PlanResult
from cupola.workspace import Workspace
from cupola_profiles import Machine, on_cluster, on_machine
from transforms.api import Transform


@dataclass(frozen=True)
class PlanReview:
    """Holds a plan, and all that is wrong with it."""

    plan: PlanResult
    obstacles: Obstacles
    replaced: list[str]
    """These outputs were imported, and stand in for transforms that need Foundry."""


def check(repo: Path, workspace: Workspace, *, targets: Sequence[str]) -> PlanResult:
    """Plan the targets and run nothing, or raise if a job could not start."""
    found = review(repo, workspace, targets=targets)
    if found.obstacles:
        raise found.obstacles.as_error()
    return found.plan


def review(repo: Path, workspace: Workspace, *, targets: Sequence[str]) -> PlanReview:
    """Plan the targets and run nothing, and return what would keep any job from starting."""
    links = linked_tables.links_of(Repository(repo), workspace)
    jobs, left_out = plan_jobs(repo, workspace, targets, None, {}, links)
    inputs = linked_tables.links_read_by(jobs, links)
    tables = [linked_tables.refresh_input(workspace, link, dry_run=True) for link in inputs]
    unread = Obstacles(problems=tuple(f"{t.outputs[0]}: {t.error}" for t in tables if t.error))
    moved = {table.outputs[0]: table.reason for table in tables if table.status == "skipped"}
    planned = []
    for job in jobs:
        notes = [*job.settings.notes, *job.transform.notes, job.transform.unavailable]
        outputs = aliases_of(job.transform.outputs)
        planned.append(PlannedJob(job.name, job.inputs, outputs, list(filter(None, notes))))
    heads = workspace.catalog.heads()
    replaced = [each for each in left_out if is_replaced_by_imports(each, heads)]
    return PlanReview(
        PlanResult(planned, _outputs_of(left_out), moved),
        Obstacles.of_all([*(job.obstacles for job in jobs), unread]),
        _outputs_of(replaced),
    )


def source_inputs(repo: Path, workspace: Workspace) -> list[SourceInput]:
    """Describe each input that no transform builds here, sorted by alias.

    Those of a module that does not import are among them, if its source spells them out. So are
    those whose writer needs Foundry, since they must be imported too.
    """
    linked = linked_tables.linked_inputs(linked_tables.links_of(Repository(repo), workspace))
    code, transforms = load_repository(Repository(repo), workspace, linked)
    runnable = [each for each in transforms if not each.unavailable]
    writers = {alias: each for each in runnable for alias in aliases_of(each.outputs)}
    heads = workspace.catalog.heads()
    return InputChecker(workspace, heads, writers, linked, not code.failures).sources(runnable)


def writer_of(repo: Path, workspace: Workspace, *, alias: str) -> str | None:
    """Return the name of the transform that writes an alias, if one does.

    Raises:
        CupolaError: None is known to, and a file that does not load may.
    """
    try:
        code, transforms = load_repository(Repository(repo), workspace)
    except NoTransforms:
        return None
    writer = next((each.name for each in transforms if alias in aliases_of(each.outputs)), None)
    if not writer and (causes := describe_load_failures(code.failures)):
        raise CupolaError(f"Whether a transform writes {alias} is unknown.\n{causes}")
    return writer


def pinned_versions(repo: Path, _workspace: Workspace) -> set[tuple[str, int]]:
    """Return the alias and number of each version that the repository's inputs name.

    Raises:
        CupolaError: A module does not load, so what it pins is unknown. SQL pins nothing.
    """
    try:
        code = Repository(repo).load()
    except NoTransforms:
        return set()
    if modules := [each for each in code.failures if not is_sql_file_name(each.module)]:
        causes = describe_load_failures(modules)
        raise CupolaError(f"The repository does not load, so its pins are unknown.\n{causes}")
    inputs = (param for transform in code.transforms for param in transform.inputs.values())
    return {(str(p.alias), int(p.version)) for p in inputs if isinstance(p.version, int)}


def plan_jobs(
    repo: Path,
    workspace: Workspace,
    targets: Sequence[str],
    master: str | None,
    params: Mapping[str, str],
    links: Mapping[str, Link],
) -> tuple[list[Job], list[Transform]]:
    """Return the jobs, and the transforms that are not among them.

    A job that cannot start is among the jobs, with its `obstacles`.
    """
    placement: Placement = partial(on_machine, machine=Machine.this())
    if master:
        placement = partial(on_cluster, master=master)
    linked = linked_tables.linked_inputs(links)
    jobs, transforms = plan_repository(
        Repository(repo), targets, workspace, placement, params, linked
    )
    planned = {job.transform for job in jobs}
    return jobs, [each for each in transforms if each not in planned]


def _outputs_of(transforms: Sequence[Transform]) -> list[str]:
    return [alias for each in transforms for alias in aliases_of(each.outputs)]
