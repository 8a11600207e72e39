"""Reads the packages that a Foundry repository's `conda_recipe/meta.yaml` asks for."""

import re
from collections.abc import Iterator
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, distribution
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from cupola.core.errors import CupolaError

# Cupola provides Foundry's own, and pip cannot install the others.
_NOT_FOR_PIP = re.compile(
    r"python|pip|openjdk|pyspark-src|transforms(-.*)?|foundry(-.*)?|palantir(-.*)?"
    r"|cudatoolkit|libgcc(-ng)?|libstdcxx(-ng)?"
)
_PYPI_NAMES = {
    "matplotlib-base": "matplotlib",
    "msgpack-python": "msgpack",
    "opencv": "opencv-python",
    "py-opencv": "opencv-python",
    "py-xgboost": "xgboost",
    "pytables": "tables",
    "python-duckdb": "duckdb",
    "python-graphviz": "graphviz",
    "python-kaleido": "kaleido",
    "python-xxhash": "xxhash",
    "pytorch": "torch",
    "pytorch-cpu": "torch",
    "pytorch-gpu": "torch",
    "seaborn-base": "seaborn",
}
_REQUIREMENT = re.compile(r"(?:\S+::)?(\w[\w.-]*)(\[[\w,-]*\])?\s*(.*)")
_VERSION_BOUND = re.compile(r"(==|!=|<=|>=|~=|<|>)\d[\w.*]*")


def uninstalled_packages(repository: Path) -> list[str]:
    """List what the recipes need at run time and this Python lacks, as requirements for pip.

    Raises:
        CupolaError: A recipe cannot be read.
    """
    recipes = [*repository.glob("conda_recipe/meta.yaml")]
    recipes += sorted(repository.glob("[!.]*/conda_recipe/meta.yaml"))
    found = {}
    for section, line in (each for recipe in recipes for each in _requirements(recipe)):
        if not (match := _REQUIREMENT.fullmatch(line.strip())):
            continue
        name = match[1].lower().replace("_", "-")
        name = _PYPI_NAMES.get(name, name) if section == "run" else name
        if not _NOT_FOR_PIP.fullmatch(name) and not _is_installed(name):
            found[name] = f"{name}{match[2] or ''}{_version_for_pip(match[3])}"
    return list(found.values())


def can_import(name: str) -> bool:
    """Tell whether there is a top-level module of this name, without importing it."""
    with suppress(ValueError):  # It is imported, and has no spec.
        return find_spec(name) is not None
    return True


def _requirements(recipe: Path) -> Iterator[tuple[str, str]]:
    """Yield each requirement with its section."""
    import jinja2.sandbox
    import yaml

    class Blank(jinja2.ChainableUndefined):
        """Stands for the variables and functions that only Foundry and conda define."""

        def __call__(self, *_: Any, **__: Any) -> Any:
            return self

        unsafe_callable = alters_data = False

    try:
        template = recipe.read_text(encoding="utf-8-sig", errors="replace")
        text = jinja2.sandbox.SandboxedEnvironment(undefined=Blank).from_string(template).render()
        sections = yaml.safe_load(re.sub(r"(?m)^.*# *\[win\d*\].*", "", text)).get("requirements")
        for section in ("run", "pip"):
            lines = sections.get(section) or ()
            yield from ((section, line) for line in lines if isinstance(line, str))
    except (OSError, jinja2.TemplateError, yaml.YAMLError, AttributeError, TypeError) as error:
        raise CupolaError(
            f"{recipe} cannot be read as a conda recipe, so its packages are not listed."
        ) from error


def _is_installed(name: str) -> bool:
    with suppress(PackageNotFoundError):
        return bool(distribution(name))
    return can_import(re.sub(r"\W", "_", name))  # As a library that cupola.toml names is.


def _version_for_pip(version: str) -> str:
    """Translate a conda version, or leave out one that pip has no form for."""
    if exact := re.fullmatch(r"=?\s*(\d[\d.]*?)\.?\*?([ =].*)?", version):
        return f"=={exact[1]}.*"
    bounds = version.replace(" ", "")
    return bounds if all(map(_VERSION_BOUND.fullmatch, bounds.split(","))) else ""
