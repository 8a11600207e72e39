"""Lays a forest out as the arrays that the kernel reads. program.py says how they are used."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cupola_adapters.arrays import Ints
from cupola_adapters.kernel.forest import Forest
from cupola_adapters.kernel.rank_tables import RankTables, Records, lay_out_ranks, records

GROUP = 8
"""Trees whose leaves are added in one pass over the rows."""
LEAF_BIT = 1 << 31
"""Marks a walker's place as one in `leaf_values`, and not in `nodes`."""

TREE_FIELDS = (
    "first_step",
    "end_step",
    "first_exit",
    "output",
    "is_walked",
    "first_node",
    "first_leaf",
)
STEP_FIELDS = ("lane", "threshold", "mask", "low", "middle")
NODE_FIELDS = ("lane", "test", "left", "right")

_MAX_SWEPT_SPLITS = 255  # So that an exit's number fits a byte.
_LEAST_SWEPT_SHARE = 1 / 160  # Where fewer rows reach a split, walking them costs less.
_EVERY_BYTE = 0x01010101  # Repeating four bytes across a vector is a plain load; one is not.


@dataclass(frozen=True)
class Tables:
    """Holds the arrays that the kernel reads for one model."""

    ranks: RankTables
    trees: Records
    steps: Records
    exit_nodes: Records
    exit_values: NDArray[Any]
    nodes: Records
    leaf_values: NDArray[Any]
    is_masked: bool


def lay_out(forest: Forest, levels: Sequence[Ints]) -> Tables:
    """Build the kernel's tables from a forest and the levels that `Forest.levels` checked."""
    reachable = np.concatenate(levels)
    splits = reachable[forest.left[reachable] >= 0]
    ranks, (lane, mask, threshold) = lay_out_ranks(forest, splits)

    sweep = _Sweep(forest, levels)
    steps, exits, walked, leaves = sweep.steps, sweep.exits, sweep.walked, sweep.walked_leaves
    low, middle = sweep.low[steps], sweep.low[forest.right[steps]]
    splats = [_EVERY_BYTE * field for field in (threshold[steps], mask[steps], low, middle)]
    place = np.zeros(len(lane), np.int64)
    place[leaves] = LEAF_BIT + np.arange(len(leaves))
    place[walked] = len(NODE_FIELDS) * np.arange(len(walked))
    children = place[forest.left[walked]], place[forest.right[walked]]
    return Tables(
        ranks=ranks,
        trees=_grouped_trees(forest.outputs, sweep),
        steps=records(lane[steps], *splats),
        exit_nodes=records(place[exits]),
        exit_values=np.append(forest.value[exits], forest.value.dtype.type(0)),
        nodes=records(lane[walked], threshold[walked] + (mask[walked] << 8), *children),
        leaf_values=forest.value[leaves],
        is_masked=bool(forest.is_categorical[splits].any()),
    )


class _Sweep:
    """Finds the top of each tree, which is swept; for most trees, that is all of it.

    Its exits are numbered from the left, and a node's `low` is the first exit under it.
    """

    def __init__(self, forest: Forest, levels: Sequence[Ints]) -> None:
        left, right, count = forest.left, forest.right, len(forest.roots)
        tree = forest.trees_of_nodes(levels)
        splits_by_level = [level[left[level] >= 0] for level in levels]
        all_splits = np.concatenate(splits_by_level)
        self.is_walked = np.bincount(tree[all_splits], minlength=count) > _MAX_SWEPT_SPLITS
        is_swept = ~self.is_walked[tree]
        if self.is_walked.any():
            is_swept[_most_reached(forest, splits_by_level, tree)] = True
        self.walked = np.sort(all_splits[~is_swept[all_splits]])
        self.walked_leaves = np.flatnonzero((left < 0) & self.is_walked[tree])
        # These only guide prefetching, so it does no harm if a tree's nodes are not together.
        self.first_walked, self.first_walked_leaves = (
            np.searchsorted(tree[nodes], np.arange(count))
            for nodes in (self.walked, self.walked_leaves)
        )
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


def _most_reached(forest: Forest, splits_by_level: Sequence[Ints], tree: Ints) -> Ints:
    """Choose the splits to sweep by their cover. Each one's parent is chosen too."""
    share = np.ones(len(tree))
    for splits in splits_by_level:
        for child in (forest.left[splits], forest.right[splits]):
            with np.errstate(all="ignore"):
                share[child] = share[splits] * (forest.cover[child] / forest.cover[splits]).clip(
                    0, 1
                )
    splits = np.concatenate(splits_by_level)
    splits = splits[share[splits] >= _LEAST_SWEPT_SHARE]
    splits = splits[np.lexsort([-share[splits], tree[splits]])]  # Of equals, parents stay first.
    rank = np.arange(len(splits)) - np.searchsorted(tree[splits], tree[splits])
    chosen: Ints = splits[rank < _MAX_SWEPT_SPLITS]
    return chosen


def _grouped_trees(outputs: Ints, sweep: _Sweep) -> Records:
    """List each margin's trees in order, padded to whole groups with trees that add zero."""
    first_steps = sweep.first_exits - np.arange(len(outputs))
    end_steps = first_steps + sweep.widths - 1
    walking = sweep.is_walked, sweep.first_walked, sweep.first_walked_leaves
    trees = records(first_steps, end_steps, sweep.first_exits, outputs, *walking)
    parts = []
    for output in np.unique(outputs):
        own = trees[outputs == output]
        filler = np.array([0, 0, len(sweep.exits), output, 0, 0, 0], np.uint32)
        parts += [own, np.tile(filler, (-len(own) % GROUP, 1))]
    return np.concatenate(parts)
