"""Checks that a model scores as the object that it was made from, and as itself once stored."""

from dataclasses import replace

import numpy as np

from cupola.core.errors import CupolaError
from cupola_adapters.arrays import Floats
from cupola_adapters.encoder import Encoded
from cupola_adapters.native.base import BoosterInfo, LibraryPredictions
from cupola_adapters.oracle import are_close
from cupola_adapters.scorer import Scorer
from cupola_adapters.spec import ModelSpec

_TOLERANCE = 1e-4  # The object may add up its trees in another order, as on a GPU.


def verified_scorer(found: BoosterInfo, spec: ModelSpec) -> Scorer:
    """Open a recovered model, and refuse it unless it predicts what the given object does."""
    scorer = Scorer(spec, found.model_file)
    rows = scorer.oracle.rows
    if found.missing is not None:
        with np.errstate(over="ignore"):
            rows = np.where(rows == spec.dtype(found.missing), np.nan, rows)
    actual = scorer.predictions(Encoded(rows.T, None, {}), None).T
    try:
        expected = found.predict(rows)
    except Exception as error:
        reason = str(error).partition("\n")[0]
        raise CupolaError(
            f"The fitted model's own predict() fails on an array of numbers ({reason}), so an "
            "adapter cannot be checked against it. Pass its booster instead."
        ) from error
    if actual.shape[1] != spec.objective.margins or not _matches(actual, expected, found):
        raise CupolaError(
            f"BoosterModelAdapter cannot reproduce this model's own predictions (objective "
            f"{spec.objective.name}). Wrap it in a ModelAdapter of your own, or pass its booster "
            "to score the trees alone."
        )
    scorer.spec = replace(spec, probe=scorer.oracle.probe)
    return scorer


def _matches(actual: Floats, expected: LibraryPredictions, found: BoosterInfo) -> bool:
    """Tell whether the scorer's predictions are those of the original object.

    `actual` has shape (rows, margins). For two classes with one margin, that is the second's
    column.
    """
    if expected.values is not None:
        values = expected.values.reshape(len(actual), -1)
        if found.objective.is_classifier and actual.shape[1] == 1:
            values = values[:, -1:]
        if not are_close(actual, values, _TOLERANCE):
            return False
    if expected.class_codes is None:
        return True
    if actual.shape[1] == 1:
        actual = np.column_stack([np.full(len(actual), found.threshold), actual])
    chosen = np.take_along_axis(actual, expected.class_codes[:, None], axis=1)[:, 0]
    return not (chosen < actual.max(axis=1) - _TOLERANCE).any()  # A near tie may fall either way.


def check_stored(original: Scorer, reloaded: Scorer) -> None:
    """Raise unless a reloaded scorer has the original's spec and gives its margins."""
    rows = original.oracle.rows
    if reloaded.spec != original.spec or not np.array_equal(
        reloaded.native.margins(rows, None), original.native.margins(rows, None), equal_nan=True
    ):
        raise CupolaError(
            "The model scores differently once saved and loaded, so it was not stored. "
            "If .booster was changed in place, make a new adapter from it."
        )
