"""Finds the features whose missing values may say something about the label."""

import numpy as np

from cupola.ml.learners.base import Rows
from cupola_adapters.arrays import Floats, Mask

_MAX_LABEL_GROUPS = 20
_LABEL_QUANTILES = (0.05, 0.25, 0.5, 0.75, 0.95)
_MAX_SHARE_MISSING = 0.1
_ROWS_FOR_MEDIANS = 1000
# In standard errors. An effect that stays under them explains about 20 / rows of the variance.
_LIMIT_ALONE, _LIMIT_IN_PAIRS = 3.5, 4.5


def may_be_informative(rows: Rows, count: int, classes: int) -> Mask:
    """Tell, for each feature, whether its gaps in the first `count` rows may be other than chance.

    A gap is tested against the label, alone and together with each other feature's gaps and its
    side of the median. Where the label is not all that a fit learns from, every gap counts.
    """
    matrix = rows.matrix[:count]
    is_missing = np.isnan(matrix)
    roles = rows.weight, rows.offset, rows.group_sizes
    if classes > _MAX_LABEL_GROUPS or any(role is not None for role in roles):
        return np.ones(matrix.shape[1], bool)
    targets, shares = _standardised(_label_columns(rows.label[:count])), is_missing.mean(axis=0)
    first = np.sort(matrix[:_ROWS_FOR_MEDIANS], axis=0)  # NaN sorts last.
    medians = first[(~np.isnan(first)).sum(axis=0) // 2, np.arange(len(shares))]
    others = np.hstack([np.ones((len(matrix), 1), bool), matrix > medians, is_missing])
    others = _standardised(others)
    others[:, 0] = 1
    means = targets.T @ others / len(matrix)
    spreads = np.sqrt((targets.T**2 @ others**2 / len(matrix) - means**2).clip(1e-12))
    limits = np.append(_LIMIT_ALONE, np.full(2 * len(shares), _LIMIT_IN_PAIRS))

    found: Mask = shares > _MAX_SHARE_MISSING
    for feature in np.flatnonzero((shares > 0) & ~found):
        gaps = np.flatnonzero(is_missing[:, feature])
        excess = targets[gaps].T @ others[gaps] - len(gaps) * means
        excess[:, 1 + feature :: len(shares)] = 0  # Its own columns only repeat the first.
        errors = spreads * np.sqrt(len(gaps) * (1 - shares[feature]))
        found[feature] = (np.abs(excess) > limits * errors).any()
    return found


def _label_columns(label: Floats) -> Floats:
    """Return a column for each value of the label, or else for it and for parts of its range."""
    if len(values := np.unique(label)) <= _MAX_LABEL_GROUPS:
        return np.asarray(label[:, None] == values[len(values) == 2 :])
    parts = np.digitize(label, np.quantile(label, _LABEL_QUANTILES))
    return np.column_stack([label, parts[:, None] == np.unique(parts)])


def _standardised(columns: Floats) -> Floats:
    centred: Floats = columns.astype(np.float32) - columns.mean(axis=0).astype(np.float32)
    centred /= np.sqrt(np.einsum("ij,ij->j", centred, centred) / len(centred)).clip(1e-30)
    return centred
