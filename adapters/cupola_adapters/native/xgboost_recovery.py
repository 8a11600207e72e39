"""Reads what an XGBoost booster, scikit-learn wrapper or SparkXGB model says about itself."""

import json
import math
import warnings
from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from cupola.core.errors import CupolaError
from cupola_adapters.arrays import Floats
from cupola_adapters.native.base import BoosterInfo, LibraryPredictions
from cupola_adapters.native.xgboost_notes import (
    fit_settings,
    is_spark_model,
    read_notes,
    sklearn_model,
)
from cupola_adapters.native.xgboost_trees import LINKS, is_recognised
from cupola_adapters.spec import Link, Objective


def recover(fitted: Any, as_classifier: bool) -> BoosterInfo:
    """Read a fitted object's model file, objective, rounds, features and categories."""
    booster = _booster_of(fitted)
    notes = read_notes(booster)
    if fitted is booster:
        first, end = 0, _rounds_in_use(booster, notes)
    else:
        notes |= fit_settings(fitted)
        first, end = _iteration_range(fitted, booster)
    model_file = bytes(booster.save_raw("json"))
    document = json.loads(model_file)
    objective = _objective(fitted, document, as_classifier)
    # XGBClassifier cuts the margin itself at 0.5, even where it reports probabilities.
    cuts_margin = (objective.name, objective.link) == ("binary:logitraw", "sigmoid")
    return BoosterInfo(
        learner="xgboost",
        model_file=bytes(booster[first:end].save_raw("json")) if first else model_file,
        objective=objective,
        width=booster.num_features(),
        rounds=end - first,
        features=booster.feature_names or notes.get("features"),
        base_margins=_base_margins(document),
        predict=partial(_ask, fitted, objective, end),
        categories=_categories(document["learner"], notes),
        threshold=1 / (1 + math.exp(-0.5)) if cuts_margin and _has_labels(fitted) else 0.5,
        missing=_missing(notes),
        offset=notes.get("offset"),
        vector=notes.get("vector"),
    )


def _booster_of(fitted: Any) -> Any:
    import xgboost

    if isinstance(fitted, xgboost.Booster):
        return fitted
    wrapper = sklearn_model(fitted)
    if isinstance(wrapper, xgboost.XGBModel) and wrapper.__sklearn_is_fitted__():
        return wrapper.get_booster()
    raise CupolaError(f"This {type(fitted).__name__} is not fitted. Pass what fit() returns.")


def _has_labels(fitted: Any) -> bool:
    import xgboost

    return isinstance(sklearn_model(fitted), xgboost.XGBClassifier)


def _rounds_in_use(booster: Any, notes: dict[str, Any]) -> int:
    """Cut a bare booster at its best round, unless it was trained further after it stopped."""
    total, best = int(booster.num_boosted_rounds()), booster.attr("best_iteration")
    if best is None or int(best) + 1 >= total or notes.get("stopped_at", total) != total:
        return total
    if "stopped_at" not in notes:
        warnings.warn(
            f"Only the first {int(best) + 1} of this booster's {total} rounds are used, since it "
            "once stopped early there. If it was trained further since, call "
            "booster.set_attr(best_iteration=None) before making the adapter.",
            stacklevel=6,
        )
    return int(best) + 1


def _iteration_range(fitted: Any, booster: Any) -> tuple[int, int]:
    """Return the first round that an estimator predicts with, and the one after its last."""
    asked = fitted.getOrDefault("iteration_range") if is_spark_model(fitted) else None
    first, end = sklearn_model(fitted)._get_iteration_range(asked)
    total = booster.num_boosted_rounds()
    if first > (end or total) or end > total:
        raise CupolaError(
            f"This {type(fitted).__name__} predicts with rounds {first} to {end}, and has {total}. "
            "Correct its iteration_range."
        )
    return first, end or total


def _missing(notes: dict[str, Any]) -> float | None:
    missing: float | None = notes.get("missing")
    if not notes.get("is_sparse"):
        return missing
    if missing:
        raise CupolaError(
            f"The model was fitted on a sparse matrix with missing={missing:g}, so both that and 0 "
            "meant missing, and an adapter keeps one marker. Fit it with NaN for missing values."
        )
    return 0.0


def _objective(fitted: Any, document: dict[str, Any], as_classifier: bool) -> Objective:
    import xgboost

    learner = document["learner"]
    name, shape = learner["objective"]["name"], learner["learner_model_param"]
    targets = int(shape["num_target"])
    link: Link = LINKS[name] if is_recognised(document) else "native"
    # Several targets are a probability each, with no single label.
    is_classifier = targets == 1 and (
        _has_labels(fitted)
        or name == "multi:softmax"
        or (as_classifier and name.startswith(("binary:", "multi:")))
        or (
            isinstance(fitted, xgboost.Booster)
            and name in ("binary:logistic", "binary:hinge", "multi:softprob")
        )
    )
    # For these two, the booster itself gives no probabilities.
    if name == "multi:softmax":
        link = "softmax"
    elif name == "binary:logitraw":
        gives_probabilities = _applies_sigmoid(fitted) if _has_labels(fitted) else is_classifier
        link = "sigmoid" if gives_probabilities else link
    return Objective(name, link, max(int(shape["num_class"]), targets), is_classifier)


def _applies_sigmoid(classifier: Any) -> bool:
    """Tell whether `predict_proba` makes probabilities of binary:logitraw, as 3.5 does."""
    wrapper = sklearn_model(classifier)
    row = np.zeros((1, wrapper.n_features_in_))
    margin = wrapper.predict(row, output_margin=True, validate_features=False)
    return bool(wrapper.predict_proba(row, validate_features=False).flat[-1] != margin.flat[-1])


def _ask(fitted: Any, objective: Objective, rounds: int, matrix: Floats) -> LibraryPredictions:
    import xgboost

    with xgboost.config_context(verbosity=0):  # A model on a GPU warns of rows in host memory.
        if is_spark_model(fitted):
            scored = fitted._get_predict_func()(sklearn_model(fitted), matrix, None)
            if _has_labels(fitted):
                return LibraryPredictions(
                    np.stack(scored["probability"]), scored["prediction"].to_numpy()
                )
            predicted = (scored["prediction"] if scored.ndim == 2 else scored).to_numpy()
        elif isinstance(fitted, xgboost.Booster):
            is_cut = rounds < fitted.num_boosted_rounds()
            predicted = fitted.predict(
                xgboost.DMatrix(matrix),
                iteration_range=(0, rounds if is_cut else 0),
                validate_features=False,
            )
        else:
            predicted = fitted.predict(matrix, validate_features=False)
            if _has_labels(fitted):
                probabilities = fitted.predict_proba(matrix, validate_features=False)
                return LibraryPredictions(probabilities, predicted if predicted.ndim == 1 else None)
    if objective.name == "multi:softmax":
        return LibraryPredictions(None, predicted.astype(np.int64))
    if (objective.name, objective.link) == ("binary:logitraw", "sigmoid"):
        return LibraryPredictions(np.exp(-np.logaddexp(0, -predicted)))
    return LibraryPredictions(predicted)


def _base_margins(document: dict[str, Any]) -> list[float]:
    """Return what XGBoost itself predicts, to the last bit, when its only tree adds zero."""
    import xgboost

    zero = ["base_weights", "loss_changes", "split_conditions", "sum_hessian"]
    leaf: dict[str, Any] = {
        **{key: [0.0] for key in zero},
        **{key: [0] for key in ("default_left", "split_indices")},
        **{key: [-1] for key in ("left_children", "right_children", "parents")},
        "id": 0,
        "tree_param": {
            "num_deleted": "0",
            "num_feature": "1",
            "num_nodes": "1",
            "size_leaf_vector": "1",
        },
    }
    model = {
        "gbtree_model_param": {"num_parallel_tree": "1", "num_trees": "1"},
        "iteration_indptr": [0, 1],
        "tree_info": [0],
        "trees": [leaf],
    }
    learner = document["learner"] | {"gradient_booster": {"name": "gbtree", "model": model}}
    bare = xgboost.Booster(
        model_file=bytearray(json.dumps(document | {"learner": learner}).encode())
    )
    row = np.zeros((1, bare.num_features()))
    margins = bare.inplace_predict(row, predict_type="margin", validate_features=False)
    return list(margins.ravel().tolist())


def _categories(learner: dict[str, Any], notes: dict[str, Any]) -> dict[int, Sequence[Any] | None]:
    booster = learner["gradient_booster"]
    model = booster.get("gbtree", booster).get("model", {})
    stored = model.get("cats", {}).get("enc", [])
    lists: dict[int, Sequence[Any] | None] = {
        position: _decoded(entry, notes.get("keeps_unicode", False))
        for position, entry in enumerate(stored)
        if entry.get("offsets") or entry.get("values")
    }
    # Files from before XGBoost 3.1 have no lists, and slicing drops them before 3.4. Only a
    # data frame's categories differ from their codes, and it leaves its names and types behind.
    types = learner["feature_types"]
    was_frame = learner["feature_names"] or not set(types) <= {"q", "c"}
    if lists or not was_frame or notes.get("trained_on_codes"):
        return lists
    categorical = {position for position, kind in enumerate(types) if kind == "c"}
    for tree in model.get("trees", []):  # The types can have been cleared.
        categorical.update(tree["split_indices"][node] for node in tree["categories_nodes"])
    return dict.fromkeys(sorted(categorical))


def _decoded(entry: dict[str, Any], keeps_unicode: bool) -> Sequence[Any] | None:
    if "offsets" not in entry:
        return list(entry["values"])
    stored = entry.get("utf8_bytes", entry.get("values"))
    if stored is None:
        return None
    text = bytes(byte % 256 for byte in stored)
    # XGBoost 3.1 to 3.3 cut other text at the wrong bytes, and later versions save it again as is.
    if not text.isascii() and not keeps_unicode:
        return None
    return [text[start:end].decode() for start, end in pairwise(entry["offsets"])]
