"""Removes a dataset or model that the repository no longer uses, and restores it."""

import shlex
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path

from cupola.catalog.leases import Lease
from cupola.catalog.records import BRANCH, Head
from cupola.catalog.removal import branches_with, remove_head, restore_head
from cupola.core.errors import CupolaError, NotFoundError, listed
from cupola.engine.discovery.repository import NoTransforms, Repository
from cupola.engine.planning.plan import aliases_of
from cupola.project.linking import links
from cupola.project.results import RemovalResult
from cupola.workspace import Workspace

TransformNames = tuple[list[str], list[str]]


def writers_and_readers(repo: Path, _workspace: Workspace, *, alias: str) -> TransformNames:
    """Name the transforms that write an alias, and those that read it. This imports them."""
    try:
        transforms = Repository(repo).transforms()
    except NoTransforms:
        return [], []
    except CupolaError as error:
        raise CupolaError(f"{error}\nSo whether {alias} is still used is unknown.") from error
    return (
        [each.name for each in transforms if alias in aliases_of(each.outputs)],
        [each.name for each in transforms if alias in aliases_of(each.inputs)],
    )


def remove(
    repo: Path, workspace: Workspace, alias: str, find_users: Callable[..., TransformNames]
) -> RemovalResult:
    """Take an alias off the workspace's branch. `find_users` calls `writers_and_readers`."""
    catalog, alias = workspace.catalog, workspace.names.path_of(alias)
    branch, *fallbacks = catalog.branches
    if branch == BRANCH and (link := links(repo, workspace).get(alias)):
        unlink = f"Run: cupola unlink {shlex.quote(alias)}"
        step = "Take it out of cupola.toml first." if link.is_in_toml else unlink
        raise CupolaError(f"{alias} is linked to {link.uri}. {step}")
    head = _own_head(workspace, alias)
    writers, readers = find_users(alias=alias)
    if writers:
        raise CupolaError(f"{writers[0]} still writes {alias}. Delete that transform first.")
    # A model's reader may pin one of the versions that would go.
    has_fallback = head.kind == "dataset" and {*fallbacks} & {*branches_with(catalog, alias)}
    if readers and not has_fallback:
        raise CupolaError(f"{alias} is still read by {listed(readers)}. Remove those inputs first.")
    with _writers_lock(workspace, alias) as lease:
        head = _own_head(workspace, alias)
        remove_head(catalog, alias, lease)
    return RemovalResult(alias, head.version, head.champion, _consequences(workspace, alias, head))


def restore(workspace: Workspace, alias: str) -> RemovalResult:
    """Bring back a removed alias, with its version, its champion and its last job."""
    alias = workspace.names.path_of(alias)
    if not workspace.catalog.database.exists():
        raise NotFoundError(f"There is no workspace at {workspace.path}. Check --repo.")
    with _writers_lock(workspace, alias) as lease:
        restore_head(workspace.catalog, alias, lease)
        head = _own_head(workspace, alias)
    return RemovalResult(alias, head.version, head.champion, [])


def _writers_lock(workspace: Workspace, alias: str) -> AbstractContextManager[Lease]:
    """Wait for a build or an import that writes the alias, whose commit would bring it back."""
    branch = workspace.catalog.branches[0]
    return workspace.lock(f"{branch} {alias}", f"outside {branch} {alias}")


def _own_head(workspace: Workspace, alias: str) -> Head:
    branch, head = workspace.catalog.branches[0], workspace.catalog.heads([alias]).get(alias)
    if head and head.branch == branch:
        return head
    if others := branches_with(workspace.catalog, alias):
        raise NotFoundError(
            f"{alias} has no version of its own on {branch}, only on {listed(others)}. "
            "Name that branch with --branch."
        )
    version = workspace.find_version(alias)  # It raises, unless this names a version.
    raise CupolaError(
        f"{alias} is one version. Remove all of {version.alias}, or use `cupola rollback` and "
        "`cupola gc --keep`."
    )


def _consequences(workspace: Workspace, alias: str, removed: Head) -> list[str]:
    catalog, notes = workspace.catalog, []
    heads = catalog.heads()
    if alias in heads:
        notes.append(f"{removed.branch} now reads it from {heads[alias].branch}.")
    elif others := branches_with(catalog, alias):
        notes.append(f"It stays on the branches that have their own versions: {listed(others)}.")
    jobs = catalog.jobs(head.job_id for head in heads.values())
    readers = {key for key, job in jobs.items() if any(v.alias == alias for v in job.inputs)}
    if built := [name for name, head in heads.items() if head.job_id in readers]:
        notes.append(f"These were built from it, so `gc` spares what they read: {listed(built)}.")
    if removed.champion and removed.branch == BRANCH:
        notes.append(
            f"MLflow goes on serving {removed.champion} as the champion, until you delete that "
            "alias there."
        )
    return notes
