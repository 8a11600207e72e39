"""Runs the steps of a build that touch outside tables, and reports each as a job's result."""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

from cupola.catalog.records import BRANCH
from cupola.core.errors import ConflictError, CupolaError
from cupola.core.redaction import redact
from cupola.core.tracebacks import describe_error
from cupola.engine.discovery.repository import Repository
from cupola.engine.execution.results import JobResult
from cupola.engine.planning.plan import Job
from cupola.links.settings import Link, all_links
from cupola.workspace import Workspace


def links_of(repository: Repository, workspace: Workspace) -> dict[str, Link]:
    """Return the links of a workspace and of its repository's `cupola.toml`, by alias."""
    return all_links(workspace, repository.root, repository.declared_links)


def linked_inputs(links: Mapping[str, Link]) -> list[str]:
    """Return the aliases that are read from outside tables."""
    return [alias for alias, link in links.items() if not link.publish]


def links_read_by(jobs: Sequence[Job], links: Mapping[str, Link]) -> list[Link]:
    """Return the links of the tables that these jobs read."""
    read = {alias for job in jobs for alias in job.inputs}
    return [link for link in links.values() if not link.publish and link.alias in read]


def links_published_by(
    workspace: Workspace, jobs: Iterable[Job], links: Mapping[str, Link], has_targets: bool
) -> list[Link]:
    """Return the links that a build publishes: all, or with targets those that its jobs touch."""
    if workspace.catalog.branches[0] != BRANCH:
        return []
    touched = {alias for job in jobs for alias in (*job.inputs, *job.outputs)}
    published = [link for link in links.values() if link.publish]
    return [link for link in published if link.alias in touched or not has_targets]


def not_current(results: Iterable[JobResult]) -> set[str]:
    """Return the linked inputs that could not be read, or in a dry run have moved."""
    return {result.outputs[0] for result in results if result.status in ("failed", "skipped")}


def refresh_input(workspace: Workspace, link: Link, dry_run: bool) -> JobResult:
    """Record a linked table's version. A dry run reports a table that has moved as skipped."""
    from cupola.links.inputs import refresh  # This imports PyArrow.

    def step(result: JobResult) -> JobResult:
        done = refresh(workspace, link, dry_run)
        versions = {link.alias: done.version} if done.version else {}
        if not done.change:
            return replace(result, versions=versions)
        if dry_run:
            return replace(result, status="skipped", reason=done.change)
        return replace(
            result, status="built", reason=done.change, versions=versions, notes=done.notes
        )

    fresh = JobResult("link", [link.uri], [link.alias], "fresh", "up to date")
    return _timed(step, fresh, f"{link.uri} cannot be read")


def publish_output(workspace: Workspace, link: Link, dry_run: bool) -> JobResult:
    """Publish a dataset's version. A dry run reports a table that is behind as skipped."""
    from cupola.links.publishing import publish

    def step(result: JobResult) -> JobResult:
        if not workspace.catalog.current(link.alias):
            return replace(result, status="skipped", reason=f"{link.alias} has no version yet")
        if not (written := publish(workspace, link, dry_run)):
            return result
        if dry_run:
            return replace(result, status="skipped", reason=f"would publish {written}")
        return replace(result, status="built", reason=f"published {written}")

    fresh = JobResult("publish", [link.alias], [link.uri], "fresh", "up to date")
    return _timed(step, fresh, f"{link.alias} was not published, and the next build tries again")


def _timed(step: Callable[[JobResult], JobResult], fresh: JobResult, failure: str) -> JobResult:
    started = time.monotonic()
    try:
        result = step(fresh)
    except (CupolaError, OSError) as error:
        result = replace(
            fresh,
            status="failed",
            reason=failure,
            error=redact(describe_error(error)),
            is_retryable=isinstance(error, ConflictError),
        )
    if result.status in ("fresh", "skipped"):
        return result
    return replace(result, seconds=time.monotonic() - started)
