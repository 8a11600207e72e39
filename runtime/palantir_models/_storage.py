"""A model on disk.

model.json   the format version, the adapter's class, library versions, a checksum per file
state/       what the adapter's `save` wrote
code/        the source of the user's modules that the class and the state refer to
class.pkl    only for a class with no importable source, as in a notebook
"""

import inspect
import json
import shutil
import sys
from functools import reduce
from hashlib import file_digest
from pathlib import Path
from typing import Any

from cupola.core.errors import CupolaError, check_format
from palantir_models._state import ModelStateReader, ModelStateWriter
from palantir_models._stored_code import StoredCode, ship_stored_code, store_code

FORMAT = 1
_MANIFEST = "model.json"
_LIBRARIES = ("dill", "lightgbm", "numpy", "pandas", "pyarrow", "sklearn", "xgboost")


def save_model(adapter: Any, folder: Path) -> None:
    if folder.exists() and any(folder.iterdir()):
        raise CupolaError(f"{folder} is not empty. Save the model to a new folder.")
    try:
        _write(adapter, folder)
        adapter.check_reloaded(load_model(folder))
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise


def load_model(folder: Path) -> Any:
    manifest = read_manifest(folder)
    for name, checksum in manifest["files"].items():
        if not (folder / name).is_file() or _checksum(folder / name) != checksum:
            raise CupolaError(
                f"The model file {folder / name} is missing or damaged. "
                "Restore it, or publish the model again."
            )
    code = StoredCode(folder / "code")
    ship_stored_code()
    try:
        kind = _load_class(manifest, folder, code)
        # Users' `load` methods declare any of Foundry's three arguments.
        wanted = inspect.signature(kind.load).parameters
        contexts = dict.fromkeys({"container_context", "external_model_context"} & wanted.keys())
        return kind.load(ModelStateReader(folder / "state", code), **contexts)
    except Exception as error:
        for library, installed in _library_versions().items():
            if (saved := manifest["libraries"].get(library, installed)) != installed:
                error.add_note(f"The model was saved with {library} {saved}; this is {installed}.")
        raise


def read_manifest(folder: Path) -> dict[str, Any]:
    try:
        manifest: dict[str, Any] = json.loads((folder / _MANIFEST).read_bytes())
    except (OSError, ValueError) as error:
        raise CupolaError(
            f"{folder} holds no readable {_MANIFEST}. Give the folder that save_to wrote."
        ) from error
    check_format(f"The model in {folder}", manifest["format"], FORMAT)
    return manifest


def _write(adapter: Any, folder: Path) -> None:
    kind = type(adapter)
    writer = ModelStateWriter(folder / "state", {kind.__module__})
    adapter.save(writer)
    if kind.__module__ == "__main__" or "<locals>" in kind.__qualname__:
        import cloudpickle

        (folder / "class.pkl").write_bytes(cloudpickle.dumps(kind))
    store_code(writer.modules, folder / "code")
    files = sorted(file for file in folder.rglob("*") if file.is_file())
    manifest = {
        "format": FORMAT,
        "module": kind.__module__,
        "class": kind.__qualname__,
        "libraries": _library_versions(),
        "files": {file.relative_to(folder).as_posix(): _checksum(file) for file in files},
    }
    (folder / _MANIFEST).write_text(json.dumps(manifest, indent=2))


def _load_class(manifest: dict[str, Any], folder: Path, code: StoredCode) -> Any:
    if "class.pkl" in manifest["files"]:
        import cloudpickle

        return cloudpickle.loads((folder / "class.pkl").read_bytes())
    return reduce(getattr, manifest["class"].split("."), code.import_module(manifest["module"]))


def _library_versions() -> dict[str, str]:
    return {name: sys.modules[name].__version__ for name in _LIBRARIES if name in sys.modules}


def _checksum(file: Path) -> str:
    with file.open("rb") as stream:
        return file_digest(stream, "sha256").hexdigest()
