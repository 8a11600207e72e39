"""Records what a SparkXGB model's training frame says about the vector that it was fitted on."""

from __future__ import annotations

import json
import logging
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import wraps
from threading import Lock
from types import ModuleType
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from cupola.data.schema import quoted
from cupola_adapters import vectors

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

_SLOTS_ATTRIBUTE = "cupola_slots"
_TRAINING_FRAMES: WeakKeyDictionary[Any, DataFrame] = WeakKeyDictionary()
_LOGGING_LOCK = Lock()


@dataclass(frozen=True)
class SparkFit:
    """Holds the slots of a SparkXGB model's training vector, and the frame that had it."""

    slots: vectors.Slots | None
    frame: DataFrame | None
    """The training frame, if the model was fitted in this process."""


def watch_fits(xgboost_spark_core: ModuleType) -> None:
    """Make each fit note its vector's slots on the booster. No rows are read for that."""
    estimator = xgboost_spark_core._SparkXGBEstimator
    plain_fit = estimator._fit

    @wraps(plain_fit)
    def fit(self: Any, dataset: DataFrame) -> Any:
        fitted = plain_fit(self, dataset)
        if not self.getOrDefault("features_cols"):
            vector = dataset.select(self.getOrDefault("featuresCol")).schema[0]
            slots, booster = vectors.slots_in(vector.metadata), fitted.get_booster()
            booster.set_attr(**{_SLOTS_ATTRIBUTE: json.dumps(slots and asdict(slots))})
            _TRAINING_FRAMES[booster] = dataset
        return fitted

    estimator._fit = fit


def watched_fit(model: Any) -> SparkFit | None:
    """Return what `watch_fits` noted for a SparkXGB model or its booster, if it saw the fit."""
    booster = model.get_booster() if hasattr(model, "get_booster") else model
    if (noted := booster.attr(_SLOTS_ATTRIBUTE)) is None:
        return None
    stored = json.loads(noted)
    slots = stored and vectors.Slots(tuple(stored["names"]), tuple(stored["labels"]))
    return SparkFit(slots, _TRAINING_FRAMES.get(booster))


def holds_columns(frame: DataFrame, vector: str, names: Sequence[str]) -> bool | None:
    """Tell whether in every row the vector equals these columns; None if there are none such.

    Spark resolves a filter also against columns that a `select` has dropped.
    """
    from pyspark.errors import AnalysisException
    from pyspark.ml.functions import vector_to_array
    from pyspark.sql import functions as F
    from pyspark.sql.types import ArrayType

    column = F.col(quoted(vector))
    field = frame.select(column).schema[0]
    if vectors.is_recoded(field.metadata, {each.name: each.metadata for each in frame.schema}):
        return False
    if isinstance(field.dataType, ArrayType):
        slots = F.transform(column, lambda x: F.coalesce(x.cast("double"), F.lit(float("nan"))))
    else:
        slots = vector_to_array(column)
    values = ", ".join(f"coalesce(try_cast({quoted(n)} AS double), double('NaN'))" for n in names)
    with _LOGGING_LOCK:  # Two threads could otherwise leave logging disabled for good.
        logged_before = logging.root.manager.disable
        logging.disable(logging.ERROR)  # PySpark logs an absent column as well as raising.
        try:
            differing = frame.where(~slots.eqNullSafe(F.expr(f"array({values})")))
            differing.isLocal()  # Connect resolves the columns only when it is asked something.
        except AnalysisException:
            return None
        finally:
            logging.disable(logged_before)
    return differing.isEmpty()
