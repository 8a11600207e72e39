"""Finds the transforms that a build's targets name."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from fnmatch import fnmatchcase

from cupola.core.errors import NotFoundError, did_you_mean
from transforms.api import Transform

Edges = Mapping[Transform, Sequence[Transform]]


def selected_by(
    targets: Sequence[str], upstream: Edges, path_of: Callable[[str], str]
) -> set[Transform]:
    """Return the transforms that the targets select.

    A target is an output, a transform's name with or without its module, or a glob of them.

    `+x` adds all that is upstream of it, and `x+` all that is downstream; there x may be an input.
    """
    makers, readers = defaultdict[str, set[Transform]](set), defaultdict[str, set[Transform]](set)
    downstream: dict[Transform, list[Transform]] = {transform: [] for transform in upstream}
    for transform, sources in upstream.items():
        outputs = [str(param.alias) for param in transform.outputs.values()]
        for name in (*outputs, transform.name, transform.name.rpartition(":")[2]):
            makers[name].add(transform)
        for param in transform.inputs.values():
            readers[str(param.alias)].add(transform)
        for source in sources:
            downstream[source].append(transform)

    chosen: set[Transform] = set()
    for target in targets:
        is_literal = target in makers  # A path may itself hold a plus or a bracket.
        up, down = (not is_literal and end == "+" for end in (target[:1], target[-1:]))
        name = path_of(target[1 if up else 0 : -1 if down else None])
        found, reading = _matching(name, makers), _matching(name, readers) if down else set()
        if not found and not reading:
            hint = f" To build all that reads it, use '{name}+'." if name in readers else ""
            raise NotFoundError(
                f"No transform builds {name!r}."
                + (hint or did_you_mean(name, makers) or " `cupola check` lists the outputs.")
            )
        chosen |= found | reachable(found if up else (), upstream)
        # Of a transform with several outputs, only the named one's readers follow.
        chosen |= reachable((reading or found) if down else (), downstream)
    return chosen


def reachable(start: Iterable[Transform], edges: Edges) -> set[Transform]:
    """Return these transforms and all that the edges lead to from them."""
    seen = set(start)
    waiting = list(seen)
    while waiting:
        new = set(edges[waiting.pop()]) - seen
        seen |= new
        waiting += new
    return seen


def _matching(pattern: str, by_name: Mapping[str, set[Transform]]) -> set[Transform]:
    names = [pattern] if pattern in by_name else [n for n in by_name if fnmatchcase(n, pattern)]
    return {transform for name in names for transform in by_name[name]}
