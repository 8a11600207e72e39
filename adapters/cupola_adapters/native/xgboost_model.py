"""Scores and explains a model file with XGBoost itself."""

import json
import re
import warnings
from functools import cached_property
from typing import Any, Self

import numpy as np

from cupola.core.errors import CupolaError
from cupola_adapters.arrays import Floats, Ints
from cupola_adapters.kernel.forest import Forest
from cupola_adapters.native import xgboost_recovery, xgboost_trees
from cupola_adapters.native.base import BoosterInfo, NativeModel
from cupola_adapters.native.versions import parse_version
from cupola_adapters.native.xgboost_hooks import keep_settings_on_boosters
from cupola_adapters.spec import ModelSpec


class XGBoostModel(NativeModel):
    """Opens a JSON model file in XGBoost, on the CPU or on one GPU."""

    file_name = "booster.json"
    version_file = "VERSION"
    takes_offset = True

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
        self._model_file = model_file
        self._spec = spec
        self._on_gpu = gpu is not None
        if self._on_gpu:
            self.booster.set_param("device", f"cuda:{gpu}")
        self._is_linear = b'"name":"gblinear"' in model_file
        self._rounds = (0, 0 if self._is_linear else spec.rounds)

    @staticmethod
    def install_hooks() -> None:
        """Make fits keep the settings that a booster would forget."""
        keep_settings_on_boosters()

    @classmethod
    def on_gpu(cls, model_file: bytes, spec: ModelSpec, ordinal: int) -> Self | None:
        """Open a model file on this GPU, or warn and return None if XGBoost cannot use it."""
        if reason := why_no_gpu(ordinal):
            warnings.warn(f"The task has a GPU but scores on the CPU: {reason}.", stacklevel=1)
            return None
        return cls(model_file, spec, ordinal)

    @staticmethod
    def recover(fitted: Any, as_classifier: bool) -> BoosterInfo:
        """Read a `Booster`, a scikit-learn wrapper or a SparkXGB model."""
        return xgboost_recovery.recover(fitted, as_classifier)

    @staticmethod
    def read_forest(model_file: bytes, spec: ModelSpec) -> Forest | None:
        """Read the trees in use, or return None if the kernel does not cover them."""
        return xgboost_trees.read_forest(model_file, spec.rounds)

    @staticmethod
    def split_points(model_file: bytes) -> tuple[Ints, Floats]:
        """Read the feature and the threshold or code of every split."""
        return xgboost_trees.split_points(model_file)

    @property
    def has_link(self) -> bool:
        """Tell whether XGBoost applies the link. For two objectives, only Cupola does."""
        objective = self._spec.objective
        gives_no_probabilities = (("multi:softmax", "softmax"), ("binary:logitraw", "sigmoid"))
        return (objective.name, objective.link) not in gives_no_probabilities

    def margins(self, matrix: Floats, offset: Floats | None) -> Floats:
        """Return the raw scores, with shape (rows, margins)."""
        return self._score(matrix, offset, as_margins=True)

    def predictions(self, matrix: Floats, offset: Floats | None) -> Floats:
        """Return the margins after XGBoost's own link."""
        return self._score(matrix, offset, as_margins=False)

    def contributions(self, matrix: Floats, offset: Floats | None) -> Floats:
        """Return SHAP values, unless this XGBoost cannot explain the model's vector leaves."""
        if not self._can_explain:
            raise CupolaError(
                "This XGBoost cannot explain the model's vector leaves. Upgrade it to 3.3 or "
                "later, or train without multi_strategy."
            )
        return self._predict(matrix, offset, pred_contribs=True)

    @cached_property
    def _can_explain(self) -> bool:
        """Tell whether this XGBoost gives correct SHAP values for the model.

        Before 3.3, it fails on vector leaves, or gives wrong values for them.
        """
        import xgboost

        has_vector_leaves = re.search(rb'"size_leaf_vector":"(?![01]")', self._model_file)
        return not has_vector_leaves or parse_version(xgboost.__version__) >= (3, 3)

    def gains(self) -> Floats:
        """Return each feature's total gain. A linear booster has none, and is refused."""
        if self._is_linear:
            raise CupolaError("A linear booster has no gains. Read its weights from .booster.")
        names = self.booster.feature_names or [f"f{i}" for i in range(len(self._spec.features))]
        gains = self.booster[: self._spec.rounds].get_score(importance_type="total_gain")
        return np.array([gains.get(name, 0.0) for name in names])

    def _score(self, matrix: Floats, offset: Floats | None, as_margins: bool) -> Floats:
        if self._is_linear or self._on_gpu:  # Neither predicts in place from host memory.
            return self._predict(matrix, offset, output_margin=as_margins)
        scores: Floats = self.booster.inplace_predict(
            matrix,
            iteration_range=self._rounds,
            predict_type="margin" if as_margins else "value",
            validate_features=False,
            base_margin=self._per_margin(offset),
            strict_shape=True,
        )
        return scores

    def _predict(self, matrix: Floats, offset: Floats | None, **what: bool) -> Floats:
        import xgboost

        largest = np.finfo(np.float32).max  # A DMatrix refuses infinity.
        data = xgboost.DMatrix(matrix.clip(-largest, largest), base_margin=self._per_margin(offset))
        result: Floats = self.booster.predict(
            data, iteration_range=self._rounds, validate_features=False, strict_shape=True, **what
        )
        return result

    def _per_margin(self, offset: Floats | None) -> Floats | None:
        if offset is None or offset.ndim == 2:
            return offset
        return offset[:, None].repeat(self._spec.objective.margins, 1)


def why_no_gpu(ordinal: int) -> str | None:
    """Return why XGBoost cannot use this GPU, or None if it can."""
    import xgboost

    if not xgboost.build_info()["USE_CUDA"]:
        return "this XGBoost has no CUDA support (install xgboost in place of xgboost-cpu)"
    device = f"cuda:{ordinal}"
    with warnings.catch_warnings(action="ignore"):
        booster = xgboost.train({"device": device}, xgboost.DMatrix([[0.0]], label=[0.0]), 1)
    used = json.loads(booster.save_config())["learner"]["generic_param"]["device"]
    return None if used == device else f"XGBoost finds no device {device}"
