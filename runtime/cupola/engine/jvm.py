"""Starts and stops the JVM of a Spark session, as quickly as is safe."""

import os
import shlex
import signal
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from subprocess import TimeoutExpired

from pyspark.find_spark_home import _find_spark_home
from pyspark.sql import SparkSession

from cupola.core.conf import is_one_jvm, megabytes
from cupola.engine.spark_settings import with_defaults
from cupola.spark.cds_archive import ClassArchive, user_conf_files
from cupola.spark.gateway import jvm_process, launch_jvm, stop_context
from cupola.spark.submit_settings import submitting_with

_JAVA_OPTIONS = "spark.driver.defaultJavaOptions"
_OPTIONS_IN = (
    "JAVA_TOOL_OPTIONS",
    "JDK_JAVA_OPTIONS",
    "_JAVA_OPTIONS",
    "SPARK_SUBMIT_OPTS",
    "PYSPARK_SUBMIT_ARGS",
)
# The optimising compiler would spend a core on start-up code. Hot loops reach these counts at once.
_QUICK_START = (
    "-XX:MetaspaceSize=256m",
    "-XX:Tier4InvocationThreshold=100000",
    "-XX:Tier4MinInvocationThreshold=20000",
    "-XX:Tier4CompileThreshold=200000",
    "-XX:Tier4BackEdgeThreshold=200000",
)
# With no other setting, all that Spark would tidy up on stopping is in the scratch folder.
_LEAVE_NOTHING = {"spark.master", "spark.driver.memory", "spark.task.cpus"}


def start_session(settings: Mapping[str, str], scratch: Path) -> SparkSession:
    """Launch a JVM with these settings over Cupola's defaults, and return its session."""
    jvm = Jvm(settings, scratch)
    jvm.launch()
    return jvm.session()


class Jvm:
    """Manages the one Spark JVM that this process can have."""

    def __init__(
        self, settings: Mapping[str, str], scratch: Path, may_record: bool = False
    ) -> None:
        self._given, self._scratch, self._may_record = settings, scratch, may_record
        self._settings = with_defaults({"spark.sql.warehouse.dir": f"{scratch}/tables", **settings})
        self.is_local = is_one_jvm(settings["spark.master"])
        self.has_own_warehouse = "spark.sql.warehouse.dir" not in settings
        self._archive: ClassArchive | None = None

    @property
    def is_recording(self) -> bool:
        """Tell whether the JVM is running, and will write a class archive when it stops."""
        return bool(self._archive and self._archive.is_recording and self.exit_status() is None)

    def launch(self) -> None:
        """Start the JVM. This mostly waits for Java, so another thread can import meanwhile."""
        options = []
        if self.is_local and _JAVA_OPTIONS not in self._settings:
            os.environ.setdefault("SPARK_HOME", _find_spark_home())  # Else a script asks Python.
            os.environ.setdefault("SPARK_LAUNCHER_OPTS", "-XX:TieredStopAtLevel=1")
            options = [f"-Djava.io.tmpdir={self._scratch}"]
            if not any(key.startswith("spark.driver.extra") for key in self._settings):
                heap = megabytes(self._settings.get("spark.driver.memory", "")) or 0
                self._archive = ClassArchive.for_installation(heap)
            # Java refuses to start with two collectors, so the user's own choice stands alone.
            chosen = [*self._settings.values(), *(os.environ.get(name, "") for name in _OPTIONS_IN)]
            if not user_conf_files() and not any("GC" in text for text in chosen):
                options.append("-XX:+UseParallelGC")
            options += _QUICK_START
        sharing = self._archive.java_options(self._may_record) if self._archive else []
        try:
            self._launch_with([*options, *sharing])
        except Exception:
            if not self._archive or not self._archive.is_recording:
                raise
            self._launch_with(options)  # Some builds of Java will not start if asked to record.
            self._archive.keep(is_whole=False)

    def exit_status(self, patience: float = 0) -> int | None:
        """Return the JVM's exit status, or None if it is still running after `patience` seconds.

        Python may see its sockets close a moment before it ends.
        """
        process = jvm_process()
        with suppress(TimeoutExpired):
            return process.wait(patience) if process else None
        return None

    def session(self) -> SparkSession:
        """Return the JVM's Spark session, creating it if need be."""
        return SparkSession.builder.config(map=dict(self._settings)).getOrCreate()

    def stop(self) -> None:
        """Stop the JVM, by killing it where a clean stop would have nothing to tidy up."""
        if not (process := jvm_process()) or self.exit_status() is not None:
            return
        is_plain = self._archive and self._given.keys() <= _LEAVE_NOTHING
        if is_plain and not self.is_recording and "SPARK_LOCAL_DIRS" not in os.environ:
            process.kill()
            process.wait()
            return
        stop_context()
        if process.stdin:  # The JVM ends when this closes.
            process.stdin.close()
        status = process.wait()
        if self._archive and self._archive.is_recording and status != -signal.SIGKILL:
            self._archive.keep(is_whole=status == 0)

    def _launch_with(self, options: list[str]) -> None:
        added = {_JAVA_OPTIONS: shlex.join(options)} if options else {}
        with submitting_with(self._settings | added, self._scratch):
            launch_jvm()
