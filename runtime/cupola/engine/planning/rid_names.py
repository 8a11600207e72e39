"""Gives each dataset that has only a RID a label from the code."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import PurePath

from cupola.engine.planning.source_inputs import readings_of
from transforms.api import Transform

_SAYS_NOTHING = re.compile(
    r"(my_?)?(compute(_function)?|transform|main|run|out(put)?|in(put)?|source|src|raw|data"
    r"|dataset|df|rows|table|result)(_?(df|data|dataset))?_?\d*",
    re.IGNORECASE,
)


def rid_labels(transforms: Sequence[Transform]) -> dict[str, str]:
    """Label each RID: an output by its writer's file, and an input by its readers' parameter."""
    labels = {}
    for alias, readings in readings_of(transforms).items():
        if alias.startswith("ri."):
            counts = Counter(name for _, name in readings if _says_something(name))
            fallback = f"{min(_file_of(reader) for reader, _ in readings)}_input"
            labels[alias] = min(counts, key=lambda name: (-counts[name], name), default=fallback)
    writers_in = Counter(map(_file_of, transforms))
    for transform in transforms:
        file, function = _file_of(transform), transform.name.partition(":")[2]
        label = function if writers_in[file] > 1 and _says_something(function) else file
        for name, param in transform.outputs.items():
            if str(param.alias).startswith("ri."):
                has_own = len(transform.outputs) > 1 and _says_something(name)
                labels[str(param.alias)] = name if has_own else label
    return {rid: re.sub(r"[^\w-]", "_", label) for rid, label in labels.items()}


def _says_something(name: str) -> bool:
    return name.isidentifier() and len(name) > 1 and not _SAYS_NOTHING.fullmatch(name)


def _file_of(transform: Transform) -> str:
    """Return the stem of the file that declares a transform."""
    if file := getattr(transform, "source_file", None):
        return PurePath(file).stem
    return [transform.name, *transform.home_modules][-1].partition(":")[0].rpartition(".")[2]
