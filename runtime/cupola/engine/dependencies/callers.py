"""Tells, from the stack, on whose behalf something is being read."""

import os
import sys
from pathlib import Path
from types import FrameType
from typing import NamedTuple

from cupola.core.user_modules import OWN_PACKAGES, is_user_file

# What these read is Python's own business: finding modules, and showing source lines.
_MACHINERY = (
    "importlib._bootstrap",
    "importlib.metadata",
    "_frozen_importlib",
    "linecache",
    "inspect",
    "cupola.engine.discovery.sql_files",  # A query counts by its tokens, and for its own job only.
)
# These read only what their caller names, so a read through them is the caller's own.
_INTERMEDIARIES = {
    *("_collections_abc", "codecs", "collections", "configparser", "genericpath", "glob", "gzip"),
    *("importlib", "io", "os", "pathlib", "pkgutil", "posixpath", "runpy", "shutil", "string"),
    *("decouple", "dynaconf", "environs", "jinja2", "omegaconf", "pydantic", "pydantic_settings"),
    *("numpy", "pandas"),
    "",  # A compiled template belongs to no module.
}
_SYSTEM_FOLDERS = (
    "/usr/",
    "/etc/",
    "/var/lib/",
    "/System/",
    "/Library/",
    f"{sys.prefix}/",
    f"{sys.base_prefix}/",
)


class Origin(NamedTuple):
    """Names a line of the user's that was running when something was read during an import."""

    file: str
    line: int
    is_in_function: bool


class Caller(NamedTuple):
    """Describes the code on whose behalf a read was made."""

    is_user: bool
    """Whether the user's own code is reading, and not a library that it called."""
    is_cupola: bool
    origins: frozenset[Origin | None]
    """The user's lines that led to the read. None stands for a read outside any import."""
    is_library_import: bool = False
    """Whether a library is reading while it is imported, as many do to look for their settings."""


def is_jobs_own_read(path: str, is_inside: bool, caller: Caller, was_opened: bool) -> bool:
    """Tell what the job reads from what a library, or Cupola, reads for its own needs."""
    if caller.is_user:
        return True
    if caller.is_library_import:
        return is_inside and was_opened and Path(path).is_file()
    if caller.is_cupola:
        return is_inside and was_opened and not path.endswith(".py")
    hidden_in_home = os.path.expanduser("~/.")  # noqa: PTH111 - there may be no home
    return is_inside or (was_opened and not path.startswith((*_SYSTEM_FOLDERS, hidden_in_home)))


def find_caller(is_import: bool = False) -> Caller | None:
    """Return on whose behalf the present read is made, or None if it is Python's own."""
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_globals.get("__package__") == __package__:
        frame = frame.f_back
    is_direct, is_cupola, is_importing = True, False, False
    while frame:
        module, code = frame.f_globals.get("__name__") or "", frame.f_code
        if module in ("sitecustomize", "usercustomize"):  # A tracer or profiler is not the job.
            return None
        if is_user_file(code.co_filename):
            return Caller(is_direct, is_cupola, _origins(frame))
        # A loader also reads a package's data files, for whoever asks it.
        if module.startswith(_MACHINERY) and not is_import and code.co_name != "get_data":
            is_library_import = is_importing and not is_cupola
            return Caller(False, False, frozenset([None]), True) if is_library_import else None
        is_importing = code.co_name == "<module>"
        package = module.partition(".")[0]
        is_direct = is_direct and package in _INTERMEDIARIES
        is_cupola = is_cupola or package in (*OWN_PACKAGES, "pyspark")
        frame = frame.f_back
    return Caller(False, is_cupola, frozenset([None]))  # A library's function, in its own thread.


def _origins(frame: FrameType | None) -> frozenset[Origin | None]:
    """List the user's lines on the stack, up to the top level of a module being imported."""
    origins = []
    while frame:
        file, name = frame.f_code.co_filename, frame.f_code.co_name
        if is_user_file(file):
            origins.append(Origin(file, frame.f_lineno, is_in_function=name != "<module>"))
            if name == "<module>":
                return frozenset(origins)
        frame = frame.f_back
    return frozenset([None])
