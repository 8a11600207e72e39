"""Lays out the arrays with which the kernel turns values into the bytes of their lanes."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cupola_adapters.arrays import Ints
from cupola_adapters.kernel.forest import Forest
from cupola_adapters.kernel.lanes import lanes_by_feature

BLOCK = 256
"""Rows that are scored together. A row's place in its block must fit a byte."""
FAN = 16
"""Cuts that a value is compared with at once."""

SOURCE_FIELDS = (
    *("feature", "cuts", "root_cuts", "levels", "ranks"),
    *("maps", "is_mapped", "first_lane", "end_lane"),
)

_MAX_ROOT_CUTS = 48  # Up to here, comparing with each cut in turn is quicker than another level.

Records = NDArray[np.uint32]


@dataclass(frozen=True)
class RankTables:
    """Holds each feature's cuts, and the maps from ranks among them to bytes."""

    sources: Records
    cuts: NDArray[Any]
    maps: NDArray[np.uint8]
    lane_count: int


class SplitTests(NamedTuple):
    """Gives, by node, where its lane starts and how the lane's byte is tested."""

    lane: Ints
    mask: Ints
    threshold: Ints


def lay_out_ranks(forest: Forest, splits: Ints) -> tuple[RankTables, SplitTests]:
    """Build the tables that these splits need, and the splits' tests."""
    features = list(lanes_by_feature(forest, splits))
    tests = SplitTests(*np.zeros((3, len(forest.left)), np.int64))
    sources, searches = [], [np.empty(0, forest.cut.dtype)]
    lanes = cuts = maps = 0
    for found in features:
        tests.lane[found.nodes] = (lanes + found.lane) * BLOCK
        tests.mask[found.nodes], tests.threshold[found.nodes] = found.mask, found.threshold
        levels = _search_tree(found.cuts)
        count, ranks = found.maps.shape
        search = cuts, len(levels[0]), len(levels), ranks
        sources.append((found.feature, *search, maps, found.is_mapped, lanes, lanes + count))
        searches += levels
        lanes, cuts, maps = lanes + count, cuts + sum(map(len, levels)), maps + found.maps.size
    all_maps = [np.empty(0, np.uint8), *(found.maps.ravel() for found in features)]
    joined = np.concatenate(searches), np.concatenate(all_maps)
    return RankTables(np.array(sources, np.uint32), *joined, lanes), tests


def records(*fields: NDArray[Any]) -> Records:
    """Join arrays as the fields of records."""
    return np.column_stack(fields).astype(np.uint32)


def _search_tree(cuts: NDArray[Any]) -> list[NDArray[Any]]:
    """Arrange sorted cuts as the levels of a tree that has FAN keys in each node below its root.

    It is padded with NaN, which ranks above every value.
    """
    strides = [1]
    while len(cuts) // strides[0] > _MAX_ROOT_CUTS:
        strides.insert(0, strides[0] * (FAN + 1))
    widest, *others = strides
    padded = np.full((len(cuts) // widest + 1) * widest, np.nan, cuts.dtype)
    padded[: len(cuts)] = cuts
    below = [padded[s - 1 :: s].reshape(-1, FAN + 1)[:, :FAN].ravel() for s in others]
    return [cuts[widest - 1 :: widest], *below]
