"""Runs functions on the executors, and first makes them ready for Cupola or refuses them."""

import os
import pickle
import platform
import re
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib.metadata import PackageNotFoundError, version
from importlib.util import find_spec
from io import BytesIO
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory, mkdtemp
from threading import RLock, Thread, get_ident
from typing import Any, TypeVar
from uuid import uuid4
from weakref import WeakKeyDictionary
from zipfile import ZipFile

from pyspark import SparkContext, cloudpickle
from pyspark.sql import SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import BinaryType

from cupola.core.errors import CupolaError
from cupola.core.user_modules import OWN_PACKAGES
from cupola.data.storage import driver_settings, is_remote, s3_settings
from cupola.spark.capabilities import capabilities
from cupola.spark.session import is_connect
from cupola.spark.task_errors import plain_task_errors

T = TypeVar("T")
R = TypeVar("R")

# How many leading parts of each version must agree for pickles and model files to carry over.
_LIBRARIES = {"numpy": 1, "pandas": 1, "pyarrow": 1, "llvmlite": 2, "xgboost": 2, "lightgbm": 1}
_ARCHIVE = "cupola-packages.zip"
_JOB_GROUP = ("spark.jobGroup.id", "spark.job.description", "spark.job.interruptOnCancel")
_SECONDS_BETWEEN_CANCELS = 0.25

_artifacts: WeakKeyDictionary[SparkSession, set[str]] = WeakKeyDictionary()
_shipping = RLock()


def is_cluster(spark: SparkSession) -> bool:
    """Tell whether tasks may run on another machine, as they always may through Connect."""
    return capabilities(spark).is_cluster


def run_tasks(
    spark: SparkSession, function: Callable[[T], R], items: Iterable[T], barrier: bool = False
) -> list[R]:
    """Call `function` on each item in a task of its own, and return the results in order.

    Every task gets all the items, so broadcast what is large. With `barrier`, the tasks start
    together, and can use `BarrierTaskContext`.
    """
    prepare_executors(spark)
    return _run_tasks(spark, function, items, barrier)


def on_executors(spark: SparkSession, probe: Callable[[], T]) -> list[T]:
    """Run `probe` in a task for each slot, which Spark spreads over the executors that are up."""
    return _run_tasks(spark, lambda _: probe(), range(capabilities(spark).parallelism))


def _run_tasks(
    spark: SparkSession, function: Callable[[T], R], items: Iterable[T], barrier: bool = False
) -> list[R]:
    pickled = [cloudpickle.dumps(item) for item in items]
    if not pickled:
        return []

    # These are nested, so that they are pickled whole for executors that do not have Cupola yet.
    def call(number: int) -> bytes:
        return bytes(cloudpickle.dumps(function(pickle.loads(pickled[number]))))

    def call_on_batches(batches: Iterable[Any]) -> Iterator[Any]:
        import pyarrow as pa

        for number in [number for batch in batches for number in batch["id"].to_pylist()]:
            yield pa.record_batch([pa.array([call(number)], pa.binary())], ["result"])

    numbers = spark.range(len(pickled), numPartitions=len(pickled))
    if barrier:
        results = numbers.mapInArrow(call_on_batches, "result binary", barrier=True)
    else:  # A plain UDF needs no library on the executors, and so imports none.
        results = numbers.select(F.udf(call, BinaryType(), useArrow=False)("id"))
    with plain_task_errors():
        return [pickle.loads(row[0]) for row in results.collect()]


class CancelScope:
    """Groups the Spark jobs that some threads start, so that another thread can cancel them."""

    def __init__(self, spark: SparkSession, description: str) -> None:
        self._spark, self._description = spark, description
        self._name = f"cupola-{uuid4().hex}"
        self._threads: set[int] = set()

    @contextmanager
    def entered(self) -> Iterator[None]:
        """Put the jobs that this thread starts within the block into the scope."""
        self._threads.add(get_ident())
        try:
            with self._tagged() if is_connect(self._spark) else self._grouped():
                yield
        finally:
            self._threads.discard(get_ident())

    def cancel(self) -> None:
        """Cancel the scope's running jobs, and any that its threads start before they leave it."""
        self._cancel_running()
        Thread(target=self._cancel_latecomers, daemon=True).start()

    @contextmanager
    def _tagged(self) -> Iterator[None]:
        self._spark.addTag(self._name)
        try:
            yield
        finally:
            self._spark.removeTag(self._name)

    @contextmanager
    def _grouped(self) -> Iterator[None]:
        context: Any = self._spark.sparkContext
        before = {key: context.getLocalProperty(key) for key in _JOB_GROUP}
        context.setJobGroup(self._name, self._description, interruptOnCancel=True)
        try:
            yield
        finally:
            if context._jsc:  # The session may have been stopped.
                for key, value in before.items():
                    context.setLocalProperty(key, value)

    def _cancel_running(self) -> None:
        if is_connect(self._spark):
            self._spark.interruptTag(self._name)
            return
        context = self._spark.sparkContext
        jobs = context.statusTracker()
        # Spark logs a warning when asked to cancel a group that has no running job.
        if set(jobs.getJobIdsForGroup(self._name)) & set(jobs.getActiveJobsIds()):
            context.cancelJobGroup(self._name)

    def _cancel_latecomers(self) -> None:
        with suppress(Exception):  # The session may end first, and its jobs with it.
            while self._threads:
                time.sleep(_SECONDS_BETWEEN_CANCELS)
                self._cancel_running()


def cancel_scope(spark: SparkSession, description: str) -> CancelScope:
    """Return a new scope, which is a job group in classic Spark and a tag through Connect."""
    return CancelScope(spark, description)


def prepare_executors(spark: SparkSession) -> None:
    """Check the executors' libraries and send them Cupola itself, once for each session."""
    if not is_cluster(spark):
        return
    with _shipping:
        if _ARCHIVE in _shipped(spark):
            return
        _check_libraries(spark)
        homes = [Path(str(spec.origin)).parent for spec in map(find_spec, OWN_PACKAGES) if spec]
        files = [(file, home.parent) for home in homes for file in home.rglob("*.py")]
        store = s3_settings()
        settings = f"ENDPOINT = {store.endpoint!r}\nREGION = {store.region!r}\n"
        ship_sources(spark, files, _ARCHIVE, {Path(driver_settings.__file__): settings})


def hosts_without(spark: SparkSession, path: str | Path) -> list[str]:
    """Return the executors' hosts that cannot read this local file or folder."""
    if not is_cluster(spark):
        return []

    def host_without_it() -> str | None:
        return None if os.access(path, os.R_OK) else platform.node()

    return sorted(set(filter(None, on_executors(spark, host_without_it))))


def check_visible(spark: SparkSession, path: str | Path) -> None:
    """Refuse a local file or folder that some executor does not have. A URI passes."""
    if not is_remote(path) and (hosts := hosts_without(spark, path)):
        raise CupolaError(
            f"The executors on {', '.join(hosts)} cannot see {path}. Mount it at that path on "
            "every executor, set CUPOLA_WORKSPACE to a folder that is, or keep the data in a "
            "bucket with CUPOLA_STORAGE."
        )


def ship_sources(
    spark: SparkSession,
    files_and_roots: Iterable[tuple[Path, Path]],
    archive_name: str,
    replaced: Mapping[Path, str] | None = None,
) -> None:
    """Send Python files to the executors, as an archive whose name begins with `cupola`.

    `replaced` gives other contents for some of the files.
    """
    entries: dict[Path, Path] = {}
    for file, root in files_and_roots:
        name = file.relative_to(root)
        # Folders need entries of their own to be found as packages without an __init__.py.
        entries |= {up: root / up for up in name.parents[:-1]} | {name: file}
    archive = BytesIO()
    with ZipFile(archive, "w", strict_timestamps=False) as zipped:
        for name, entry in entries.items():
            if replaced and entry in replaced:
                zipped.writestr(name.as_posix(), replaced[entry])
            else:
                zipped.write(entry, name)
    ship_file(spark, archive_name, archive.getvalue())


def ship_file(spark: SparkSession, name: str, contents: bytes) -> None:
    """Send a file to the executors, unless one of this name has been sent.

    Tasks can import from a zip archive, and find any other file with `SparkFiles`.
    """
    is_code = name.endswith(".zip")
    with _shipping, TemporaryDirectory() as temporary:
        if name in _shipped(spark):
            return
        file = Path(temporary if is_connect(spark) else _lasting_folder(spark.sparkContext), name)
        file.write_bytes(contents)
        path = list(sys.path)
        if is_connect(spark):
            spark.addArtifacts(str(file), pyfile=is_code, file=not is_code)
            _artifacts[spark].add(name)
        else:
            spark.sparkContext.addPyFile(str(file))
        sys.path[:] = path  # Spark puts the archive first, and the driver has the originals.


def _shipped(spark: SparkSession) -> Iterable[str]:
    if is_connect(spark):
        return _artifacts.setdefault(spark, set())
    return spark.sparkContext._python_includes or ()


def _lasting_folder(context: SparkContext) -> Path:
    """Return a folder that lasts as long as the JVM, which serves files from it to executors."""
    return Path(mkdtemp(dir=context._temp_dir))


def added_files(spark: SparkSession) -> list[str]:
    """List a classic application's added files, without the 200 calls to Java of `listFiles`."""
    context: Any = spark.sparkContext
    return str(context._jsc.sc().listFiles().mkString("\n")).splitlines()


def resume_shipped(spark: SparkSession) -> None:
    """Let this process's tasks import the archives that earlier ones sent through this JVM."""
    context: Any = spark.sparkContext
    names = (PurePosixPath(file).name for file in added_files(spark))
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
