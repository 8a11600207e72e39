"""Reading LightGBM's text model file into a Forest, without LightGBM."""

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cupola_adapters.kernel.forest import NEARLY_ZERO, CategorySplits, Forest, Ints

# Parts of a node's decision_type.
_CATEGORICAL, _DEFAULT_LEFT, _MISSING_SHIFT = 1, 2, 2
_NONE_IS_MISSING, _ZERO_IS_MISSING = 0, 1


def read_forest(model_file: bytes, margins: int) -> Forest | None:
    text = model_file.partition(b"\nend of trees")[0]
    if b"\nis_linear=1" in text or b"\nTree=" not in text:
        return None

    def joined(key: str, dtype: type[Any] = np.int64) -> NDArray[Any]:
        return np.array(b" ".join(re.findall(rf"\n{key}=(.*)".encode(), text)).split(), dtype)

    # All trees' splits come first, then all their leaves.
    leaves = joined("num_leaves")
    splits = leaves - 1
    first_split = splits.cumsum() - splits
    first_leaf = splits.sum() + leaves.cumsum() - leaves

    def children(key: str) -> Ints:
        child = joined(key)
        nodes: Ints = np.where(
            child < 0, ~child + first_leaf.repeat(splits), child + first_split.repeat(splits)
        )
        return nodes

    def then_leaves(values: NDArray[Any], filler: int = 0) -> NDArray[Any]:
        return np.concatenate([values, np.full(leaves.sum(), filler, values.dtype)])

    decision, threshold = joined("decision_type"), joined("threshold", np.float64)
    is_categorical = (decision & _CATEGORICAL) > 0
    missing = decision >> _MISSING_SHIFT & 3
    # Where nothing was missing in training, NaN is read as zero.
    missing_right = np.where(
        missing == _NONE_IS_MISSING, threshold < 0, decision & _DEFAULT_LEFT == 0
    )

    set_counts = joined("num_cat")
    boundaries = set_counts + (set_counts > 0)
    first_boundary = (boundaries.cumsum() - boundaries).repeat(splits)[is_categorical]
    return Forest(
        roots=np.where(splits > 0, first_split, first_leaf),
        outputs=np.arange(len(leaves)) % margins,
        left=then_leaves(children("left_child"), -1),
        right=then_leaves(children("right_child"), -1),
        feature=then_leaves(joined("split_feature")),
        cut=then_leaves(_cuts(threshold)),
        value=np.concatenate([np.zeros(len(decision)), joined("leaf_value", np.float64)]),
        missing_right=then_leaves(missing_right | is_categorical),
        zero_is_missing=then_leaves(missing == _ZERO_IS_MISSING),
        is_categorical=then_leaves(is_categorical),
        categories=_categories(
            nodes=np.flatnonzero(is_categorical),
            sets=first_boundary + threshold[is_categorical].astype(np.int64),
            boundaries=joined("cat_boundaries"),
            words=joined("cat_threshold").astype("<u4"),
        ),
    )


def _cuts(threshold: NDArray[Any]) -> NDArray[Any]:
    """LightGBM sends a value right when it is above the threshold; nothing is at or above NaN."""
    cuts = np.nextafter(np.where(threshold >= 0, threshold.clip(NEARLY_ZERO), threshold), np.inf)
    cuts = np.where(threshold < 0, cuts.clip(max=-NEARLY_ZERO), cuts)
    return np.where(threshold == np.inf, np.nan, cuts)


def _categories(nodes: Ints, sets: Ints, boundaries: Ints, words: NDArray[Any]) -> CategorySplits:
    """Each node's set is a run of 32-bit words; boundaries start again from 0 in each tree."""
    order = np.argsort(sets)
    lengths = (boundaries[sets + 1] - boundaries[sets])[order]
    word, bit = np.divmod(
        np.flatnonzero(np.unpackbits(words.view(np.uint8), bitorder="little")), 32
    )
    first_word = (lengths.cumsum() - lengths).repeat(lengths)
    return CategorySplits(
        nodes=nodes[order].repeat(lengths)[word],
        codes=(word - first_word[word]) * 32 + bit,
        listed_go_right=False,
        lowest_zero=float(np.nextafter(-1, 0)),  # It truncates towards zero.
    )
