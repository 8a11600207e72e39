"""XGBoost boosters, their scikit-learn wrappers and fitted SparkXGB models."""

import json
import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from cupola.core.errors import CupolaError
from cupola_adapters.native.base import Floats, NativeModel, Recovered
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

    def __init__(self, model_file: bytes, spec: ModelSpec) -> None:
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
        self._is_linear = b'"name":"gblinear"' in model_file
        self._rounds = (0, 0 if self._is_linear else spec.rounds)

    @staticmethod
    def recover(booster: Any) -> Recovered:
        import xgboost

        fit = _fit_settings(booster)
        if not isinstance(booster, xgboost.Booster):
            booster = booster.get_booster()
        fit = json.loads(booster.attr(_FIT_ATTRIBUTE) or "{}") | fit
        model_file = bytes(booster.save_raw("json"))
        learner = json.loads(model_file)["learner"]
        best = booster.attr("best_iteration")
        return Recovered(
            learner="xgboost",
            model_file=model_file,
            objective=_objective(learner),
            width=booster.num_features(),
            rounds=fit.get("rounds") or (int(best) + 1 if best else booster.num_boosted_rounds()),
            features=booster.feature_names or fit.get("features"),
            categories=_categories(learner["gradient_booster"]),
            missing=fit.get("missing"),
            offset=fit.get("offset"),
        )

    def margins(self, matrix: Floats, offset: Floats | None) -> Floats:
        if self._is_linear:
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


def remember_fit(fitted: Any, vector_names: Sequence[str] | None) -> None:
    """Note on a SparkXGB model's booster the settings that `get_booster()` would lose."""
    settings = {"features": vector_names} | _fit_settings(fitted)
    fitted.get_booster().set_attr(**{_FIT_ATTRIBUTE: json.dumps(settings)})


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
