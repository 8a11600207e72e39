"""Finds where each transform of a repository stands, without running any."""

from collections.abc import Sequence
from pathlib import Path

from cupola.engine.discovery.repository import Repository
from cupola.engine.execution.build import Build
from cupola.engine.execution.linked_tables import (
    linked_inputs,
    links_of,
    links_read_by,
    not_current,
    refresh_input,
)
from cupola.engine.execution.results import JobResult
from cupola.engine.planning.plan import Job, plan_repository
from cupola.workspace import Workspace
from cupola_profiles import SparkSettings


def dry_run(repository: Path, workspace: Workspace) -> dict[Job, JobResult]:
    """Return each job of the repository with its result in a dry run."""
    jobs = jobs_named(repository, workspace, ["*"])
    links = links_read_by(jobs, links_of(Repository(repository), workspace))
    moved = not_current(refresh_input(workspace, link, dry_run=True) for link in links)
    return dict(zip(jobs, Build(workspace, None, unbuilt=moved).run(jobs), strict=True))


def jobs_named(repository: Path, workspace: Workspace, targets: Sequence[str]) -> list[Job]:
    """Return the jobs that the targets select, including those that cannot start."""
    links = links_of(Repository(repository), workspace)
    jobs, _ = plan_repository(
        Repository(repository),
        targets,
        workspace,
        lambda resolution: SparkSettings({}, {}, resolution.notes),
        parameters={},
        linked=linked_inputs(links),
    )
    return [job for job in jobs if job.is_target]
