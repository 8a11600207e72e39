"""Finds the version that a reference names, for the commands that only look."""

from pathlib import Path

from cupola.catalog.catalog import check_kind
from cupola.catalog.records import BRANCH, CHAMPION, Kind, Version
from cupola.catalog.removal import branches_with
from cupola.core.errors import NotFoundError, did_you_mean, listed
from cupola.project.linking import refresh_if_linked
from cupola.workspace import Workspace


def look_up(repo: Path, workspace: Workspace, reference: str, kind: Kind | None = None) -> Version:
    """Return what an alias, `ALIAS@N`, `MODEL@champion` or `ALIAS@BRANCH` names.

    A linked table's present state is recorded first, as for every other reader.
    """
    catalog, path_of = workspace.catalog, workspace.names.path_of
    alias, _, branch = reference.rpartition("@")
    is_branch = alias and not branch.isdecimal() and branch != CHAMPION
    if is_branch and not catalog.current(path_of(reference)):
        if note := empty_branch_note(workspace, branch):
            raise NotFoundError(note)
        workspace, reference = Workspace.of_repository(repo, [branch]), alias
    refresh_if_linked(repo, workspace, reference)
    version = workspace.find_version(reference)
    check_kind(version.alias, version.kind, kind or version.kind)
    return version


def empty_branch_note(workspace: Workspace, branch: str) -> str | None:
    """Say so if a branch has nothing of its own, as one that is misspelt has not."""
    if branch == BRANCH or branch in (known := {BRANCH, *branches_with(workspace.catalog)}):
        return None
    hint = did_you_mean(branch, known) or f" The branches are {listed(sorted(known))}."
    return f"Nothing is stored on the branch {branch!r}.{hint}"
