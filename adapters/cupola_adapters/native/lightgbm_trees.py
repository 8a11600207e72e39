"""Reads LightGBM's text model file, without LightGBM."""

import re
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cupola_adapters.arrays import Ints
from cupola_adapters.kernel.forest import NEARLY_ZERO, CategorySplits, Forest
from cupola_adapters.spec import Link

LINKS: dict[str, Link] = {
    "binary": "sigmoid",
    "cross_entropy": "sigmoid",
    "cross_entropy_lambda": "softplus",
    "custom": "identity",
    "fair": "identity",
    "gamma": "exp",
    "huber": "identity",
    "lambdarank": "identity",
    "mape": "identity",
    "multiclass": "softmax",
    "multiclassova": "sigmoid",
    "poisson": "exp",
    "quantile": "identity",
    "rank_xendcg": "identity",
    "regression": "identity",
    "regression_l1": "identity",
    "tweedie": "exp",
}
_OBJECTIVE_OPTIONS = {"num_class", "sigmoid", "sqrt"}
_FORMATS = ("v3", "v4")
_BOOSTERS = (b"gbdt", b"dart", b"goss", b"rf")
_FIELDS = frozenset(
    b"""
    version num_class num_tree_per_iteration label_index max_feature_idx objective average_output
    feature_names monotone_constraints feature_infos tree_sizes
    Tree num_leaves num_cat split_feature split_gain threshold decision_type left_child right_child
    leaf_value leaf_weight leaf_count internal_value internal_weight internal_count cat_boundaries
    cat_threshold is_linear leaf_const num_features leaf_features leaf_coeff shrinkage
    """.split()
)

# Parts of a node's decision_type.
_CATEGORICAL, _DEFAULT_LEFT, _MISSING_SHIFT = 1, 2, 2
_NONE_IS_MISSING, _ZERO_IS_MISSING = 0, 1
_FIRST_UNKNOWN_DECISION = 3 << _MISSING_SHIFT


def read_header(model_file: bytes) -> dict[str, str]:
    """Return the fields that come before the first tree."""
    lines = model_file[: model_file.find(b"\n\n")].decode().split("\n")
    return dict(line.partition("=")[::2] for line in lines)


def objective_in(header: dict[str, str]) -> tuple[str, dict[str, str]]:
    """Return the objective's name and its options."""
    name, *options = header.get("objective", "custom").split()
    return name, dict(option.partition(":")[::2] for option in options)


def averaged_over(header: dict[str, str], rounds: int) -> int:
    """Return what to divide raw scores by: the rounds of a random forest, and otherwise 1.

    A random forest predicts its trees' mean, but its raw scores and contributions are sums.
    """
    return rounds if "average_output" in header else 1


def is_recognised(model_file: bytes) -> bool:
    """Tell whether Cupola knows the file's format, booster, objective and fields."""
    header = read_header(model_file)
    name, options = objective_in(header)
    booster = re.search(rb"\n\[boosting: (.*)\]", model_file)
    fields = set(re.findall(rb"\n([^=\n]+)", _trees(model_file)))
    return (
        header.get("version") in _FORMATS
        and (booster is None or booster[1] in _BOOSTERS)
        and name in LINKS
        and options.keys() <= _OBJECTIVE_OPTIONS
        and fields <= _FIELDS
    )


def has_linear_trees(model_file: bytes) -> bool:
    """Tell whether any tree has linear models in its leaves."""
    return b"\nis_linear=1" in model_file


def split_points(model_file: bytes) -> tuple[Ints, NDArray[Any]]:
    """Return pairs of a feature and one of its thresholds or category codes, as two arrays."""
    joined = partial(_joined, _trees(model_file))
    is_numeric = joined("decision_type") & _CATEGORICAL == 0
    features = [joined("split_feature")[is_numeric]]
    points = [joined("threshold", np.float64)[is_numeric]]
    for feature, info in enumerate(read_header(model_file)["feature_infos"].split()):
        if info != "none" and not info.startswith("["):
            points.append(np.array(info.split(":"), np.float64))
            features.append(np.full(len(points[-1]), feature))
    return np.concatenate(features), np.concatenate(points)


def read_forest(model_file: bytes, margins: int) -> Forest | None:
    """Read the trees, or return None if the kernel does not cover them."""
    text = _trees(model_file)
    if has_linear_trees(text) or b"\nTree=" not in text or not is_recognised(model_file):
        return None
    joined = partial(_joined, text)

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
    if (decision >= _FIRST_UNKNOWN_DECISION).any():
        return None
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
        cover=_covers(text, len(decision) + leaves.sum()),
        missing_right=then_leaves(missing_right | is_categorical),
        zero_is_missing=then_leaves(missing == _ZERO_IS_MISSING),
        is_categorical=then_leaves(is_categorical),
        categories=_categories(
            nodes=np.flatnonzero(is_categorical),
            sets=first_boundary + threshold[is_categorical].astype(np.int64),
            boundaries=joined("cat_boundaries"),
            words=joined("cat_threshold").astype("<u4"),
        ),
        averaged_over=averaged_over(read_header(model_file), len(leaves) // margins),
    )


def _trees(model_file: bytes) -> bytes:
    """Return the header and the trees, without the parameters that follow them."""
    return model_file.partition(b"\nend of trees")[0]


def _joined(text: bytes, key: str, dtype: type[Any] = np.int64) -> NDArray[Any]:
    return np.array(b" ".join(re.findall(rf"\n{key}=(.*)".encode(), text)).split(), dtype)


def _covers(text: bytes, nodes: int) -> NDArray[Any]:
    """Return the training rows of all splits and then all leaves, or NaN if the file lacks some."""
    text = text.replace(b"\nleaf_count=\n", b"\nleaf_count=1\n")  # A lone leaf, before 4.6.
    counts = np.append(
        *(_joined(text, f"{part}_count", np.float64) for part in ("internal", "leaf"))
    )
    return counts if len(counts) == nodes else np.full(nodes, np.nan)


def _cuts(threshold: NDArray[Any]) -> NDArray[Any]:
    """Convert LightGBM's thresholds to cuts, at or above which a value goes right.

    LightGBM sends a value right when it is above the threshold; nothing is at or above NaN.
    """
    cuts = np.nextafter(np.where(threshold >= 0, threshold.clip(NEARLY_ZERO), threshold), np.inf)
    cuts = np.where(threshold < 0, cuts.clip(max=-NEARLY_ZERO), cuts)
    return np.where(threshold == np.inf, np.nan, cuts)


def _categories(nodes: Ints, sets: Ints, boundaries: Ints, words: NDArray[Any]) -> CategorySplits:
    """Unpack the bit sets of categorical splits into pairs of node and code.

    Each node's set is a run of 32-bit words; boundaries start again from 0 in each tree.
    """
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
