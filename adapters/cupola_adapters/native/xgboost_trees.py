"""Reading XGBoost's JSON model file into a Forest, without XGBoost."""

import json
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cupola_adapters.kernel.forest import CategorySplits, Forest


def read_forest(model_file: bytes, rounds: int) -> Forest | None:
    booster = json.loads(model_file)["learner"]["gradient_booster"]
    if booster["name"] != "gbtree":
        return None
    model = booster["model"]
    trees = model["trees"][: model["iteration_indptr"][rounds]]
    if not trees or any(int(tree["tree_param"]["size_leaf_vector"]) > 1 for tree in trees):
        return None

    def joined(key: str, dtype: type[Any] = np.int64) -> NDArray[Any]:
        return np.fromiter(chain.from_iterable(tree[key] for tree in trees), dtype)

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
