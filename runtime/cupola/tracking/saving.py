"""Writes a stored model as an MLflow model that loads without Cupola.

MLmodel            the signature, and the name of the loader
requirements.txt   the packages that it needs, pinned
data/model/        the stored model
code/              the loader, with the Cupola code that it runs
"""

import inspect
import json
import warnings
from dataclasses import asdict
from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import mlflow.pyfunc

from cupola.core.record import RunRecord
from cupola.tracking.bundle import write_bundle
from cupola.tracking.requirements import adapter_requirements, booster_requirements
from cupola.tracking.signature import signature_of
from cupola_adapters import BoosterModelAdapter
from cupola_adapters.spec import ModelSpec
from palantir_models._storage import copy_model, load_class, read_manifest


def save_mlflow_model(stored: Path, target: Path) -> None:
    """Convert the folder that `save_to` wrote. The adapter's state is not loaded."""
    with TemporaryDirectory() as scratch:
        copy_model(stored, data := Path(scratch, "model"))
        kind = load_class(stored)
        spec, spec_file = None, data / "state/spec.json"
        if issubclass(kind, BoosterModelAdapter) and spec_file.is_file():
            spec = ModelSpec.from_json(spec_file.read_bytes())
        if spec and kind is BoosterModelAdapter:
            _remove_training_values(data)
            requirements = booster_requirements(data, spec.learner)
        else:
            requirements = adapter_requirements(data)
        bundle = write_bundle(Path(scratch), is_booster=kind is BoosterModelAdapter)
        options: dict[str, Any] = {}
        if "uv_project_path" in inspect.signature(mlflow.pyfunc.save_model).parameters:
            # MLflow would copy pyproject.toml and uv.lock from the current folder. Here are none.
            options["uv_project_path"] = data
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*An input example was not provided")
            warnings.filterwarnings("ignore", ".*Inferred schema contains integer column")
            mlflow.pyfunc.save_model(
                str(target),
                loader_module=bundle.name,
                data_path=str(data),
                code_paths=[str(bundle)],
                signature=signature_of(kind, spec),
                pip_requirements=requirements,
                **options,
            )


def _remove_training_values(folder: Path) -> None:
    """Empty a booster's profile and training record. A profile holds values of training rows."""
    manifest = read_manifest(folder)
    for name, empty in {"profile": {}, "training": asdict(RunRecord())}.items():
        (folder / f"state/{name}.json").write_bytes(contents := json.dumps(empty).encode())
        manifest["files"][f"state/{name}.json"] = sha256(contents).hexdigest()
    (folder / "model.json").write_text(json.dumps(manifest, indent=2))
