"""Lays a forest out as the arrays that the kernel reads. program.py says how they are used."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cupola_adapters.arrays import Ints
from cupola_adapters.kernel.forest import Forest
from cupola_adapters.kernel.lanes import lanes_by_feature

BLOCK = 256
"""Rows that are scored together. A row's place in its block must fit a byte."""
GROUP = 8
"""Trees whose leaves are added in one pass over the rows."""
FAN = 16
"""Cuts that a value is compared with at once."""

SOURCE_FIELDS = ("feature", "cuts", "levels", "ranks", "maps", "first_lane", "end_lane")
TREE_FIELDS = ("first_step", "end_step", "first_exit", "is_walked", "output")
STEP_FIELDS = ("lane", "threshold", "mask", "low", "middle")
NODE_FIELDS = ("lane", "test", "left", "right")

_MAX_SWEPT_SPLITS = 255  # So that an exit's number fits a byte.
_SWEPT_LEVELS_OF_A_LARGE_TREE = 6
_EVERY_BYTE = 0x01010101  # Repeating four bytes across a vector is a plain load; one is not.

Records = NDArray[np.uint32]


@dataclass(frozen=True)
class Tables:
    """Holds the arrays that the kernel reads for one model."""

    sources: Records
    cuts: NDArray[Any]
    maps: NDArray[np.uint8]
    trees: Records
    steps: Records
    exit_nodes: Records
    exit_values: NDArray[Any]
    nodes: Records
    node_values: NDArray[Any]
    lane_count: int
    is_masked: bool


def lay_out(forest: Forest, levels: Sequence[Ints]) -> Tables:
    """Build the kernel's tables from a forest and the levels that `Forest.levels` checked."""
    reachable = np.concatenate(levels)
    features = list(lanes_by_feature(forest, reachable[forest.left[reachable] >= 0]))
    lane, mask, threshold = np.zeros((3, len(forest.left)), np.int64)
    sources, searches = [], [np.empty(0, forest.cut.dtype)]
    lanes, cuts, maps = 1, 0, 0  # Lane 0 marks a leaf.
    for found in features:
        lane[found.nodes] = (lanes + found.lane) * BLOCK
        mask[found.nodes], threshold[found.nodes] = found.mask, found.threshold
        depth, search = _search_tree(found.cuts)
        count, ranks = found.maps.shape
        sources.append((found.feature, cuts, depth, ranks, maps, lanes, lanes + count))
        searches.append(search)
        lanes, cuts, maps = lanes + count, cuts + len(search), maps + found.maps.size

    sweep = _Sweep(forest, levels)
    steps, exits = sweep.steps, sweep.exits
    low, middle = sweep.low[steps], sweep.low[forest.right[steps]]
    splats = [_EVERY_BYTE * field for field in (threshold[steps], mask[steps], low, middle)]
    walked = np.arange(len(lane) if sweep.is_walked.any() else 0)
    children = [
        len(NODE_FIELDS) * np.where(forest.left < 0, np.arange(len(lane)), child)[walked]
        for child in (forest.left, forest.right)
    ]
    return Tables(
        sources=np.array(sources, np.uint32),
        cuts=np.concatenate(searches),
        maps=np.concatenate([np.empty(0, np.uint8), *(found.maps.ravel() for found in features)]),
        trees=_grouped_trees(forest.outputs, sweep),
        steps=_records(lane[steps], *splats),
        exit_nodes=_records(len(NODE_FIELDS) * exits),
        exit_values=np.append(forest.value[exits], forest.value.dtype.type(0)),
        nodes=_records(lane[walked], (threshold + (mask << 8))[walked], *children),
        node_values=forest.value[walked],
        lane_count=lanes,
        is_masked=bool(forest.is_categorical[steps].any()),
    )


class _Sweep:
    """Finds the top of each tree, which is swept; for most trees, that is all of it.

    Its exits are numbered from the left, and a node's `low` is the first exit under it.
    """

    def __init__(self, forest: Forest, levels: Sequence[Ints]) -> None:
        left, right, count = forest.left, forest.right, len(forest.roots)
        tree, depth = np.zeros((2, len(left)), np.int64)
        tree[forest.roots] = np.arange(count)
        splits_by_level = [level[left[level] >= 0] for level in levels]
        for number, splits in enumerate(splits_by_level):
            for child in (left[splits], right[splits]):
                tree[child], depth[child] = tree[splits], number + 1
        sizes = np.bincount(tree[np.concatenate(splits_by_level)], minlength=count)
        self.is_walked = sizes > _MAX_SWEPT_SPLITS
        is_swept = ~self.is_walked[tree] | (depth < _SWEPT_LEVELS_OF_A_LARGE_TREE)
        swept_by_level = [splits[is_swept[splits]] for splits in splits_by_level]

        width, self.low = np.ones(len(left), np.int64), np.zeros(len(left), np.int64)
        for splits in reversed(swept_by_level):
            width[splits] = width[left[splits]] + width[right[splits]]
        for splits in swept_by_level:
            self.low[left[splits]] = self.low[splits]
            self.low[right[splits]] = self.low[splits] + width[left[splits]]

        swept = np.concatenate(swept_by_level)
        self.steps = swept[np.argsort(tree[swept], kind="stable")]  # Parents before children.
        self.widths = width[forest.roots]
        self.first_exits = self.widths.cumsum() - self.widths
        reached = np.concatenate([forest.roots, left[swept], right[swept]])
        exits = reached[width[reached] == 1]
        self.exits = exits[np.argsort(self.first_exits[tree[exits]] + self.low[exits])]


def _grouped_trees(outputs: Ints, sweep: _Sweep) -> Records:
    """List each margin's trees in order, padded to whole groups with trees that add zero."""
    first_steps = sweep.first_exits - np.arange(len(outputs))
    end_steps = first_steps + sweep.widths - 1
    trees = _records(first_steps, end_steps, sweep.first_exits, sweep.is_walked, outputs)
    parts = []
    for output in np.unique(outputs):
        own = trees[outputs == output]
        filler = np.array([0, 0, len(sweep.exits), 0, output], np.uint32)
        parts += [own, np.tile(filler, (-len(own) % GROUP, 1))]
    return np.concatenate(parts)


def _search_tree(cuts: NDArray[Any]) -> tuple[int, NDArray[Any]]:
    """Arrange sorted cuts as a tree of FAN keys a node, and return its depth and keys by level.

    It is padded with NaN, which ranks above every value.
    """
    depth = 1
    while (FAN + 1) ** depth <= len(cuts):
        depth += 1
    padded = np.full((FAN + 1) ** depth, np.nan, cuts.dtype)
    padded[: len(cuts)] = cuts
    strides = [(FAN + 1) ** level for level in reversed(range(depth))]
    keys = [
        padded[stride - 1 :: stride].reshape(-1, FAN + 1)[:, :FAN].ravel() for stride in strides
    ]
    return depth, np.concatenate(keys)


def _records(*fields: NDArray[Any]) -> Records:
    return np.column_stack(fields).astype(np.uint32)
