"""Opens a stored booster without running users' code, and measures drift against it."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cupola.catalog.catalog import Catalog
from cupola.catalog.records import Version
from cupola.core.errors import CupolaError
from cupola.data.dataset_view import DatasetView

if TYPE_CHECKING:
    from cupola_adapters import BoosterModelAdapter

_MAX_ROWS = 100_000
_MAX_VALUES = 5_000_000
_STRETCHES = 25
_MAX_ROW_RANGES = 200
_CHANGED_SHIFT, _MOVING_SHIFT = 0.25, 0.1
_CHANGED_MISSING_SHARE = 0.1
_WORST_FIRST = ("changed", "moving", "stable")


@dataclass(frozen=True)
class Drift:
    """Holds how far a dataset's features have moved from a model's training data."""

    model: Version
    dataset: Version
    rows_read: int
    features: list[dict[str, Any]]
    """The rows of `drift`, each with a `verdict`, the most changed first."""

    @property
    def verdicts(self) -> Counter[str]:
        """Count the features with each verdict."""
        return Counter(feature["verdict"] for feature in self.features)


def load_booster(catalog: Catalog, model: Version) -> BoosterModelAdapter | None:
    """Load a `BoosterModelAdapter`, or return None for any other adapter, even a subclass."""
    return _load(catalog.folder(model))


def measure_drift(catalog: Catalog, model: Version, dataset: Version) -> Drift | str:
    """Return a dataset's drift from a model's training data, or why it cannot be measured."""
    from cupola.ml.evaluation.drift import drift
    from cupola.spark.table_schema import TableSchema
    from cupola_adapters.input_check import resolve_columns

    booster, view = load_booster(catalog, model), catalog.view(dataset)
    if not booster:
        return f"Not measured for v{model.number}: loading its adapter would run its code."
    if not booster.profile:
        return f"{model} has no profile of its training data. Give its adapter a reference=."
    try:
        read = resolve_columns(booster.scorer.spec, TableSchema.of(view.schema))
    except CupolaError:
        return f"{dataset.alias} does not hold the features of v{model.number}."
    sample = _spread_sample(view, min(_MAX_ROWS, _MAX_VALUES // len(booster.features)))
    found = drift(replace(sample, schema=view.schema.select(read)), booster)
    features = [row | {"verdict": _verdict(row)} for row in found.reset_index().to_dict("records")]
    features.sort(key=lambda feature: _WORST_FIRST.index(feature["verdict"]))
    return Drift(model, dataset, sample.rows, features)


def _verdict(feature: dict[str, Any]) -> str:
    more_missing = feature["null_rate"] + feature["unseen_rate"] - feature["missing_in_training"]
    if feature["shift"] > _CHANGED_SHIFT or abs(more_missing) > _CHANGED_MISSING_SHARE:
        return "changed"
    return "moving" if feature["shift"] > _MOVING_SHIFT else "stable"


@lru_cache(maxsize=2)
def _load(folder: Path) -> BoosterModelAdapter | None:
    from cupola_adapters import BoosterModelAdapter
    from palantir_models._storage import read_manifest

    manifest = read_manifest(folder)
    built_in = BoosterModelAdapter.__module__, BoosterModelAdapter.__qualname__
    holds_code = "class.pkl" in manifest["files"] or any(folder.glob("code/**/*.py"))
    if (manifest["module"], manifest["class"]) != built_in or holds_code:
        return None
    return BoosterModelAdapter.load_from(folder)


def _spread_sample(view: DatasetView, rows: int) -> DatasetView:
    """Sample runs of rows from all through a view.

    The first rows of a sorted table would look like drift.
    """
    stretches = view.split_rows(max(1, rows // _STRETCHES))
    kept = islice(stretches, 0, None, math.ceil(view.rows / rows))
    row_ranges = (
        view.row_ranges if view.rows <= rows else [row_range for part in kept for row_range in part]
    )
    return replace(
        view, row_ranges=tuple(row_ranges[:: math.ceil(len(row_ranges) / _MAX_ROW_RANGES)])
    )
