"""Opening a stored booster without running users' code, and measuring drift against it."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cupola.catalog.catalog import Catalog
from cupola.catalog.entries import Version
from cupola.core.errors import CupolaError
from cupola.core.view import DatasetView

if TYPE_CHECKING:
    from cupola_adapters import BoosterModelAdapter

_MOST_ROWS = 100_000
_MOST_VALUES = 5_000_000
_STRETCHES = 25
_MOST_SPANS = 200


@dataclass(frozen=True)
class Drift:
    model: Version
    dataset: Version
    rows_read: int
    features: list[dict[str, Any]]
    """The rows of `drift`, the most changed first."""


def load_booster(catalog: Catalog, model: Version) -> BoosterModelAdapter | None:
    """None for any other adapter, a subclass too."""
    return _load(catalog.folder(model))


def measure_drift(catalog: Catalog, model: Version, dataset: Version) -> Drift | str:
    """The drift, or why there is none to measure."""
    from cupola.ml.evaluation.drift import drift

    booster, view = load_booster(catalog, model), catalog.view(dataset)
    if not booster or not booster.profile:
        return f"{model} has no profile of its training data. Give its adapter a reference=."
    try:
        read = booster.scorer.encoder.columns_read(view.schema.types)
    except CupolaError:
        return f"{dataset.alias} does not hold the model's features."
    sample = _spread_sample(view, min(_MOST_ROWS, _MOST_VALUES // len(booster.features)))
    found = drift(replace(sample, schema=view.schema.select(read)), booster)
    return Drift(model, dataset, sample.rows, found.reset_index().to_dict("records"))


@lru_cache(maxsize=2)
def _load(folder: Path) -> BoosterModelAdapter | None:
    from cupola_adapters import BoosterModelAdapter
    from palantir_models._storage import read_manifest

    manifest = read_manifest(folder)
    ours = BoosterModelAdapter.__module__, BoosterModelAdapter.__qualname__
    holds_code = "class.pkl" in manifest["files"] or any(folder.glob("code/**/*.py"))
    if (manifest["module"], manifest["class"]) != ours or holds_code:
        return None
    return BoosterModelAdapter.load_from(folder)


def _spread_sample(view: DatasetView, rows: int) -> DatasetView:
    """Stretches from all through it: the first rows of a sorted table would look like drift."""
    stretches = view.divided(max(1, rows // _STRETCHES))
    kept = islice(stretches, 0, None, math.ceil(view.rows / rows))
    spans = view.spans if view.rows <= rows else [span for part in kept for span in part]
    return replace(view, spans=tuple(spans[:: math.ceil(len(spans) / _MOST_SPANS)]))
