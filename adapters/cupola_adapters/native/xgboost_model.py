"""XGBoost boosters, their scikit-learn wrappers and fitted SparkXGB models."""

import json
import math
import warnings
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from cupola.core.errors import CupolaError
from cupola_adapters.kernel.forest import Forest
from cupola_adapters.native.base import Floats, NativeModel, Recovered
from cupola_adapters.native.xgboost_trees import read_forest
from cupola_adapters.spec import Link, ModelSpec, Objective

_FIT_ATTRIBUTE = "cupola_fit"
_LINKS: dict[str, Link] = {
    "binary:hinge": "step",
    "binary:logistic": "sigmoid",
    "binary:logitraw": "sigmoid",
    "count:poisson": "exp",
    "multi:softmax": "softmax",
    "multi:softprob": "softmax",
    "reg:gamma": "exp",
    "reg:logistic": "sigmoid",
    "reg:tweedie": "exp",
    "survival:aft": "exp",
    "survival:cox": "exp",
}


class XGBoostModel(NativeModel):
    file_name = "booster.json"

    def __init__(self, model_file: bytes, spec: ModelSpec, gpu: int | None = None) -> None:
        import xgboost

        # Older releases misread a newer file's base score and predict other values, silently.
        written_by = json.loads(model_file[model_file.rindex(b"[") : -1])
        if written_by[:2] > [int(part) for part in xgboost.__version__.split(".")[:2]]:
            raise CupolaError(
                f"The model was saved by XGBoost {'.'.join(map(str, written_by))}, and this is "
                f"XGBoost {xgboost.__version__}. Upgrade XGBoost to load it."
            )
        self.booster = xgboost.Booster(model_file=bytearray(model_file))
        self._spec = spec
        self._on_gpu = gpu is not None
        if self._on_gpu:
            self.booster.set_param("device", f"cuda:{gpu}")
        self._is_linear = b'"name":"gblinear"' in model_file
        self._rounds = (0, 0 if self._is_linear else spec.rounds)

    @staticmethod
    def recover(booster: Any) -> Recovered:
        import xgboost

        fit = _fit_settings(booster)
        if not isinstance(booster, xgboost.Booster):
            booster = booster.get_booster()
        fit = _noted_fit(booster) | fit
        model_file = bytes(booster.save_raw("json"))
        document = json.loads(model_file)
        learner = document["learner"]
        best = booster.attr("best_iteration")
        return Recovered(
            learner="xgboost",
            model_file=model_file,
            objective=_objective(learner),
            width=booster.num_features(),
            rounds=fit.get("rounds") or (int(best) + 1 if best else booster.num_boosted_rounds()),
            features=booster.feature_names or fit.get("features"),
            base_margins=_base_margins(document),
            categories=_categories(learner["gradient_booster"]),
            missing=fit.get("missing"),
            offset=fit.get("offset"),
            vector=fit.get("vector"),
            is_sparse=fit.get("is_sparse", False),
        )

    @staticmethod
    def read_forest(model_file: bytes, spec: ModelSpec) -> Forest | None:
        return read_forest(model_file, spec.rounds)

    def margins(self, matrix: Floats, offset: Floats | None) -> Floats:
        if self._is_linear or self._on_gpu:  # Neither predicts in place from host memory.
            return self._predict(matrix, offset, output_margin=True)
        margins: Floats = self.booster.inplace_predict(
            matrix,
            iteration_range=self._rounds,
            predict_type="margin",
            validate_features=False,
            base_margin=self._per_margin(offset),
            strict_shape=True,
        )
        return margins

    def contributions(self, matrix: Floats, offset: Floats | None) -> Floats:
        return self._predict(matrix, offset, pred_contribs=True)

    def gains(self) -> Floats:
        if self._is_linear:
            raise CupolaError("A linear booster has no gains. Read its weights from .booster.")
        names = self.booster.feature_names or [f"f{i}" for i in range(len(self._spec.features))]
        gains = self.booster[: self._spec.rounds].get_score(importance_type="total_gain")
        return np.array([gains.get(name, 0.0) for name in names])

    def _predict(self, matrix: Floats, offset: Floats | None, **what: bool) -> Floats:
        import xgboost

        largest = np.finfo(np.float32).max  # A DMatrix refuses infinity.
        data = xgboost.DMatrix(matrix.clip(-largest, largest), base_margin=self._per_margin(offset))
        result: Floats = self.booster.predict(
            data, iteration_range=self._rounds, validate_features=False, strict_shape=True, **what
        )
        return result

    def _per_margin(self, offset: Floats | None) -> Floats | None:
        return None if offset is None else offset[:, None].repeat(self._spec.objective.margins, 1)


def why_no_gpu(ordinal: int) -> str | None:
    """Why XGBoost cannot use this GPU, or None if it can."""
    import xgboost

    if not xgboost.build_info()["USE_CUDA"]:
        return "this XGBoost has no CUDA support (install xgboost in place of xgboost-cpu)"
    device = f"cuda:{ordinal}"
    with warnings.catch_warnings(action="ignore"):
        booster = xgboost.train({"device": device}, xgboost.DMatrix([[0.0]], label=[0.0]), 1)
    used = json.loads(booster.save_config())["learner"]["generic_param"]["device"]
    return None if used == device else f"XGBoost finds no device {device}"


def remember_fit(fitted: Any, booster: Any, vector_names: Sequence[str] | None = None) -> None:
    """Note on an estimator's booster the settings that it would otherwise lose."""
    noted = _noted_fit(booster)
    settings = noted | ({"features": vector_names} if vector_names else {}) | _fit_settings(fitted)
    if settings != noted:
        booster.set_attr(**{_FIT_ATTRIBUTE: json.dumps(settings)})


def _noted_fit(booster: Any) -> dict[str, Any]:
    return dict(json.loads(booster.attr(_FIT_ATTRIBUTE) or "{}"))


def _fit_settings(fitted: Any) -> dict[str, Any]:
    """The settings that live on the estimator and not in its booster."""
    import xgboost

    if isinstance(fitted, xgboost.Booster):
        return {}
    if isinstance(fitted, xgboost.XGBModel) and fitted.__sklearn_is_fitted__():
        params: dict[str, Any] = {"missing": fitted.missing}
    elif hasattr(fitted, "get_booster") and hasattr(fitted, "extractParamMap"):
        params = {param.name: value for param, value in fitted.extractParamMap().items()}
    else:
        raise CupolaError(f"This {type(fitted).__name__} is not fitted. Pass what fit() returns.")
    missing = params["missing"]
    settings = {
        "missing": None if missing is None or math.isnan(missing) else float(missing),
        "features": params.get("features_cols") or None,
        "offset": params.get("base_margin_col") or None,
        "vector": None if params.get("features_cols") else params.get("featuresCol"),
        "is_sparse": params.get("enable_sparse_data_optim") or None,
        "rounds": (params.get("iteration_range") or (0, None))[1],
    }
    return {name: value for name, value in settings.items() if value is not None}


def _objective(learner: dict[str, Any]) -> Objective:
    name, shape = learner["objective"]["name"], learner["learner_model_param"]
    targets = int(shape["num_target"])
    return Objective(
        name=name,
        link=_LINKS.get(name, "identity"),
        margins=max(int(shape["num_class"]), targets),
        is_classifier=name.startswith(("binary:", "multi:")) and targets == 1,
    )


def _base_margins(document: dict[str, Any]) -> list[float]:
    """What XGBoost itself predicts, to the last bit, when its only tree adds zero."""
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


def _categories(booster: dict[str, Any]) -> dict[int, Sequence[Any] | None]:
    lists = booster.get("gbtree", booster)["model"].get("cats", {}).get("enc", [])
    return {position: _decoded(stored) for position, stored in enumerate(lists) if stored["values"]}


def _decoded(stored: dict[str, Any]) -> Sequence[Any] | None:
    values = stored["values"]
    if "offsets" not in stored:
        return list(values)
    if min(values) < 0:
        return None  # XGBoost cuts text that is not ASCII at the wrong bytes.
    return [bytes(values[start:end]).decode() for start, end in pairwise(stored["offsets"])]
