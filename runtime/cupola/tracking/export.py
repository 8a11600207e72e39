"""Exports a model to a folder, in the form in which MLflow's registry holds it."""

from collections.abc import Sequence
from datetime import date, timedelta
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd

from cupola.core.atomic import atomic_write
from cupola.core.errors import CupolaError
from cupola.tracking.saving import save_mlflow_model
from cupola.tracking.signature import takes_vector
from cupola_adapters import BoosterModelAdapter
from palantir_models import ModelAdapter
from palantir_models._storage import read_manifest

_PLACES_IN_RANGE = (0.137, 0.379, 0.613, 0.887)


def export_model(adapter: ModelAdapter, target: Path) -> None:
    """Export an adapter to a new or empty folder, as an MLflow model."""
    with TemporaryDirectory() as stored:
        adapter.save_to(stored)
        export_stored(Path(stored), target)


def export_stored(stored: Path, target: Path) -> None:
    """Export the folder that `save_to` wrote. A booster comes with sample rows and their scores."""
    if target.exists() and (target.is_file() or any(target.iterdir())):
        raise CupolaError(f"{target} already exists. Give a new folder.")
    with atomic_write(target) as draft:
        save_mlflow_model(stored, draft)
        if read_manifest(stored)["module"] == BoosterModelAdapter.__module__:
            _write_sample(BoosterModelAdapter.load_from(stored), draft)


def _write_sample(adapter: BoosterModelAdapter, folder: Path) -> None:
    sample = _sample(adapter)
    for name, rows in {"input": sample, "predictions": adapter.predict(sample)}.items():
        rows.to_json(
            folder / f"sample_{name}.json", orient="records", date_format="iso", double_precision=15
        )


def _sample(adapter: BoosterModelAdapter) -> pd.DataFrame:
    """Make up rows that hold no value from training. The last has only nulls."""
    spec = adapter.scorer.spec
    columns: dict[str, Any] = {}
    for name in dict.fromkeys([*spec.features, *filter(None, [spec.offset])]):
        if name in spec.categories:
            values = [_unseen_category(spec.categories[name])] * len(_PLACES_IN_RANGE)
        else:
            values = _numbers_within(adapter.profile[name].edges if name in adapter.profile else [])
        columns[name] = [*values, 0.0 if name == spec.offset else None]
        if name in spec.times:
            days = pd.Series(columns[name], dtype=float)
            is_zoned = spec.training_input.time_kinds.get(name) == "zoned"
            columns[name] = pd.to_datetime(days, unit="D", utc=is_zoned).dt.round("s")
    rows = pd.DataFrame(columns)
    if not spec.vector or not takes_vector(spec):
        return rows
    vectors = rows[list(spec.features)].fillna(0).to_numpy().tolist()
    return rows.filter([spec.offset]).assign(**{spec.vector: vectors})


def _numbers_within(edges: Sequence[float]) -> list[float]:
    """Spread numbers over a feature's range, so that the rows reach different leaves."""
    low, high = (edges[0], edges[-1]) if edges else (0.0, 0.0)
    width = high - low or max(abs(low) / 10, 1)
    return [float(f"{low + width * place:.12g}") for place in _PLACES_IN_RANGE]


def _unseen_category(known: Sequence[Any]) -> Any:
    """Return a value of the categories' type that is not one of them. It is scored as missing."""
    kind: Any = type(known[0]) if known else str
    taken = set(known)
    if kind is bool:
        return True
    if kind is str:
        made_up: Any = (f"example {number}" for number in count(1))
    elif issubclass(kind, date):
        start = kind(2000, 1, 1)
        made_up = (start + timedelta(days) for days in count())
    else:
        made_up = map(kind, count())
    return next(value for value in made_up if value not in taken)
