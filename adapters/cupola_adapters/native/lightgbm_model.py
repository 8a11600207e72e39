"""LightGBM boosters and their scikit-learn wrappers."""

import re
from typing import Any

from cupola.core.errors import CupolaError
from cupola_adapters.kernel.forest import Forest
from cupola_adapters.native.base import Floats, NativeModel, Recovered
from cupola_adapters.native.lightgbm_trees import read_forest
from cupola_adapters.spec import Link, ModelSpec, Objective

_LINKS: dict[str, Link] = {
    "binary": "sigmoid",
    "cross_entropy": "sigmoid",
    "cross_entropy_lambda": "softplus",
    "gamma": "exp",
    "multiclass": "softmax",
    "multiclassova": "sigmoid",
    "poisson": "exp",
    "tweedie": "exp",
}


class LightGBMModel(NativeModel):
    file_name = "booster.txt"

    def __init__(self, model_file: bytes, spec: ModelSpec) -> None:
        import lightgbm

        self.booster = lightgbm.Booster(model_str=model_file.decode())
        self._spec = spec

    @staticmethod
    def recover(booster: Any) -> Recovered:
        import lightgbm

        classes = getattr(booster, "classes_", None)
        if not isinstance(booster, lightgbm.Booster):
            if not getattr(booster, "fitted_", False):
                raise CupolaError(f"This {type(booster).__name__} is not fitted. Call fit() first.")
            booster = booster.booster_
        text = booster.model_to_string()  # Ends at the best round.
        rounds = len(re.findall(r"^Tree=", text, re.MULTILINE)) // booster.num_model_per_iteration()
        names = booster.feature_name()

        # pandas' category lists are kept in column order, but without their columns.
        lists = booster.pandas_categorical or []
        declared = re.search(r"^\[categorical_feature: ([\d,]+)\]", text, re.MULTILINE)
        positions = sorted(map(int, declared[1].split(","))) if declared else []
        placed = len(positions) == len(lists)
        return Recovered(
            learner="lightgbm",
            model_file=text.encode(),
            objective=_objective(text.partition("\nTree=")[0], rounds),
            width=len(names),
            rounds=rounds,
            features=None if names == [f"Column_{i}" for i in range(len(names))] else names,
            base_margins=[0.0] * booster.num_model_per_iteration(),  # The first trees hold them.
            categories=dict(zip(positions, lists, strict=True)) if placed else {},
            unplaced_categories=0 if placed else len(lists),
            classes=classes,
        )

    @staticmethod
    def read_forest(model_file: bytes, spec: ModelSpec) -> Forest | None:
        return read_forest(model_file, spec.objective.margins)

    def margins(self, matrix: Floats, offset: Floats | None) -> Floats:
        raw: Floats = self.booster.predict(matrix, raw_score=True).reshape(len(matrix), -1)
        return raw if offset is None else raw + offset[:, None]

    def contributions(self, matrix: Floats, offset: Floats | None) -> Floats:
        shape = (len(matrix), self._spec.objective.margins, -1)
        contributions: Floats = self.booster.predict(matrix, pred_contrib=True).reshape(shape)
        if offset is not None:
            contributions[:, :, -1] += offset[:, None]
        return contributions

    def gains(self) -> Floats:
        gains: Floats = self.booster.feature_importance("gain")
        return gains


def _objective(header: str, rounds: int) -> Objective:
    fields = dict(line.partition("=")[::2] for line in header.splitlines())
    name, *options = fields.get("objective", "custom").split()
    settings = dict(option.partition(":")[::2] for option in options)
    averaged_over = rounds if "average_output" in fields else 1
    return Objective(
        name=name,
        link="signed_square" if "sqrt" in settings else _LINKS.get(name, "identity"),
        margins=int(fields["num_tree_per_iteration"]),
        is_classifier=name in ("binary", "multiclass", "multiclassova"),
        scale=float(settings.get("sigmoid", 1)) / averaged_over,
    )
