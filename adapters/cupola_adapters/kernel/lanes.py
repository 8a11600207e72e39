"""Turns every split into one test on one byte: `(byte & mask) > threshold` goes right.

A value is first replaced by its rank among its feature's cuts; missing has a rank of its own.
A lane maps each rank to a byte. A numeric lane serves up to 255 cuts that send missing the same
way. A categorical lane serves eight category sets, a bit each.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cupola_adapters.arrays import Ints
from cupola_adapters.kernel.forest import NEARLY_ZERO, Forest

_CUTS_PER_LANE = 255
SIGN = 0x80  # Processors compare bytes as signed, so maps and thresholds are shifted by this.
_MAX_MAP = 32 << 20


class TooLargeError(Exception):
    """Signals that the maps would be too large for the kernel to be worth using."""


@dataclass(frozen=True)
class FeatureLanes:
    """Holds one feature's cuts and lanes, and the byte test for each node that splits on it."""

    feature: int
    cuts: NDArray[Any]
    maps: NDArray[np.uint8]
    """Shape (lanes, ranks); the last rank is for missing."""
    nodes: Ints
    lane: Ints
    """For each of `nodes`, as are `mask` and `threshold`."""
    mask: Ints
    threshold: Ints

    @property
    def is_mapped(self) -> bool:
        """Tell whether some lane gives a value another byte than its rank."""
        return bool((self.maps[:, :-1] != np.arange(self.maps.shape[1] - 1) ^ SIGN).any())


def lanes_by_feature(forest: Forest, splits: Ints) -> Iterator[FeatureLanes]:
    """Yield each feature's lanes, with its numeric and categorical splits apart."""
    group = 2 * forest.feature[splits] + forest.is_categorical[splits]
    order = np.argsort(group, kind="stable")
    for nodes in np.split(splits[order], np.flatnonzero(np.diff(group[order])) + 1):
        if len(nodes):
            yield (_categorical if forest.is_categorical[nodes[0]] else _numeric)(forest, nodes)


def _numeric(forest: Forest, nodes: Ints) -> FeatureLanes:
    zero_is_missing = forest.zero_is_missing[nodes]
    around_zero = [-NEARLY_ZERO, np.nextafter(NEARLY_ZERO, 1)] if zero_is_missing.any() else []
    cuts = np.unique(np.append(forest.cut[nodes], np.array(around_zero, forest.cut.dtype)))
    chunk, threshold = np.divmod(np.searchsorted(cuts, forest.cut[nodes]), _CUTS_PER_LANE)
    kinds, lane = np.unique(
        4 * chunk + 2 * zero_is_missing + forest.missing_right[nodes], return_inverse=True
    )
    _check_size(len(kinds) * len(cuts))

    ranks = np.arange(len(cuts) + 2)
    maps = (ranks - _CUTS_PER_LANE * (kinds[:, None] // 4)).clip(0, 255).astype(np.uint8)
    maps[:, -1] = 255 * (kinds & 1)
    zero_lanes = kinds & 2 > 0
    maps[zero_lanes, np.searchsorted(cuts, 0, "right")] = maps[zero_lanes, -1]
    mask = np.full(len(nodes), 0xFF)
    feature = int(forest.feature[nodes[0]])
    return FeatureLanes(feature, cuts, maps ^ np.uint8(SIGN), nodes, lane, mask, threshold ^ SIGN)


def _categorical(forest: Forest, nodes: Ints) -> FeatureLanes:
    listed = forest.categories
    row_of = np.full(len(forest.left), -1)
    row_of[nodes] = np.arange(len(nodes))
    rows = row_of[listed.nodes]
    rows, codes = rows[rows >= 0], listed.codes[rows >= 0]
    known = np.unique(codes)
    edges = np.append(np.where(known == 0, listed.lowest_zero, known), known + 1)
    cuts = np.unique(edges.astype(forest.cut.dtype))
    _check_size(len(nodes) * len(cuts) // 8)

    goes_right = np.full((len(nodes), len(cuts) + 2), not listed.listed_go_right)
    goes_right[rows, np.searchsorted(cuts, codes, "right")] = listed.listed_go_right
    goes_right[:, -1] = forest.missing_right[nodes]
    packed = np.packbits(goes_right, axis=1)
    as_keys = packed.view(f"V{packed.shape[1]}").ravel()
    _, distinct, which = np.unique(as_keys, return_index=True, return_inverse=True)
    maps = np.packbits(goes_right[distinct], axis=0, bitorder="little")
    lane, bit = np.divmod(which, 8)
    threshold = np.where(bit == 7, 0xFF, 0)  # The sign bit is flipped, and 0 > -1.
    feature = int(forest.feature[nodes[0]])
    return FeatureLanes(feature, cuts, maps ^ np.uint8(SIGN), nodes, lane, 1 << bit, threshold)


def _check_size(map_bytes: int) -> None:
    if map_bytes > _MAX_MAP:
        raise TooLargeError
