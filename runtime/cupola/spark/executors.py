"""Makes a cluster's executors ready for Cupola, and refuses at once those that cannot be."""

import os
import platform
import re
import sys
from collections.abc import Callable, Iterable
from importlib.metadata import PackageNotFoundError, version
from importlib.util import find_spec
from pathlib import Path, PurePosixPath
from tempfile import mkdtemp
from typing import Any, TypeVar
from zipfile import ZipFile

from pyspark import SparkContext
from pyspark.sql import SparkSession

from cupola.core.conf import is_one_jvm
from cupola.core.errors import CupolaError
from cupola.core.user_modules import OWN_PACKAGES

T = TypeVar("T")

# How many leading parts of each version must agree for pickles and model files to carry over.
_LIBRARIES = {"numpy": 1, "pandas": 1, "pyarrow": 1, "llvmlite": 2, "xgboost": 2, "lightgbm": 1}
_ARCHIVE = "cupola-packages.zip"


def is_cluster(spark: SparkSession) -> bool:
    """Tell whether the session's executors run outside the driver's JVM."""
    return not is_one_jvm(str(spark.sparkContext.master))


def prepare_executors(spark: SparkSession) -> None:
    """Check the executors' libraries and send them Cupola itself, once for each context."""
    if not is_cluster(spark) or _ARCHIVE in (spark.sparkContext._python_includes or ()):
        return
    _check_libraries(spark)
    homes = [Path(str(spec.origin)).parent for spec in map(find_spec, OWN_PACKAGES) if spec]
    files = [(file, home.parent) for home in homes for file in home.rglob("*.py")]
    ship_sources(spark, files, _ARCHIVE)


def check_visible(spark: SparkSession, path: str | Path) -> None:
    """Refuse a file or folder that some executor does not have."""
    if not is_cluster(spark):
        return

    def host_without_it() -> str | None:
        return None if os.access(path, os.R_OK) else platform.node()

    if hosts := sorted(set(filter(None, on_executors(spark, host_without_it)))):
        raise CupolaError(
            f"The executors on {', '.join(hosts)} cannot see {path}. Mount it at that path on "
            "every executor, or set CUPOLA_WORKSPACE to a folder that is."
        )


def on_executors(spark: SparkSession, probe: Callable[[], T]) -> list[T]:
    """Run `probe` in a task for each slot, which Spark spreads over the executors that are up."""
    slots = spark.sparkContext.defaultParallelism
    return spark.sparkContext.parallelize(range(slots), slots).map(lambda _: probe()).collect()


def ship_sources(
    spark: SparkSession, files_and_roots: Iterable[tuple[Path, Path]], archive_name: str
) -> None:
    """Send Python files to the executors, as an archive whose name begins with `cupola`."""
    archive = lasting_folder(spark.sparkContext) / archive_name
    entries: dict[Path, Path] = {}
    for file, root in files_and_roots:
        name = file.relative_to(root)
        # Folders need entries of their own to be found as packages without an __init__.py.
        entries |= {up: root / up for up in name.parents[:-1]} | {name: file}
    with ZipFile(archive, "w", strict_timestamps=False) as zipped:
        for name, entry in entries.items():
            zipped.write(entry, name)
    path = list(sys.path)
    spark.sparkContext.addPyFile(str(archive))
    sys.path[:] = path  # Spark puts the archive first, and the driver has the originals.


def lasting_folder(context: SparkContext) -> Path:
    """Return a folder that lasts as long as the JVM, which serves files from it to executors."""
    return Path(mkdtemp(dir=context._temp_dir))


def resume_shipped(spark: SparkSession) -> None:
    """Let this process's tasks import the archives that earlier ones sent through this JVM."""
    context: Any = spark.sparkContext
    names = (PurePosixPath(file).name for file in context.listFiles)
    context._python_includes += [n for n in names if re.fullmatch(r"cupola.*\.zip", n)]


def _check_libraries(spark: SparkSession) -> None:
    def installed() -> dict[str, str]:
        """Return each library's version.

        It is nested, so that it is pickled whole for executors that do not have Cupola yet.
        """
        found = {}
        for library in _LIBRARIES:
            for distribution in (f"{library}-cpu", library):
                try:
                    found[library] = version(distribution)
                except PackageNotFoundError:
                    continue
        return found

    on_driver = installed()
    problems = {
        f"{library} {on_executor.get(library, 'is absent')} (the driver has {wanted})"
        for on_executor in on_executors(spark, installed)
        for library, wanted in on_driver.items()
        if on_executor.get(library, "").split(".")[: _LIBRARIES[library]]
        != wanted.split(".")[: _LIBRARIES[library]]
    }
    if problems:
        raise CupolaError(
            f"The executors' libraries differ from the driver's: {'; '.join(sorted(problems))}. "
            "Install the same versions there, or point PYSPARK_PYTHON at a Python that has them."
        )
