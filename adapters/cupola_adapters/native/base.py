"""What Cupola needs from a boosting library."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from numpy.typing import NDArray

from cupola.core.errors import CupolaError
from cupola_adapters.kernel.forest import Forest
from cupola_adapters.spec import ModelSpec, Objective

Floats = NDArray[Any]


@dataclass
class Recovered:
    """What a booster, and the estimator around it, say about the model."""

    learner: str
    model_file: bytes
    objective: Objective
    width: int
    rounds: int
    features: Sequence[str] | None
    base_margins: Sequence[float]
    categories: dict[int, Sequence[Any] | None] = field(default_factory=dict)
    """By feature position; None where the feature has categories that cannot be read back."""
    unplaced_categories: int = 0
    """How many category lists the booster holds without saying whose they are."""
    classes: Sequence[Any] | None = None
    threshold: float = 0.5
    """For two classes, the probability above which the wrapper predicts the second."""
    missing: float | None = None
    offset: str | None = None
    vector: str | None = None
    """The vector column that a SparkXGB model was fitted on; None if it read `features_cols`."""
    is_sparse: bool = False
    """Whether it was fitted on sparse rows, whose absent entries XGBoost reads as missing."""

    def categories_with(
        self, given: Mapping[int, Sequence[Any]]
    ) -> dict[int, Sequence[Any] | None]:
        """Join the user's category lists with the booster's own, by feature position."""
        if len(given) < self.unplaced_categories:
            raise CupolaError(
                "The booster does not keep usable categories for its features. Pass "
                "categories={name: df[name].cat.categories} for each, from the training frame."
            )
        return {**self.categories, **given}


class NativeModel(ABC):
    """A model file, opened by its own library. Matrices have a row per row, NaN for missing."""

    file_name: ClassVar[str]
    booster: Any

    @abstractmethod
    def __init__(self, model_file: bytes, spec: ModelSpec) -> None: ...

    @staticmethod
    @abstractmethod
    def recover(booster: Any) -> Recovered: ...

    @staticmethod
    @abstractmethod
    def read_forest(model_file: bytes, spec: ModelSpec) -> Forest | None:
        """The trees in use, without importing the library; None for other kinds of model."""

    @abstractmethod
    def margins(self, matrix: Floats, offset: Floats | None) -> Floats:
        """Shape (rows, margins)."""

    @abstractmethod
    def contributions(self, matrix: Floats, offset: Floats | None) -> Floats:
        """Shape (rows, margins, features + 1); the last is the bias, offset included."""

    @abstractmethod
    def gains(self) -> Floats:
        """Each feature's total gain over the rounds in use."""
