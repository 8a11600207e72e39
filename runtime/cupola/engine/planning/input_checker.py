"""Compares the inputs and outputs that transforms declare with what the workspace holds."""

import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from cupola.catalog.records import CHAMPION, Head, Kind
from cupola.core.errors import CupolaError
from cupola.engine.planning.obstacles import Obstacles
from cupola.engine.planning.source_inputs import Reading, SourceInput, describe_input, readings_of
from cupola.workspace import Workspace
from transforms.api import Param, Transform


class InputChecker:
    """Finds missing inputs, and the inputs and outputs that cannot be what they are declared as."""

    def __init__(
        self,
        workspace: Workspace,
        heads: Mapping[str, Head],
        writers: Mapping[str, Transform],
        linked: Collection[str],
        is_all_loaded: bool,
    ) -> None:
        self._is_all_loaded = is_all_loaded
        self._catalog, self._names = workspace.catalog, workspace.names
        self._heads, self._writers, self._linked = heads, writers, linked
        outputs = (param for each in writers.values() for param in each.outputs.values())
        self._kinds: dict[str, Kind] = {str(param.alias): param.kind for param in outputs}
        self._kinds |= dict.fromkeys(linked, "dataset")
        self._kinds |= {alias: head.kind for alias, head in heads.items()}
        for name, rid in self._names.chosen.items():
            if name in heads:
                raise CupolaError(
                    f"cupola.toml gives {rid} the name {name}, under which the workspace has data "
                    "of its own. Choose another name."
                )

    def sources(self, transforms: Sequence[Transform]) -> list[SourceInput]:
        """Describe each input of these transforms that none builds, sorted by alias."""
        readings = sorted(readings_of(transforms).items())
        return [self._describe(each) for alias, each in readings if alias not in self._writers]

    def obstacles(self, transforms: Sequence[Transform]) -> dict[Transform, Obstacles]:
        """Return what each of these transforms lacks, or has wrong."""
        readings = readings_of(transforms).items()
        missing = {alias: self._describe(each) for alias, each in readings if self._lacks(each)}
        found = {}
        for transform in transforms:
            lacking = (
                missing[str(p.alias)] for p in transform.inputs.values() if self._is_missing(p)
            )
            problems = self._problems(transform)
            found[transform] = Obstacles((), tuple(dict.fromkeys(lacking)), tuple(problems))
        return found

    def _describe(self, readings: Sequence[Reading]) -> SourceInput:
        is_missing = self._lacks(readings)
        found = describe_input(readings, self._names, is_missing, self._kinds if is_missing else ())
        return replace(found, may_have_writer=not self._is_all_loaded)

    def _lacks(self, readings: Sequence[Reading]) -> bool:
        return any(self._is_missing(reader.inputs[name]) for reader, name in readings)

    def _is_missing(self, param: Param) -> bool:
        is_known = param.alias in self._kinds or param.rid in self._heads
        return not is_known and not self._reads_another_branch(param)

    def _reads_another_branch(self, param: Param) -> bool:
        return bool(param.branch) and param.branch != self._catalog.branches[0]

    def _problems(self, transform: Transform) -> Iterator[str]:
        for param in [*transform.inputs.values(), *transform.outputs.values()]:
            alias = str(param.alias)
            if isinstance(param.version, str) and param.version != CHAMPION:
                yield (
                    f"{transform.name} pins {alias} to {param.version!r}, which is Foundry's name "
                    "for a version. Use a number from `cupola log`, or 'champion'."
                )
            elif param.is_output and alias in self._linked:
                yield (
                    f"{transform.name} writes {alias}, which is linked as an input. Link it with "
                    "--publish, or unlink it."
                )
            elif alias not in self._heads and param.rid in self._heads:
                yield (
                    f"transforms-shrinkwrap.yml now calls {param.rid} {alias}, and the workspace "
                    "has its data under the RID. To go on with that data, put "
                    f'{json.dumps(alias, ensure_ascii=False)} = "{param.rid}" under [names] in '
                    "cupola.toml."
                )
            elif self._reads_another_branch(param):
                branch = self._catalog.on_branch(param.branch)
                if alias not in self._writers and not branch.current(alias):
                    yield f"{transform.name} reads {alias}, which {param.branch} lacks."
            elif (kind := self._kinds.get(alias, param.kind)) != param.kind:
                yield f"{transform.name} has {param!r}, but that path is a {kind}."
