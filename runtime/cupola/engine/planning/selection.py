"""Finds the transforms that a build's targets name."""

import os
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from cupola.core.errors import NotFoundError, did_you_mean, listed
from transforms.api import Transform

Edges = Mapping[Transform, Sequence[Transform]]

SOURCE_SUFFIXES = (".py", ".sql")


def selected_by(
    targets: Sequence[str], upstream: Edges, path_of: Callable[[str], str]
) -> set[Transform]:
    """Return the transforms that the targets select.

    A target is an output, a transform's name with or without its module, a glob of them, or the
    path of a source file.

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
        found, reading = _matching(name, makers, readers if down else {})
        if not found and not reading and name.endswith(SOURCE_SUFFIXES) and name not in readers:
            found = _declared_in(name, upstream)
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


def with_absolute_files(targets: Sequence[str]) -> list[str]:
    """Make absolute each target that names a source file from the current folder.

    A plan runs in the repository's root, and looks there for any other relative path.
    """

    def anchored(target: str) -> str:
        name = target.removeprefix("+").removesuffix("+")
        is_file = name.endswith(SOURCE_SUFFIXES) and os.path.isfile(name)  # noqa: PTH113
        return target.replace(name, str(Path(name).resolve()), 1) if is_file else target

    return list(map(anchored, targets))


def source_files(transform: Transform) -> set[Path]:
    """Return the files that define a transform: its function's, and any that calls its factory."""
    if file := getattr(transform, "source_file", None):
        return {Path(file).resolve()}
    files = (getattr(sys.modules.get(name), "__file__", None) for name in transform.home_modules)
    return {Path(file).resolve() for file in files if file}


def _declared_in(name: str, transforms: Iterable[Transform]) -> set[Transform]:
    by_file = defaultdict[Path, set[Transform]](set)
    for transform in transforms:
        for file in source_files(transform):
            by_file[file].add(transform)
    if found := by_file.get(Path(name).resolve()):
        return found
    if os.path.isfile(name):  # noqa: PTH113 - unlike Path's, it takes a name of any length
        raise NotFoundError(
            f"{name} has no transform of this repository's pipeline. `cupola check` lists them."
        )
    known = sorted(os.path.relpath(file) for file in by_file)
    namesakes = [file for file in known if Path(file).name == Path(name).name]
    hint = f" Did you mean {listed(namesakes)}?" if namesakes else did_you_mean(name, known)
    raise NotFoundError(f"There is no file {name}, and no transform builds it.{hint}")


def _matching(pattern: str, *indexes: Mapping[str, set[Transform]]) -> list[set[Transform]]:
    """Return what a name or glob matches in each index.

    Foundry's project names often hold brackets, so they are a class of characters only if no name
    has them as they are written.
    """
    names = {name for index in indexes for name in index}
    literal_brackets = pattern.replace("[", "[[]")
    matches = (
        names & {pattern}
        or {name for name in names if fnmatchcase(name, literal_brackets)}
        or {name for name in names if fnmatchcase(name, pattern)}
    )
    return [{each for name in matches for each in index.get(name, ())} for index in indexes]
