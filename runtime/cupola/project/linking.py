"""Makes and removes links, and keeps the commands other than `build` in step with them."""

from collections.abc import Callable
from pathlib import Path

from cupola.catalog.records import BRANCH
from cupola.core.errors import CupolaError, NotFoundError, did_you_mean
from cupola.engine.discovery.repository import Repository
from cupola.engine.execution.linked_tables import links_of
from cupola.links.settings import Link, check_destinations_apart, delete_link, store_link
from cupola.project.results import LinkResult
from cupola.workspace import Workspace


def links(repo: Path, workspace: Workspace) -> dict[str, Link]:
    """Return every link by its alias."""
    return links_of(Repository(repo), workspace)


def add(
    repo: Path, workspace: Workspace, link: Link, find_writer: Callable[[], str | None]
) -> LinkResult:
    """Store a link whose table can be used, and record or publish its first version."""
    from cupola.links.inputs import refresh
    from cupola.links.publishing import check_destination, publish

    known = links(repo, workspace)
    _check_not_in_toml(known.get(link.alias))
    if workspace.catalog.branches[0] != BRANCH:
        raise CupolaError("A link holds for every branch, so make it from master.")
    head = workspace.catalog.heads([link.alias]).get(link.alias)
    check_destinations_apart(known | {link.alias: link})
    if link.publish:
        if link.alias in known and not known[link.alias].publish:
            raise CupolaError(f"{link.alias} is linked as an input. Unlink it first.")
        check_destination(workspace, link)
        store_link(workspace, link)
        written = publish(workspace, link) if head and head.version else None
        version = workspace.catalog.current(link.alias)
        return LinkResult(link, version, written and f"published {written}", [])
    if head and head.job_id and (writer := find_writer()):
        raise CupolaError(
            f"{writer} writes {link.alias}, so it cannot be read from a table. To copy it to "
            "the table, link it with --publish."
        )
    done = refresh(workspace, link)
    store_link(workspace, link)
    return LinkResult(link, done.version, done.change, list(done.notes))


def remove(repo: Path, workspace: Workspace, alias: str) -> Link:
    """Delete an alias's stored link, and return it."""
    known, alias = links(repo, workspace), workspace.names.path_of(alias)
    if alias not in known:
        hint = did_you_mean(alias, known) or " `cupola link` lists the links."
        raise NotFoundError(f"{alias} is not linked.{hint}")
    _check_not_in_toml(known[alias])
    delete_link(workspace, alias)
    return known[alias]


def refresh_if_linked(repo: Path, workspace: Workspace, reference: object) -> None:
    """Record a linked table's present version, if a command is about to read its alias."""
    if link := _input_link(repo, workspace, reference):
        from cupola.links.inputs import refresh

        refresh(workspace, link)


def check_not_linked(repo: Path, workspace: Workspace, reference: object) -> None:
    """Refuse to write what the next build would replace. A branch may have rows of its own."""
    if workspace.catalog.branches[0] == BRANCH and (
        link := _input_link(repo, workspace, reference)
    ):
        raise CupolaError(
            f"{link.alias} is read from {link.uri}. Change that table, use a branch, or unlink it."
        )


def _input_link(repo: Path, workspace: Workspace, reference: object) -> Link | None:
    if not isinstance(reference, str):
        return None
    link = links(repo, workspace).get(workspace.names.path_of(reference))
    return link if link and not link.publish else None


def _check_not_in_toml(link: Link | None) -> None:
    if link and link.is_in_toml:
        raise CupolaError(f"cupola.toml has the link of {link.alias}. Change it there.")
