"""Lays a forest out as the arrays that the SHAP kernel reads. shap_program.py explains them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cupola_adapters.arrays import Floats, Ints
from cupola_adapters.kernel.forest import Forest
from cupola_adapters.kernel.rank_tables import BLOCK, RankTables, Records, lay_out_ranks, records

TREE_FIELDS = ("first_visit", "end_visit", "first_point", "end_point")
SPLIT_FIELDS = ("feature", "lane", "mask", "threshold", "slot", "children", "earlier")
"""A slot holds a block's values for one node. Nodes of one depth and side take turns in it."""
SHARE_FIELDS = ("earlier", "left", "right", "left_value", "right_value")
POINT_FIELDS = ("weight", "u", "rest", "failing")


@dataclass(frozen=True)
class ShapTables:
    """Holds the arrays that the SHAP kernel reads for one model."""

    ranks: RankTables
    trees: Records
    """In the order of the margins that they add to."""
    visits: Records
    """Twice a split's number to enter it, and one more to leave it."""
    splits: Records
    shares: Floats
    points: Floats
    slot_count: int
    first_trees: Ints
    """Each margin's first tree, and then the number of trees."""
    means: Floats
    """What each margin's trees add up to on average, by their cover."""


def lay_out_shap(forest: Forest, levels: Sequence[Ints], margins: int) -> ShapTables | None:
    """Build the tables from the checked levels, or return None if a split has no cover."""
    by_level = [level[forest.left[level] >= 0] for level in levels]
    splits, left, right = np.concatenate(by_level), forest.left, forest.right
    if not ((forest.cover[splits] > 0).all() and np.isfinite(forest.cover).all()):
        return None
    ranks, tests = lay_out_ranks(forest, splits)
    paths, tree = _Paths(forest, by_level), forest.trees_of_nodes(levels)

    visits, first_visits, end_visits = _depth_first(forest, by_level)
    # n points are exact up to degree 2n - 1, and a path of k features has degree k - 1.
    point_counts = np.zeros(len(forest.roots), np.int64)
    np.maximum.at(point_counts, tree[splits], (paths.features[left[splits]] + 1) // 2)
    first_points = point_counts * (point_counts - 1) // 2
    order = np.argsort(forest.outputs, kind="stable")

    nodes = np.concatenate(levels)
    leaves = nodes[left[nodes] < 0]
    value = np.where(left < 0, forest.value / forest.averaged_over, 1)
    weighted = value[leaves] * paths.reaching[leaves]
    earlier, children = paths.earlier[splits], (left[splits], right[splits])
    return ShapTables(
        ranks=ranks,
        trees=records(first_visits, end_visits, first_points, first_points + point_counts)[order],
        visits=visits.astype(np.uint32),
        splits=records(
            forest.feature[splits],
            *(test[splits] for test in tests),
            *(BLOCK * paths.slot[node] for node in (splits, children[0], earlier)),
        ),
        shares=np.column_stack(
            [
                paths.passing[earlier],
                *(paths.share[child] for child in children),
                *(value[child] for child in children),
            ]
        ),
        points=_points(int(point_counts.max())),
        slot_count=2 * len(levels),
        first_trees=np.searchsorted(forest.outputs[order], np.arange(margins + 1)),
        means=np.bincount(forest.outputs[tree[leaves]], weighted, margins).astype(np.float64),
    )


class _Paths:
    """Describes, for each node, the path from its root.

    Attributes:
        share: The node's share of its parent's cover.
        passing: The product of those shares, over the path's splits on the parent's feature.
        reaching: Their product over the whole path.
        features: How many features the path splits on.
        earlier: For a split, the child of the nearest split above on its feature, or else its root.
    """

    def __init__(self, forest: Forest, by_level: Sequence[Ints]) -> None:
        size = len(forest.left)
        self.share, self.passing, self.reaching = np.ones((3, size))
        self.slot, self.features, self.earlier = np.zeros((3, size), np.int64)
        parent = np.arange(size)
        for depth, splits in enumerate(by_level):
            earlier, feature = splits, forest.feature[splits]
            for _ in range(depth):
                above = parent[earlier]
                earlier = np.where(forest.feature[above] == feature, earlier, above)
            self.earlier[splits] = earlier
            for side, child in enumerate((forest.left[splits], forest.right[splits])):
                parent[child], self.slot[child] = splits, 2 * depth + 1 + side
                self.share[child] = forest.cover[child] / forest.cover[splits]
                self.passing[child] = self.passing[earlier] * self.share[child]
                self.reaching[child] = self.reaching[splits] * self.share[child]
                self.features[child] = self.features[splits] + (parent[earlier] == earlier)


def _depth_first(forest: Forest, by_level: Sequence[Ints]) -> tuple[Ints, Ints, Ints]:
    """Return the visits of all trees, and where each tree's begin and end."""
    left, right = forest.left, forest.right
    length, start = np.zeros((2, len(left)), np.int64)
    for splits in reversed(by_level):
        length[splits] = 2 + length[left[splits]] + length[right[splits]]
    ends = length[forest.roots].cumsum()
    start[forest.roots] = ends - length[forest.roots]
    for splits in by_level:
        start[left[splits]] = start[splits] + 1
        start[right[splits]] = start[splits] + 1 + length[left[splits]]
    splits = np.concatenate(by_level)
    visits, numbers = np.empty(2 * len(splits), np.int64), 2 * np.arange(len(splits))
    visits[start[splits]], visits[start[splits] + length[splits] - 1] = numbers, numbers + 1
    return visits, start[forest.roots], ends


def _points(most: int) -> Floats:
    """Return the Gauss-Legendre rules on 0 to 1 that have one point, two, and so on."""
    rules = [np.polynomial.legendre.leggauss(count) for count in range(1, most + 2)]
    places, weights = np.concatenate(rules, axis=1)
    u = (places + 1) / 2
    return np.column_stack([weights / 2, u, 1 - u, -1 / (1 - u)])
