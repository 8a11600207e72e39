"""A booster model as a self-contained MLflow model, for those who have no Cupola."""

import shutil
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import mlflow.pyfunc
import pandas as pd
from mlflow.models import ModelSignature
from mlflow.types.schema import AnyType, ColSpec, Schema

from cupola.core.errors import CupolaError
from cupola.tracking import served
from cupola_adapters import BoosterModelAdapter

_PACKAGES = ("cupola", "cupola_adapters", "palantir_models", "transforms")
_NOT_NEEDED = ("__pycache__", "catalog", "cli", "engine", "ml", "report", "testing", "verbs")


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
        adapter.save_to(scratch / "model")
        for spec in filter(None, map(find_spec, _PACKAGES)):
            skipped = shutil.ignore_patterns(*_NOT_NEEDED)
            shutil.copytree(Path(str(spec.origin)).parent, scratch / spec.name, ignore=skipped)
        mlflow.pyfunc.save_model(
            str(draft),
            loader_module=served.__name__,
            data_path=str(scratch / "model"),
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
    """Made up from the profile, so that it holds nobody's row. The last has only nulls."""
    spec = adapter.scorer.spec
    columns: dict[str, Any] = {}
    for name in spec.inputs:
        edges = adapter.profile[name].edges if name in adapter.profile else []
        known = list(spec.categories[name] or [None]) if name in spec.categories else edges or [0.0]
        values = [known[len(known) * step // 4] for step in range(4)]
        columns[name] = [*values, 0.0 if name == spec.offset else None]
        if name in spec.times:
            columns[name] = pd.to_datetime(pd.Series(columns[name], dtype=float).round(), unit="D")
    return pd.DataFrame(columns)
