"""Represents the trees of either library as flat arrays over all their nodes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cupola.core.errors import CupolaError
from cupola_adapters.arrays import Ints, Mask

# LightGBM reads anything this close to zero as zero.
NEARLY_ZERO = float(np.float32(1e-35))


@dataclass(frozen=True)
class CategorySplits:
    """Holds pairs of a node and a category code that the node lists."""

    nodes: Ints
    codes: Ints
    listed_go_right: bool
    lowest_zero: float
    """The smallest value that is read as code 0."""


@dataclass(frozen=True)
class Forest:
    """Holds a model's trees. `roots` and `outputs` are by tree, and the other arrays by node."""

    roots: Ints
    outputs: Ints
    """The margin that each tree adds to."""
    left: Ints
    """Negative at a leaf."""
    right: Ints
    feature: Ints
    cut: NDArray[Any]
    """A value at or above it goes right."""
    value: NDArray[Any]
    cover: NDArray[np.float64]
    """How much of the training data reached it, as the library's SHAP values weigh it."""
    missing_right: Mask
    zero_is_missing: Mask
    is_categorical: Mask
    categories: CategorySplits
    averaged_over: int = 1
    """A random forest's rounds, by which its contributions are divided."""

    def levels(self, features: int, margins: int) -> list[Ints]:
        """Return the nodes at each depth, or raise if the trees are not valid.

        The kernel trusts its tables, so every index is checked here.
        """
        size = len(self.left)
        per_node = [self.right, self.feature, self.cut, self.value, self.cover, self.missing_right]
        _require(
            all(len(a) == size for a in [*per_node, self.zero_is_missing, self.is_categorical])
        )
        _require(len(self.outputs) == len(self.roots) and _within(self.outputs, margins))
        listed = self.categories
        _require(len(listed.nodes) == len(listed.codes) and _within(listed.nodes, size))
        _require(_within(listed.codes, 2**31))

        levels: list[Ints] = []
        level, seen = self.roots, 0
        while len(level):
            seen += len(level)
            _require(seen <= size and _within(level, size))
            levels.append(level)
            splits = level[self.left[level] >= 0]
            _require(_within(self.feature[splits], features))
            level = np.concatenate([self.left[splits], self.right[splits]])
        _require(not levels or np.bincount(np.concatenate(levels)).max() == 1)
        return levels

    def trees_of_nodes(self, levels: Sequence[Ints]) -> Ints:
        """Return the number of each node's tree."""
        tree = np.zeros(len(self.left), np.int64)
        tree[self.roots] = np.arange(len(self.roots))
        for level in levels:
            splits = level[self.left[level] >= 0]
            tree[self.left[splits]] = tree[self.right[splits]] = tree[splits]
        return tree


def damaged() -> CupolaError:
    """Return the error for a model file whose trees are not valid."""
    return CupolaError(
        "The model file is damaged: its trees are not valid. Train or save it again."
    )


def _require(condition: bool) -> None:
    if not condition:
        raise damaged()


def _within(indices: Ints, size: int) -> bool:
    return not len(indices) or bool(indices.min() >= 0 and indices.max() < size)
