"""Decides which versions `gc` must keep. It reads and changes nothing."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import NamedTuple, TypeVar

from cupola.catalog.records import Version
from cupola.catalog.removed_heads import RemovedHead

T = TypeVar("T")


@dataclass(frozen=True)
class Retention:
    """Holds the rules for what to keep.

    Something may go only if every given rule lets it. With no rule, only what was removed goes.
    """

    newest: int | None = None
    age: timedelta | None = None

    def keeps(self, history: list[T], created: Callable[[T], datetime]) -> list[T]:
        """Return what to keep of a history, which is given oldest first."""
        if self == Retention():
            return history
        since = datetime.now(UTC) - (self.age or timedelta())
        young = [each for each in history if self.age and created(each) > since]
        return young + history[::-1][: self.newest or 0]


class HeadIds(NamedTuple):
    """Holds what one dataset or model points at on one branch."""

    version_id: int | None
    champion_id: int | None = None
    job_id: int | None = None


@dataclass(frozen=True)
class VersionGraph:
    """Lists every version, oldest first, and what refers to each by its id."""

    versions: Sequence[Version]
    heads: Sequence[HeadIds]
    parents: Mapping[int, int | None]
    job_inputs: Mapping[int | None, Sequence[int]] = field(default_factory=dict)
    removed: Sequence[RemovedHead] = ()


def needed_versions(
    graph: VersionGraph,
    retention: Retention,
    pins: Collection[tuple[str, int]] = (),
    in_use: Collection[int] = (),
) -> set[int]:
    """Return the ids of the versions whose files must stay."""
    heads, removed_up_to = list(graph.heads), {}
    for each in graph.removed:
        if retention.age and each.removed > datetime.now(UTC) - retention.age:
            heads.append(HeadIds(each.version_id, each.champion_id, each.job_id))
        else:
            removed_up_to[each.resource_id, each.branch] = each.version_id or 0
    histories = defaultdict(list)
    for version in graph.versions:
        if version.id > removed_up_to.get(place := (version.resource_id, version.branch), 0):
            histories[place].append(version)
    by_id = {version.id: version for version in graph.versions}

    needed: set[int | None] = {*in_use}
    for history in histories.values():
        kept = retention.keeps(history, lambda version: datetime.fromisoformat(version.created))
        needed.update(version.id for version in kept)
    needed.update(v.id for v in graph.versions if (v.alias, v.number) in pins)
    for head in heads:
        needed.update((head.version_id, head.champion_id))
        # What the last job read is what an incremental one goes on from, and has its pinned models.
        needed.update(graph.job_inputs.get(head.job_id, ()))
        if head.version_id:
            needed.update(graph.job_inputs.get(by_id[head.version_id].job_id, ()))

    # A model needs its training data, and an append the versions under it: always earlier ones.
    for version in reversed(graph.versions):
        if version.id in needed and not version.expired:
            if version.kind == "model":
                needed.update(graph.job_inputs.get(version.job_id, ()))
            if version.transaction != "SNAPSHOT":
                needed.add(graph.parents[version.id])
    return {
        version.id for version in graph.versions if version.id in needed and not version.expired
    }
