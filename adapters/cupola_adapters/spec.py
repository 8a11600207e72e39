"""Holds everything about a model that its booster file does not record, or does not apply."""

import json
import math
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, field
from datetime import date, datetime
from decimal import Decimal
from typing import Any, Literal, Self

import numpy as np

from cupola.core.errors import CupolaError, check_format
from cupola_adapters.learners import LEARNERS

FORMAT = 2

Link = Literal[
    "identity", "exp", "sigmoid", "softmax", "step", "softplus", "signed_square", "native"
]
TimeKind = Literal["zoned", "naive", "local"]
"""Timestamps with a zone; times without one; or pandas' naive ones in a session that is not UTC."""

# Subclasses come first: a bool is an int, and a datetime is a date.
_VALUE_TYPES: dict[str, tuple[type, Callable[[Any], Any]]] = {
    "boolean": (bool, bool),
    "integer": (int, int),
    "float": (float, float),
    "string": (str, str),
    "decimal": (Decimal, Decimal),
    "timestamp": (datetime, datetime.fromisoformat),
    "date": (date, date.fromisoformat),
}


@dataclass(frozen=True)
class Objective:
    """Describes how a row's margins become its outputs: `link(scale * margins)`."""

    name: str
    link: Link
    margins: int
    is_classifier: bool
    scale: float = 1.0


@dataclass(frozen=True)
class Probe:
    """Holds the library's answers on made-up rows, to check a process without importing it."""

    library_version: tuple[int, ...]
    link_agrees: bool
    checksums: tuple[float, ...]
    """For each row, a weighted sum of its margins."""


@dataclass(frozen=True)
class TrainingInput:
    """Records the form in which a model was given its features. What is unknown is left empty."""

    vector: str | None = None
    """The vector column that it was trained on."""
    by_name: bool = True
    """Whether columns with the features' names serve: not for a scaled or indexed vector."""
    slot_names: tuple[str, ...] | None = None
    """What Spark's metadata must call a vector's slots; "" for one without a name."""
    labels: dict[str, str] = field(default_factory=dict)
    """For each feature that a Spark ML stage coded, a digest of what the codes stand for."""
    time_kinds: dict[str, TimeKind] = field(default_factory=dict)


@dataclass(frozen=True)
class ModelSpec:
    """Describes a model's inputs and outputs. It is stored beside the booster, as JSON."""

    learner: str
    objective: Objective
    features: tuple[str, ...]
    categories: dict[str, tuple[Any, ...]]
    """For each categorical feature, its values in the order of their codes."""
    times: tuple[str, ...]
    """The features that are dates or timestamps, read as days since 1970."""
    training_input: TrainingInput
    classes: tuple[Any, ...]
    threshold: float
    """For two classes, the probability above which the second is predicted."""
    missing: float | None
    """A number that stood for "missing" in training, besides NaN."""
    rounds: int
    offset: str | None
    base_margins: tuple[float, ...]
    """What the trees are added to, where there is no offset."""
    probe: Probe | None = field(default=None, compare=False, repr=False)

    @property
    def vector(self) -> str | None:
        """Return the vector column that the model was trained on, if any."""
        return self.training_input.vector

    @property
    def inputs(self) -> tuple[str, ...]:
        """Return the columns to ask for: the features, or the vector where only that serves."""
        features = self.features if self.training_input.by_name else (self.vector,)
        return tuple(dict.fromkeys(name for name in (*features, self.offset) if name is not None))

    @property
    def dtype(self) -> type[np.floating[Any]]:
        """Return the precision in which the learner compares a value with a threshold."""
        return LEARNERS[self.learner].dtype

    def to_json(self) -> str:
        """Serialize the spec, with the types of its categories and classes."""
        stored = asdict(self) | {
            "categories": {name: _typed(values) for name, values in self.categories.items()},
            "classes": _typed(self.classes),
        }
        return json.dumps({"format": FORMAT, **stored}, indent=1, default=str)

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        """Parse what `to_json` wrote, in this format or an earlier one."""
        stored = json.loads(text)
        check_format("This booster model", stored.pop("format"), FORMAT)
        stored["objective"] = Objective(**stored["objective"])
        stored |= {key: tuple(stored[key]) for key in ("features", "times", "base_margins")}
        stored["categories"] = {name: _parsed(v) for name, v in stored["categories"].items()}
        stored["classes"] = _parsed(stored["classes"])
        trained = stored.get("training_input") or {"vector": stored.pop("vector")}  # Format 1.
        if trained.get("slot_names"):
            trained["slot_names"] = tuple(trained["slot_names"])
        stored["training_input"] = TrainingInput(**trained)
        if probe := stored.get("probe"):
            version, checksums = tuple(probe["library_version"]), tuple(probe["checksums"])
            stored["probe"] = Probe(version, probe["link_agrees"], checksums)
        return cls(**stored)


def check_threshold(threshold: float | None, classes: int) -> None:
    """Raise unless a given threshold is between 0 and 1 and the model has two classes."""
    if threshold is not None and not (classes == 2 and 0 < threshold < 1):
        raise CupolaError("threshold= is between 0 and 1, and for a model of two classes.")


def distinct_values(what: str, values: Iterable[Any]) -> tuple[Any, ...]:
    """Check a list of categories or classes, and give it as plain Python values."""
    plain = tuple(map(_plain_value, values))
    types = {_type_name(value) for value in plain}
    if len(types) > 1 or None in types:
        raise CupolaError(
            f"The {what} must all have one of these types, with no nulls: "
            f"{', '.join(_VALUE_TYPES)}. Got {list(plain[:8])}."
        )
    if len(set(plain)) < len(plain):
        raise CupolaError(f"The {what} list a value twice. Give each once, in code order.")
    return plain


def _plain_value(value: Any) -> Any:
    if type(value).__name__ == "Interval":  # The bins of `pandas.cut` are matched as text.
        return str(value)
    return value.item() if isinstance(value, np.generic) else value


def _type_name(value: Any) -> str | None:
    if isinstance(value, float) and math.isnan(value):
        return None
    return next((name for name, (kind, _) in _VALUE_TYPES.items() if isinstance(value, kind)), None)


def _typed(values: tuple[Any, ...]) -> dict[str, Any]:
    return {"type": _type_name(values[0]) if values else "string", "values": values}


def _parsed(typed: dict[str, Any]) -> tuple[Any, ...]:
    return tuple(map(_VALUE_TYPES[typed["type"]][1], typed["values"]))
