"""Where each transform of a repository stands, with nothing run."""

from collections.abc import Sequence
from pathlib import Path

from cupola.engine.discovery.repository import Repository
from cupola.engine.execution.build import Build
from cupola.engine.execution.results import JobResult
from cupola.engine.planning.plan import Job, plan_repository
from cupola.workspace import Workspace
from cupola_profiles import SparkSettings


def survey(repository: Path, workspace: Workspace) -> dict[Job, JobResult]:
    """A dry run of everything."""
    jobs = jobs_named(repository, workspace, ["*"])
    return dict(zip(jobs, Build(workspace, None).run(jobs), strict=True))


def jobs_named(repository: Path, workspace: Workspace, targets: Sequence[str]) -> list[Job]:
    """Also those that lack an input."""
    jobs, _ = plan_repository(
        Repository(repository),
        targets,
        workspace,
        lambda resolution: SparkSettings({}, {}, resolution.notes),
        parameters={},
        needs_inputs=False,
    )
    return [job for job in jobs if job.is_target]
