"""Describes the modules and SQL files that do not load, and words their causes for the user."""

import os
import re
import shlex
import sys
import traceback
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from textwrap import indent
from typing import Any, Self

from cupola.catalog.formatting import counted
from cupola.core.tracebacks import describe_failure
from cupola.core.user_modules import is_user_file

_MAX_FILES_NAMED = 5
_MAX_CAUSES_IN_FULL = 6
_FRAMES = re.compile(r"(?:(.+:\d+)\n    .*\n)+")


@dataclass(frozen=True)
class LoadFailure:
    """Says why a module does not import, or an SQL file does not parse."""

    module: str
    """This is the module's name, or the SQL file's path."""
    file: str
    """It is relative to the repository."""
    error: str
    cause: str
    """This is the same for all modules that fail for one reason."""
    missing_modules: tuple[str, ...] = ()
    """The module imports these, and they are not installed."""
    packages: tuple[str, ...] = ()
    """The repository's conda recipe asks for these, as pip names them, and none is installed."""
    recipe_error: str | None = None
    can_be_excluded: bool = True

    @classmethod
    def of(cls, module: str, file: Path, error: BaseException, root: Path) -> Self:
        """Describe the error that importing a module raised."""
        frames = [f for f in traceback.extract_tb(error.__traceback__) if is_user_file(f.filename)]
        is_located = frames and not isinstance(error, ImportError | SyntaxError)
        place = f"{frames[-1].filename}:{frames[-1].lineno}" if is_located else ""
        if isinstance(error, SyntaxError):
            place = str(error.filename)
        cause = f"{place} {type(error).__name__} {error}"
        missing = error.name if isinstance(error, ModuleNotFoundError) else None
        description = describe_failure(error, root)
        relative = os.path.relpath(file, root)
        return cls(module, relative, description, cause, (missing,) if missing else ())

    def as_json(self) -> dict[str, Any]:
        """Return the failure as `--json` prints it."""
        return {k: getattr(self, k) for k in ("module", "file", "error", "missing_modules")}


def describe_load_failures(failures: Iterable[LoadFailure]) -> str:
    """Name each cause once, with the files that it stops, and then say what to install."""
    distinct = sorted(dict.fromkeys(failures), key=lambda failure: failure.file)
    if not distinct:
        return ""
    by_cause = defaultdict[str, list[LoadFailure]](list)
    for failure in distinct:
        by_cause[failure.cause].append(failure)
    verb = "does" if len(distinct) == 1 else "do"
    lines = [f"{counted(len(distinct), 'file')} {verb} not load:"]
    is_brief = len(by_cause) > _MAX_CAUSES_IN_FULL
    for stopped in by_cause.values():
        error = min((failure.error for failure in stopped), key=len)
        files = [failure.file for failure in stopped]
        error = _on_one_line(error) if is_brief else error
        parts = [error]
        if len(files) > 1 or not error.startswith(files[0]):
            rest = len(files) - _MAX_FILES_NAMED
            more = f" and {rest} more" if rest > 0 else ""
            parts.append(f"This stops {', '.join(files[:_MAX_FILES_NAMED])}{more}.")
        lines.append(indent("  ".join(parts) if is_brief else "\n".join([*parts, ""]), "  "))
    lines += ["`cupola check --json` has each error in full."] * is_brief
    lines += _installation_advice(distinct)
    if excludable := [failure.module for failure in distinct if failure.can_be_excluded]:
        listing = ", ".join(f'"{module}"' for module in excludable[:_MAX_FILES_NAMED])
        listing += ", ..." * (len(excludable) > _MAX_FILES_NAMED)
        lines.append(f"To leave a file out, put exclude = [{listing}] in cupola.toml.")
    return "\n".join(lines).rstrip()


def packages_to_install(failures: Iterable[LoadFailure]) -> list[str]:
    """List the recipe's packages that may mend these failures."""
    return list(dict.fromkeys(package for failure in failures for package in failure.packages))


def _on_one_line(error: str) -> str:
    """Keep an error's innermost file and line, and the first line of its message."""
    if frames := _FRAMES.match(error):
        error = f"{frames[1]}: {error[frames.end() :]}"
    return error.partition("\n")[0]


def _installation_advice(failures: list[LoadFailure]) -> list[str]:
    missing = sorted({name for failure in failures for name in failure.missing_modules})
    lines = [f"Imported, and not found: {', '.join(missing)}."] if missing else []
    lines += {failure.recipe_error for failure in failures if failure.recipe_error}
    if packages := packages_to_install(failures):
        lines += [
            "conda_recipe/meta.yaml asks for packages that are not installed. First take any "
            "private library out of this command, since a public package of its name would be a "
            "stranger's code:",
            f"  {shlex.join([sys.executable, '-m', 'pip', 'install', *packages])}",
            "Install a private library from your own index, or add its source folder to "
            "`libraries` in cupola.toml.",
        ]
    return lines
