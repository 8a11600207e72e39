"""Saves a model to a folder, and loads it again.

model.json   the format version, the adapter's class, library versions, a checksum per file
state/       what the adapter's `save` wrote
code/        the statements of the user's modules that the class and the state can reach
class.pkl    only for a class with no importable source, as in a notebook
"""

import inspect
import json
import mmap
import os
import shutil
import sys
from dataclasses import asdict
from functools import reduce
from hashlib import file_digest
from pathlib import Path
from typing import Any

from cupola.core.errors import CupolaError, check_format
from cupola.core.record import RunRecord
from cupola.core.redaction import is_distinctive, known_secrets, remember_secrets
from palantir_models._pickled_names import names_in_state
from palantir_models._state import ModelStateReader, ModelStateWriter
from palantir_models._state_checks import secret_in_state
from palantir_models._stored_code import (
    Sources,
    StoredCode,
    originals_of,
    read_sources,
    ship_stored_code,
    sources_of,
)

FORMAT = 1
_MANIFEST = "model.json"
_LIBRARIES = ("dill", "lightgbm", "numpy", "pandas", "pyarrow", "sklearn", "xgboost")


def save_model(adapter: Any, folder: Path) -> None:
    """Write an adapter to a new or empty folder and reload it. On failure, remove the folder."""
    if folder.exists() and any(folder.iterdir()):
        raise CupolaError(f"{folder} is not empty. Save the model to a new folder.")
    try:
        _write(adapter, folder)
        adapter.check_reloaded(load_model(folder))
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise


def load_model(folder: Path) -> Any:
    """Verify a model's files, and load its adapter with the code that was stored with it."""
    manifest = verified_manifest(folder)
    code = StoredCode(folder / "code", manifest.get("originals"))
    ship_stored_code()
    try:
        kind = _load_class(manifest, folder, code)
        for module in manifest.get("imports", ()):
            code.import_module(module)
        # Users' `load` methods declare any of Foundry's three arguments.
        wanted = inspect.signature(kind.load).parameters
        contexts = dict.fromkeys({"container_context", "external_model_context"} & wanted.keys())
        return kind.load(ModelStateReader(folder / "state", code), **contexts)
    except Exception as error:
        for library, installed in _library_versions().items():
            if (saved := manifest["libraries"].get(library, installed)) != installed:
                error.add_note(f"The model was saved with {library} {saved}; this is {installed}.")
        raise


def load_class(folder: Path) -> Any:
    """Import a stored model's adapter class, without loading its state."""
    manifest = read_manifest(folder)
    return _load_class(manifest, folder, StoredCode(folder / "code", manifest.get("originals")))


def copy_model(folder: Path, target: Path) -> None:
    """Copy a model to send it elsewhere, without the secrets that earlier releases stored in it."""
    manifest = verified_manifest(folder)
    is_current = "originals" in manifest
    target.mkdir(parents=True)
    for name in manifest["files"]:
        if is_current or not name.startswith("code/"):
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(folder / name, target / name)
    if is_current:
        shutil.copyfile(folder / _MANIFEST, target / _MANIFEST)
        return
    if manifest["module"] == "cupola_adapters.adapter":
        training = target / "state/training.json"
        training.write_text(
            json.dumps(asdict(RunRecord.from_dict(json.loads(training.read_text()))))
        )
    _finish(target, manifest, read_sources(folder / "code"), set(), is_live=False)


def verified_manifest(folder: Path) -> dict[str, Any]:
    """Return the manifest, once every file that it lists has matched its checksum."""
    manifest = read_manifest(folder)
    for name, checksum in manifest["files"].items():
        if not (folder / name).is_file() or _checksum(folder / name) != checksum:
            raise CupolaError(
                f"The model file {folder / name} is missing or damaged. "
                "Restore it, or publish the model again."
            )
    return manifest


def read_manifest(folder: Path) -> dict[str, Any]:
    """Read a model's manifest, or raise if it is unreadable or of too new a format."""
    try:
        manifest: dict[str, Any] = json.loads((folder / _MANIFEST).read_bytes())
    except (OSError, ValueError) as error:
        raise CupolaError(
            f"{folder} holds no readable {_MANIFEST}. Give the folder that save_to wrote; if this "
            "is it, the file is missing or damaged, so restore it."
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
    manifest = {
        "format": FORMAT,
        "module": kind.__module__,
        "class": kind.__qualname__,
        "libraries": _library_versions(),
    }
    sources = sources_of(writer.modules | writer.whole_modules)
    _finish(folder, manifest, sources, writer.whole_modules, is_live=True)


def _finish(
    folder: Path, manifest: dict[str, Any], sources: Sources, whole_modules: set[str], is_live: bool
) -> None:
    """Add the code and the manifest to a folder that holds the state."""
    remember_secrets(os.environ)
    secrets = set(known_secrets())
    if sources:
        from palantir_models._code_selection import select_code

        names = [*names_in_state(folder / "state"), *((module, "") for module in whole_modules)]
        if not (folder / "class.pkl").exists():
            names.append((manifest["module"], manifest["class"]))
        selection = select_code(sources, names, is_live)
        for file, source in selection.stored.items():
            (folder / "code" / file).parent.mkdir(parents=True, exist_ok=True)
            (folder / "code" / file).write_bytes(source)
        secrets.update(filter(is_distinctive, selection.secrets))
        sources, manifest = selection.originals, manifest | {"imports": selection.imports}
    files = {f.relative_to(folder).as_posix(): f for f in sorted(folder.rglob("*")) if f.is_file()}
    for name, file in files.items():
        if not name.startswith("code/") and _holds_any(file, secrets):
            raise secret_in_state(f"file {name}")
    checksums = {name: _checksum(file) for name, file in files.items()}
    manifest = manifest | {"originals": originals_of(sources), "files": checksums}
    (folder / _MANIFEST).write_text(json.dumps(manifest, indent=2))


def _holds_any(file: Path, secrets: set[str]) -> bool:
    if not secrets or not file.stat().st_size:
        return False
    with file.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as data:
        return any(data.find(secret.encode(errors="replace")) >= 0 for secret in secrets)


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
