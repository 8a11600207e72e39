"""Defines the link functions, which turn a model's margins into its predictions."""

from collections.abc import Callable

import numpy as np

from cupola_adapters.arrays import Floats
from cupola_adapters.spec import Link, Objective


def _softmax(margins: Floats) -> Floats:
    powers = np.exp(margins - margins.max(axis=0))
    shares: Floats = powers / powers.sum(axis=0)
    return shares


_LINKS: dict[Link, Callable[[Floats], Floats]] = {
    "identity": lambda margins: margins,
    "exp": np.exp,
    "sigmoid": lambda margins: 1 / (1 + np.exp(-margins)),
    "softmax": _softmax,
    "step": lambda margins: (margins > 0).astype(np.float64),
    "softplus": lambda margins: np.logaddexp(0, margins),
    "signed_square": lambda margins: margins * np.abs(margins),
}


def apply_link(objective: Objective, margins: Floats) -> Floats:
    """Turn margins of shape (margins, rows) into predictions. The link must not be "native"."""
    with np.errstate(over="ignore"):
        return _LINKS[objective.link](np.multiply(margins, objective.scale, dtype=np.float64))
