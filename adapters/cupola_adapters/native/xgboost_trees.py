"""Reads XGBoost's JSON model file, without XGBoost."""

import json
import re
from collections.abc import Iterable
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cupola_adapters.arrays import Ints
from cupola_adapters.kernel.forest import CategorySplits, Forest
from cupola_adapters.spec import Link

LINKS: dict[str, Link] = {
    "binary:hinge": "step",
    "binary:logistic": "sigmoid",
    "binary:logitraw": "identity",
    "count:poisson": "exp",
    "multi:softmax": "softmax",
    "multi:softprob": "softmax",
    "rank:map": "identity",
    "rank:ndcg": "identity",
    "rank:pairwise": "identity",
    "reg:absoluteerror": "identity",
    "reg:gamma": "exp",
    "reg:logistic": "sigmoid",
    "reg:pseudohubererror": "identity",
    "reg:quantileerror": "identity",
    "reg:squarederror": "identity",
    "reg:squaredlogerror": "identity",
    "reg:tweedie": "exp",
    "survival:aft": "exp",
    "survival:cox": "exp",
}
_BOOSTERS = ("gbtree", "dart", "gblinear")
# The fields that each object in the file may have, by the object's own name.
_FIELDS = {
    name: frozenset(fields.split())
    for name, fields in {
        "": "learner version",
        "learner": "attributes feature_names feature_types gradient_booster learner_model_param "
        "objective",
        "learner_model_param": "base_score boost_from_average num_class num_feature num_target",
        "objective": "name aft_loss_param lambdarank_param poisson_regression_param "
        "pseudo_huber_param quantile_loss_param reg_loss_param softmax_multiclass_param "
        "tweedie_regression_param ti+ tj-",
        "gradient_booster": "name model gbtree weight_drop",
        "gbtree": "name model",
        "model": "boosted_rounds cats gbtree_model_param iteration_indptr tree_info trees "
        "weight_drop weights",
        "gbtree_model_param": "num_parallel_tree num_trees",
        "trees": "base_weights categories categories_nodes categories_segments categories_sizes "
        "default_left id leaf_weights left_children loss_changes parents right_children "
        "split_conditions split_indices split_type sum_hessian tree_param",
        "tree_param": "num_deleted num_feature num_nodes size_leaf_vector",
    }.items()
}


def is_recognised(document: dict[str, Any]) -> bool:
    """Tell whether Cupola knows the file's booster, objective and fields."""
    learner = document["learner"]
    return (
        learner["gradient_booster"]["name"] in _BOOSTERS
        and learner["objective"]["name"] in LINKS
        and _has_known_fields("", document)
    )


def _has_known_fields(name: str, part: Any) -> bool:
    if isinstance(part, list):
        return all(_has_known_fields(name, item) for item in part)
    return set(part) <= _FIELDS[name] and all(
        _has_known_fields(field, part[field]) for field in part if field in _FIELDS
    )


def split_points(model_file: bytes) -> tuple[Ints, NDArray[Any]]:
    """Parse only the arrays that describe splits, which are a small part of the file."""

    def by_tree(key: str) -> Any:
        arrays = re.findall(rf'"{key}": ?(\[[^\]]*\])'.encode(), model_file)
        return json.loads(b"[" + b",".join(arrays) + b"]")

    indices = by_tree("split_indices")
    listing = [
        [features[node] for node in nodes]
        for features, nodes in zip(indices, by_tree("categories_nodes"), strict=True)
    ]
    is_numeric = (_flat(by_tree("left_children")) >= 0) & (_flat(by_tree("split_type")) == 0)
    thresholds = _flat(by_tree("split_conditions"), np.float32)[is_numeric]
    features = _flat(indices)[is_numeric], _flat(listing).repeat(_flat(by_tree("categories_sizes")))
    return np.concatenate(features), np.append(thresholds, _flat(by_tree("categories")))


def read_forest(model_file: bytes, rounds: int) -> Forest | None:
    """Read the trees of the first `rounds`, or return None if the kernel does not cover them."""
    document = json.loads(model_file)
    booster = document["learner"]["gradient_booster"]
    if booster["name"] != "gbtree" or not is_recognised(document):
        return None
    model = booster["model"]
    if "weight_drop" in booster or "weight_drop" in model:  # DART, since XGBoost 3.3.
        return None
    trees = model["trees"][: model["iteration_indptr"][rounds]]
    if not trees or any(int(tree["tree_param"]["size_leaf_vector"]) > 1 for tree in trees):
        return None

    def joined(key: str, dtype: type[Any] = np.int64) -> NDArray[Any]:
        return _flat((tree[key] for tree in trees), dtype)

    sizes = np.array([len(tree["left_children"]) for tree in trees])
    roots = sizes.cumsum() - sizes
    first = roots.repeat(sizes)
    left, conditions = joined("left_children"), joined("split_conditions", np.float32)
    listing = joined("categories_nodes") + roots.repeat([len(t["categories_nodes"]) for t in trees])
    return Forest(
        roots=roots,
        outputs=np.array(model["tree_info"][: len(trees)]),
        left=np.where(left < 0, -1, left + first),
        right=joined("right_children") + first,
        feature=joined("split_indices"),
        cut=conditions,
        value=conditions,
        cover=joined("sum_hessian", np.float32).astype(np.float64),
        missing_right=~joined("default_left", np.bool_),
        zero_is_missing=np.zeros(len(left), np.bool_),
        is_categorical=joined("split_type", np.bool_),
        categories=CategorySplits(
            nodes=listing.repeat(joined("categories_sizes")),
            codes=joined("categories"),
            listed_go_right=True,
            lowest_zero=0.0,
        ),
    )


def _flat(lists: Iterable[list[Any]], dtype: type[Any] = np.int64) -> NDArray[Any]:
    return np.fromiter(chain.from_iterable(lists), dtype)
