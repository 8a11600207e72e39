"""Reads from a stored model's files which packages it needs.

MLflow would infer them by loading the model in a new process, which takes seconds.
"""

import ast
import pickletools
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from importlib import import_module
from importlib.metadata import distributions as installed
from importlib.metadata import packages_distributions, version
from pathlib import Path

import mlflow

from cupola.core.user_modules import OWN_PACKAGES, SourceModule, module_name
from cupola_adapters.learners import LEARNERS
from palantir_models._pickled_names import names_in_state
from palantir_models._storage import read_manifest
from palantir_models._stored_code import packages_of, read_sources

_ALWAYS = ("numpy", "pandas", "pyarrow")
_NEEDED_BY_FILE = {
    "class.pkl": "cloudpickle",
    "cloudpickle.pkl": "dill",
    "config.yaml": "yaml",
    "dill.pkl": "dill",
}
_PICKLE_START = b"\x80"
_LEARNER_IN_SPEC = re.compile(rf'"learner": "({"|".join(LEARNERS)})"')


def booster_requirements(folder: Path, learner: str) -> list[str]:
    """Return the pinned packages that a booster of this learner needs."""
    modules = [*_ALWAYS, learner]
    return _pinned({module: module for module in modules}, read_manifest(folder)["libraries"])


def adapter_requirements(folder: Path) -> list[str]:
    """List what a user's adapter imports in its stored code, and names in its stored state."""
    manifest, sources = read_manifest(folder), read_sources(folder / "code")
    names = {*_ALWAYS, manifest["module"]}
    names.update(module for module, _ in names_in_state(folder / "state") if module)
    for file, source in sources.items():
        module = SourceModule(module_name(file), file)
        names.update(name for n in ast.walk(ast.parse(source)) for name in module.imported_by(n))
    for name in manifest["files"]:
        names.update(_modules_for(folder / name))
    if "joblib" in names:  # Its files cannot be read to their end without loading them.
        names.update(manifest["libraries"])
    if any(name.startswith(tuple(f"{learner}.sklearn" for learner in LEARNERS)) for name in names):
        names.add("sklearn")
    packages = {name.partition(".")[0] for name in names} - OWN_PACKAGES - packages_of(sources)
    distributions = {
        package: package if package in LEARNERS else min(_distributions()[package])
        for package in packages - {"mlflow"}
        if package in _distributions()
    }
    return _pinned(distributions, manifest["libraries"])


def _modules_for(file: Path) -> Iterator[str]:
    """Yield the names of the modules that loading this file may import."""
    if file.name in _NEEDED_BY_FILE:
        yield _NEEDED_BY_FILE[file.name]
    if file.match("pipeline/metadata/part-*"):  # Of SparkMLAutoSerializer.
        yield "pyspark"
    for text in [file.read_text()] if file.name == "spec.json" else _strings_in_pickle(file):
        if booster := _LEARNER_IN_SPEC.search(text):
            yield from (booster[1], "llvmlite")
        elif text.partition(".")[0].isidentifier():
            yield text


def _strings_in_pickle(file: Path) -> Iterator[str]:
    """Yield a pickle's strings.

    Any of them may name a module: a pickled function's imports are strings like the rest.
    """
    with file.open("rb") as stream, suppress(ValueError):
        if stream.read(1) == _PICKLE_START:
            stream.seek(0)
            for _, argument, _ in pickletools.genops(stream):
                if isinstance(argument, str):
                    yield argument


def _pinned(distributions: Mapping[str, str], recorded: Mapping[str, str]) -> list[str]:
    """Pin each module's distribution to the version that the model was saved with, if known."""
    lines = [f"mlflow=={mlflow.__version__}"]
    for module, name in sorted(distributions.items()):
        number = recorded.get(module) or (
            import_module(module).__version__ if module in LEARNERS else version(name)
        )
        number = number.partition("+")[0]  # No index has a local build.
        # xgboost-cpu spares 400 MB of GPU libraries, but does not have every version.
        if name == "xgboost" and any(d.version == number for d in installed(name="xgboost-cpu")):
            lines.append(f'xgboost-cpu=={number}; sys_platform == "linux"')
            lines.append(f'xgboost=={number}; sys_platform != "linux"')
        else:
            lines.append(f"{name}=={number}")
    return list(dict.fromkeys(lines))


_distributions = cache(packages_distributions)
