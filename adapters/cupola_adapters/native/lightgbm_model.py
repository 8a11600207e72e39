"""Reads, scores and explains LightGBM boosters and their scikit-learn wrappers."""

import re
import warnings
from functools import partial
from typing import Any

import numpy as np

from cupola.core.errors import CupolaError
from cupola_adapters.arrays import Floats, Ints
from cupola_adapters.kernel.forest import Forest
from cupola_adapters.native import lightgbm_trees
from cupola_adapters.native.base import BoosterInfo, LibraryPredictions, NativeModel
from cupola_adapters.native.lightgbm_hooks import (
    category_positions,
    keep_category_positions_on_boosters,
)
from cupola_adapters.native.pandas_categories import PandasCategories
from cupola_adapters.spec import Link, ModelSpec, Objective

_CLASSIFYING = ("binary", "multiclass", "multiclassova")


class LightGBMModel(NativeModel):
    """Opens a text model file in LightGBM."""

    file_name = "booster.txt"
    version_file = "VERSION.txt"
    takes_offset = False

    def __init__(self, model_file: bytes, spec: ModelSpec) -> None:
        import lightgbm

        self.booster = lightgbm.Booster(model_str=model_file.decode())
        self._model_file = model_file
        self._spec = spec

    @staticmethod
    def install_hooks() -> None:
        """Make fits keep the positions of their categorical features."""
        keep_category_positions_on_boosters()

    @staticmethod
    def recover(fitted: Any, as_classifier: bool) -> BoosterInfo:
        """Read a `Booster` or a scikit-learn wrapper, up to its best round."""
        import lightgbm

        booster = _booster_of(fitted)
        model_file = booster.model_to_string().encode()  # Ends at the best round.
        header, margins = lightgbm_trees.read_header(model_file), booster.num_model_per_iteration()
        rounds = model_file.count(b"\nTree=") // margins
        name, options = lightgbm_trees.objective_in(header)
        link: Link = "native"
        if lightgbm_trees.is_recognised(model_file):
            link = "signed_square" if "sqrt" in options else lightgbm_trees.LINKS[name]

        # With a loss function of the user's, a classifier's predict() gives raw scores.
        has_labels = isinstance(fitted, lightgbm.LGBMClassifier) and not callable(fitted.objective_)
        if has_labels and len(fitted.classes_) < 2:
            raise CupolaError("This LGBMClassifier saw only one class. Fit it on two or more.")
        follows_objective = as_classifier or fitted is booster
        names = booster.feature_name()
        return BoosterInfo(
            learner="lightgbm",
            model_file=model_file,
            objective=Objective(
                name=name,
                link=link,
                margins=margins,
                is_classifier=has_labels or (follows_objective and name in _CLASSIFYING),
                scale=float(options.get("sigmoid", 1))
                / lightgbm_trees.averaged_over(header, rounds),
            ),
            width=len(names),
            rounds=rounds,
            features=None if names == [f"Column_{i}" for i in range(len(names))] else names,
            base_margins=[0.0] * margins,  # The first trees hold them.
            predict=partial(_ask, fitted, has_labels),
            pandas_categories=_pandas_categories(booster, model_file, header),
            classes=fitted.classes_ if has_labels else None,
        )

    @staticmethod
    def read_forest(model_file: bytes, spec: ModelSpec) -> Forest | None:
        """Read the trees, or return None if the kernel does not cover them."""
        return lightgbm_trees.read_forest(model_file, spec.objective.margins)

    @staticmethod
    def split_points(model_file: bytes) -> tuple[Ints, Floats]:
        """Read the features' split thresholds and category codes."""
        return lightgbm_trees.split_points(model_file)

    def margins(self, matrix: Floats, offset: Floats | None) -> Floats:
        """Return the raw scores plus any offset, with shape (rows, margins)."""
        raw: Floats = self.booster.predict(matrix, raw_score=True).reshape(len(matrix), -1)
        return raw if offset is None else raw + offset.reshape(len(matrix), -1)

    def predictions(self, matrix: Floats, offset: Floats | None) -> Floats:
        """Return the margins after LightGBM's own link, which cannot take an offset."""
        if offset is not None:
            raise CupolaError(
                f"Only LightGBM can apply this model's objective, {self._spec.objective.name}, and "
                "it takes no offset. Add the offset in a ModelAdapter of your own."
            )
        predictions: Floats = self.booster.predict(matrix).reshape(len(matrix), -1)
        return predictions

    def contributions(self, matrix: Floats, offset: Floats | None) -> Floats:
        """Return SHAP values. Linear trees have none, and are refused."""
        if lightgbm_trees.has_linear_trees(self._model_file):
            raise CupolaError("LightGBM cannot explain linear trees. Train without linear_tree.")
        shape = (len(matrix), self._spec.objective.margins, -1)
        contributions: Floats = self.booster.predict(matrix, pred_contrib=True).reshape(shape)
        if offset is not None:
            contributions[:, :, -1] += offset[:, None]
        header = lightgbm_trees.read_header(self._model_file)
        contributions /= lightgbm_trees.averaged_over(header, self._spec.rounds)
        return contributions

    def gains(self) -> Floats:
        """Return each feature's total gain."""
        gains: Floats = self.booster.feature_importance("gain")
        return gains


def _booster_of(fitted: Any) -> Any:
    import lightgbm

    if isinstance(fitted, lightgbm.Booster):
        return fitted
    if isinstance(fitted, lightgbm.LGBMModel) and fitted.__sklearn_is_fitted__():
        return fitted.booster_
    raise CupolaError(
        f"This {type(fitted).__name__} is not fitted, or is not one model. "
        "Pass what fit() or train() returns."
    )


def _pandas_categories(
    booster: Any, model_file: bytes, header: dict[str, str]
) -> PandasCategories | None:
    if not booster.pandas_categorical:
        return None
    declared = re.search(rb"\n\[categorical_feature: ([\d,]+)\]", model_file)
    positions = sorted(map(int, declared[1].split(b","))) if declared else []
    infos = header["feature_infos"].split()
    return PandasCategories(
        booster.pandas_categorical, positions, infos, category_positions(booster)
    )


def _ask(fitted: Any, has_labels: bool, matrix: Floats) -> LibraryPredictions:
    import lightgbm

    if isinstance(fitted, lightgbm.Booster):
        return LibraryPredictions(np.asarray(fitted.predict(matrix)))
    with warnings.catch_warnings(action="ignore"):  # scikit-learn misses the column names.
        if has_labels:
            codes = np.searchsorted(fitted.classes_, fitted.predict(matrix))
            return LibraryPredictions(fitted.predict_proba(matrix), codes)
        # A custom loss gives raw scores either way, but logs a warning unless they are asked for.
        return LibraryPredictions(fitted.predict(matrix, raw_score=callable(fitted.objective_)))
