"""Fills missing values for XGBoost's training, and restores a model that takes NaN.

One NaN moves XGBoost to its sparse layout, where boosting takes about twice as long. So missing
values get a stand-in that has a bin of its own, and afterwards each split sends NaN where it sent
the stand-in. It is a new category, or lies at the median if the gaps look like chance. Otherwise
the feature is given twice, with the stand-in lowest and highest, which offers XGBoost's own splits.
"""

import json
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from xgboost import collective

from cupola.ml.learners.base import Params, Table
from cupola.ml.learners.informative_missing import may_be_informative
from cupola_adapters.arrays import Floats, Ints, Mask

Filling = Literal["none", "stand-ins", "copies"]
"""The most that a fit's params allow."""

MIN_VALUES = 1_000_000
MIN_ROWS = 20_000
"""On a smaller table there is little to gain, and too little to tell chance by."""
_MAX_VALUES_SAMPLED = 1 << 22
_MIN_BINS = 16
_BEYOND_ALL_VALUES = 1.5e38  # Training clips values at 1e38, and XGBoost doubles the largest.
_SPARSE_COST = 2.2  # Of a value in the sparse layout, in dense values.


@dataclass(frozen=True)
class DenseLayout:
    """Lists the columns of a dense matrix: each feature, and then the second copies of some."""

    features: Ints
    stand_ins: Floats
    """NaN for a feature that has no missing value in training."""
    bin_starts: Floats
    """Has the same columns, padded with NaN. They are so few that XGBoost cuts at each."""

    def filled(self, matrix: Floats) -> Floats:
        """Return rows of features as rows of these columns."""
        is_wider = len(self.features) > matrix.shape[1]
        dense = matrix.take(self.features, axis=1) if is_wider else matrix.copy()
        gaps = np.flatnonzero(np.isnan(dense))
        dense.ravel()[gaps] = self.stand_ins[gaps % len(self.features)]
        return dense

    def restore(self, booster: Any) -> None:
        """Make a booster of these columns one of the features, which takes NaN for missing."""
        document = json.loads(booster.save_raw("json"))
        learner, width = document["learner"], int(self.features.max()) + 1
        learner["learner_model_param"]["num_feature"] = str(width)
        del learner["feature_types"][width:]
        trees = learner["gradient_booster"]
        for tree in trees.get("gbtree", trees)["model"]["trees"]:
            tree["tree_param"]["num_feature"] = str(width)
            self._restore_tree(tree)
        booster.load_model(bytearray(json.dumps(document).encode()))

    def _restore_tree(self, tree: dict[str, Any]) -> None:
        splits = np.flatnonzero(np.array(tree["left_children"]) >= 0)
        columns, default_left = np.array(tree["split_indices"]), np.array(tree["default_left"])
        stand_ins = np.full(len(columns), np.nan, np.float32)
        # A node that was pruned away has no valid column.
        stand_ins[splits] = self.stand_ins[columns[splits]]
        columns[splits] = self.features[columns[splits]]
        goes_left = stand_ins < np.array(tree["split_conditions"], np.float32)
        for node, start, size in zip(
            *(tree[f"categories_{part}"] for part in ("nodes", "segments", "sizes")), strict=True
        ):
            goes_left[node] = stand_ins[node] not in tree["categories"][start : start + size]
        tree["split_indices"] = columns.tolist()
        tree["default_left"] = np.where(np.isnan(stand_ins), default_left, goes_left).tolist()


def filling_for(params: Params) -> Filling:
    """Return how far missing values may be filled without changing what these params mean."""
    if any(params.get(f"{kind}_constraints") for kind in ("monotone", "interaction")):
        return "none"
    # A second copy would double a feature's chance of being drawn.
    shares = (params.get(f"colsample_by{each}", 1) for each in ("tree", "level", "node"))
    return "stand-ins" if any(float(share) < 1 for share in shares) else "copies"


def dense_layout(
    table: Table, quantiles: Floats, max_bin: int, filling: Filling, classes: int
) -> DenseLayout | None:
    """Return the layout that all of a fit's workers use, or None to leave NaN to XGBoost.

    `quantiles` has a column for each feature, padded with NaN.
    """
    if filling == "none" or table.has_earlier_trees or max_bin < _MIN_BINS:
        return None
    matrix = table.training.matrix
    own = np.isnan(matrix.min(axis=0, initial=0)).astype(np.int32)
    has_missing = collective.allreduce(own, collective.Op.MAX).astype(bool)
    layout = None
    # Every worker's rows are a random sample.
    if not collective.get_rank() and has_missing.any() and _is_large(matrix):
        layout = _chosen(table, quantiles, has_missing, max_bin, classes)
        if layout and filling != "copies" and len(layout.features) > len(has_missing):
            layout = None
    shared: DenseLayout | None = collective.broadcast([layout], 0)[0]
    return shared


def _is_large(matrix: Floats) -> bool:
    return len(matrix) >= MIN_ROWS and matrix.size >= MIN_VALUES


def _chosen(
    table: Table, quantiles: Floats, has_missing: Mask, max_bin: int, classes: int
) -> DenseLayout | None:
    width = len(has_missing)
    count = max(MIN_ROWS, _MAX_VALUES_SAMPLED // width)
    is_copied = has_missing & may_be_informative(table.training, count, classes)
    is_copied[list(table.category_counts)] = False
    sample = table.training.matrix[:count]
    if width + is_copied.sum() > _SPARSE_COST * width * (1 - np.isnan(sample).mean()):
        return None

    features = np.append(np.arange(width), np.flatnonzero(is_copied))
    height = max([max_bin, *(count + 1 for count in table.category_counts.values())])
    bin_starts = np.full((height, len(features)), np.nan, np.float32)
    for column, feature in enumerate(features.tolist()):
        if feature in table.category_counts:
            stand_in = float(table.category_counts[feature])
            starts = np.arange(stand_in, dtype=np.float32)
        else:
            starts, median = _bin_starts(quantiles[:, feature], max_bin - 1)
            stand_in = median - max(abs(median) * 2.0**-20, 1e-30)
            if is_copied[feature]:
                stand_in = _BEYOND_ALL_VALUES * (-1 if column < width else 1)
        bin_starts[: len(starts), column] = starts
        bin_starts[-1, column] = stand_in if has_missing[feature] else np.nan
    return DenseLayout(features, bin_starts[-1], bin_starts)


def _bin_starts(quantiles: Floats, count: int) -> tuple[Floats, float]:
    """Return at most `count` values at which bins begin, and the middle one."""
    values = np.sort(quantiles[~np.isnan(quantiles)])
    if not len(values):
        return values, 0.0
    if len(starts := np.unique(values)) > count:
        starts = np.unique(values[np.linspace(0, len(values) - 1, count).astype(int)])
    return starts, float(starts[np.searchsorted(starts, values[len(values) // 2])])
