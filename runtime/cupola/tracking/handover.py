"""A booster model as a self-contained MLflow model, for those who have no Cupola."""

import shutil
from collections.abc import Sequence
from copy import copy
from datetime import date, timedelta
from importlib.metadata import version
from importlib.util import find_spec
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import mlflow
import pandas as pd
from mlflow.models import ModelSignature
from mlflow.types.schema import AnyType, ColSpec, Schema

from cupola.core.errors import CupolaError
from cupola.core.record import RunRecord
from cupola.tracking import served
from cupola.tracking.saving import save_pyfunc
from cupola_adapters import BoosterModelAdapter

_PACKAGES = ("cupola", "cupola_adapters", "palantir_models", "transforms")
_NOT_NEEDED = ("__pycache__", "catalog", "cli", "engine", "ml", "report", "testing", "verbs")
_PLACES_IN_RANGE = (0.137, 0.379, 0.613, 0.887)


def export_model(adapter: Any, target: Path) -> None:
    if type(adapter) is not BoosterModelAdapter:
        raise CupolaError(
            f"Only a BoosterModelAdapter can be exported; this is a {type(adapter).__name__}. "
            "Its version in MLflow loads wherever Cupola is installed."
        )
    if target.exists() and (target.is_file() or any(target.iterdir())):
        raise CupolaError(f"{target} already exists. Give a new folder.")
    learner, sample = adapter.scorer.spec.learner, _sample(adapter)
    requirements = [f"{name}=={version(name)}" for name in ("mlflow", "numpy", "pandas", "pyarrow")]
    target.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=target.parent, prefix=".cupola-") as folder:
        scratch, draft = Path(folder), Path(folder, "draft")
        # Scoring needs neither, and a profile's edges are values from the training rows.
        bare = copy(adapter)
        bare.profile, bare.training = {}, RunRecord()
        bare.save_to(scratch / "model")
        for spec in filter(None, map(find_spec, _PACKAGES)):
            skipped = shutil.ignore_patterns(*_NOT_NEEDED)
            shutil.copytree(Path(str(spec.origin)).parent, scratch / spec.name, ignore=skipped)
        save_pyfunc(
            draft,
            served,
            scratch / "model",
            code_paths=[str(scratch / package) for package in _PACKAGES],
            signature=_signature(adapter, sample),
            pip_requirements=[*requirements, f"{learner}=={__import__(learner).__version__}"],
        )
        for name, rows in {"input": sample, "predictions": adapter.predict(sample)}.items():
            rows.to_json(
                draft / f"sample_{name}.json",
                orient="records",
                date_format="iso",
                double_precision=15,
            )
        draft.replace(target)


def _signature(adapter: BoosterModelAdapter, sample: pd.DataFrame) -> ModelSignature:
    """Inputs may have any type, since MLflow refuses integers as doubles, and nulls in either."""
    inputs = Schema([ColSpec(AnyType(), name) for name in sample])
    return ModelSignature(inputs, mlflow.models.infer_signature(adapter.predict(sample)).inputs)


def _sample(adapter: BoosterModelAdapter) -> pd.DataFrame:
    """Make up rows that hold no value from training. The last has only nulls."""
    spec = adapter.scorer.spec
    columns: dict[str, Any] = {}
    for name in spec.inputs:
        if name in spec.categories:
            values = [_unseen_category(spec.categories[name])] * len(_PLACES_IN_RANGE)
        else:
            values = _numbers_within(adapter.profile[name].edges if name in adapter.profile else [])
        columns[name] = [*values, 0.0 if name == spec.offset else None]
        if name in spec.times:
            days = pd.Series(columns[name], dtype=float)
            columns[name] = pd.to_datetime(days, unit="D").dt.round("s")
    return pd.DataFrame(columns)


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
