"""Defines what Cupola needs from a boosting library."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, Self

from cupola_adapters.arrays import Floats, Ints
from cupola_adapters.kernel.forest import Forest
from cupola_adapters.native.pandas_categories import PandasCategories
from cupola_adapters.spec import ModelSpec, Objective


class LibraryPredictions(NamedTuple):
    """Holds what a fitted object predicts for some rows. A part that it does not give is None."""

    values: Floats | None
    """Its predictions or, from a classifier, its probabilities."""
    class_codes: Ints | None = None


@dataclass
class BoosterInfo:
    """Holds what a booster, and the estimator around it, say about the model."""

    learner: str
    model_file: bytes
    objective: Objective
    width: int
    rounds: int
    features: Sequence[str] | None
    base_margins: Sequence[float]
    predict: Callable[[Floats], LibraryPredictions]
    """Asks the given object itself. Categories are codes in the matrix, and NaN is missing."""
    categories: dict[int, Sequence[Any] | None] = field(default_factory=dict)
    """By feature position; None where the feature has categories that cannot be read back."""
    pandas_categories: PandasCategories | None = None
    """The lists that LightGBM keeps without saying whose they are."""
    classes: Sequence[Any] | None = None
    threshold: float = 0.5
    """For two classes, the probability above which the wrapper predicts the second."""
    missing: float | None = None
    offset: str | None = None
    vector: str | None = None
    """The vector column that a SparkXGB model was fitted on; None if it read `features_cols`."""

    def categories_with(
        self, given: Mapping[int, Sequence[Any]]
    ) -> dict[int, Sequence[Any] | None]:
        """Join the user's category lists with the booster's own, by feature position.

        Where both list the same values, the booster's order is the one that it was trained on.
        """
        lists = dict(self.categories)
        if self.pandas_categories:
            lists |= self.pandas_categories.by_position(given)
        for position, values in given.items():
            own = lists.get(position)
            if own is None or set(own) != set(values):
                lists[position] = values
        return lists


class NativeModel(ABC):
    """Opens a model file in its own library, and scores with it.

    A matrix has shape (rows, features), with NaN for missing.
    """

    file_name: ClassVar[str]
    version_file: ClassVar[str]
    """The file in the library's package that holds its version."""
    takes_offset: ClassVar[bool]
    """Whether the library can add an offset before it applies the link."""
    booster: Any

    @abstractmethod
    def __init__(self, model_file: bytes, spec: ModelSpec) -> None: ...

    @staticmethod
    @abstractmethod
    def install_hooks() -> None:
        """Make the library's fits keep on their boosters what `recover` needs."""

    @classmethod
    def on_gpu(cls, model_file: bytes, spec: ModelSpec, ordinal: int) -> Self | None:
        """Open a model file on this GPU. Return None if it must score on the CPU."""
        return None

    @staticmethod
    @abstractmethod
    def recover(fitted: Any, as_classifier: bool) -> BoosterInfo:
        """Read all that can be known from this library's booster or fitted estimator."""

    @staticmethod
    @abstractmethod
    def read_forest(model_file: bytes, spec: ModelSpec) -> Forest | None:
        """Read the trees in use, without the library; None if the kernel does not cover them."""

    @staticmethod
    @abstractmethod
    def split_points(model_file: bytes) -> tuple[Ints, Floats]:
        """Read, without the library, the features and the thresholds or codes of all splits."""

    @property
    def has_link(self) -> bool:
        """Tell whether `predictions` gives what the link is meant to give."""
        return True

    @abstractmethod
    def margins(self, matrix: Floats, offset: Floats | None) -> Floats:
        """Return the raw scores, with shape (rows, margins).

        An offset has shape (rows,) or (rows, margins).
        """

    @abstractmethod
    def predictions(self, matrix: Floats, offset: Floats | None) -> Floats:
        """Return the margins after the library's own link, with a row per row."""

    @abstractmethod
    def contributions(self, matrix: Floats, offset: Floats | None) -> Floats:
        """Return SHAP values, with shape (rows, margins, features + 1).

        The last is the bias, offset included.
        """

    @abstractmethod
    def gains(self) -> Floats:
        """Return each feature's total gain over the rounds in use."""
