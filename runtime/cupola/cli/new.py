"""Defines `cupola new`."""

import keyword
import re
import shlex
import sys
import unicodedata
from importlib.util import find_spec
from pathlib import Path
from string import Template
from typing import Annotated

import typer

from cupola.cli.console import output
from cupola.core.errors import CupolaError, listed

_STARTER = Path(__file__).with_name("starter")


def new(folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where to put it.")]) -> None:
    """Write a small repository, with a test, that trains, publishes and scores.

    Its package and its datasets are named after the folder. No file is overwritten.
    """
    name = _package_name(folder.resolve().name)
    files = {
        folder / str(source.relative_to(_STARTER).with_suffix("")).replace("PACKAGE", name): source
        for source in sorted(_STARTER.rglob("*.in"))
    }
    if taken := [str(file) for file in files if file.exists()]:
        raise CupolaError(f"There is already {listed(taken, 3)}. Give a new folder.")
    for file, source in files.items():
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(Template(source.read_text()).substitute(name=name))
    output.print(f"Wrote {folder}. Next:", style="green")
    output.print(f"  cd {shlex.quote(str(folder))}\n  cupola build\n  cupola report --open")
    output.print(f"To use your own data, see transforms-python/src/{name}/settings.py.")


def _package_name(folder: str) -> str:
    """Return a package name that Python can import, and that hides no module."""
    plain = unicodedata.normalize("NFKD", folder).encode("ascii", "ignore").decode()
    name = re.sub(r"[^a-z0-9]+", "_", plain.lower()).strip("_") or "project"
    if not name.isidentifier() or keyword.iskeyword(name):
        return f"my_{name}"
    spec = find_spec(name)
    is_taken = name in {*sys.stdlib_module_names, "test", "tests", "setup"} or (
        spec and spec.origin
    )
    return f"my_{name}" if is_taken else name
