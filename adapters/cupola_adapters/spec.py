"""Everything about a model that its booster file does not say, or does not apply."""

import json
import math
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass
from datetime import date, datetime
from decimal import Decimal
from typing import Any, Literal, Self

import numpy as np

from cupola.core.errors import CupolaError, check_format

FORMAT = 1

Link = Literal["identity", "exp", "sigmoid", "softmax", "step", "softplus", "signed_square"]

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
    """How a row's margins become its outputs: `link(scale * margins)`."""

    name: str
    link: Link
    margins: int
    is_classifier: bool
    scale: float = 1.0


@dataclass(frozen=True)
class ModelSpec:
    learner: str
    objective: Objective
    features: tuple[str, ...]
    categories: dict[str, tuple[Any, ...]]
    """For each categorical feature, its values in the order of their codes."""
    times: tuple[str, ...]
    """The features that are dates or timestamps, read as days since 1970."""
    vector: str | None
    """The vector column that the model was trained on."""
    classes: tuple[Any, ...]
    threshold: float
    """For two classes, the probability above which the second is predicted."""
    missing: float | None
    """A number that stood for "missing" in training, besides NaN."""
    rounds: int
    offset: str | None
    base_margins: tuple[float, ...]
    """What the trees are added to, where there is no offset."""

    @property
    def inputs(self) -> tuple[str, ...]:
        """Every column that scoring reads."""
        return tuple(dict.fromkeys([*self.features, *filter(None, [self.offset])]))

    @property
    def dtype(self) -> type[np.floating[Any]]:
        """The precision in which the learner compares a value with a threshold."""
        return np.float32 if self.learner == "xgboost" else np.float64

    def to_json(self) -> str:
        stored = asdict(self) | {
            "categories": {name: _typed(values) for name, values in self.categories.items()},
            "classes": _typed(self.classes),
        }
        return json.dumps({"format": FORMAT, **stored}, indent=1, default=str)

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        stored = json.loads(text)
        check_format("This booster model", stored.pop("format"), FORMAT)
        stored["objective"] = Objective(**stored["objective"])
        stored |= {key: tuple(stored[key]) for key in ("features", "times", "base_margins")}
        stored["categories"] = {name: _parsed(v) for name, v in stored["categories"].items()}
        stored["classes"] = _parsed(stored["classes"])
        return cls(**stored)


def check_threshold(threshold: float | None, classes: int) -> None:
    if threshold is not None and not (classes == 2 and 0 < threshold < 1):
        raise CupolaError("threshold= is between 0 and 1, and for a model of two classes.")


def distinct_values(what: str, values: Iterable[Any]) -> tuple[Any, ...]:
    """Check a list of categories or classes, and give it as plain Python values."""
    plain = tuple(value.item() if isinstance(value, np.generic) else value for value in values)
    types = {_type_name(value) for value in plain}
    if len(types) > 1 or None in types:
        raise CupolaError(
            f"The {what} must all have one of these types, with no nulls: "
            f"{', '.join(_VALUE_TYPES)}. Got {list(plain[:8])}."
        )
    if len(set(plain)) < len(plain):
        raise CupolaError(f"The {what} list a value twice. Give each once, in code order.")
    return plain


def _type_name(value: Any) -> str | None:
    if isinstance(value, float) and math.isnan(value):
        return None
    return next((name for name, (kind, _) in _VALUE_TYPES.items() if isinstance(value, kind)), None)


def _typed(values: tuple[Any, ...]) -> dict[str, Any]:
    return {"type": _type_name(values[0]) if values else "string", "values": values}


def _parsed(typed: dict[str, Any]) -> tuple[Any, ...]:
    return tuple(map(_VALUE_TYPES[typed["type"]][1], typed["values"]))
