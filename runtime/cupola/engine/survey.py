"""Where each transform of a repository stands, with nothing run."""

from collections.abc import Sequence
from pathlib import Path

from cupola.catalog.workspace import Workspace
from cupola.engine.build import Build
from cupola.engine.plan import plan
from cupola.engine.repository import Repository
from cupola.engine.results import JobResult
from cupola_profiles import SparkSettings


def survey(repository: Path, workspace: Workspace, targets: Sequence[str] = ()) -> list[JobResult]:
    """A dry run of the targets, or of everything, that a missing input does not stop."""
    jobs = plan(
        Repository(repository).transforms(),
        targets or ["*"],
        workspace,
        lambda resolution: SparkSettings({}, {}, resolution.notes),
        repository,
        parameters={},
        needs_inputs=False,
    )
    results = zip(jobs, Build(workspace, None).run(jobs), strict=True)
    return [result for job, result in results if job.is_target]
